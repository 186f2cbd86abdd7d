"""Convolution, pooling, padding and resizing of images."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import core, lax

from opcompiler.lowering.core.attributes import Group
from opcompiler.lowering.core.checks import (
    Size,
    UndecidedError,
    at_least,
    is_free,
    require,
    require_rank,
    require_same_dtype,
    require_shape,
    require_size,
)
from opcompiler.lowering.core.context import static_value, types_only
from opcompiler.lowering.core.registry import Array, Float
from opcompiler.lowering.ops.caffe2.conventions import Ints, Order, channel_axis, per_channel
from opcompiler.lowering.ops.dialects import CAFFE2
from opcompiler.lowering.ops.maths import convolution, kinks, pooling
from opcompiler.lowering.ops.maths.arithmetic import constant
from opcompiler.lowering.ops.maths.windows import Padding, extent, same_padding

_EXPLICIT, _VALID, _SAME, _ROUND_UP = range(4)  # The values of `legacy_pad`.


def _spelled(name: str, each: Ints, common: int | None, **sides: int | None) -> Ints:
    """A setting that is given as a list, as one number, or by side; empty if it is not given."""
    given = [amount for amount in sides.values() if amount is not None]
    if each or common is not None:
        return each or [common or 0] * len(sides)
    names = ", ".join(f"{name}_{side}" for side in sides)
    require(len(given) in (0, len(sides)), f"give all of {names}, or none")
    return given


@dataclasses.dataclass(frozen=True, kw_only=True)
class Border(Group):
    """The layout of an image and its padding, which lists all starts before all ends."""

    order: Order = "NCHW"
    pad: int | None = None
    pads: Ints = ()
    pad_t: int | None = None
    pad_l: int | None = None
    pad_b: int | None = None
    pad_r: int | None = None

    def axes(self, x: Array) -> range:
        require(3 <= x.ndim <= 5, f"X has rank {x.ndim}, expected 3 to 5")
        return range(2, x.ndim) if self.order == "NCHW" else range(1, x.ndim - 1)

    def padding(self, count: int) -> list[tuple[Size, Size]]:
        sides = {"t": self.pad_t, "l": self.pad_l, "b": self.pad_b, "r": self.pad_r}
        pads = _spelled("pad", self.pads, self.pad, **sides) or [0] * (2 * count)
        require(len(pads) == 2 * count, f"expected {2 * count} pads, got {pads}")
        require(min(pads) >= 0, f"pads cannot be negative, got {pads}")
        return list(zip(pads[:count], pads[count:], strict=True))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Window(Border):
    """A sliding window. `legacy_pad` is 1 for no padding, 2 for SAME, 3 to round up as in Caffe."""

    legacy_pad: Literal[0, 1, 2, 3] = 0
    kernel: int | None = None
    kernels: Ints = ()
    kernel_h: int | None = None
    kernel_w: int | None = None
    stride: int | None = None
    strides: Ints = ()
    stride_h: int | None = None
    stride_w: int | None = None
    dilation: int | None = None
    dilations: Ints = ()
    dilation_h: int | None = None
    dilation_w: int | None = None

    def setting(self, name: Literal["kernel", "stride", "dilation"], count: int) -> Ints:
        each, common, h, w = (getattr(self, name + suffix) for suffix in ("s", "", "_h", "_w"))
        values = _spelled(name, each, common, h=h, w=w) or [1] * count * (name != "kernel")
        fits = len(values) == count and min(values) > 0
        require(fits, f"{name} needs a positive size for each of {count} axes, got {list(values)}")
        return values

    def padding(self, count: int) -> list[tuple[Size, Size]]:
        padding = super().padding(count)
        automatic = self.legacy_pad in (_VALID, _SAME)
        require(not (automatic and np.any(padding)), "legacy_pad 1 and 2 cannot be given pads")
        return padding

    def placed(self, x: Array) -> tuple[Array, Padding]:
        """The part of `x` that the windows start in, and the padding that they need."""
        axes = self.axes(x)
        padding, strides = self.padding(len(axes)), self.setting("stride", len(axes))
        dilations = self.setting("dilation", len(axes))
        require(self.legacy_pad < _SAME or max(dilations) == 1, "legacy_pad excludes dilation")
        for i, width in enumerate(map(extent, self.setting("kernel", len(axes)), dilations)):
            size, stride, before = x.shape[axes[i]], strides[i], padding[i][0]
            if self.legacy_pad == _SAME:
                if stride > width + 1:  # Caffe2 centres the windows even when that crops.
                    spare = core.max_dim((size - 1) % stride + 1 - width, 0)
                    x = lax.slice_in_dim(x, spare // 2, size, axis=axes[i])
                padding[i] = same_padding(x.shape[axes[i]], width, stride)
            elif self.legacy_pad == _ROUND_UP:
                steps = (size + 2 * before - width + stride - 1) // stride
                if before:  # The last window starts inside the image.
                    steps = core.min_dim(steps, (size + before - 1) // stride)
                require(at_least(steps, 0), f"a window of {width} does not fit in {size}")
                padding[i] = before, core.max_dim(steps * stride + width - size - before, 0)
            fits = at_least(x.shape[axes[i]] + sum(padding[i]), width)
            require(fits, f"a window of {width} does not fit in {size} with padding {padding[i]}")
        return x, padding


def _filters(x: Array, filters: Array, window: Window, group: int) -> Array:
    """The filters with their channels on axis 1."""
    require_same_dtype(x, filters)
    require_rank(filters, x.ndim, "Filter")
    require(group > 0, f"group is {group}, expected at least 1")
    kernel = window.setting("kernel", len(window.axes(x)))
    for axis, size in zip(window.axes(x), kernel, strict=True):
        require_size(
            filters.shape[axis], size, f"the kernel is {kernel}, but axis {axis} of Filter"
        )
    require_size(filters.shape[0] % group, 0, "axis 0 of Filter, modulo group,")
    return jnp.moveaxis(filters, channel_axis(x, window.order), 1)


def _biased(y: Array, bias: Array | None, order: Order) -> Array:
    if bias is None:
        return y
    require_same_dtype(y, bias)
    return y + per_channel(bias, y, order, "Bias")


_CONV: dict[str, Any] = {
    "inputs": ["X", "Filter", "Bias"],
    "ignores": ["no_bias"],
    "convolves": True,
}


@CAFFE2.op("Conv", "Conv1D", "Conv2D", "Conv3D", **_CONV)
def conv(
    x: Float,
    filters: Float,
    bias: Float | None = None,
    *,
    group: int = 1,
    no_gradient_to_input: bool = False,
    window: Window,
) -> Array:
    """Convolution by filters of [out, in / group, ...], or [out, ..., in / group] in NHWC."""
    filters, axes = _filters(x, filters, window, group), window.axes(x)
    channels = x.shape[channel_axis(x, window.order)]
    require_size(channels, filters.shape[1] * group, "the number of channels of X")
    x, padding = window.placed(lax.stop_gradient(x) if no_gradient_to_input else x)
    strides, dilations = window.setting("stride", len(axes)), window.setting("dilation", len(axes))
    if len(axes) == 3:
        layout = "NCDHW" if window.order == "NCHW" else "NDHWC"
        layouts = layout, "OIDHW", layout
        y = lax.conv_general_dilated(x, filters, strides, padding, None, dilations, layouts, group)
        return _biased(y, bias, window.order)
    added = [axes[0]] * (len(axes) == 1)  # A sequence is an image of height 1.
    y = convolution.convolve(
        jnp.expand_dims(x, added),
        jnp.expand_dims(filters, [2] * len(added)),
        strides=[1, *strides][-2:],
        padding=[(0, 0), *padding][-2:],
        dilations=[1, *dilations][-2:],
        groups=group,
        channels_last=window.order == "NHWC",
    )
    return _biased(y.squeeze(added), bias, window.order)


@CAFFE2.op("ConvTranspose", **_CONV)
def conv_transpose(
    x: Float,
    filters: Float,
    bias: Float | None = None,
    *,
    group: int = 1,
    adj: int | None = None,
    adjs: Ints = (),
    adj_h: int | None = None,
    adj_w: int | None = None,
    no_gradient_to_input: bool = False,
    window: Window,
) -> Array:
    """The transpose of a convolution, by filters of [in, out / group, h, w]; `adj` extends it."""
    require_rank(x, 4, "X")
    filters, strides = _filters(x, filters, window, group), window.setting("stride", 2)
    channels = x.shape[channel_axis(x, window.order)]
    require_size(channels, filters.shape[0], "the number of channels of X")
    require(window.legacy_pad != _ROUND_UP, "legacy_pad=3 is only for convolution and pooling")
    require(max(window.setting("dilation", 2)) == 1, "a dilation is not supported")
    extra, padding = _spelled("adj", adjs, adj, h=adj_h, w=adj_w) or (0, 0), window.padding(2)
    require(len(extra) == 2, f"adjs needs 2 entries, got {extra}")
    for i, axis in enumerate(window.axes(x)):
        require(0 <= extra[i] < strides[i], f"adj is {extra[i]}, expected 0 to {strides[i] - 1}")
        padding[i] = padding[i][0], padding[i][1] - extra[i]
        size = (x.shape[axis] - 1) * strides[i] + filters.shape[2 + i] - sum(padding[i])
        require(at_least(size, 1), f"the padding leaves an output size of {size}")
    y = convolution.convolve_transposed(
        lax.stop_gradient(x) if no_gradient_to_input else x,
        filters,
        strides=strides,
        padding=padding,
        dilations=(1, 1),
        groups=group,
        channels_last=window.order == "NHWC",
    )
    return _biased(y, bias, window.order)


def _whole(x: Array, window: Window) -> range:
    strides = window.setting("stride", len(window.strides) or 2)
    dilations = window.setting("dilation", len(window.dilations) or 2)
    plain = max(*strides, *dilations) == 1 and not np.any(
        window.padding(len(window.pads) // 2 or 2)
    )
    require(plain, "global_pooling cannot be given a pad, a stride or a dilation")
    return window.axes(x)


def _sliding(x: Array, window: Window) -> tuple[Array, range, Ints, Ints, Padding]:
    axes = window.axes(x)
    require(max(window.setting("dilation", len(axes))) == 1, "pooling has no dilation")
    x, padding = window.placed(x)
    kernel, strides = window.setting("kernel", len(axes)), window.setting("stride", len(axes))
    return x, axes, kernel, strides, padding


def _tied(
    x: Array, axes: range, kernel: Ints, strides: Ints, padding: Padding, largest: Array
) -> Array:
    """The sum of the elements of each window that equal its maximum."""
    by_axis = dict(zip(axes, padding, strict=True))
    x = jnp.pad(x, [by_axis.get(axis, (0, 0)) for axis in range(x.ndim)], constant_values=-np.inf)

    def tap(offsets: Sequence[int]) -> Array:
        part = x
        for axis, start, stride in zip(axes, offsets, strides, strict=True):
            stop = start + extent(largest.shape[axis], stride)
            part = lax.slice_in_dim(part, start, stop, stride, axis)
        return jnp.where(part == largest, part, 0)

    return functools.reduce(lax.add, map(tap, itertools.product(*map(range, kernel))))


@CAFFE2.op("MaxPool", "MaxPool1D", "MaxPool2D", "MaxPool3D")
def max_pool(x: Float, *, global_pooling: bool = False, window: Window) -> Array:
    """The maximum of each window. Each tie gets the whole gradient."""
    if global_pooling:
        axes = _whole(x, window)
        return kinks.shared_by_ties(x, x.max(axes, keepdims=True), axes)
    arguments = _sliding(x, window)
    largest = jnp.maximum(pooling.maximum(*arguments), jnp.finfo(x.dtype).min)
    return largest if types_only() else kinks.with_gradient_of(_tied(*arguments, largest), largest)


@CAFFE2.op("AveragePool", "AveragePool1D", "AveragePool2D", "AveragePool3D")
def average_pool(
    x: Float, *, global_pooling: bool = False, count_include_pad: bool = False, window: Window
) -> Array:
    """The mean of each window, which leaves the padding out unless `count_include_pad`."""
    if global_pooling:
        return x.mean(_whole(x, window), keepdims=True)
    x, axes, kernel, strides, padding = _sliding(x, window)
    if count_include_pad:
        return pooling.total(x, axes, kernel, strides, padding) / math.prod(kernel)
    return pooling.average(x, axes, kernel, strides, padding, [0] * len(axes))


@CAFFE2.op("PadImage", ignores=["kernel"])
def pad_image(
    x: Array,
    *,
    mode: Literal["constant", "reflect", "edge"] = "constant",
    value: float = 0.0,
    border: Border,
) -> Array:
    """An image padded with `value`, with its mirror image, or with its edge."""
    require_rank(x, 4, "X")
    by_axis = dict(zip(border.axes(x), border.padding(2), strict=True))
    widths = [by_axis.get(axis, (0, 0)) for axis in range(4)]
    if mode == "constant":
        return jnp.pad(x, widths, constant_values=constant(value, x.dtype))
    for axis, sides in by_axis.items():
        enough = at_least(x.shape[axis], 1 + max(sides) * (mode == "reflect"))
        require(enough, f"axis {axis} of X is too short to {mode} {sides} elements")
    return jnp.pad(x, widths, mode)


@CAFFE2.op("ResizeNearest", inputs=["X", "Scales"])
def resize_nearest(
    x: Array,
    scales: Float | None = None,
    *,
    height_scale: float = 1.0,
    width_scale: float = 1.0,
    order: Order = "NCHW",
) -> Array:
    """An image scaled by picking pixel floor(i / scale). Scales holds the height's and width's."""
    require_rank(x, 4, "X")
    factors = [height_scale, width_scale]
    if scales is not None:
        require_shape(scales, [2], "Scales")
        if types_only():
            raise UndecidedError("the scales are not known")
        factors = static_value(lax.stop_gradient(scales)).tolist()
    require(min(factors) > 0, f"the scales must be positive, got {factors}")
    for axis, scale in zip(Border(order=order).axes(x), factors, strict=True):
        size, factor = x.shape[axis], np.float32(scale)
        if factor.is_integer():
            x = jnp.repeat(x, int(factor), axis)
        elif is_free(size):
            raise UndecidedError("the size to scale by a fraction is not known")
        else:  # Caffe2 divides, and multiplying by the inverse would pick other pixels.
            count = int(np.float32(size) * factor)
            picks = (np.arange(count, dtype=np.float32) / factor).astype(np.int32)
            x = jnp.take(x, picks, axis, mode="clip")
    return x


@CAFFE2.op("UpsampleNearest")
def upsample_nearest(x: Array, *, scale: int = 2) -> Array:
    """X with each element repeated `scale` times along both of its last two axes."""
    require(x.ndim in (3, 4), f"X has rank {x.ndim}, expected 3 or 4")
    require(scale > 0, f"scale is {scale}, expected at least 1")
    return jnp.repeat(jnp.repeat(x, scale, -2), scale, -1)
