"""Evaluates a jaxpr with a change to its equations, inside its calls, branches and loops too."""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, jaxprs_in_params

from opcompiler.lowering.core.precision import wide_types
from opcompiler.lowering.tracing import jaxprs
from opcompiler.lowering.tracing.blame.graph import Graph, jit_for_few_runs, to_host
from opcompiler.lowering.tracing.primitives import Kind, known

_ON_BITS = ("bitcast_convert_type", "nextafter")


def has_own_gradient(eqn: JaxprEqn) -> bool:
    return eqn.primitive.name in ("custom_jvp_call", "custom_vjp_call")


class _Rewriter(abc.ABC):
    @abc.abstractmethod
    def lift(self, x: Any) -> Any:
        """A value in the form that `primitive` takes. It may be in that form already."""

    @abc.abstractmethod
    def primitive(self, eqn: JaxprEqn, operands: Sequence[Any]) -> list[Any]: ...

    def enters(self, eqn: JaxprEqn) -> bool:
        return True

    def __call__(self, closed: Any, *arguments: Any) -> list[Any]:
        results = jaxprs.evaluate(closed, arguments, self.apply, whole=lambda eqn: True)
        return list(map(self.lift, results))

    def apply(self, eqn: JaxprEqn, operands: Sequence[Any]) -> list[Any]:
        operands, bodies = list(map(self.lift, operands)), jaxprs.steered(eqn)
        if (body := jaxprs.called(eqn)) and self.enters(eqn):
            return self(body, *operands)
        if not (bodies and self.enters(eqn)):
            return self.primitive(eqn, operands)
        runs = [functools.partial(self, body) for body in bodies]
        if known(eqn).kind is Kind.BRANCH:
            return list(lax.switch(jax.tree.leaves(operands[0])[0], runs, *operands[1:]))
        loop = jaxprs.loop_of(eqn)
        constants, start, rows = loop.split(operands)

        def turn(carried: list[Any], row: Sequence[Any] = ()) -> tuple[list[Any], list[Any]]:
            results = runs[0](*constants, *carried, *row)
            return results[: loop.carried], results[loop.carried :]

        def goes_on(carried: list[Any]) -> Any:
            return jax.tree.leaves(runs[1](*operands[: loop.skipped], *carried))[0]

        if known(eqn).kind is Kind.SCAN:
            last, stacked = lax.scan(turn, start, rows, eqn.params["length"], eqn.params["reverse"])
            return [*last, *stacked]
        if bodies[1].out_avals[0].shape:  # Under vmap, each member of the batch stops by itself.
            return self.primitive(eqn, operands)
        return lax.while_loop(goes_on, lambda carried: turn(carried)[0], start)


class _Widened(_Rewriter):
    """In float64, whatever the casts say. It needs 64-bit types, and drops custom rules."""

    def lift(self, x: Any) -> Any:
        dtype = jax.typeof(x).dtype if hasattr(jax.typeof(x), "dtype") else None
        return x if dtype is None or not _is_inexact(dtype) else jnp.asarray(x, _wide(dtype))

    def primitive(self, eqn: JaxprEqn, operands: Sequence[Any]) -> list[Any]:
        name, params = eqn.primitive.name, dict(eqn.params)
        if name == "reduce_precision":
            return list(operands)
        if name == "custom_linear_solve":
            counts = params["const_lengths"]
            constants = operands[counts.matvec + counts.vecmat :][: counts.solve]
            return self(params["jaxprs"].solve, *constants, *operands[sum(counts) :])
        if update := params.get("update_jaxpr"):
            scalars = [jnp.zeros((), operands[0].dtype)] * 2
            body = jaxprs.Pruned(update, params["update_consts"])
            params["update_jaxpr"] = jax.make_jaxpr(functools.partial(self, body))(*scalars).jaxpr
        elif name in _ON_BITS or known(eqn).kind is Kind.CALLBACK or any(jaxprs_in_params(params)):
            types: list[Any] = [x.aval for x in eqn.invars]
            pairs = zip(operands, types, strict=True)
            narrow = [x.astype(t.dtype) if _is_inexact(t.dtype) else x for x, t in pairs]
            return list(map(self.lift, jaxprs.bind(eqn, narrow)))
        params |= {k: _wide(x) for k, x in params.items() if isinstance(x, np.dtype)}
        return jaxprs.bind(eqn.replace(params=params), operands)


class _Pair(NamedTuple):
    moving: Any
    held: Any


class _Holding(_Rewriter):
    """Evaluates at two points at once. A `stop_gradient` gives both the value of the second."""

    def lift(self, x: Any) -> _Pair:
        return x if isinstance(x, _Pair) else _Pair(x, x)

    def enters(self, eqn: JaxprEqn) -> bool:
        return not has_own_gradient(eqn)

    def primitive(self, eqn: JaxprEqn, operands: Sequence[_Pair]) -> list[_Pair]:
        held = jaxprs.bind(eqn, [x.held for x in operands])
        if eqn.primitive.name == "stop_gradient":
            return list(map(_Pair, held, held))
        return list(map(_Pair, jaxprs.bind(eqn, [x.moving for x in operands]), held))


_widened = _Widened()


def in_float64(closed: Any) -> Callable[[Sequence[Any]], list[Any]]:
    """The jaxpr as a compiled function with no rounding but that of float64."""
    compiled = jit_for_few_runs(functools.partial(_widened, closed))

    def run(arguments: Sequence[Any]) -> list[Any]:
        with wide_types():
            return list(map(to_host, compiled(*arguments)))

    return run


def values_in_float64(graph: Graph, arguments: Sequence[Any]) -> list[Any]:
    """As `graph.values`, with no rounding but that of float64."""
    with wide_types():
        evaluate = jit_for_few_runs(functools.partial(graph.evaluate, apply=_widened.apply))
        return list(evaluate(arguments))


def holding_stops(closed: Any, moving: Sequence[Any], held: Sequence[Any]) -> list[Any]:
    """The results at `moving`, with each `stop_gradient` keeping its value at `held`."""
    return [x.moving for x in _Holding()(closed, *map(_Pair, moving, held))]


def _is_inexact(dtype: Any) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.inexact))


def _wide(dtype: Any) -> Any:
    if not _is_inexact(dtype):
        return dtype
    return np.dtype(np.complex128 if jnp.issubdtype(dtype, jnp.complexfloating) else np.float64)
