"""Ops that tell a shape, or move elements without choosing among them."""

import math
from collections.abc import Sequence
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import lax

from opcompiler.ir.dtypes import DType
from opcompiler.lowering.core.checks import (
    Size,
    UndecidedError,
    at_least,
    from_front,
    integers,
    is_free,
    is_symbolic,
    require,
    require_alike,
    require_min_rank,
    require_rank,
    require_same_dtype,
    require_shape,
    require_size,
)
from opcompiler.lowering.core.context import check, static_value, types_only
from opcompiler.lowering.core.registry import Array, Flag, Index
from opcompiler.lowering.ops.dialects import TF
from opcompiler.lowering.ops.tf.conventions import (
    INT32,
    Ints,
    Layout,
    axis_from,
    fixed_value,
    pairs_from,
    sizes_from,
)


@TF.op("Shape")
def shape_of(x: Array, *, out_type: DType = INT32) -> Array:
    """The sizes of x."""
    if any(map(is_symbolic, x.shape)):
        return jnp.stack([jnp.asarray(size).astype(out_type) for size in x.shape])
    return jnp.asarray(np.array(x.shape, out_type))


@TF.op("ShapeN")
def shapes_of(inputs: Sequence[Array], *, out_type: DType = INT32) -> list[Array]:
    """The sizes of each input."""
    return [shape_of(x, out_type=out_type) for x in inputs]


@TF.op("Size")
def size_of(x: Array, *, out_type: DType = INT32) -> Array:
    """The number of elements of x."""
    return jnp.asarray(x.size).astype(out_type)


@TF.op("Rank")
def rank_of(x: Array) -> Array:
    """The number of axes of x."""
    return jnp.asarray(x.ndim, jnp.int32)


@TF.op("Reshape")
def reshape(x: Array, shape: Index) -> Array:
    """The elements of x in another shape, in which one size may be -1."""
    require(shape.ndim <= 1, f"shape has rank {shape.ndim}, expected 1")
    sizes = static_value(shape).ravel().tolist()
    if types_only() and any(map(is_free, sizes)):
        return jnp.zeros(sizes, x.dtype)
    valid = sizes.count(-1) <= 1 and all(at_least(n, -1) for n in sizes)
    require(valid, f"shape is {sizes}; only one size can be negative, and that is -1")
    if -1 in sizes:
        given, total = [n for n in sizes if n != -1], list(x.shape)
        if 0 in given:  # The empty axes of both shapes are left out of the division.
            given, total = ([n for n in side if n != 0] for side in (given, total))
        sizes[sizes.index(-1)] = math.prod(total) // math.prod(given)
    require_size(math.prod(sizes), x.size, f"the number of elements in the shape {sizes}")
    return x.reshape(sizes)


@TF.op("Squeeze")
def squeeze(x: Array, *, squeeze_dims: Ints = ()) -> Array:
    """x without the axes `squeeze_dims`, or if there are none without every axis of size 1."""
    if not squeeze_dims and types_only():
        raise UndecidedError("the rank depends on sizes that may be free")
    axes = {from_front(axis, x.ndim) for axis in squeeze_dims}
    for axis in axes:
        require_size(x.shape[axis], 1, f"axis {axis} of x")
    return lax.squeeze(x, sorted(axes) or [a for a, size in enumerate(x.shape) if size == 1])


@TF.op("ExpandDims")
def expand_dims(x: Array, axis: Index) -> Array:
    """x with a new axis of size 1."""
    return jnp.expand_dims(x, axis_from(axis, x.ndim + 1))


@TF.op("Transpose")
def transpose(x: Array, perm: Index) -> Array:
    """x with its axes in the order `perm`."""
    require_shape(perm, [x.ndim], "perm")
    order = fixed_value(perm).tolist()
    require(sorted(order) == list(range(x.ndim)), f"perm is {order}, expected each axis once")
    return x.transpose(order)


@TF.op("Pack")
def pack(values: Sequence[Array], *, axis: int = 0) -> Array:
    """Stacks tensors of one shape along a new axis."""
    require_alike(*values)
    return jnp.stack(values, from_front(axis, values[0].ndim + 1))


@TF.op("ConcatV2")
def concatenate(values: Sequence[Array], axis: Index) -> Array:
    """Joins tensors along an axis."""
    require_same_dtype(*values)
    joined = axis_from(axis, values[0].ndim)
    others = [None if a == joined else size for a, size in enumerate(values[0].shape)]
    for index, x in enumerate(values):
        require_shape(x, others, f"input {index}")
    return lax.concatenate(values, joined)


