"""Ops of Paddle 3 that older versions lack, or that meant something else there.

They keep the names that they have in its `.json` programs. All its other ops are the older ones.
"""

from typing import Any, Literal

import jax.numpy as jnp
from jax import lax

from opcompiler.ir.dtypes import DType, is_floating
from opcompiler.lowering.checks import from_front, require, require_broadcast, require_min_rank
from opcompiler.lowering.context import types_only
from opcompiler.lowering.maths import arithmetic
from opcompiler.lowering.maths.kinks import with_gradient_of
from opcompiler.lowering.paddle import creation, elementwise, gathering, indexing, linalg
from opcompiler.lowering.paddle.conventions import integer
from opcompiler.lowering.registry import Array, Flag, Float, Index, Number, register_op
from opcompiler.lowering.tensor_array import TensorArray

_BINARY: dict[str, Any] = {"inputs": ["X", "Y"], "outputs": ["Out"]}


@register_op("pd_op.shape64", inputs=["Input"], outputs=["Out"])
def shape64(x: Array) -> Array:
    """The sizes of the input, as int64."""
    return jnp.array(x.shape, jnp.int64)


@register_op("pd_op.arange", inputs=["Start", "End", "Step"], outputs=["Out"])
def arange(start: Number, end: Number, step: Number, *, dtype: DType) -> Array:
    """`range`, as `dtype` whatever that of its inputs."""
    return creation.arange(start, end, step).astype(dtype)


@register_op("pd_op.equal", **_BINARY)
def equal(x: Array, y: Array) -> Array:
    """X == Y, exactly."""
    return jnp.equal(*elementwise.aligned(x, y))


@register_op("pd_op.not_equal", **_BINARY)
def not_equal(x: Array, y: Array) -> Array:
    """X != Y, exactly."""
    return ~equal(x, y)


@register_op("pd_op.maximum", **_BINARY)
def maximum(x: Array, y: Array) -> Array:
    """The larger of X and Y. On a tie, each gets half of the gradient."""
    return jnp.maximum(*elementwise.aligned(x, y))


@register_op("pd_op.minimum", **_BINARY)
def minimum(x: Array, y: Array) -> Array:
    """The smaller of X and Y. On a tie, each gets half of the gradient."""
    return jnp.minimum(*elementwise.aligned(x, y))


@register_op("pd_op.clip", inputs=["X", "Min", "Max"], outputs=["Out"])
def clip(
    x: Number,
    low: Number | None = None,
    high: Number | None = None,
    *,
    min: float = -jnp.inf,
    max: float = jnp.inf,
) -> Array:
    """X within [min, max]. An element on a bound gets the gradient."""
    clipped = elementwise.clip(x, low, high, min=min, max=max)
    return with_gradient_of(jnp.where(clipped == x, x, 0), clipped)


@register_op("pd_op.round", inputs=["X"], outputs=["Out"])
def round_half_to_even(x: Number, *, decimals: int = 0) -> Array:
    """X to `decimals` places. Halves round to the even neighbour, and integers stay as they are."""
    if not is_floating(x.dtype):
        return x
    unit, x = jnp.asarray(10.0 ** abs(decimals), x.dtype), lax.stop_gradient(x)
    if decimals < 0:
        return jnp.rint(arithmetic.divide(x, unit)) * unit
    return arithmetic.divide(jnp.rint(x * unit), unit) if decimals else jnp.rint(x)


@register_op("pd_op.hardshrink", inputs=["X"], outputs=["Out"])
def hardshrink(x: Float, *, threshold: float = 0.5) -> Array:
    """X where |X| is at least `threshold`, and 0 elsewhere."""
    return jnp.where(jnp.abs(x) < arithmetic.constant(threshold, x.dtype), 0, x)


@register_op("pd_op.masked_fill", inputs=["X", "Mask", "Value"], outputs=["Out"])
def masked_fill(x: Array, mask: Flag, value: Array) -> Array:
    """Value where Mask is set, and X elsewhere. All three broadcast."""
    x, value = elementwise.aligned(x, value.reshape(()) if value.shape == (1,) else value)
    require_broadcast(jnp.broadcast_shapes(x.shape, value.shape), mask.shape)
    return jnp.where(mask, value, x)


