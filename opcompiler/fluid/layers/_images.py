"""Convolution and pooling."""

import math
from operator import add
from typing import Any

from opcompiler.building import arguments
from opcompiler.building.initializer import Normal
from opcompiler.building.layer_helper import LayerHelper, ParamAttrLike
from opcompiler.building.variable import Variable
from opcompiler.fluid.layers._building import channel_axis, size_of, weight_of
from opcompiler.layers._base import append, as_list, op
from opcompiler.layers._windows import Ints, Padding, padding_attrs, per_axis, pool

__all__ = [
    "adaptive_pool2d",
    "adaptive_pool3d",
    "conv2d",
    "conv2d_transpose",
    "conv3d",
    "conv3d_transpose",
    "deformable_conv",
    "im2sequence",
    "pool3d",
    "unfold",
]


def _convolve(helper: LayerHelper, rank: int, weight: Variable, **attrs: Any) -> Variable:
    """Appends the op, the bias and the activation that the layer's arguments describe."""
    given = helper.kwargs
    x, layout = given["input"], given["data_format"]
    attrs |= padding_attrs(given["padding"], rank, layout) | {
        "strides": per_axis(given["stride"], rank, "stride"),
        "dilations": per_axis(given["dilation"], rank, "dilation"),
        "groups": given["groups"],
        "data_format": layout,
    }
    op_type = helper.layer_type.removeprefix("depthwise_")
    result = append(helper, op_type, {"Input": x, "Filter": weight}, attrs)
    axis = channel_axis(x, layout)
    return helper.append_activation(helper.append_bias_op(result, axis, axis + 1))


def _convolution(op_type: str, rank: int, given: dict[str, Any]) -> Variable:
    x, filters = given["input"], arguments.count(given["num_filters"], "num_filters")
    channels, groups = size_of(x, channel_axis(x, given["data_format"])), given["groups"]
    # Paddle names the parameters after the op that it picks.
    if rank == 2 and channels == groups and filters % channels == 0 and not given["use_cudnn"]:
        op_type = f"depthwise_{op_type}"
    helper = LayerHelper(op_type, **given)
    return _convolve(helper, rank, _filters(helper, rank, channels))


