"""Checks the gradient of a JAX function: the whole first, and if it is amiss, each custom rule.

JAX's own primitives have right derivatives, so only a custom rule, a `stop_gradient` or a kink can
make a gradient differ from finite differences.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import jax
import numpy as np

from opcompiler.ir.dtypes import is_floating
from opcompiler.lowering.tracing import jaxprs
from opcompiler.lowering.tracing.blame.graph import Call, Graph, Node, is_float
from opcompiler.lowering.tracing.blame.sites import Sites
from opcompiler.testing import derivatives
from opcompiler.testing.derivatives import Derivatives, Evaluate, Level, Result, Settings
from opcompiler.testing.differences import Verdict
from opcompiler.testing.report import Report
from opcompiler.testing.rewriting import (
    has_own_gradient,
    holding_stops,
    in_float64,
    values_in_float64,
)
from opcompiler.testing.sequences import Arrays, in_dtype

Pure: TypeAlias = Callable[[Mapping[str, Any]], list[Any]]
"""From arrays by name to floating-point results. JAX can trace it."""

_TIES = ("max", "min", "clamp", "lt", "le", "gt", "ge", "eq")


class FunctionCheck:
    """The function is traced on its own dtypes, as it would be in use, and then run in float64.

    Of the inputs in `wrt`, those in `targets` need not have a gradient at all. With `holds_stops`,
    what passes through `stop_gradient` is held constant in the differences too.
    """

    def __init__(
        self,
        function: Pure,
        inputs: Arrays,
        wrt: Sequence[str],
        settings: Settings,
        targets: Collection[str] = (),
        holds_stops: bool = True,
    ) -> None:
        self._function, self._wrt, self._settings = function, wrt, settings
        self._targets, self._holds_stops = targets, holds_stops
        self._inputs = in_dtype(inputs, "float64")
        # Tracing in half precision would round the constants in derivatives.
        self._types = {name: _at_least_single(x) for name, x in inputs.items()}
        self._closed = jax.make_jaxpr(function)(self._types)
        self._graph = Graph(self._closed, Sites(), whole=has_own_gradient)
        self.report = Report(list(wrt))
        self.causes: list[str] = []
        self.kinks: list[str] = []
        self.is_held = False

    @property
    def narrows(self) -> bool:
        """Whether the function itself makes values that are less than float64."""
        equations = jaxprs.equations(self._closed.jaxpr)
        made: list[Any] = [x.aval for eqn in equations for x in eqn.outvars]
        return any(is_float(x) and x.dtype != "float64" for x in made)

    def failure(self) -> str | None:
        levels = _levels(self._function, self._types, self._wrt, self._settings.order)
        for y in levels[0].function(self._inputs):
            if y.size and not np.isfinite(y).any():
                lines = derivatives.not_finite(Call.of(self._closed, self._narrow))
                return "\n".join([derivatives.NO_VALUE, *lines])
        overall = self._compare(levels, self._inputs)
        stops = [x for x in self._graph.all_nodes() if x.name == "stop_gradient"]
        if self._holds_stops and stops and _worst(overall) is Verdict.WRONG:
            overall, self.is_held = self._with_stops_held(), True
            places = dict.fromkeys(x.site.place(x.name) for x in stops if _is_written(x))
            self.report.notes += [f"the result of {x} was held constant" for x in places]
        if not overall:
            return None
        if _worst(overall) is Verdict.NOT_FINITE:
            self.causes = self._not_finite(overall[0])
        else:
            self._look_inside(overall)
        if self.causes or _worst(overall) >= Verdict.WRONG:
            return derivatives.failure(overall, self.causes, self.kinks)
        self.report.notes += derivatives.kink_notes(overall, self.kinks)
        return None

    @property
    def _narrow(self) -> Arrays:
        return {name: x.astype(self._types[name].dtype) for name, x in self._inputs.items()}

    def _compare(self, levels: Sequence[Level], inputs: Arrays) -> list[Result]:
        results = []
        for result in Derivatives(levels, self._wrt, self._settings).compare(inputs):
            verdict, _, computed, _ = result.finding
            has_none = verdict is Verdict.NOT_FINITE or (verdict is Verdict.WRONG and computed == 0)
            if not (has_none and result.name in self._targets):
                results.append(result)
            elif result.name in self.report.checked:
                self.report.checked.remove(result.name)
                self.report.notes.append(f"{result.name} looks like a target, and has no gradient")
        return results

    def _with_stops_held(self) -> list[Result]:
        def function(inputs: Mapping[str, Any]) -> list[Any]:
            sides = ([inputs[f"{k}{x}"] for k in sorted(self._types)] for x in ("", " (held)"))
            return holding_stops(self._closed, *sides)

        def twice(values: Mapping[str, Any]) -> dict[str, Any]:
            return {**values, **{f"{name} (held)": x for name, x in values.items()}}

        levels = _levels(function, twice(self._types), self._wrt, self._settings.order)
        return self._compare(levels, twice(self._inputs))

    def _not_finite(self, result: Result) -> list[str]:
        function, inputs = self._function, self._narrow
        for order in range(result.order):
            weights = _weights(function, inputs, order)
            function = _gradient(function, list(weights), [result.name])
            inputs |= {name: np.ones(x.shape, x.dtype) for name, x in weights.items()}
        return derivatives.not_finite(Call.of(jax.make_jaxpr(function)(inputs), inputs))

    def _look_inside(self, overall: Sequence[Result]) -> None:
        graph, names = self._graph, sorted(self._inputs)
        varying = graph.reached(graph.inputs[names.index(x.name)] for x in overall)
        values = values_in_float64(graph, [self._inputs[name] for name in names])
        kinks, inner = [], []
        for node in reversed(graph.behind(graph.outputs)):
            if varying.isdisjoint(node.inputs):
                continue
            if has_own_gradient(node.eqn):
                for result in self._alone(node, values, varying):
                    if result.finding.verdict is Verdict.KINK:
                        kinks.append(_name(node))
                    elif len(self.causes) < derivatives.MOST_SHOWN:
                        self.causes.append(result.fault(_name(node), result.name))
            elif _is_at_a_kink(node, [values[x] for x in node.inputs]):
                kinks.append(_name(node))
            inner += [
                x for body in node.bodies for x in body.all_nodes() if has_own_gradient(x.eqn)
            ]
        self.kinks = list(dict.fromkeys(reversed(kinks)))
        if inner and _worst(overall) is Verdict.WRONG and not self.causes:
            listed = ", ".join(dict.fromkeys(map(_name, inner)))
            self.causes = [f"  these have rules of their own, in a loop or a branch: {listed}"]

    def _alone(self, node: Node, values: Sequence[Any], varying: set[int]) -> Iterator[Result]:
        operands = {f"argument {i}": x for i, x in enumerate(node.inputs)}
        types = {k: self._graph.types[x] for k, x in operands.items()}
        wrt = [k for k, x in operands.items() if x in varying and is_float(types[k])]
        shapes = {k: jax.ShapeDtypeStruct(types[k].shape, types[k].dtype) for k in wrt}

        def function(inputs: Mapping[str, Any]) -> list[Any]:
            given = (
                inputs[k] if k in wrt else _as(values[x], types[k]) for k, x in operands.items()
            )
            return list(filter(is_float, jaxprs.bind(node.eqn, list(given))))

        if wrt:
            levels = _levels(function, shapes, wrt, self._settings.order)
            inputs = {name: np.asarray(values[operands[name]], np.float64) for name in wrt}
            yield from Derivatives(levels, wrt, self._settings).alone(inputs)


def _levels(
    function: Pure, types: Mapping[str, Any], wrt: Sequence[str], order: int
) -> list[Level]:
    """Each is differentiated before it is widened, so that custom rules are widened too."""
    levels, below = [], _compiled(function, types)
    for number in range(order):
        weights = _weights(function, types, number)
        function, types = _gradient(function, list(weights), wrt), {**types, **weights}
        levels.append(Level(below, list(weights), below := _compiled(function, types)))
    return levels


def _weights(function: Pure, types: Mapping[str, Any], order: int) -> dict[str, Any]:
    results = jax.eval_shape(function, types)
    return {
        f"cotangent {order} {i}": jax.ShapeDtypeStruct(y.shape, y.dtype)
        for i, y in enumerate(results)
    }


def _gradient(function: Pure, weights: Sequence[str], wrt: Sequence[str]) -> Pure:
    def gradient(inputs: Mapping[str, Any]) -> list[Any]:
        others = {name: x for name, x in inputs.items() if name not in weights}
        _, pull_back = jax.vjp(lambda xs: function(others | xs), {k: inputs[k] for k in wrt})
        (grads,) = pull_back([inputs[name] for name in weights])
        return [grads[name] for name in wrt]

    return gradient


def _compiled(function: Pure, types: Mapping[str, Any]) -> Evaluate:
    run, names = in_float64(jax.make_jaxpr(function)(types)), sorted(types)
    return lambda inputs: run([inputs[name] for name in names])


def _at_least_single(x: Any) -> jax.ShapeDtypeStruct:
    is_half = is_floating(x.dtype) and x.dtype.itemsize < 4
    return jax.ShapeDtypeStruct(x.shape, np.float32 if is_half else x.dtype)


def _as(x: Any, kind: Any) -> Any:
    return np.asarray(x).astype(kind.dtype) if is_float(kind) else x


def _worst(results: Sequence[Result]) -> Verdict:
    return max((result.finding.verdict for result in results), default=Verdict.AGREES)


def _is_written(node: Node) -> bool:
    """Whether the user's code made this call itself, and not a softmax that it called."""
    recorded: Any = node.eqn.source_info.traceback
    if not (node.site.frames and recorded):
        return False
    codes, own = list(recorded.raw_frames()[0]), node.site.frames[0].code
    return own in codes and codes[codes.index(own) - 1].co_name == node.name


def _is_at_a_kink(node: Node, operands: Sequence[Any]) -> bool:
    if not all(map(is_float, operands)):
        return False
    arrays = [np.asarray(x) for x in operands]
    if node.name in ("abs", "sign"):
        return bool((arrays[0] == 0).any())
    if node.name in ("reduce_max", "reduce_min") and arrays[0].size:
        axes, reduce = node.eqn.params["axes"], np.max if node.name == "reduce_max" else np.min
        return bool(((arrays[0] == reduce(arrays[0], axes, keepdims=True)).sum(axes) > 1).any())
    return node.name in _TIES and any(np.any(x == arrays[1]) for x in arrays[::2])


def _name(node: Node) -> str:
    """A call with a custom rule goes by the name of its function."""
    body = jaxprs.called(node.eqn)
    return node.site.place(body.jaxpr.debug_info.func_name if body else node.name)
