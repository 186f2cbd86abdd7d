"""Counting into equal bins."""

import jax.numpy as jnp
from jax import Array, lax

from opcompiler.ir.dtypes import is_floating
from opcompiler.lowering.core.checks import is_symbolic
from opcompiler.lowering.core.context import replaceable, tuned_for
from opcompiler.lowering.ops.maths.arithmetic import divide

_BLOCK = 16384  # The bins of this many elements stay in a processor's cache.


@replaceable
def count_in_bins(x: Array, low: Array, high: Array, *, bins: int) -> Array:
    """int64 counts of a vector over [low, high], worked out in the dtype of those bounds."""
    # Rounding decides the bin on an edge, so XLA must not rearrange constants in this formula.
    low, high, parts = lax.optimization_barrier((low, high, jnp.asarray(bins, low.dtype)))
    wide = jnp.int32 if bins <= 2**30 else jnp.int64
    over = divide if is_floating(low.dtype) else lax.div

    def add(counts: Array, x: Array) -> Array:
        x = x.astype(low.dtype)
        index = jnp.minimum(over((x - low) * parts, high - low).astype(wide), bins - 1)
        return counts.at[jnp.where((low <= x) & (x <= high), index, bins)].add(1, mode="drop")

    def add_block(number: Array, counts: Array) -> Array:
        return add(counts, lax.dynamic_slice_in_dim(x, number * _BLOCK, _BLOCK))

    counts = jnp.zeros(bins, jnp.int64)
    if is_symbolic(x.size) or x.size < 2 * _BLOCK or not tuned_for("cpu"):
        return add(counts, x)
    # At once, the indices and the ones to add would take four times the memory of `x`.
    blocks = x.size // _BLOCK
    return add(lax.fori_loop(0, blocks, add_block, counts), x[blocks * _BLOCK :])
