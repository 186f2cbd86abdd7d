"""Checks the gradient of a program: the whole loss first, and if it is amiss, each op alone."""

import dataclasses
import functools
import itertools
import textwrap
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn

from opcompiler.building import unique_name
from opcompiler.building.backward import gradients
from opcompiler.ir.dtypes import is_floating
from opcompiler.ir.errors import Error, InvalidValueError
from opcompiler.ir.passes import downstream, upstream
from opcompiler.ir.program import Operator, with_nested
from opcompiler.lowering.core import registry
from opcompiler.lowering.core.call import call
from opcompiler.lowering.core.context import Context
from opcompiler.lowering.core.precision import wide_types
from opcompiler.lowering.core.registry import GRADIENTS
from opcompiler.lowering.runtime.boundary import entry_point
from opcompiler.lowering.tracing import jaxprs
from opcompiler.lowering.tracing.blame.sites import describe
from opcompiler.running.compiled import Compiled, compile
from opcompiler.running.scope import Scope
from opcompiler.testing import derivatives, sequences
from opcompiler.testing.derivatives import Derivatives, Level, Result, Settings
from opcompiler.testing.differences import Verdict
from opcompiler.testing.excerpt import Excerpt, call_of, evaluate, fixed_seed
from opcompiler.testing.function_gradients import FunctionCheck
from opcompiler.testing.report import Report
from opcompiler.testing.rewriting import has_own_gradient
from opcompiler.testing.sequences import Arrays

_Edge: TypeAlias = tuple[Operator, str]
"""An op, and a value that it reads."""

_STOP = "oc.stop_gradient"


