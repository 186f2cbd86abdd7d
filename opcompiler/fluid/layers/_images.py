"""Convolution, pooling and resizing."""

import math
from typing import Any

from opcompiler.building import arguments
from opcompiler.building.initializer import Normal
from opcompiler.building.layer_helper import LayerHelper, ParamAttrLike
from opcompiler.building.variable import Variable
from opcompiler.fluid.layers._building import channel_axis, size_of, weight_of
from opcompiler.fluid.layers._derived import as_size
from opcompiler.layers._base import append, as_list, op
from opcompiler.layers._windows import Ints, Padding, padding_attrs, per_axis, pool
from opcompiler.layers.tensor import Sizes

__all__ = [
    "adaptive_pool2d",
    "conv2d",
    "conv2d_transpose",
    "conv3d",
    "image_resize",
    "pool3d",
    "resize_bilinear",
    "resize_nearest",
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
    window = per_axis(given["filter_size"], rank, "filter_size")
    shape = [filters, channels // (groups or 1), *window]
    usual = Normal(0, math.sqrt(2 / (channels * math.prod(window))))
    return _convolve(helper, rank, weight_of(helper, shape, default_initializer=usual))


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
    given, axis = dict(locals()), channel_axis(input, data_format)
    channels = size_of(input, axis)
    depthwise = channels == groups == num_filters and not use_cudnn
    helper = LayerHelper("depthwise_" * depthwise + "conv2d_transpose", **given)
    wanted = None if output_size is None else per_axis(output_size, 2, "output_size")
    if filter_size is None:
        if wanted is None:
            arguments.refuse("conv2d_transpose needs output_size or filter_size")
        sides = padding_attrs(padding, 2, data_format)["paddings"]
        pads = [2 * n for n in sides] if len(sides) == 2 else [sum(sides[:2]), sum(sides[2:])]
        sizes = [size_of(input, i) for i in (1, 2, 3) if i != axis]
        steps = per_axis(stride, 2, "stride"), per_axis(dilation, 2, "dilation")
        filter_size = [
            (out - (size - 1) * step + pad - 1) // gap + 1
            for out, size, pad, step, gap in zip(wanted, sizes, pads, *steps, strict=True)
        ]
    shape = [channels, num_filters // (groups or 1), *per_axis(filter_size, 2, "filter_size")]
    return _convolve(helper, 2, weight_of(helper, shape), output_size=wanted)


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
    attrs: dict[str, Any] = {"ksize": per_axis(pool_size, 2, "pool_size"), "adaptive": True}
    if not require_index:
        return op("pool2d", {"X": input}, name, pooling_type=pool_type, **attrs)
    arguments.choice(pool_type, "with require_index, pool_type", ["max"])
    helper = LayerHelper("max_pool2d_with_index", name=name)
    return append(helper, helper.layer_type, {"X": input}, attrs, ["Out", "Mask"])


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
    sides = as_list(paddings)
    return op("unfold", {"X": x}, name, paddings=sides * (4 // len(sides)), **attrs)


def image_resize(
    input: Variable,
    out_shape: Sizes | None = None,
    scale: float | Variable | None = None,
    name: str | None = None,
    resample: str = "BILINEAR",
    actual_shape: Variable | None = None,
    align_corners: bool = True,
    align_mode: int = 1,
    data_format: str = "NCHW",
) -> Any:
    """Images resampled to the height and width `out_shape`, or by the factor `scale`."""
    method = arguments.choice(resample, "resample", ["BILINEAR", "NEAREST"]).lower()
    inputs: dict[str, Any] = {"X": input, "OutSize": actual_shape}
    attrs: dict[str, Any] = {"align_corners": align_corners, "align_mode": align_mode}
    if isinstance(out_shape, Variable):
        inputs["OutSize"] = out_shape if actual_shape is None else actual_shape
    elif out_shape is not None and any(isinstance(size, Variable) for size in out_shape):
        inputs["SizeTensor"] = list(map(as_size, out_shape))
    elif out_shape is not None:
        attrs["out_h"], attrs["out_w"] = per_axis(list(out_shape), 2, "out_shape")
    elif isinstance(scale, Variable):
        inputs["Scale"] = scale
    else:
        attrs["scale"] = arguments.number(scale, "without out_shape, scale", "(0, inf)")
    attrs |= {"interp_method": method, "data_layout": data_format}
    return op(f"{method}_interp", inputs, name, **attrs)


def resize_bilinear(
    input: Variable,
    out_shape: Sizes | None = None,
    scale: float | Variable | None = None,
    name: str | None = None,
    actual_shape: Variable | None = None,
    align_corners: bool = True,
    align_mode: int = 1,
    data_format: str = "NCHW",
) -> Any:
    """`image_resize` with bilinear sampling."""
    return image_resize(**locals())


def resize_nearest(
    input: Variable,
    out_shape: Sizes | None = None,
    scale: float | Variable | None = None,
    name: str | None = None,
    actual_shape: Variable | None = None,
    align_corners: bool = True,
    data_format: str = "NCHW",
) -> Any:
    """`image_resize` that takes the nearest pixel."""
    return image_resize(**locals(), resample="NEAREST")
