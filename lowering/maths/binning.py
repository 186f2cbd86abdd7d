"""Counting into equal bins."""

import jax.numpy as jnp
from jax import Array, lax

from opcompiler.lowering.context import replaceable


@replaceable
def count_in_bins(x: Array, low: Array, high: Array, *, bins: int) -> Array:
    """int64 counts of a vector over [low, high], worked out in the dtype of those bounds."""
    x = x.astype(low.dtype)
    # Rounding decides the bin on an edge, so XLA must not rearrange constants in this formula.
    low, high, parts = lax.optimization_barrier((low, high, jnp.asarray(bins, x.dtype)))
    index = jnp.minimum(lax.div((x - low) * parts, high - low).astype(jnp.int64), bins - 1)
    index = jnp.where((low <= x) & (x <= high), index, bins)
    return jnp.zeros(bins, jnp.int64).at[index].add(1, mode="drop")
