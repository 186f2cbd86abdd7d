"""Ops that rearrange elements. `XShape` is an empty tensor that records the input's shape."""

import math
from collections.abc import Sequence

import jax.numpy as jnp

from opcompiler.lowering.checks import (
    Size,
    at_least,
    is_free,
    normalize_axis,
    require,
    require_same_dtype,
    require_shape,
    require_size,
)
from opcompiler.lowering.context import types_only
from opcompiler.lowering.paddle.conventions import Ints, integers
from opcompiler.lowering.registry import Array, Index, register_op


def _with_xshape(result: Array, x: Array) -> tuple[Array, Array]:
    return result, jnp.zeros((0, *x.shape), x.dtype)


@register_op("shape", inputs=["Input"], outputs=["Out"])
def shape_of(x: Array) -> Array:
    """The sizes of the input, as int32."""
    return jnp.array(x.shape, jnp.int32)


@register_op("size", inputs=["Input"], outputs=["Out"])
def size_of(x: Array) -> Array:
    """The number of elements of the input, as an int64 scalar."""
    return jnp.array(x.size, jnp.int64)


@register_op("reshape2", inputs=["X", "Shape", "ShapeTensor"], outputs=["Out", "XShape"])
def reshape(
    x: Array,
    shape_tensor: Index | None = None,
    shape_tensors: Sequence[Index] = (),
    *,
    shape: Ints = (),
) -> tuple[Array, Array]:
    """X in a new shape, in which 0 copies the input's size and one -1 takes what is left."""
    asked = integers(shape, None if shape_tensors else shape_tensor, shape_tensors)
    require(asked.count(-1) <= 1, f"the shape {asked} has more than one -1")
    require(all(at_least(size, -1) for size in asked), f"the shape {asked} has a size below -1")
    require(0 not in asked[x.ndim :], f"the shape {asked} has a 0 past the last axis of X")
    sizes: list[Size] = [x.shape[axis] if size == 0 else size for axis, size in enumerate(asked)]
    if -1 in sizes:
        rest = -math.prod(sizes)
        require(rest != 0, f"the -1 in {asked} could be any size, as X has no elements")
        sizes[sizes.index(-1)] = x.size // rest
    if types_only() and is_free(x.size - math.prod(sizes)):
        return _with_xshape(jnp.zeros(sizes, x.dtype), x)  # Only the feed can tell if it fits.
    require(x.size == math.prod(sizes), f"the {x.size} elements of X do not fill the shape {asked}")
    return _with_xshape(x.reshape(sizes), x)


@register_op("transpose2", inputs=["X"], outputs=["Out", "XShape"], ignores=["data_format"])
def transpose(x: Array, *, axis: Ints) -> tuple[Array, Array]:
    """X with its axes in the order `axis`."""
    order = [normalize_axis(a, x.ndim) for a in axis]
    require(sorted(order) == list(range(x.ndim)), f"{axis} is not an order of {x.ndim} axes")
    return _with_xshape(x.transpose(order), x)


@register_op("squeeze2", inputs=["X"], outputs=["Out", "XShape"])
def squeeze(x: Array, *, axes: Ints = ()) -> tuple[Array, Array]:
    """X without those of `axes`, or of all axes, whose size is 1."""
    listed = {normalize_axis(axis, x.ndim) for axis in axes}
    for axis, size in enumerate(x.shape):
        if axis in listed and is_free(size):  # The rank hangs on it, so take the program's word.
            require_size(size, 1, f"axis {axis} of X")
    ones = [axis for axis, size in enumerate(x.shape) if size == 1 and (axis in listed or not axes)]
    return _with_xshape(x.squeeze(ones), x)


@register_op("unsqueeze2", inputs=["X", "AxesTensor", "AxesTensorList"], outputs=["Out", "XShape"])
def unsqueeze(
    x: Array,
    axes_tensor: Index | None = None,
    axes_tensors: Sequence[Index] = (),
    *,
    axes: Ints = (),
) -> tuple[Array, Array]:
    """X with axes of size 1, inserted one after another."""
    result = x
    for axis in axes or integers((), axes_tensor, axes_tensors):
        result = jnp.expand_dims(result, normalize_axis(axis, result.ndim + 1))
    return _with_xshape(result, x)


@register_op("flatten_contiguous_range", inputs=["X"], outputs=["Out", "XShape"])
def flatten(x: Array, *, start_axis: int = 1, stop_axis: int = 1) -> tuple[Array, Array]:
    """X with the axes from `start_axis` through `stop_axis` merged."""
    start, stop = normalize_axis(start_axis, x.ndim), normalize_axis(stop_axis, x.ndim) + 1
    require(start < stop, f"start_axis {start_axis} comes after stop_axis {stop_axis}")
    merged = math.prod(x.shape[start:stop])
    return _with_xshape(x.reshape(*x.shape[:start], merged, *x.shape[stop:]), x)


@register_op("concat", inputs=["X", "AxisTensor"], outputs=["Out"])
def concat(xs: Sequence[Array], axis_tensor: Index | None = None, *, axis: int = 0) -> Array:
    """The tensors joined along `axis`."""
    require_same_dtype(*xs)
    require(xs[0].ndim > 0, "scalars cannot be joined")
    along = normalize_axis(integers([axis], axis_tensor)[0], xs[0].ndim)
    expected = [None if other == along else size for other, size in enumerate(xs[0].shape)]
    for index, x in enumerate(xs):
        require_shape(x, expected, f"X[{index}]")
    return jnp.concatenate(xs, along)
