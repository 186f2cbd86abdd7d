"""Convolution and pooling. Filters are [*spatial sizes, in, out]."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np

from opcompiler.lowering.core.checks import (
    Size,
    at_least,
    is_free,
    require,
    require_rank,
    require_same_dtype,
    require_shape,
    require_size,
)
from opcompiler.lowering.core.registry import Array, Float, Index, Number
from opcompiler.lowering.ops.dialects import TF
from opcompiler.lowering.ops.maths import convolution, gathering, pooling
from opcompiler.lowering.ops.maths.windows import Padding, extent, positions, same_padding
from opcompiler.lowering.ops.tf.conventions import Ints, Layout, fixed_value, sizes_from
from opcompiler.lowering.ops.tf.images import resize_bilinear
from opcompiler.lowering.ops.tf.shapes import mirror_pad

Scheme: TypeAlias = Literal["SAME", "VALID"]
AnyScheme: TypeAlias = Literal["SAME", "VALID", "EXPLICIT"]
Mirror: TypeAlias = Literal["REFLECT", "SYMMETRIC"]
VolumeLayout: TypeAlias = Literal["NDHWC", "NCDHW"]

_UNDILATED = (1, 1, 1, 1)


def _spatial_axes(layout: str) -> list[int]:
    return [axis for axis, letter in enumerate(layout) if letter not in "NC"]


def _spatial(values: Ints, layout: str, name: str) -> list[int]:
    """The spatial entries of an attribute that has one for each axis."""
    valid = len(values) == len(layout) and min(values) > 0
    require(valid, f"{name} needs {len(layout)} positive entries, got {values}")
    still = values[0] == values[layout.index("C")] == 1
    require(still, f"{name} is {values}, expected 1 for the batch and the channels")
    return [values[axis] for axis in _spatial_axes(layout)]


def _padding(
    scheme: str, sizes: Sequence[Size], window: Sequence[Size], strides: Ints, given: Padding = ()
) -> Padding:
    if scheme == "SAME":
        return list(map(same_padding, sizes, window, strides))
    padding = given or [(0, 0)] * len(sizes)
    for size, width, amounts in zip(sizes, window, padding, strict=True):
        fits = at_least(size + sum(amounts), width)
        require(fits, f"a window of {width} does not fit in a size of {size}")
    return padding


class _Geometry(NamedTuple):
    """How filters slide over an image."""

    strides: Ints
    dilations: Ints
    padding: Padding
    positions: list[Size]


def _geometry(
    shape: Sequence[Size],
    filters: Array,
    strides: Ints,
    scheme: AnyScheme,
    explicit: Ints,
    layout: str,
    dilations: Ints,
    groups: int = 1,
) -> _Geometry:
    require(len(shape) == len(layout), f"the input has rank {len(shape)}, expected {len(layout)}")
    require_rank(filters, len(layout), "filters")
    channels = groups * filters.shape[-2]
    require_size(shape[layout.index("C")], channels, "the number of input channels")
    strides, dilations = (
        _spatial(strides, layout, "strides"),
        _spatial(dilations, layout, "dilations"),
    )
    axes, count = _spatial_axes(layout), 8 * (scheme == "EXPLICIT")
    require(len(explicit) == count, f"explicit_paddings needs {count} entries, got {explicit}")
    given = [(explicit[2 * a], explicit[2 * a + 1]) for a in axes] if explicit else []
    valid = min(explicit, default=0) >= 0 and sum(explicit) == sum(map(sum, given))
    require(valid, f"explicit_paddings is {explicit}, expected 0 or more, on spatial axes only")
    sizes, window = [shape[a] for a in axes], list(map(extent, filters.shape[:-2], dilations))
    padding = _padding(scheme, sizes, window, strides, given)
    counts = list(map(positions, sizes, window, strides, padding))
    return _Geometry(strides, dilations, padding, counts)


def _image_shape(batch: Size, sizes: Sequence[Size], channels: Size, layout: str) -> list[Size]:
    return [batch, *sizes, channels] if layout.endswith("C") else [batch, channels, *sizes]


def _outputs_first(filters: Array) -> Array:
    return jnp.moveaxis(filters, (-1, -2), (0, 1))


def _convolve(x: Array, filters: Array, geometry: _Geometry, groups: int, layout: str) -> Array:
    require_same_dtype(x, filters)
    if x.size == 0:
        shape = _image_shape(x.shape[0], geometry.positions, filters.shape[-1], layout)
        return jnp.zeros(shape, x.dtype)
    return convolution.convolve(
        x,
        _outputs_first(filters),
        strides=geometry.strides,
        padding=geometry.padding,
        dilations=geometry.dilations,
        groups=groups,
        channels_last=layout.endswith("C"),
    )


def _groups(x: Array, filters: Array, layout: str) -> int:
    if x.ndim != 4 or filters.ndim != 4:
        return 1
    sizes = channels, each, outputs = x.shape[layout.index("C")], *filters.shape[-2:]
    if any(map(is_free, sizes)) or each == 0 or channels % each != 0 or channels == 0:
        return 1
    groups = int(channels // each)
    require_size(outputs % groups, 0, f"the remainder of the output channels by {groups} groups")
    return groups


@TF.op("Conv2D", convolves=True)
def conv2d(
    x: Float,
    filters: Float,
    *,
    strides: Ints,
    padding: AnyScheme,
    explicit_paddings: Ints = (),
    data_format: Layout = "NHWC",
    dilations: Ints = _UNDILATED,
) -> Array:
    """Convolution by filters of [height, width, in, out]. SAME puts an odd pad at the end.

    As in TensorFlow 2, an input with several times `in` channels is convolved in that many groups.
    """
    groups = _groups(x, filters, data_format)
    geometry = _geometry(
        x.shape, filters, strides, padding, explicit_paddings, data_format, dilations, groups
    )
    return _convolve(x, filters, geometry, groups, data_format)


@TF.op("DepthwiseConv2dNative", convolves=True)
def depthwise_conv2d(
    x: Float,
    filters: Float,
    *,
    strides: Ints,
    padding: AnyScheme,
    explicit_paddings: Ints = (),
    data_format: Layout = "NHWC",
    dilations: Ints = _UNDILATED,
) -> Array:
    """Convolves each channel on its own, by filters of [height, width, in, multiplier]."""
    geometry = _geometry(
        x.shape, filters, strides, padding, explicit_paddings, data_format, dilations
    )
    height, width, channels, multiplier = filters.shape
    filters = filters.reshape(height, width, 1, channels * multiplier)
    return _convolve(x, filters, geometry, channels, data_format)


@TF.op("Conv2DBackpropInput", convolves=True)
def conv2d_transposed(
    input_sizes: Index,
    filters: Float,
    x: Float,
    *,
    strides: Ints,
    padding: AnyScheme,
    explicit_paddings: Ints = (),
    data_format: Layout = "NHWC",
    dilations: Ints = _UNDILATED,
) -> Array:
    """The transpose of a `tf.Conv2D` whose input has `input_sizes`."""
    shape = sizes_from(input_sizes, "input_sizes")
    geometry = _geometry(
        shape, filters, strides, padding, explicit_paddings, data_format, dilations
    )
    return _convolve_transposed(x, filters, shape, geometry, data_format)


def _convolve_transposed(
    x: Array, filters: Array, shape: Sequence[Size], geometry: _Geometry, layout: str
) -> Array:
    require_same_dtype(x, filters)
    require_shape(x, _image_shape(shape[0], geometry.positions, filters.shape[-1], layout), "x")
    if x.size == 0:
        return jnp.zeros(shape, x.dtype)
    trimmed = []
    for i, axis in enumerate(_spatial_axes(layout)):
        window, before = extent(filters.shape[i], geometry.dilations[i]), geometry.padding[i][0]
        covered = (x.shape[axis] - 1) * geometry.strides[i] + window
        trimmed.append((before, covered - before - shape[axis]))
    return convolution.convolve_transposed(
        x,
        _outputs_first(filters),
        strides=geometry.strides,
        padding=trimmed,
        dilations=geometry.dilations,
        groups=1,
        channels_last=layout.endswith("C"),
    )


@TF.op("Conv3D", convolves=True)
def conv3d(
    x: Float,
    filters: Float,
    *,
    strides: Ints,
    padding: Scheme,
    data_format: VolumeLayout = "NDHWC",
    dilations: Ints = (1, 1, 1, 1, 1),
) -> Array:
    """Convolution of volumes, by filters of [depth, height, width, in, out]."""
    geometry = _geometry(x.shape, filters, strides, padding, (), data_format, dilations)
    return _convolve(x, filters, geometry, 1, data_format)


@TF.op("Conv3DBackpropInputV2", convolves=True)
def conv3d_transposed(
    input_sizes: Index,
    filters: Float,
    x: Float,
    *,
    strides: Ints,
    padding: Scheme,
    data_format: VolumeLayout = "NDHWC",
    dilations: Ints = (1, 1, 1, 1, 1),
) -> Array:
    """The transpose of a `tf.Conv3D` whose input has `input_sizes`."""
    shape = sizes_from(input_sizes, "input_sizes")
    geometry = _geometry(shape, filters, strides, padding, (), data_format, dilations)
    return _convolve_transposed(x, filters, shape, geometry, data_format)


@TF.op("FusedPadConv2D", convolves=True)
def mirror_and_conv2d(
    x: Float, paddings: Index, filters: Float, *, mode: Mirror, strides: Ints, padding: Scheme
) -> Array:
    """`tf.MirrorPad` and then `tf.Conv2D`."""
    return conv2d(mirror_pad(x, paddings, mode=mode), filters, strides=strides, padding=padding)


@TF.op("FusedResizeAndPadConv2D", convolves=True)
def resize_mirror_and_conv2d(
    x: Float,
    size: Index,
    paddings: Index,
    filters: Float,
    *,
    resize_align_corners: bool = False,
    mode: Mirror,
    strides: Ints,
    padding: Scheme,
) -> Array:
    """`tf.ResizeBilinear` and then `tf.FusedPadConv2D`."""
    x = resize_bilinear(x, size, align_corners=resize_align_corners).astype(x.dtype)
    return mirror_and_conv2d(x, paddings, filters, mode=mode, strides=strides, padding=padding)


def _windows(
    x: Array, ksize: Ints, strides: Ints, scheme: Scheme, layout: str
) -> tuple[Ints, Ints, Ints, Padding]:
    """The axes, window, strides and padding of a pooling."""
    require_rank(x, len(layout), "x")
    axes, window = _spatial_axes(layout), _spatial(ksize, layout, "ksize")
    steps = _spatial(strides, layout, "strides")
    return axes, window, steps, _padding(scheme, [x.shape[a] for a in axes], window, steps)


@TF.op("ExtractImagePatches")
def patches(x: Number, *, ksizes: Ints, strides: Ints, rates: Ints, padding: Scheme) -> Array:
    """Each window of pixels, flattened into the channels in the order row, column, channel."""
    require_rank(x, 4, "x")
    given = {"ksizes": ksizes, "strides": strides, "rates": rates}
    window, steps, gaps = (_spatial(values, "NHWC", name) for name, values in given.items())
    spans = list(map(extent, window, gaps))
    amounts = _padding(padding, x.shape[1:3], spans, steps)
    counts = list(map(positions, x.shape[1:3], spans, steps, amounts))
    rows, columns = (
        jnp.arange(count, dtype=jnp.int32)[:, None] * step + np.arange(size, dtype=np.int32) * gap
        for count, step, size, gap in zip(counts, steps, window, gaps, strict=True)
    )
    padded = jnp.pad(x, [(0, 0), *amounts, (0, 0)])
    taken = gathering.take(gathering.take(padded, columns, 2), rows, 1).swapaxes(2, 3)
    return taken.reshape(x.shape[0], *counts, window[0] * window[1] * x.shape[3])


@TF.op("MaxPool")
def max_pool(
    x: Number,
    *,
    ksize: Ints,
    strides: Ints,
    padding: Scheme,
    data_format: Layout = "NHWC",
    explicit_paddings: Ints = (),
) -> Array:
    """The maximum of each window of pixels, or of channels. The first tie gets the gradient."""
    require(not explicit_paddings, "explicit_paddings is not implemented for pooling")
    if data_format == "NHWC" and tuple(ksize[:-1]) == (1, 1, 1) and ksize[-1] > 1:
        require_rank(x, 4, "x")
        require(strides == ksize, f"over channels, strides must equal ksize, got {strides}")
        require_size(x.shape[3] % ksize[3], 0, f"the remainder of the channels by {ksize[3]}")
        return pooling.maximum(x, [3], ksize[3:], strides[3:], [(0, 0)])
    return pooling.maximum(x, *_windows(x, ksize, strides, padding, data_format))


@TF.op("MaxPoolV2")
def max_pool_by_inputs(
    x: Number, ksize: Index, strides: Index, *, padding: Scheme, data_format: Layout = "NHWC"
) -> Array:
    """`tf.MaxPool`, with the window and the strides as inputs."""
    window, steps = (fixed_value(given).ravel().tolist() for given in (ksize, strides))
    return max_pool(x, ksize=window, strides=steps, padding=padding, data_format=data_format)


@TF.op("AvgPool")
def average_pool(
    x: Float, *, ksize: Ints, strides: Ints, padding: Scheme, data_format: Layout = "NHWC"
) -> Array:
    """The mean of each window of pixels. Padding is not counted."""
    return pooling.average(x, *_windows(x, ksize, strides, padding, data_format), (0, 0))


@TF.op("MaxPool3D")
def max_pool_3d(
    x: Float, *, ksize: Ints, strides: Ints, padding: Scheme, data_format: VolumeLayout = "NDHWC"
) -> Array:
    """The maximum of each window of a volume. Only the first tie gets the gradient."""
    return pooling.maximum(x, *_windows(x, ksize, strides, padding, data_format))


@TF.op("AvgPool3D")
def average_pool_3d(
    x: Float, *, ksize: Ints, strides: Ints, padding: Scheme, data_format: VolumeLayout = "NDHWC"
) -> Array:
    """The mean of each window of a volume. Padding is not counted."""
    return pooling.average(x, *_windows(x, ksize, strides, padding, data_format), (0, 0, 0))
