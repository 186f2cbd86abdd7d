"""Sparse tensors, each given as coordinates, values and a dense shape, and counting into bins.

Feature columns and Keras's preprocessing layers are made of these.
"""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax

from opcompiler.lowering.core.checks import (
    checked_indices,
    require,
    require_rank,
    require_same_dtype,
    require_shape,
)
from opcompiler.lowering.core.context import check
from opcompiler.lowering.core.registry import Array, Index, Number
from opcompiler.lowering.ops.dialects import TF
from opcompiler.lowering.ops.maths import gathering
from opcompiler.lowering.ops.tf.conventions import count_from, sizes_from


def _require_coordinates(indices: Array, shape: Array) -> None:
    require_rank(shape, 1, "the dense shape")
    require_shape(indices, [None, shape.size], "indices")


def _strides(shape: Array) -> Array:
    return jnp.append(lax.cumprod(shape, reverse=True), 1)[1:]


@TF.op("SparseReshape", outputs=["output_indices", "output_shape"])
def reshape(indices: Index, shape: Index, new_shape: Index) -> tuple[Array, Array]:
    """The coordinates in a new shape, and that shape with its -1 worked out."""
    _require_coordinates(indices, shape)
    require_rank(new_shape, 1, "new_shape")
    is_open, count = new_shape == -1, shape.prod()
    check((new_shape >= -1).all() & (is_open.sum() < 2), "new_shape may have only one -1")
    rest = jnp.maximum(jnp.where(is_open, 1, new_shape).prod(), 1)
    sizes = jnp.where(is_open, count // rest, new_shape)
    check(sizes.prod() == count, "new_shape does not fit {} elements", count)
    flat = (indices * _strides(shape)).sum(1, keepdims=True)
    return flat // _strides(sizes) % sizes, sizes


@TF.op(
    "SparseFillEmptyRows",
    outputs=["output_indices", "output_values", "empty_row_indicator", "reverse_index_map"],
)
def fill_empty_rows(
    indices: Index, values: Array, dense_shape: Index, default_value: Array
) -> tuple[Array, Array, Array, Array]:
    """Starts each empty row with a default. Also which were empty, and where each entry went."""
    _require_coordinates(indices, dense_shape)
    require(dense_shape.size, "the dense shape has no axes")
    require_shape(values, indices.shape[:1], "values")
    require_rank(default_value, 0, "default_value")
    require_same_dtype(values, default_value)
    count = count_from(dense_shape[0], "the number of rows")
    is_empty = jnp.ones(count, bool).at[checked_indices(indices[:, 0], count, "a row")].set(False)
    rows = gathering.true_positions(is_empty).astype(indices.dtype)
    places = jnp.concatenate([indices, jnp.pad(rows[:, None], [(0, 0), (0, dense_shape.size - 1)])])
    entries = jnp.concatenate([values, jnp.broadcast_to(default_value, rows.shape)])
    order = jnp.argsort(places[:, 0], stable=True)
    moves = jnp.argsort(order)[: values.size].astype(jnp.int64)
    return gathering.take(places, order), gathering.take(entries, order), is_empty, moves


@TF.op("SparseTensorDenseMatMul")
def matmul(
    a_indices: Index,
    a_values: Number,
    a_shape: Index,
    b: Number,
    *,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Array:
    """The product of a sparse matrix and a dense one."""
    require_shape(a_shape, [2], "a_shape")
    _require_coordinates(a_indices, a_shape)
    require_shape(a_values, a_indices.shape[:1], "a_values")
    require_same_dtype(a_values, b)
    require_rank(b, 2, "b")
    (count, inner), (rows, columns) = sizes_from(a_shape, "a_shape"), a_indices.T
    if adjoint_a:
        count, inner, rows, columns, a_values = inner, count, columns, rows, a_values.conj()
    b = b.T.conj() if adjoint_b else b
    require_shape(b, [inner, None], "b")
    terms = a_values[:, None] * gathering.gather(b, columns, 0, "a_indices")
    targets = checked_indices(rows, count, "a_indices")
    return jnp.zeros((count, b.shape[1]), b.dtype).at[targets].add(terms)


@TF.op("Bucketize")
def bucketize(x: Number, *, boundaries: Sequence[float]) -> Array:
    """The number of boundaries that each element has reached."""
    require(list(boundaries) == sorted(boundaries), "boundaries must be sorted")
    return (~(x[..., None] < np.array(boundaries, np.float32))).sum(-1, dtype=jnp.int32)


@TF.op("DenseBincount")
def count_in_rows(x: Index, size: Index, weights: Number, *, binary_output: bool = False) -> Array:
    """For a vector or each row, the count of each value below `size`, or its sum of `weights`.

    `weights` is empty for none.
    """
    require(x.ndim <= 2, f"x has rank {x.ndim}, expected at most 2")
    count = count_from(size, "size")
    check(x >= 0, "x must not be negative")
    if weights.size == 0 or binary_output:
        weights = jnp.ones(x.shape, weights.dtype)
    require_shape(weights, x.shape, "weights")
    ids, amounts = jnp.atleast_2d(x), jnp.atleast_2d(lax.stop_gradient(weights))
    rows = lax.broadcasted_iota(jnp.int32, ids.shape, 0)
    sums = jnp.zeros((ids.shape[0], count), weights.dtype).at[rows, ids].add(amounts, mode="drop")
    sums = jnp.minimum(sums, 1) if binary_output else sums
    return sums if x.ndim == 2 else sums[0]


@TF.op("Bincount")
def count_values(x: Index, size: Index, weights: Number) -> Array:
    """`tf.DenseBincount` of all the elements of x."""
    return count_in_rows(x.ravel(), size, weights.ravel())
