"""The lookahead convolution of Deep Speech 2."""

import jax.numpy as jnp

from opcompiler.lowering.core.checks import require, require_same_dtype, require_shape
from opcompiler.lowering.core.context import types_only
from opcompiler.lowering.core.registry import Array, Float
from opcompiler.lowering.ops.dialects import PADDLE
from opcompiler.lowering.ops.maths.sequences import pick, positions
from opcompiler.lowering.values.ragged import Ragged, like, rows_of


@PADDLE.op("row_conv", inputs=["X", "Filter"], outputs=["Out"])
def row_conv(x: Ragged | Array, filter: Float) -> Ragged | Array:
    """For each step, the sum of it and those after it in its sequence, each times a row of Filter.

    X is ragged, or else [batch, steps, features].
    """
    rows = rows_of(x)
    require_same_dtype(rows, filter)
    require(rows.ndim in (2, 3), f"X has rank {rows.ndim}, expected 2 or 3")
    require_shape(filter, [None, rows.shape[-1]], "Filter")
    if types_only():
        return jnp.asarray(rows)
    if rows.ndim == 3:
        count, steps, width = rows.shape
        offsets = jnp.arange(count + 1, dtype=jnp.int32) * jnp.asarray(steps, jnp.int32)
        batch = Ragged(rows.reshape(count * steps, width), (offsets,))
    else:
        require(isinstance(x, Ragged) and x.lod, "X has neither sequences nor an axis of steps")
        assert isinstance(x, Ragged)
        batch = x
    shifts = jnp.arange(filter.shape[0], dtype=jnp.int32)
    inside = shifts < (pick(batch.lengths, batch.owners) - positions(batch))[:, None]
    places = jnp.where(inside, jnp.arange(batch.shape[0], dtype=jnp.int32)[:, None] + shifts, -1)
    return like(x, (pick(batch.rows, places) * filter).sum(1).reshape(rows.shape))