class ProgramCheck:
    """With `holds_stops`, a `lax.stop_gradient` inside a user's op is taken to be meant."""

    def __init__(
        self, excerpt: Excerpt, wrt: Sequence[str], settings: Settings, holds_stops: bool = True
    ) -> None:
        self._excerpt, self._wrt = excerpt.in_dtype(np.dtype("float64")), wrt
        self._settings, self._holds_stops = settings, holds_stops
        self._kinks: list[str] = []
        self._causes: list[str] = []
        # Whether an op rounds or stops a gradient inside, which spoils the overall differences.
        self._is_excused = False
        self._program = self._excerpt.build(float64=True)
        self._barriers = set(excerpt.stopped).difference(wrt)
        # Where no gradient passes on purpose, the differences must not pass either.
        reached = self._reached(wrt)
        held = self._barriers & reached
        self._frozen: set[_Edge] = {
            (op, name) for op in excerpt.ops for name in op.input_arg_names if name in held
        }
        self._used = {*excerpt.outputs, *(n for op in excerpt.ops for n in op.input_arg_names)}
        stopped = sorted(self._used & (held | self._barriers.intersection(excerpt.floats)))
        notes = [f"{name} has stop_gradient set, and was held constant" for name in stopped]
        for op in (op for op in excerpt.ops if op.type == _STOP and op.input("X")[0] in reached):
            self._frozen.add((op, op.input("X")[0]))
            notes.append(f"{describe(op)} stops the gradient of {op.input('X')[0]}")
        self.report = Report([] if self._barriers >= {*excerpt.outputs} else list(wrt), notes)

    @functools.cached_property
    def _values(self) -> Arrays:
        return self._excerpt.values(self._program)

    def failure(self) -> str | None:
        outputs = self._excerpt.outputs
        results = self._excerpt.values(self._program, outputs)
        for name in outputs:
            if not is_floating(results[name].dtype):
                raise InvalidValueError(f"loss is {results[name].dtype}, which has no gradient")
        if any(results[x].size and not np.isfinite(results[x]).any() for x in outputs):
            compiled = compile(self._program, outputs, scope=Scope())
            lines = derivatives.not_finite(call_of(compiled, results))
            return "\n".join([derivatives.NO_VALUE, *lines])

        if not self.report.checked or not (overall := self._overall()):
            return None
        if overall[0].finding.verdict is Verdict.NOT_FINITE:
            return derivatives.failure(overall, self._not_finite(overall[0]), [])
        frozen = len(self._frozen)
        for op, alone, wrt, order in self._op_by_op(overall):
            self._check(op, alone, wrt, self._settings._replace(order=order))
            if len(self._causes) >= derivatives.MOST_SHOWN:
                break
        overall = self._overall() if len(self._frozen) > frozen else overall
        is_wrong = any(result.finding.verdict >= Verdict.WRONG for result in overall)
        kinks = list(dict.fromkeys(self._kinks))
        if self._causes or (is_wrong and not self._is_excused):
            return derivatives.failure(overall, self._causes, kinks)
        self.report.notes += derivatives.kink_notes([] if self._is_excused else overall, kinks)
        return None

    def _check(self, op: Operator, alone: Excerpt, wrt: list[str], settings: Settings) -> None:
        """Checks one op, at the values that it had."""
        inside = self._check_inside(op, alone, wrt, settings)
        if inside and inside[1] is None:
            self._is_excused |= inside[0].narrows or inside[0].is_held
            self._kinks += [describe(op)] * bool(inside[0].kinks)
            if inside[0].is_held:
                self.report.notes.append(f"{describe(op)} has a stop_gradient, which was held")
            return
        before = len(self._causes)
        for result in _derivatives(alone, wrt, settings).alone(alone.inputs):
            if result.finding.verdict is Verdict.KINK:
                self._kinks.append(describe(op))
            elif result.order == 1 and _stops(op, result.name, self._used, self._values):
                self._frozen.add((op, result.name))
                self.report.notes.append(f"{describe(op)} stops the gradient of {result.name}")
            else:
                slot = next(slot for slot, names in op.inputs.items() if result.name in names)
                self._causes.append(result.fault(describe(op), f"{slot} = {result.name}"))
        if inside and inside[0].causes:
            if len(self._causes) == before:  # Rounding inside the op hid it.
                self._causes.append(f"  the gradient of {describe(op)} is wrong")
            self._causes[-1] += "".join(textwrap.indent(f"\n{x}", "  ") for x in inside[0].causes)

    def _check_inside(
        self, op: Operator, alone: Excerpt, wrt: list[str], settings: Settings
    ) -> tuple[FunctionCheck, str | None] | None:
        """Checks a user's op as the JAX function that it is. None for any other op."""
        definitions = map(registry.definition, with_nested([op]))
        if not any(x.calls_users_code and not x.gradient for x in definitions):
            return None
        compiled = compile(alone.build(float64=True), alone.outputs, scope=Scope(), tuned=False)

        def function(inputs: Mapping[str, Any]) -> list[Any]:
            feed = {name: sequences.joined(inputs, name) for name in compiled.feed_names}
            return compiled.fn(fixed_seed().arrays, feed)[0]

        try:
            with wide_types():
                check = FunctionCheck(function, alone.inputs, wrt, settings, (), self._holds_stops)
                return check, check.failure()
        except (Error, ValueError):  # It needs the host, or is a loop that only we can unroll.
            return None

    def _not_finite(self, result: Result) -> list[str]:
        excerpt = self._holding()
        orders, inputs = _orders(excerpt, [result.name], result.order), dict(excerpt.inputs)
        for (below, _), (_, weights) in itertools.pairwise(orders):
            inputs |= zip(weights, map(np.ones_like, evaluate(below, inputs)), strict=True)
        return derivatives.not_finite(call_of(orders[-1][0], inputs))

    def _reached(self, names: Collection[str]) -> set[str]:
        ops = downstream(self._excerpt.ops, names, self._barriers)
        return {*names, *(name for op in ops for name in op.output_arg_names)}

    def _overall(self) -> list[Result]:
        excerpt = self._holding()
        return _derivatives(excerpt, self._wrt, self._settings).compare(excerpt.inputs)

    def _holding(self) -> Excerpt:
        """The excerpt, with a constant for each value that is frozen."""

        def held(op: Operator, name: str) -> str:
            return f"{name} (held)" if (op, name) in self._frozen else name

        ops = [
            dataclasses.replace(
                op, inputs={k: tuple(held(op, n) for n in names) for k, names in op.inputs.items()}
            )
            for op in self._excerpt.ops
        ]
        constants = {held(*edge): sequences.joined(self._values, edge[1]) for edge in self._frozen}
        return dataclasses.replace(self._excerpt.with_inputs(sequences.apart(constants)), ops=ops)

    def _op_by_op(
        self, overall: Sequence[Result]
    ) -> Iterator[tuple[Operator, Excerpt, list[str], int]]:
        """Each op between the suspect inputs and the loss, with what to check and to what order."""
        varying = self._reached({result.name for result in overall}) - self._barriers
        passing = [op for op in self._excerpt.ops if not varying.isdisjoint(op.output_arg_names)]
        ops = upstream(passing, self._excerpt.outputs)
        used = {*self._excerpt.outputs, *(name for op in ops for name in op.input_arg_names)}
        # The gradient of a gradient in the loss needs the second derivatives of ops.
        order = max(result.order for result in overall) + any(op.type == GRADIENTS for op in ops)
        values = self._values
        for op in reversed(ops):
            inputs = sequences.only(values, op.input_arg_names)
            wrt = [n for n in inputs if n in varying and is_floating(inputs[n].dtype)]
            outputs = [n for n in op.output_arg_names if n in used and is_floating(values[n].dtype)]
            if op.type not in (GRADIENTS, _STOP) and wrt and outputs:
                yield op, Excerpt([op], inputs, outputs), wrt, order