@TF.op("Concat")
def concatenate_axis_first(axis: Index, values: Sequence[Array]) -> Array:
    """`tf.ConcatV2`, with the axis as the first input."""
    return concatenate(values, axis)


@TF.op("Tile")
def tile(x: Array, multiples: Index) -> Array:
    """x, repeated whole along each axis."""
    require_shape(multiples, [x.ndim], "multiples")
    return jnp.tile(x, sizes_from(multiples, "multiples"))


@TF.op("EnsureShape")
def ensure_shape(x: Array, *, shape: tuple[int, ...] | None = None) -> Array:
    """x, which must have that shape. A size of -1 allows any."""
    if shape is not None:
        require_shape(x, [None if size == -1 else size for size in shape], "x")
    return x


@TF.op("BroadcastArgs")
def broadcast_shapes(a: Index, b: Index) -> Array:
    """The shape that two shapes broadcast to."""
    require_same_dtype(a, b)
    require_rank(a, 1, "a")
    require_rank(b, 1, "b")
    a, b = (jnp.pad(x, (max(a.size, b.size) - x.size, 0), constant_values=1) for x in (a, b))
    check((a == b) | (a == 1) | (b == 1), "the shapes do not broadcast")
    return jnp.where(a == 1, b, a)


@TF.op("BroadcastTo")
def broadcast_to(x: Array, shape: Index) -> Array:
    """x, broadcast to a shape."""
    sizes = sizes_from(shape, "shape")
    require(x.ndim <= len(sizes), f"x has rank {x.ndim}, expected at most {len(sizes)}")
    if types_only():
        return jnp.zeros(sizes, x.dtype)
    for axis in range(-x.ndim, 0):
        if x.shape[axis] != 1:
            require_size(x.shape[axis], sizes[axis], f"axis {axis} of x")
    return jnp.broadcast_to(x, sizes)


@TF.op("ReverseV2")
def reverse(x: Array, axis: Index) -> Array:
    """x, backwards along some axes."""
    require_rank(axis, 1, "axis")
    axes = [from_front(a, x.ndim) for a in fixed_value(axis).tolist()]
    require(len(set(axes)) == len(axes), f"the axes {axes} name one twice")
    return lax.rev(x, axes)


@TF.op("Reverse")
def reverse_flagged(x: Array, dims: Flag) -> Array:
    """x, backwards along each axis whose flag is set."""
    require_shape(dims, [x.ndim], "dims")
    return lax.rev(x, np.flatnonzero(fixed_value(dims)).tolist())


@TF.op("Roll", ignores=["Tshift"])
def roll(x: Array, shift: Index, axis: Index) -> Array:
    """x, shifted along some axes. What leaves at one end comes in at the other."""
    require(axis.ndim <= 1, f"axis has rank {axis.ndim}, expected 0 or 1")
    require_shape(shift, axis.shape, "shift")
    axes = [from_front(a, x.ndim) for a in fixed_value(axis).ravel().tolist()]
    return jnp.roll(x, shift.ravel(), axes)


@TF.op("Pad", "PadV2")
def pad(x: Array, paddings: Index, value: Array | None = None) -> Array:
    """x with `value`, or zeros, before and after each axis."""
    value = jnp.zeros((), x.dtype) if value is None else value
    require_same_dtype(x, value)
    require_rank(value, 0, "value")
    amounts = [(*pair, 0) for pair in pairs_from(paddings, x.ndim, "paddings")]
    return lax.pad(x, lax.stop_gradient(value), amounts)


@TF.op("MirrorPad")
def mirror_pad(x: Array, paddings: Index, *, mode: Literal["REFLECT", "SYMMETRIC"]) -> Array:
    """x with its mirror image before and after each axis. SYMMETRIC repeats the edge."""
    edge = int(mode == "REFLECT")
    for axis, (before, after) in enumerate(pairs_from(paddings, x.ndim, "paddings")):
        size = x.shape[axis]
        fits = at_least(size - edge, before) and at_least(size - edge, after)
        require(fits, f"the paddings of axis {axis} are {before, after}, above {size - edge}")
        head = lax.slice_in_dim(x, edge, edge + before, axis=axis)
        tail = lax.slice_in_dim(x, size - edge - after, size - edge, axis=axis)
        x = lax.concatenate([jnp.flip(head, axis), x, jnp.flip(tail, axis)], axis)
    return x