@register_op("pd_op.linear_v2", inputs=["Input", "W", "Bias"], outputs=["Out"])
def linear(x: Float, weight: Float, bias: Float, *, transpose_weight: bool = False) -> Array:
    """Input @ W + Bias, as builds of Paddle for CUDA save a linear layer."""
    return jnp.add(*elementwise.aligned(linalg.matmul(x, weight, trans_y=transpose_weight), bias))


@register_op("pd_op.array_pop", inputs=["X"], outputs=["Rest", "Out"])
def array_pop(array: TensorArray, *, index: int = -1) -> tuple[TensorArray, Array]:
    """A tensor array without its element at `index`, and that element."""
    require(isinstance(array, TensorArray), "X is not a tensor array")
    items = array.elements()
    require(-len(items) <= index < len(items), f"the tensor array has no element {index}")
    item = items.pop(index)
    return TensorArray(len(items), array.dtype, True, items=tuple(items)), item


def _wrapped(index: Array, sizes: Any) -> Array:
    """Indices from the front. One that is out of range stays so, for the op to refuse."""
    sizes = jnp.asarray(sizes, index.dtype)
    return jnp.where((-sizes <= index) & (index < 0), index + sizes, index)


def _along(x: Array, index: Array, axis: int) -> Array:
    return _wrapped(index, x.shape[from_front(axis, x.ndim)])


def _coordinates(x: Array, index: Array) -> Array:
    require_min_rank(index, 1, "Index")
    if types_only() or index.shape[-1] > x.ndim:
        return index
    return _wrapped(index, x.shape[: index.shape[-1]])


@register_op("pd_op.gather", inputs=["X", "Index", "Axis"], outputs=["Out"])
def gather(x: Array, index: Index, axis_tensor: Index | None = None, *, axis: int = 0) -> Array:
    """`gather`, where a negative index counts from the end."""
    axis = integer(axis, axis_tensor, "Axis")
    return gathering.gather(x, _along(x, index, axis), axis=axis)


@register_op("pd_op.gather_nd", inputs=["X", "Index"], outputs=["Out"])
def gather_nd(x: Array, index: Index) -> Array:
    """`gather_nd`, where a negative index counts from the end."""
    return gathering.gather_nd(x, _coordinates(x, index))


@register_op("pd_op.take_along_axis", inputs=["Input", "Index"], outputs=["Result"])
def take_along_axis(x: Array, index: Index, *, axis: int) -> Array:
    """`take_along_axis`, where a negative index counts from the end."""
    return gathering.take_along_axis(x, _along(x, index, axis), Axis=axis)


@register_op("pd_op.put_along_axis", inputs=["Input", "Index", "Value"], outputs=["Result"])
def put_along_axis(
    x: Number,
    index: Index,
    value: Number,
    *,
    axis: int,
    reduce: Literal["assign", "add", "mul", "multiply", "mean", "amax", "amin"] = "assign",
    include_self: bool = True,
) -> Array:
    """`put_along_axis`, where a negative index counts from the end."""
    return indexing.put_along_axis(
        x, _along(x, index, axis), value, Axis=axis, Reduce=reduce, Include_self=include_self
    )


@register_op("pd_op.scatter", inputs=["X", "Ids", "Updates"], outputs=["Out"])
def scatter(x: Number, ids: Index, updates: Number, *, overwrite: bool = True) -> Array:
    """`scatter`, where a negative index counts from the end."""
    return indexing.scatter(x, _along(x, ids, 0), updates, overwrite=overwrite)


@register_op("pd_op.scatter_nd_add", inputs=["X", "Index", "Updates"], outputs=["Out"])
def scatter_nd_add(x: Number, index: Index, updates: Number) -> Array:
    """`scatter_nd_add`, where a negative index counts from the end."""
    return indexing.scatter_nd_add(x, _coordinates(x, index), updates)


@register_op("pd_op.index_add", inputs=["X", "Index", "AddValue"], outputs=["Out"])
def index_add(x: Number, index: Index, value: Number, *, axis: int = 0) -> Array:
    """`index_add`, where a negative index counts from the end."""
    return indexing.index_add(x, _along(x, index, axis), value, axis=axis)
