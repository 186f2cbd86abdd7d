"""Reductions of the rows that share a segment id. An absent segment gives zeros."""

from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array, lax

from opcompiler.lowering.checks import Size
from opcompiler.lowering.maths.kinks import with_gradient_of


def sizes(ids: Array, count: Size) -> Array:
    """The number of rows in each of `count` segments. The ids are sorted."""
    return jax.ops.segment_sum(jnp.ones_like(ids), ids, count, indices_are_sorted=True)


def reduce(x: Array, ids: Array, count: Size, how: Literal["sum", "mean", "max", "min"]) -> Array:
    """Reduces rows by their sorted ids. Tied extremes each get the whole gradient."""

    def total(rows: Array) -> Array:
        return jax.ops.segment_sum(rows, ids, count, indices_are_sorted=True)

    if how == "sum":
        return total(x)
    members = sizes(ids, count).reshape(count, *[1] * (x.ndim - 1))
    if how == "mean":
        return lax.div(total(x), jnp.maximum(members, 1).astype(x.dtype))
    find = jax.ops.segment_max if how == "max" else jax.ops.segment_min
    extreme = find(lax.stop_gradient(x), ids, count, indices_are_sorted=True)
    ties = jnp.where(x == jnp.take(extreme, ids, axis=0, mode="clip"), x, 0)
    return with_gradient_of(total(ties), jnp.where(members > 0, extreme, 0))
