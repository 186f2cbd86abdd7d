"""Rules for conditionals and loops, whose bodies are padded in turn."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from opcompiler.lowering.tracing import jaxprs
from opcompiler.lowering.tracing.padding.padder import Padder, rule, shapes
from opcompiler.lowering.tracing.primitives import Kind


def _call(padder: Padder, body: Any, *arguments: Any) -> list[Array]:
    """A body's results, with their declared dtypes and no weak types, as a loop needs them."""
    results = padder.inside().evaluate(body, arguments)
    return [_strong(x, aval.dtype) for x, aval in zip(results, body.out_avals, strict=True)]


def _strong(x: Any, dtype: Any) -> Any:
    return lax.convert_element_type(x, dtype) if jax.typeof(x).weak_type else x


@rule(Kind.BRANCH)
def _branch(padder: Padder, eqn: JaxprEqn, operands: Sequence[Array]) -> list[Array]:
    branches = [functools.partial(_call, padder, body) for body in eqn.params["branches"]]
    if platforms := eqn.params.get("branches_platforms"):
        pairs = zip(platforms, branches, strict=True)
        named = {name: branch for names, branch in pairs for name in names or ["default"]}
        return list(lax.platform_dependent(*operands[1:], **named))
    return list(lax.switch(operands[0], branches, *operands[1:]))


@rule(Kind.LOOP)
def _loop(padder: Padder, eqn: JaxprEqn, operands: Sequence[Array]) -> list[Array]:
    (turn, test), loop = jaxprs.steered(eqn), jaxprs.loop_of(eqn)
    constants, start, _ = loop.split(operands)
    (shape,) = shapes(test.jaxpr.outvars)

    def going(values: list[Array]) -> Array:
        return _call(padder, test, *operands[: loop.skipped], *values)[0]

    def advance(values: list[Array]) -> list[Array]:
        after = _call(padder, turn, *constants, *values)
        if not shape:
            return after
        go = going(values)  # Under vmap, each member of the batch stops by itself.
        flags = (lax.broadcast_in_dim(go, x.shape, range(go.ndim)) for x in after)
        return list(map(lax.select, flags, after, values))

    def any_going(values: list[Array]) -> Array:
        return padder.inside().masked(going(values), shape, range(len(shape))).any()

    return lax.while_loop(any_going, advance, [_strong(x, x.dtype) for x in start])


@rule(Kind.SCAN)
def _scan(padder: Padder, eqn: JaxprEqn, operands: Sequence[Array]) -> list[Array]:
    """Turns in the padding are skipped. A `lax.scan` still, so that JAX can differentiate it."""
    body, length = eqn.params["jaxpr"], eqn.params["length"]
    constants, start, scanned = jaxprs.loop_of(eqn).split(operands)
    carried, count = len(start), padder.count(length)

    def turn(values: list[Array], rows: Sequence[Array]) -> tuple[list[Array], list[Array]]:
        results = _call(padder, body, *constants, *values, *rows)
        return results[:carried], results[carried:]

    def skip(values: list[Array], rows: Sequence[Array]) -> tuple[list[Array], list[Array]]:
        blank = [jnp.zeros(padder.rooms(x.shape), x.dtype) for x in body.out_avals[carried:]]
        return values, blank

    def step(values: list[Array], given: Any) -> Any:
        number, rows = given
        if padder.varies(length):
            return lax.cond(number < count, turn, skip, values, rows)
        return turn(values, rows)

    values, stacked = lax.scan(
        step,
        [_strong(x, x.dtype) for x in start],
        (lax.iota(np.int32, padder.room(length)), scanned),
        reverse=eqn.params["reverse"],
        unroll=1 if padder.varies(length) else padder.room(eqn.params["unroll"]),
    )
    return [*values, *stacked]


@rule(Kind.CALL)
def _rematerialized(padder: Padder, eqn: JaxprEqn, operands: Sequence[Array]) -> list[Array]:
    """The barrier keeps XLA from merging what `jax.checkpoint` computes again with the original."""
    if "prevent_cse" not in eqn.params:
        padder.refuse(eqn, jaxprs.varying_sizes(eqn))
    body = eqn.params["jaxpr"]
    given = lax.optimization_barrier(operands) if eqn.params["differentiated"] else operands
    return padder.evaluate(jaxprs.Pruned(body), given)
