"""Embeddings, and writing by index. An index out of range makes the run raise."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import jax.numpy as jnp
from jax import lax

from opcompiler.ir.dtypes import is_floating
from opcompiler.ir.program import Operator
from opcompiler.lowering.core.checks import (
    Size,
    at_least,
    checked_indices,
    from_front,
    require,
    require_broadcast,
    require_rank,
    require_same_dtype,
    require_shape,
    require_size,
)
from opcompiler.lowering.core.registry import Array, Index, Number
from opcompiler.lowering.ops.dialects import PADDLE
from opcompiler.lowering.ops.maths import arithmetic, gathering
from opcompiler.lowering.ops.maths.kinks import with_gradient_of
from opcompiler.lowering.ops.paddle.conventions import broadcast_into
from opcompiler.lowering.ops.paddle.gathering import as_vector, places_along
from opcompiler.lowering.values.sparse import Lookup

Reduction: TypeAlias = Literal["assign", "add", "mul", "multiply", "mean", "amax", "amin"]

_PARAMETER_SERVER = [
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


def _sparse_gradient(lookups: Sequence[Operator], grads: Sequence[str], out: str) -> Operator:
    inputs = {
        "W": lookups[0].inputs["W"],
        "Ids": tuple(name for op in lookups for name in op.input("Ids")),
        "Found": tuple(name for op in lookups for name in op.output("Out")),
        "Grads": tuple(grads),
    }
    attrs = {"padding_idx": tuple(op.attrs.get("padding_idx", -1) for op in lookups)}
    return Operator("oc.sparse_gradient", inputs, {"Out": (out,)}, attrs)


_LOOKUP: dict[str, Any] = {
    "inputs": ["W", "Ids"],
    "outputs": ["Out"],
    "ignores": _PARAMETER_SERVER,
    "lookup": Lookup("W", "Out", lambda attrs: bool(attrs.get("is_sparse")), _sparse_gradient),
}


@PADDLE.op("lookup_table_v2", **_LOOKUP)
def lookup_table_v2(
    table: Array, ids: Index, *, padding_idx: int = -1, is_sparse: bool = False
) -> Array:
    """The rows of W at Ids. Row `padding_idx` reads as zeros; -1 means that none does.

    With `is_sparse`, the gradient of W holds only those rows, for the optimizers that can use that.
    """
    require_rank(table, 2, "W")
    is_padding = (ids == padding_idx) & (padding_idx != -1)
    ids = checked_indices(jnp.where(is_padding, 0, ids), table.shape[0], "Ids")
    rows = jnp.take(table, ids, axis=0, mode="clip")
    return rows if padding_idx == -1 else jnp.where(is_padding[..., None], 0, rows)


@PADDLE.op("lookup_table", **_LOOKUP)
def lookup_table(
    table: Array, ids: Index, *, padding_idx: int = -1, is_sparse: bool = False
) -> Array:
    """`lookup_table_v2` for Ids that end in an axis of size 1, which is dropped."""
    require(ids.ndim > 0, "Ids has rank 0, expected a last axis of size 1")
    require_size(ids.shape[-1], 1, "the last axis of Ids")
    return lookup_table_v2(table, ids[..., 0], padding_idx=padding_idx)


@PADDLE.op("scatter", inputs=["X", "Ids", "Updates"], outputs=["Out"])
def scatter(x: Number, ids: Index, updates: Number, *, overwrite: bool = True) -> Array:
    """X with the rows at Ids replaced: by the last update for each, or else by their sum."""
    require_same_dtype(x, updates)
    require(x.ndim > 0, "X has rank 0, expected rows")
    if ids.ndim == 0 and updates.ndim < x.ndim:
        updates = updates[None]
    ids = as_vector(ids, "Ids").ravel()
    require_shape(updates, [ids.size, *x.shape[1:]], "Updates")
    ids = checked_indices(ids, x.shape[0], "Ids")
    if overwrite:
        return gathering.overwrite(x, (ids,), updates)
    return x.at[ids].set(0).at[ids].add(updates)


@PADDLE.op("scatter_nd_add", inputs=["X", "Index", "Updates"], outputs=["Out"])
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
    return x.at[gathering.coordinates(index, x.shape, "Index")].add(updates)


@PADDLE.op("put_along_axis", inputs=["Input", "Index", "Value"], outputs=["Result"])
def put_along_axis(
    x: Number,
    index: Index,
    value: Number,
    *,
    Axis: int,
    Reduce: Reduction = "assign",
    Include_self: bool = True,
) -> Array:
    """The input with Value combined into the places that `take_along_axis` would read."""
    require_same_dtype(x, value)
    places = places_along(x, index, Axis)
    require_rank(value, x.ndim, "Value")
    covers = all(map(at_least, value.shape, index.shape))
    require(covers, f"Value has shape {value.shape}, smaller than that of Index, {index.shape}")
    value = value[tuple(map(slice, index.shape))]
    if Reduce == "assign":
        return gathering.assign(x, places, value)
    if Reduce in ("amax", "amin"):
        bounds = (-jnp.inf, jnp.inf)
        if not is_floating(x.dtype):
            bounds = jnp.iinfo(x.dtype).min, jnp.iinfo(x.dtype).max
        start = x if Include_self else x.at[places].set(bounds[Reduce == "amin"])
        return start.at[places].max(value) if Reduce == "amax" else start.at[places].min(value)
    if Reduce in ("mul", "multiply"):
        return _multiplied(x if Include_self else x.at[places].set(1), places, value)
    total = (x if Include_self else x.at[places].set(0)).at[places].add(value)
    if Reduce == "add":
        return total
    counts = jnp.full_like(x, Include_self).at[places].add(1)
    return arithmetic.divide(total, jnp.maximum(counts, 1))


def _multiplied(x: Array, places: tuple[Array, ...], factors: Array) -> Array:
    """JAX cannot differentiate a product with duplicates, so its gradient goes by logarithms."""
    product = jnp.ones_like(x).at[places].multiply(lax.stop_gradient(factors))
    is_zero = factors == 0
    others = jnp.where(is_zero, 1, factors)
    zeros = jnp.zeros_like(x).at[places].add(is_zero.astype(x.dtype))
    rest = jnp.ones_like(x).at[places].multiply(lax.stop_gradient(others))
    wide = jnp.promote_types(x.dtype, jnp.float32)
    logs = jnp.zeros(x.shape, wide).at[places].add(jnp.log(jnp.abs(others.astype(wide))))
    lone_zero = jnp.zeros_like(x).at[places].add(jnp.where(is_zero, factors, 0))
    smooth = rest * jnp.exp(logs - lax.stop_gradient(logs)).astype(x.dtype)
    return x * with_gradient_of(smooth * jnp.where(zeros == 1, lone_zero, zeros == 0), product)


@PADDLE.op("index_add", inputs=["X", "Index", "AddValue"], outputs=["Out"])
def index_add(x: Number, index: Index, value: Number, *, axis: int = 0) -> Array:
    """X with the slices of AddValue added at a vector of indices along `axis`."""
    require_same_dtype(x, value)
    require_rank(index, 1, "Index")
    along = from_front(axis, x.ndim)
    require_shape(value, [*x.shape[:along], index.size, *x.shape[along + 1 :]], "AddValue")
    return x.at[*[slice(None)] * along, checked_indices(index, x.shape[along], "Index")].add(value)


@PADDLE.op("index_put", inputs=["x", "indices", "value"], outputs=["out"])
def index_put(
    x: Array, indices: Sequence[Array], value: Array, *, accumulate: bool = False
) -> Array:
    """NumPy's `x[indices] = value`, for masks and for indices, which may count from the end."""
    require_same_dtype(x, value)
    columns: list[Array] = []
    for index in indices:
        if index.dtype != bool:
            require(index.dtype.kind == "i", f"indices holds {index.dtype}, expected bool or int")
            columns.append(index)
            continue
        require_shape(index, x.shape[len(columns) :][: index.ndim], "a mask")
        if len(indices) == 1 and value.size == 1:  # No size hangs on the mask's values.
            mask, fill = jnp.expand_dims(index, range(index.ndim, x.ndim)), value.reshape(())
            return jnp.where(mask, x + fill if accumulate else fill, x)
        columns.extend(gathering.true_coordinates(index).T)
    require(len(columns) <= x.ndim, f"indices has {len(columns)} axes, for a rank of {x.ndim}")
    places: list[Array] = []
    shape: tuple[Size, ...] = ()
    for axis, (column, size) in enumerate(zip(columns, x.shape, strict=False)):
        require_broadcast(shape, column.shape)
        shape = jnp.broadcast_shapes(shape, column.shape)
        wrapped = jnp.where((-size <= column) & (column < 0), column + size, column)
        places.append(checked_indices(wrapped, size, f"indices[{axis}]"))
    updates = broadcast_into(value, (*shape, *x.shape[len(places) :]), "the value")
    if accumulate:
        return x.at[tuple(places)].add(updates)
    return gathering.overwrite(x, tuple(places), updates)
