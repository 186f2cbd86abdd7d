"""Results whose rows only the data can count. They are padded, so one compilation serves all."""

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from opcompiler.lowering.core.checks import Size
from opcompiler.lowering.core.context import static_value, types_only
from opcompiler.lowering.values import ragged
from opcompiler.lowering.values.ragged import Ragged


def end_to_end(rows: Array, totals: Array) -> Array:
    """The first `totals` rows of each image, and then padding."""
    starts, size = ragged.offsets_of(totals), rows.shape[0] * rows.shape[1]
    owners = ragged.owners(starts, size)
    return rows[owners, jnp.arange(size, dtype=jnp.int32) - starts[owners]]


def padded(rows: Array, totals: Array, lod: bool = False) -> Ragged:
    """Rows of which only `totals` for each image are real."""
    count = totals.sum(dtype=jnp.int32)
    if types_only():
        rows = jnp.zeros((static_value(count).item(), *rows.shape[1:]), rows.dtype)
    if not lod:
        return Ragged(rows, (), count[None])
    images = jnp.asarray(totals.size, jnp.int32)
    return Ragged(rows, (ragged.offsets_of(totals),), jnp.stack([images, count]))


def stand_in(dtype: DTypeLike, *shape: Size) -> Ragged:
    """A result with no rows, which while a program is built stands for any number of them."""
    return padded(jnp.zeros((1, *shape), dtype), jnp.zeros(1, jnp.int32))