def _filters(helper: LayerHelper, rank: int, channels: int) -> Any:
    given = helper.kwargs
    window = per_axis(given["filter_size"], rank, "filter_size")
    shape = [given["num_filters"], channels // (given["groups"] or 1), *window]
    usual = Normal(0, math.sqrt(2 / (channels * math.prod(window))))
    return weight_of(helper, shape, default_initializer=usual)


def conv2d(
    input: Variable,
    num_filters: int,
    filter_size: Ints,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int | None = None,
    param_attr: ParamAttrLike = None,
    bias_attr: ParamAttrLike = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Variable:
    """A convolution of images with learnt filters, plus a bias."""
    return _convolution("conv2d", 2, locals())


def conv3d(
    input: Variable,
    num_filters: int,
    filter_size: Ints,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int | None = None,
    param_attr: ParamAttrLike = None,
    bias_attr: ParamAttrLike = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCDHW",
) -> Variable:
    """A convolution of volumes with learnt filters, plus a bias."""
    return _convolution("conv3d", 3, locals())


def conv2d_transpose(
    input: Variable,
    num_filters: int,
    output_size: Ints | None = None,
    filter_size: Ints | None = None,
    padding: Padding = 0,
    stride: Ints = 1,
    dilation: Ints = 1,
    groups: int | None = None,
    param_attr: ParamAttrLike = None,
    bias_attr: ParamAttrLike = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Variable:
    """A transposed convolution. By default its filter is sized to give `output_size`."""
    return _transposed("conv2d_transpose", 2, locals())


def conv3d_transpose(
    input: Variable,
    num_filters: int,
    output_size: Ints | None = None,
    filter_size: Ints | None = None,
    padding: Padding = 0,
    stride: Ints = 1,
    dilation: Ints = 1,
    groups: int | None = None,
    param_attr: ParamAttrLike = None,
    bias_attr: ParamAttrLike = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCDHW",
) -> Variable:
    """`conv2d_transpose` of volumes."""
    return _transposed("conv3d_transpose", 3, locals())


def _transposed(op_type: str, rank: int, given: dict[str, Any]) -> Variable:
    x, filters, groups = given["input"], given["num_filters"], given["groups"]
    axis, window, wanted = channel_axis(x, given["data_format"]), given["filter_size"], None
    channels = size_of(x, axis)
    if rank == 2 and channels == groups == filters and not given["use_cudnn"]:
        op_type = f"depthwise_{op_type}"
    helper = LayerHelper(op_type, **given)
    if given["output_size"] is not None:
        wanted = per_axis(given["output_size"], rank, "output_size")
    if window is None:
        if wanted is None:
            arguments.refuse(f"{op_type} needs output_size or filter_size")
        sides = padding_attrs(given["padding"], rank, given["data_format"])["paddings"]
        pads = map(add, sides, sides) if len(sides) == rank else map(add, sides[::2], sides[1::2])
        sizes = [size_of(x, i) for i in range(1, rank + 2) if i != axis]
        steps = (per_axis(given[key], rank, key) for key in ("stride", "dilation"))
        window = [
            (out - (size - 1) * step + pad - 1) // gap + 1
            for out, size, pad, step, gap in zip(wanted, sizes, pads, *steps, strict=True)
        ]
    shape = [channels, filters // (groups or 1), *per_axis(window, rank, "filter_size")]
    return _convolve(helper, rank, weight_of(helper, shape), output_size=wanted)


def deformable_conv(
    input: Variable,
    offset: Variable,
    mask: Variable | None,
    num_filters: int,
    filter_size: Ints,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    groups: int | None = None,
    deformable_groups: int | None = None,
    im2col_step: int | None = None,
    param_attr: ParamAttrLike = None,
    bias_attr: ParamAttrLike = None,
    modulated: bool = True,
    name: str | None = None,
) -> Variable:
    """A convolution whose taps `offset` moves and, if it is `modulated`, `mask` weighs."""
    helper = LayerHelper("deformable_conv", **locals())
    inputs = {"Input": input, "Offset": offset, "Filter": _filters(helper, 2, size_of(input, 1))}
    if modulated:
        inputs["Mask"] = arguments.variable(mask, "mask")
    attrs: dict[str, Any] = {"groups": groups, "deformable_groups": deformable_groups}
    for key in "stride", "padding", "dilation":
        attrs[f"{key}s"] = per_axis(helper.kwargs[key], 2, key)
    result = append(helper, "deformable_conv" if modulated else "deformable_conv_v1", inputs, attrs)
    return helper.append_bias_op(result, 1, 2)


def pool3d(
    input: Variable,
    pool_size: Ints = -1,
    pool_type: str = "max",
    pool_stride: Ints = 1,
    pool_padding: Padding = 0,
    global_pooling: bool = False,
    use_cudnn: bool = True,
    ceil_mode: bool = False,
    name: str | None = None,
    exclusive: bool = True,
    data_format: str = "NCDHW",
) -> Any:
    """The "max" or "avg" of each window of a volume."""
    return pool("pool3d", 3, locals())


def adaptive_pool2d(
    input: Variable,
    pool_size: Ints,
    pool_type: str = "max",
    require_index: bool = False,
    name: str | None = None,
) -> Any:
    """Pools to an output of `pool_size`. With `require_index`, also where each maximum lies."""
    return _adaptive(2, input, pool_size, pool_type, require_index, name)


def adaptive_pool3d(
    input: Variable,
    pool_size: Ints,
    pool_type: str = "max",
    require_index: bool = False,
    name: str | None = None,
) -> Any:
    """`adaptive_pool2d` of volumes."""
    return _adaptive(3, input, pool_size, pool_type, require_index, name)


def _adaptive(rank: int, x: Variable, size: Ints, kind: str, indexed: bool, name: Any) -> Any:
    attrs: dict[str, Any] = {"ksize": per_axis(size, rank, "pool_size"), "adaptive": True}
    if not indexed:
        return op(f"pool{rank}d", {"X": x}, name, pooling_type=kind, **attrs)
    arguments.choice(kind, "with require_index, pool_type", ["max"])
    helper = LayerHelper(f"max_pool{rank}d_with_index", name=name)
    return append(helper, helper.layer_type, {"X": x}, attrs, ["Out", "Mask"])


def unfold(
    x: Variable,
    kernel_sizes: Ints,
    strides: Ints = 1,
    paddings: Ints = 0,
    dilations: Ints = 1,
    name: str | None = None,
) -> Any:
    """Each window of an image as a column."""
    pairs = {"kernel_sizes": kernel_sizes, "strides": strides, "dilations": dilations}
    attrs = {key: per_axis(value, 2, key) for key, value in pairs.items()}
    return op("unfold", {"X": x}, name, paddings=_sides(paddings), **attrs)


def im2sequence(
    input: Variable,
    filter_size: Ints = 1,
    stride: Ints = 1,
    padding: Ints = 0,
    input_image_size: Variable | None = None,
    out_stride: Ints = 1,
    name: str | None = None,
) -> Any:
    """A sequence for each image, with each of its windows as a row."""
    if input_image_size is not None:
        arguments.refuse("im2sequence: input_image_size is not implemented")
    attrs = {"kernels": per_axis(filter_size, 2, "filter_size"), "paddings": _sides(padding)}
    return op("im2sequence", {"X": input}, name, strides=per_axis(stride, 2, "stride"), **attrs)


def _sides(paddings: Ints) -> list[int]:
    sides = as_list(paddings)
    return sides * (4 // len(sides))
