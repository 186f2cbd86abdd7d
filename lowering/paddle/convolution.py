"""Convolution and pooling of images."""

from collections.abc import Sequence
from typing import Literal

import jax.numpy as jnp
from jax import core, lax

from opcompiler.lowering.checks import (
    Size,
    at_least,
    require,
    require_rank,
    require_same_dtype,
    require_shape,
    require_size,
)
from opcompiler.lowering.maths import convolution, pooling
from opcompiler.lowering.maths.windows import Padding, extent
from opcompiler.lowering.paddle.conventions import (
    Ints,
    Layout,
    PaddingAlgorithm,
    pair,
    spatial_axes,
    spatial_padding,
    truncated_quotient,
)
from opcompiler.lowering.registry import Array, Float, register_op


def _image(x: Array, layout: Layout, name: str) -> tuple[Size, list[Size]]:
    """The number of channels and the spatial sizes."""
    require_rank(x, 4, name)
    return x.shape[3 if layout == "NHWC" else 1], [x.shape[a] for a in spatial_axes(layout)]


def _dilated(filters: Array, asked: Ints, algorithm: PaddingAlgorithm) -> tuple[Ints, list[Size]]:
    """The dilations in effect, which SAME padding resets to 1, and the window that they give."""
    dilations = (1, 1) if algorithm == "SAME" else pair(asked, "dilations")
    return dilations, list(map(extent, filters.shape[2:], dilations))


def _covering(
    padding: Padding, sizes: Sequence[Size], window: Sequence[Size], strides: Ints, ceil: bool
) -> Padding:
    """Extends the padding at the end of each axis to cover a last window that hangs over it."""
    extended = []
    for (before, after), size, width, stride in zip(padding, sizes, window, strides, strict=True):
        slack = size + before + after - width
        steps = truncated_quotient(slack + (stride - 1) * ceil, stride)
        require(at_least(steps, 0), f"a window of {width} does not fit in a size of {size}")
        overhang = steps * stride - slack
        extended.append((before, after + overhang if ceil or not at_least(slack, 0) else after))
    return extended


@register_op("conv2d", inputs=["Input", "Filter"], outputs=["Output"])
@register_op("depthwise_conv2d", inputs=["Input", "Filter"], outputs=["Output"])
def conv2d(
    x: Float,
    filters: Float,
    *,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    dilations: Ints = (1, 1),
    groups: int = 1,
    data_format: Layout = "NCHW",
) -> Array:
    """Convolution by filters of [out, in / groups, h, w]. SAME padding ignores `dilations`."""
    require_same_dtype(x, filters)
    channels, sizes = _image(x, data_format, "Input")
    require_rank(filters, 4, "Filter")
    require(groups > 0, f"groups is {groups}, expected at least 1")
    require_size(channels, filters.shape[1] * groups, "the number of channels of Input")
    require_size(filters.shape[0] % groups, 0, "the number of filters, modulo groups,")
    strides = pair(strides, "strides")
    dilations, window = _dilated(filters, dilations, padding_algorithm)
    padding = spatial_padding(padding_algorithm, paddings, sizes, window, strides)
    return convolution.convolve(
        x,
        filters,
        strides=strides,
        padding=_covering(padding, sizes, window, strides, ceil=False),
        dilations=dilations,
        groups=groups,
        channels_last=data_format == "NHWC",
    )


@register_op("conv2d_transpose", inputs=["Input", "Filter"], outputs=["Output"])
def conv2d_transpose(
    x: Float,
    filters: Float,
    *,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    dilations: Ints = (1, 1),
    groups: int = 1,
    output_padding: Ints = (),
    output_size: Ints = (),
    data_format: Layout = "NCHW",
) -> Array:
    """The transpose of a convolution, by filters of [in, out / groups, h, w]."""
    require_same_dtype(x, filters)
    channels, sizes = _image(x, data_format, "Input")
    require_shape(filters, [channels, None, None, None], "Filter")
    require(groups > 0, f"groups is {groups}, expected at least 1")
    require_size(channels % groups, 0, "the number of channels of Input, modulo groups,")
    require({len(output_padding), len(output_size)} <= {0, 2}, "expected 2 spatial output sizes")
    strides = pair(strides, "strides")
    dilations, window = _dilated(filters, dilations, padding_algorithm)
    padding = list(spatial_padding(padding_algorithm, paddings, sizes, window, strides))
    for axis, (before, after) in enumerate(padding):
        least = (sizes[axis] - 1) * strides[axis] + window[axis] - before - after
        if output_size:
            extra, limit = output_size[axis] - least, strides[axis]
        else:
            extra, limit = (output_padding or (0, 0))[axis], max(strides[axis], dilations[axis])
        require(
            at_least(extra, 0) and at_least(limit - 1, extra) and at_least(least + extra, 1),
            f"an output size of {least + extra} is outside [{least}, {least + limit}) or below 1",
        )
        padding[axis] = (before, after - extra)
    return convolution.convolve_transposed(
        x,
        filters,
        strides=strides,
        padding=padding,
        dilations=dilations,
        groups=groups,
        channels_last=data_format == "NHWC",
    )


@register_op("pool2d", inputs=["X"], outputs=["Out"])
def pool2d(
    x: Float,
    *,
    pooling_type: Literal["max", "avg"],
    ksize: Ints,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    global_pooling: bool = False,
    adaptive: bool = False,
    exclusive: bool = True,
    ceil_mode: bool = False,
    data_format: Layout = "NCHW",
) -> Array:
    """Max or average pooling. An average leaves the padding out, unless `exclusive` is false.

    With `adaptive`, `ksize` is the output size. As in Paddle 2.6, only an average then adapts its
    ranges: a maximum still slides a window of `ksize`.
    """
    _, sizes = _image(x, data_format, "X")
    axes = spatial_axes(data_format)
    if pooling_type == "avg" and (global_pooling or adaptive):
        return pooling.adaptive_average(x, axes, (1, 1) if global_pooling else pair(ksize, "ksize"))
    if global_pooling:
        return pooling.maximum(x, axes, sizes, (1, 1), [(0, 0), (0, 0)])
    window, strides = pair(ksize, "ksize"), pair(strides, "strides")
    if adaptive:
        spans = [extent(k, stride) + k - 1 for k, stride in zip(window, strides, strict=True)]
        for axis, span in zip(axes, spans, strict=True):
            x = lax.slice_in_dim(x, 0, core.min_dim(span, x.shape[axis]), axis=axis)
        padding: Padding = [(0, span - x.shape[a]) for a, span in zip(axes, spans, strict=True)]
    else:
        padding = spatial_padding(padding_algorithm, paddings, sizes, window, strides)
        padding = _covering(padding, sizes, window, strides, ceil_mode)
    if pooling_type == "max":
        result = pooling.maximum(x, axes, window, strides, padding)
        return jnp.where(result == -jnp.inf, jnp.finfo(x.dtype).min, result)
    counted = [0 if exclusive else before for before, _ in padding]
    return pooling.average(x, axes, window, strides, padding, counted)