def _quotient(size: Size, block: Size, what: str) -> Size:
    require(at_least(block, 1), f"a block has size {block}, expected at least 1")
    require_size(size % block, 0, f"the remainder of {what}, {size}, by {block}")
    return size // block


def _channels_last(x: Array, block_size: int, layout: Layout) -> Array:
    require_rank(x, 4, "x")
    require(block_size > 1, f"block_size is {block_size}, expected at least 2")
    return x if layout == "NHWC" else x.transpose(0, 2, 3, 1)


@TF.op("SpaceToDepth")
def space_to_depth(x: Array, *, block_size: int, data_format: Layout = "NHWC") -> Array:
    """Moves each square block of pixels into the channels of one pixel."""
    x, k = _channels_last(x, block_size, data_format), block_size
    batch, height, width, channels = x.shape
    rows, columns = _quotient(height, k, "the height"), _quotient(width, k, "the width")
    y = x.reshape(batch, rows, k, columns, k, channels).swapaxes(2, 3)
    y = y.reshape(batch, rows, columns, k * k * channels)
    return y if data_format == "NHWC" else y.transpose(0, 3, 1, 2)


@TF.op("DepthToSpace")
def depth_to_space(x: Array, *, block_size: int, data_format: Layout = "NHWC") -> Array:
    """Spreads the channels of each pixel over a square block of pixels."""
    x, k = _channels_last(x, block_size, data_format), block_size
    batch, height, width, depth = x.shape
    channels = _quotient(depth, k * k, "the number of channels")
    y = x.reshape(batch, height, width, k, k, channels).swapaxes(2, 3)
    y = y.reshape(batch, height * k, width * k, channels)
    return y if data_format == "NHWC" else y.transpose(0, 3, 1, 2)


def _to_batch(x: Array, blocks: Sequence[Size], paddings: Array) -> Array:
    count = len(blocks)
    require_min_rank(x, 1 + count, "x")
    rest = x.shape[1 + count :]
    x = jnp.pad(x, [(0, 0), *pairs_from(paddings, count, "paddings"), *[(0, 0)] * len(rest)])
    sizes = [_quotient(n, k, "a padded size") for n, k in zip(x.shape[1:], blocks, strict=False)]
    split = [n for pair in zip(sizes, blocks, strict=True) for n in pair]
    y = jnp.moveaxis(x.reshape(x.shape[0], *split, *rest), range(2, 2 * count + 1, 2), range(count))
    return y.reshape(x.shape[0] * math.prod(blocks), *sizes, *rest)


def _from_batch(x: Array, blocks: Sequence[Size], crops: Array) -> Array:
    count = len(blocks)
    require_min_rank(x, 1 + count, "x")
    require(all(at_least(k, 1) for k in blocks), f"the block sizes {blocks} must be at least 1")
    batch, rest = _quotient(x.shape[0], math.prod(blocks), "the batch size"), x.shape[1 + count :]
    sizes = [n * k for n, k in zip(x.shape[1:], blocks, strict=False)]
    y = jnp.moveaxis(
        x.reshape(*blocks, batch, *x.shape[1:]), range(count), range(2, 2 * count + 1, 2)
    ).reshape(batch, *sizes, *rest)
    for axis, (before, after) in enumerate(pairs_from(crops, count, "crops"), start=1):
        size = y.shape[axis]
        require(at_least(size, before + after), f"the crops {before, after} exceed a size {size}")
        y = lax.slice_in_dim(y, before, size - after, axis=axis)
    return y


@TF.op("SpaceToBatchND")
def space_to_batch(x: Array, block_shape: Index, paddings: Index) -> Array:
    """Pads the axes after the first, and makes a batch member of each position within a block."""
    return _to_batch(x, integers(block_shape, "block_shape"), paddings)


@TF.op("BatchToSpaceND")
def batch_to_space(x: Array, block_shape: Index, crops: Index) -> Array:
    """The inverse of `tf.SpaceToBatchND`."""
    return _from_batch(x, integers(block_shape, "block_shape"), crops)


@TF.op("SpaceToBatch")
def image_to_batch(x: Array, paddings: Index, *, block_size: int) -> Array:
    """`tf.SpaceToBatchND` for images and square blocks."""
    return _to_batch(_channels_last(x, block_size, "NHWC"), [block_size] * 2, paddings)


@TF.op("BatchToSpace")
def batch_to_image(x: Array, crops: Index, *, block_size: int) -> Array:
    """`tf.BatchToSpaceND` for images and square blocks."""
    return _from_batch(_channels_last(x, block_size, "NHWC"), [block_size] * 2, crops)
