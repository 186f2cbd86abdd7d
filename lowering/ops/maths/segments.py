"""Reductions of the rows that share a segment id."""

from typing import Literal, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax

from opcompiler.lowering.core.checks import Size
from opcompiler.lowering.ops.maths.kinks import with_gradient_of

Pooling: TypeAlias = Literal["sum", "mean", "max", "min"]
Combination: TypeAlias = Literal["sum", "prod", "max", "min"]


def sizes(ids: Array, count: Size, *, in_order: bool = True) -> Array:
    """The number of rows in each of `count` segments. `in_order` promises sorted ids."""
    return jax.ops.segment_sum(jnp.ones_like(ids), ids, count, indices_are_sorted=in_order)


def reduce(x: Array, ids: Array, count: Size, how: Pooling, *, in_order: bool = True) -> Array:
    """Reduces rows by their ids, to 0 if there are none. Ties each get the whole gradient."""

    def total(rows: Array) -> Array:
        return jax.ops.segment_sum(rows, ids, count, indices_are_sorted=in_order)

    if how == "sum":
        return total(x)
    members = sizes(ids, count, in_order=in_order).reshape(count, *[1] * (x.ndim - 1))
    if how == "mean":
        return lax.div(total(x), jnp.maximum(members, 1).astype(x.dtype))
    find = jax.ops.segment_max if how == "max" else jax.ops.segment_min
    extreme = find(lax.stop_gradient(x), ids, count, indices_are_sorted=in_order)
    ties = jnp.where(x == jnp.take(extreme, ids, axis=0, mode="clip"), x, 0)
    return with_gradient_of(total(ties), jnp.where(members > 0, extreme, 0))


def combine(x: Array, ids: Array, count: Size, how: Combination, absent: float) -> Array:
    """Reduces rows by ids in any order, to `absent` if there are none. Ties share the gradient.

    Rows whose id is out of range are dropped.
    """

    def total(rows: Array) -> Array:
        return jax.ops.segment_sum(rows, ids, count)

    if how == "sum":
        result = total(x)
    elif how == "prod":
        # JAX cannot differentiate a scattered product, but it can a sum of logarithms.
        zeros, others = total((x == 0).astype(jnp.int32)), jnp.where(x == 0, 1, x)
        sign = jax.ops.segment_prod(lax.stop_gradient(jnp.sign(others)), ids, count)
        rest = sign * jnp.exp(total(jnp.log(jnp.abs(others))))
        surrogate = rest * jnp.where(zeros == 1, total(jnp.where(x == 0, x, 0)), zeros == 0)
        result = with_gradient_of(surrogate, jax.ops.segment_prod(lax.stop_gradient(x), ids, count))
    else:
        result = (jax.ops.segment_max if how == "max" else jax.ops.segment_min)(x, ids, count)
    members = total(jnp.ones_like(ids)).reshape(count, *[1] * (x.ndim - 1))
    return jnp.where(members > 0, result, jnp.asarray(absent, x.dtype))
