"""Reading and writing rows by index. A negative or too large index makes the run raise."""

import jax.numpy as jnp
from jax import lax

from opcompiler.lowering.checks import (
    checked_indices,
    require,
    require_rank,
    require_same_dtype,
    require_shape,
    require_size,
)
from opcompiler.lowering.maths.kinks import with_gradient_of
from opcompiler.lowering.registry import Array, Index, Number, register_op

_PARAMETER_SERVER = [
    "is_sparse",
    "is_distributed",
    "remote_prefetch",
    "entry",
    "entry_config",
    "epmap",
    "grad_inplace",
    "height_sections",
    "slot",
    "table_class",
    "table_names",
    "trainer_id",
]


@register_op("lookup_table_v2", inputs=["W", "Ids"], outputs=["Out"], ignores=_PARAMETER_SERVER)
def lookup_table_v2(table: Array, ids: Index, *, padding_idx: int = -1) -> Array:
    """The rows of W at Ids. Row `padding_idx` reads as zeros; -1 means that none does."""
    require_rank(table, 2, "W")
    is_padding = (ids == padding_idx) & (padding_idx != -1)
    ids = checked_indices(jnp.where(is_padding, 0, ids), table.shape[0], "Ids")
    rows = jnp.take(table, ids, axis=0, mode="clip")
    return rows if padding_idx == -1 else jnp.where(is_padding[..., None], 0, rows)


@register_op("lookup_table", inputs=["W", "Ids"], outputs=["Out"], ignores=_PARAMETER_SERVER)
def lookup_table(table: Array, ids: Index, *, padding_idx: int = -1) -> Array:
    """`lookup_table_v2` for Ids that end in an axis of size 1, which is dropped."""
    require(ids.ndim > 0, "Ids has rank 0, expected a last axis of size 1")
    require_size(ids.shape[-1], 1, "the last axis of Ids")
    return lookup_table_v2(table, ids[..., 0], padding_idx=padding_idx)


@register_op("scatter", inputs=["X", "Ids", "Updates"], outputs=["Out"])
def scatter(x: Number, ids: Index, updates: Number, *, overwrite: bool = True) -> Array:
    """X with the rows at Ids replaced: by the last update for each, or else by their sum."""
    require_same_dtype(x, updates)
    require(x.ndim > 0, "X has rank 0, expected rows")
    if ids.ndim == 0 and updates.ndim < x.ndim:
        updates = updates[None]
    require_shape(ids, [None, 1][: ids.ndim], "Ids")
    ids = ids.ravel()
    require_shape(updates, [ids.size, *x.shape[1:]], "Updates")
    ids = checked_indices(ids, x.shape[0], "Ids")
    summed = x.at[ids].set(0).at[ids].add(updates)
    if not overwrite or ids.size == 0:
        return summed
    # XLA does not say which duplicate wins, so give them all the last one's value.
    last = jnp.zeros(x.shape[0], jnp.int32).at[ids].max(jnp.arange(ids.size, dtype=jnp.int32))
    x, updates = lax.stop_gradient((x, updates))
    return with_gradient_of(summed, x.at[ids].set(updates[last[ids]]))


@register_op("scatter_nd_add", inputs=["X", "Index", "Updates"], outputs=["Out"])
def scatter_nd_add(x: Number, index: Index, updates: Number) -> Array:
    """X with Updates added at the coordinates along the last axis of Index."""
    require_same_dtype(x, updates)
    require(index.ndim > 0, "Index has rank 0, expected coordinates along its last axis")
    depth = index.ndim - 1 + x.ndim - updates.ndim
    require(0 <= depth <= x.ndim, f"Updates has rank {updates.ndim}, which no Index could fit")
    require_size(index.shape[-1], depth, "given the rank of Updates, the last axis of Index")
    require_shape(updates, index.shape[:-1] + x.shape[depth:], "Updates")
    if depth == 0:
        return x + updates.sum(range(index.ndim - 1), dtype=x.dtype)
    coordinates = [
        checked_indices(index[..., i], x.shape[i], f"Index[..., {i}]") for i in range(depth)
    ]
    return x.at[tuple(coordinates)].add(updates)