def _orders(excerpt: Excerpt, wrt: Sequence[str], order: int) -> list[tuple[Compiled, list[str]]]:
    """The outputs and their derivatives, each with the names of its weights for the one before."""
    program = excerpt.build(float64=True)
    block, scope = program.global_block(), Scope()
    targets, variables = list(map(block.var, excerpt.outputs)), list(map(block.var, wrt))
    orders = [(compile(program, targets, scope=scope), list[str]())]
    with unique_name.guard():
        for _ in range(order):
            names = [unique_name.generate("cotangent", block.vars) for _ in targets]
            weights = [block.create_var(name, is_data=True) for name in names]
            targets = gradients(targets, variables, weights)
            orders.append((compile(program, targets, scope=scope), names))
    return orders


def _derivatives(excerpt: Excerpt, wrt: Sequence[str], settings: Settings) -> Derivatives:
    levels = [
        Level(functools.partial(evaluate, below), weights, functools.partial(evaluate, above))
        for (below, _), (above, weights) in itertools.pairwise(
            _orders(excerpt, wrt, settings.order)
        )
    ]
    return Derivatives(levels, wrt, settings)


def _stops(op: Operator, name: str, used: Collection[str], values: Arrays) -> bool:
    """Whether every way from `name` to the outputs in use goes through `lax.stop_gradient`."""
    reached = object()

    def apply(eqn: JaxprEqn, operands: Sequence[Any]) -> list[Any]:
        live = eqn.primitive.name != "stop_gradient" and any(x is reached for x in operands)
        types: list[Any] = [variable.aval for variable in eqn.outvars]
        return [reached if live and jnp.issubdtype(t.dtype, np.floating) else 0 for t in types]

    inputs = {n: values[n] for n in op.input_arg_names}
    context = Context(lambda x: np.ones(x.shape, x.dtype))  # Sizes do not change the way.

    def lower(inputs: Any) -> list[jax.Array]:
        return [x for output, x in call(op, inputs, context).items() if output in used]

    try:
        jaxpr = entry_point(jax.make_jaxpr(lower))(inputs)
    except Error:
        return False
    marks = [reached if n == name else 0 for n in sorted(inputs)]
    results = jaxprs.evaluate(jaxpr, marks, apply, has_own_gradient)
    return not any(x is reached for x in results)
