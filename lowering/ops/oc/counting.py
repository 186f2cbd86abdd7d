"""Counts a loop's turns while it is traced, if shapes and constants alone decide them."""

import types
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from opcompiler.lowering.core.checks import is_symbolic
from opcompiler.lowering.core.context import HostArray
from opcompiler.lowering.core.host import on_the_host
from opcompiler.lowering.tracing import jaxprs, primitives

_LARGEST = 1024  # Elements. Anything larger is data, and no counter.
_MOST_TURNS = 2**16


def count_turns(
    advance: Callable[[Any], tuple[jax.Array, Any]],
    start: Any,
    fold: Callable[[Any], HostArray | None],
) -> tuple[int, Any] | None:
    """The number of turns, and the values after them, with None for each that depends on data.

    `advance` gives whether to take a turn from some values, and the values after it.
    """

    def known(x: Any) -> Any:
        value = fold(x) if isinstance(x, jax.core.Tracer) else x
        return None if value is None or value.dtype == object else value

    traced = jax.make_jaxpr(advance)(start)
    closed = types.SimpleNamespace(jaxpr=traced.jaxpr, consts=list(map(known, traced.consts)))

    def step(leaves: list[Any]) -> tuple[Any, list[Any]]:
        go, *after = jaxprs.evaluate(closed, leaves, _apply)
        return go, [None if x is None else y for x, y in zip(leaves, after, strict=True)]

    leaves, structure = jax.tree.flatten(start)
    leaves = list(map(known, leaves))
    while True:  # What is known at the start may come to depend on data, a turn at a time.
        go, after = jax.eval_shape(step, leaves)
        if go is None:
            return None
        if all((x is None) == (y is None) for x, y in zip(leaves, after, strict=True)):
            break
        leaves = [None if y is None else x for x, y in zip(leaves, after, strict=True)]

    def run(leaves: list[Any]) -> Any:
        return lax.while_loop(
            lambda state: jnp.logical_and(step(state[1])[0], state[0] < _MOST_TURNS),
            lambda state: (state[0] + 1, step(state[1])[1]),
            (0, leaves),
        )

    with on_the_host():
        turns, final = jax.tree.map(np.asarray, jax.jit(run).lower(leaves).compile()(leaves))
    return (int(turns), jax.tree.unflatten(structure, final)) if turns < _MOST_TURNS else None


def _apply(eqn: JaxprEqn, operands: Sequence[Any]) -> list[Any]:
    sizes = [variable.aval.size for variable in eqn.outvars]  # type: ignore[attr-defined]
    if (
        eqn.effects
        or primitives.known(eqn).kind is primitives.Kind.SIZE
        or any(x is None for x in operands)
        or any(is_symbolic(size) or size > _LARGEST for size in sizes)
    ):
        return [None] * len(sizes)
    return jaxprs.bind(eqn, operands)
