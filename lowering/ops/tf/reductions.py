"""Reductions over axes and over segments, running totals, and ranking."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import lax

from opcompiler.ir.dtypes import DType, is_floating
from opcompiler.lowering.core.checks import (
    Size,
    at_least,
    checked_indices,
    from_front,
    require,
    require_min_rank,
    require_rank,
    require_shape,
)
from opcompiler.lowering.core.context import check, static_value, types_only
from opcompiler.lowering.core.registry import Array, Flag, Float, Index, Number
from opcompiler.lowering.ops.dialects import TF
from opcompiler.lowering.ops.maths import gathering, segments
from opcompiler.lowering.ops.tf.conventions import (
    INT32,
    INT64,
    along,
    axis_from,
    count_from,
    fixed_value,
)


def _axes(x: Array, axes: Array) -> tuple[int, ...]:
    require(axes.ndim <= 1, f"the axes have rank {axes.ndim}, expected 0 or 1")
    return tuple(sorted({from_front(a, x.ndim) for a in fixed_value(axes).ravel().tolist()}))


@TF.op("Sum")
def total(x: Number, axes: Index, *, keep_dims: bool = False) -> Array:
    """The sum over `axes`. With none, it is x."""
    return x.sum(_axes(x, axes), keepdims=keep_dims).astype(x.dtype)


@TF.op("Prod")
def product(x: Number, axes: Index, *, keep_dims: bool = False) -> Array:
    """The product over `axes`."""
    return x.prod(_axes(x, axes), keepdims=keep_dims).astype(x.dtype)


@TF.op("Mean")
def mean(x: Number, axes: Index, *, keep_dims: bool = False) -> Array:
    """The mean over `axes`. Integers truncate, and the mean of no floats is NaN."""
    chosen = _axes(x, axes)
    if is_floating(x.dtype):
        return x.mean(chosen, keepdims=keep_dims)
    count = jnp.asarray(math.prod(x.shape[axis] for axis in chosen), jnp.int64)
    return lax.div(x.sum(chosen, jnp.int64, keepdims=keep_dims), count).astype(x.dtype)


def _limits(dtype: DType) -> Any:
    return jnp.finfo(dtype) if is_floating(dtype) else jnp.iinfo(dtype)


@TF.op("Max")
def largest(x: Number, axes: Index, *, keep_dims: bool = False) -> Array:
    """The maximum over `axes`, which is -inf for no floats. Ties share the gradient."""
    lowest = -math.inf if is_floating(x.dtype) else _limits(x.dtype).min
    return x.max(_axes(x, axes), keepdims=keep_dims, initial=lowest if x.size == 0 else None)


@TF.op("Min")
def smallest(x: Number, axes: Index, *, keep_dims: bool = False) -> Array:
    """The minimum over `axes`, which is inf for no floats. Ties share the gradient."""
    highest = math.inf if is_floating(x.dtype) else _limits(x.dtype).max
    return x.min(_axes(x, axes), keepdims=keep_dims, initial=highest if x.size == 0 else None)


@TF.op("All")
def all_of(x: Flag, axes: Index, *, keep_dims: bool = False) -> Array:
    """Whether every element over `axes` is true."""
    return x.all(_axes(x, axes), keepdims=keep_dims)


@TF.op("Any")
def any_of(x: Flag, axes: Index, *, keep_dims: bool = False) -> Array:
    """Whether some element over `axes` is true."""
    return x.any(_axes(x, axes), keepdims=keep_dims)


def _searched_axis(x: Array, axis: Array) -> int:
    chosen = axis_from(axis, x.ndim)
    require(x.shape[chosen] != 0, f"axis {chosen} has no elements")
    return chosen


@TF.op("ArgMax")
def position_of_largest(x: Number, axis: Index, *, output_type: DType = INT64) -> Array:
    """The position of the first maximum along an axis."""
    return lax.argmax(x, _searched_axis(x, axis), jnp.int32).astype(output_type)


@TF.op("ArgMin")
def position_of_smallest(x: Number, axis: Index, *, output_type: DType = INT64) -> Array:
    """The position of the first minimum along an axis."""
    return lax.argmin(x, _searched_axis(x, axis), jnp.int32).astype(output_type)


def _shifted(x: Array, axis: int, first: int, reverse: bool) -> Array:
    """`x` moved on by one place along `axis`, with `first` in the place that this frees."""
    if x.size == 0:
        return x
    move = (-1, 1, 0) if reverse else (1, -1, 0)
    amounts = [move if other == axis else (0, 0, 0) for other in range(x.ndim)]
    return lax.pad(x, jnp.asarray(first, x.dtype), amounts)


@TF.op("Cumsum")
def running_sum(x: Number, axis: Index, *, exclusive: bool = False, reverse: bool = False) -> Array:
    """The sums up to each element along an axis; if `exclusive`, without that element."""
    chosen = axis_from(axis, x.ndim)
    return lax.cumsum(_shifted(x, chosen, 0, reverse) if exclusive else x, chosen, reverse)


@TF.op("Cumprod")
def running_product(
    x: Number, axis: Index, *, exclusive: bool = False, reverse: bool = False
) -> Array:
    """The products up to each element along an axis; if `exclusive`, without that element."""
    chosen = axis_from(axis, x.ndim)
    return lax.cumprod(_shifted(x, chosen, 1, reverse) if exclusive else x, chosen, reverse)


@TF.op("TopK", outputs=["values", "indices"], ignores=["sorted"])
def top_k(x: Number, *, k: int) -> tuple[Array, Array]:
    """The k largest along the last axis, in order, and their positions. The first tie leads."""
    require_min_rank(x, 1, "x")
    require(at_least(k, 0) and at_least(x.shape[-1], k), f"k is {k}, expected 0 to {x.shape[-1]}")
    if types_only() or x.size * k == 0:
        return jnp.zeros((*x.shape[:-1], k), x.dtype), jnp.zeros((*x.shape[:-1], k), jnp.int32)
    return gathering.largest(x, k)


@TF.op("TopKV2", outputs=["values", "indices"], ignores=["sorted"])
def top_k_by_input(x: Number, k: Index, *, index_type: DType = INT32) -> tuple[Array, Array]:
    """`tf.TopK`, with k as an input."""
    values, indices = top_k(x, k=count_from(k, "k"))
    return values, indices.astype(index_type)


@TF.op("InTopKV2")
def in_top_k_by_input(predictions: Float, targets: Index, k: Index) -> Array:
    """Whether fewer than k classes beat each target. False for a bad target or a non-finite row."""
    require_rank(predictions, 2, "predictions")
    require_shape(targets, predictions.shape[:1], "targets")
    require_rank(k, 0, "k")
    own = jnp.take_along_axis(predictions, targets[:, None], 1, mode="clip")
    valid = (targets >= 0) & (targets < predictions.shape[1]) & jnp.isfinite(predictions).all(1)
    return valid & ((predictions > own).sum(1) < k)


@TF.op("InTopK")
def in_top_k(predictions: Float, targets: Index, *, k: int) -> Array:
    """`tf.InTopKV2`, with k as an attribute."""
    return in_top_k_by_input(predictions, targets, jnp.asarray(k))


def _segment_count(x: Array, ids: Array) -> Size:
    require_min_rank(x, 1, "data")
    require_shape(ids, x.shape[:1], "segment_ids")
    if ids.size == 0:
        return 0
    check(ids[0] >= 0, "segment_ids starts at {}, expected 0 or more", ids[0])
    check(ids[1:] >= ids[:-1], "segment_ids must be sorted")
    return static_value(ids[-1]).item() + 1


def _register_segment_ops(name: str, how: segments.Combination, noun: str) -> None:
    def by_sorted_ids(data: Number, segment_ids: Index) -> Array:
        count = _segment_count(data, segment_ids)
        return segments.combine(data, segment_ids, count, how, absent=int(how == "prod"))

    def by_any_ids(data: Number, segment_ids: Index, num_segments: Index) -> Array:
        require_min_rank(data, segment_ids.ndim, "data")
        require_shape(segment_ids, data.shape[: segment_ids.ndim], "segment_ids")
        count, ids = count_from(num_segments, "num_segments"), segment_ids.ravel()
        checked_indices(jnp.where(ids < 0, 0, ids), count + (count == 0), "segment_ids")
        limits = _limits(data.dtype)
        absent = {"sum": 0, "prod": 1, "max": limits.min, "min": limits.max}[how]
        rows = data.reshape(ids.size, *data.shape[segment_ids.ndim :])
        return segments.combine(rows, ids, count, how, absent)

    by_sorted_ids.__doc__ = f"The {noun} of the rows with each sorted id, up to the last id."
    by_any_ids.__doc__ = f"The {noun} of the slices with each id. Negative ids are dropped."
    TF.op(f"Segment{name}")(by_sorted_ids)
    TF.op(f"UnsortedSegment{name}")(by_any_ids)


_register_segment_ops("Sum", "sum", "sum")
_register_segment_ops("Prod", "prod", "product")
_register_segment_ops("Max", "max", "maximum")
_register_segment_ops("Min", "min", "minimum")


@TF.op("SegmentMean")
def segment_mean(data: Number, segment_ids: Index) -> Array:
    """The mean of the rows with each sorted id, up to the last id. An absent id gives 0."""
    return segments.reduce(data, segment_ids, _segment_count(data, segment_ids), "mean")


def _sparse_segments(
    data: Array, indices: Array, ids: Array, divisor: Callable[[Array], Array] | None
) -> Array:
    require_min_rank(data, 1, "data")
    require_rank(indices, 1, "indices")
    rows = gathering.gather(data, indices, 0, "indices")
    count = _segment_count(rows, ids)
    sums = segments.reduce(rows, ids, count, "sum")
    if divisor is None:
        return sums
    members = jnp.maximum(segments.sizes(ids, count), 1).astype(data.dtype)
    return sums / divisor(members).reshape(along(0, data.ndim, count))


@TF.op("SparseSegmentSum")
def sparse_segment_sum(data: Number, indices: Index, segment_ids: Index) -> Array:
    """`tf.SegmentSum` of the rows at `indices`."""
    return _sparse_segments(data, indices, segment_ids, None)


@TF.op("SparseSegmentMean")
def sparse_segment_mean(data: Float, indices: Index, segment_ids: Index) -> Array:
    """`tf.SegmentMean` of the rows at `indices`."""
    return _sparse_segments(data, indices, segment_ids, jnp.positive)


@TF.op("SparseSegmentSqrtN")
def sparse_segment_sqrt_n(data: Float, indices: Index, segment_ids: Index) -> Array:
    """`tf.SparseSegmentSum`, divided by the square root of each segment's size."""
    return _sparse_segments(data, indices, segment_ids, jnp.sqrt)
