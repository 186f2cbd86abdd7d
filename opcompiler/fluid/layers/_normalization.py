"""Normalisation with a learnt scale and shift, and the activation with a learnt slope."""

import math
from collections.abc import Mapping
from typing import Any

from opcompiler.building import arguments
from opcompiler.building.initializer import Constant, Normal
from opcompiler.building.layer_helper import LayerHelper, ParamAttr, ParamAttrLike
from opcompiler.building.variable import Variable
from opcompiler.fluid.layers._building import channel_axis, size_of, weight_of
from opcompiler.layers._base import append

__all__ = [
    "batch_norm",
    "data_norm",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "prelu",
    "spectral_norm",
]


def _affine(
    helper: LayerHelper, size: int, scale: bool = True, shift: bool = True, dtype: Any = None
) -> dict[str, Any]:
    """The layer's input, with a Scale that starts at 1 and a Bias that starts at 0."""
    dtype = dtype or helper.input_dtype()
    weight, bias = (scale and helper.param_attr), (shift and helper.bias_attr)
    return {
        "X": helper.input(),
        "Scale": helper.create_parameter(weight, [size], dtype, default_initializer=Constant(1)),
        "Bias": helper.create_parameter(bias, [size], dtype, is_bias=True),
    }


def batch_norm(
    input: Variable,
    act: str | None = None,
    is_test: bool = False,
    momentum: float | Variable = 0.9,
    epsilon: float = 1e-5,
    param_attr: ParamAttrLike = None,
    bias_attr: ParamAttrLike = None,
    data_layout: str = "NCHW",
    in_place: bool = False,
    name: str | None = None,
    moving_mean_name: str | None = None,
    moving_variance_name: str | None = None,
    do_model_average_for_mean_and_var: bool = True,
    use_global_stats: bool = False,
) -> Variable:
    """Normalises each channel by the batch's moments, or in a test by their running averages."""
    helper = LayerHelper("batch_norm", **locals())
    size = size_of(input, channel_axis(input, data_layout, "data_layout"))
    dtype = "float64" if input.dtype == "float64" else "float32"
    inputs = _affine(helper, size, dtype=dtype)
    for slot, known_as, start in (
        ("Mean", moving_mean_name, 0),
        ("Variance", moving_variance_name, 1),
    ):
        attr = ParamAttr(known_as, Constant(start), trainable=False)
        inputs[slot] = helper.create_parameter(attr, [size], dtype)
    tensor, number = (momentum, None) if isinstance(momentum, Variable) else (None, momentum)
    attrs = {
        "momentum": number,
        "epsilon": epsilon,
        "is_test": is_test,
        "data_layout": data_layout,
        "use_global_stats": use_global_stats,
    }
    running = {"MeanOut": inputs["Mean"], "VarianceOut": inputs["Variance"]}
    inputs["MomentumTensor"] = tensor
    return helper.append_activation(append(helper, "batch_norm", inputs, attrs, ["Y"], **running))


def data_norm(
    input: Variable,
    act: str | None = None,
    epsilon: float = 1e-5,
    param_attr: ParamAttrLike | Mapping[str, float] = None,
    data_layout: str = "NCHW",
    in_place: bool = False,
    name: str | None = None,
    moving_mean_name: str | None = None,
    moving_variance_name: str | None = None,
    do_model_average_for_mean_and_var: bool = True,
    slot_dim: int = -1,
    sync_stats: bool = False,
    summary_decay_rate: float = 0.9999999,
    enable_scale_and_shift: bool = False,
) -> Variable:
    """Normalises columns by statistics that are parameters. A dict `param_attr` starts them."""
    helper, size = LayerHelper("data_norm", act=act, name=name), size_of(input, 1)
    given = param_attr if isinstance(param_attr, Mapping) else {}

    def vector(suffix: str, start: float, key: str = "") -> Any:
        attr = ParamAttr(f"{name or 'dn'}.{suffix}", Constant(given.get(key or suffix, start)))
        return helper.create_parameter(attr, [size], input.dtype)

    inputs = {"X": input}
    if enable_scale_and_shift:
        inputs |= {"scale_w": vector("scale_w", 1), "bias": vector("bias", 0)}
    inputs["BatchSize"], inputs["BatchSum"] = vector("batch_size", 1e4), vector("batch_sum", 0)
    inputs["BatchSquareSum"] = vector("batch_square_sum", 1e4, "batch_square")
    attrs = {
        "epsilon": epsilon,
        "slot_dim": slot_dim,
        "enable_scale_and_shift": enable_scale_and_shift,
    }
    return helper.append_activation(append(helper, "data_norm", inputs, attrs))


def layer_norm(
    input: Variable,
    scale: bool = True,
    shift: bool = True,
    begin_norm_axis: int = 1,
    epsilon: float = 1e-5,
    param_attr: ParamAttrLike = None,
    bias_attr: ParamAttrLike = None,
    act: str | None = None,
    name: str | None = None,
) -> Variable:
    """Normalises over the axes from `begin_norm_axis` on."""
    helper = LayerHelper("layer_norm", **locals())
    axes = range(helper.input().ndim or 0)[begin_norm_axis:]
    size = math.prod(size_of(input, axis) for axis in axes) if scale or shift else 0
    attrs = {"epsilon": epsilon, "begin_norm_axis": axes[0] if axes else begin_norm_axis}
    inputs = _affine(helper, size, bool(scale), bool(shift))
    return helper.append_activation(append(helper, "layer_norm", inputs, attrs))


def group_norm(
    input: Variable,
    groups: int,
    epsilon: float = 1e-5,
    param_attr: ParamAttrLike = None,
    bias_attr: ParamAttrLike = None,
    act: str | None = None,
    data_layout: str = "NCHW",
    name: str | None = None,
) -> Variable:
    """Normalises groups of channels. It has a scale or a bias only if that attr is given."""
    helper = LayerHelper("group_norm", **locals())
    size = size_of(input, channel_axis(input, data_layout, "data_layout"))
    inputs = _affine(helper, size, bool(param_attr), bool(bias_attr))
    attrs = {"epsilon": epsilon, "groups": groups, "data_layout": data_layout}
    return helper.append_activation(append(helper, "group_norm", inputs, attrs))


def instance_norm(
    input: Variable,
    epsilon: float = 1e-5,
    param_attr: ParamAttrLike = None,
    bias_attr: ParamAttrLike = None,
    name: str | None = None,
) -> Any:
    """Normalises each channel of each image."""
    helper = LayerHelper("instance_norm", **locals())
    return append(helper, "instance_norm", _affine(helper, size_of(input, 1)), {"epsilon": epsilon})


def prelu(x: Variable, mode: str, param_attr: ParamAttrLike = None, name: str | None = None) -> Any:
    """A leaky relu that learns one slope for "all", for each "channel" or for each "element"."""
    helper = LayerHelper("prelu", input=x, **locals())
    shape = [1]
    if arguments.choice(mode, "mode", ["all", "channel", "element"]) == "channel":
        shape += [size_of(x, 1, "x"), 1, 1]
    elif mode == "element":
        shape += [size_of(x, axis, "x") for axis in range(1, helper.input().ndim or 0)]
    slope = weight_of(helper, shape, default_initializer=Constant(0.25))
    return append(helper, "prelu", {"X": x, "Alpha": slope}, {"mode": mode})


def spectral_norm(
    weight: Variable,
    dim: int = 0,
    power_iters: int = 1,
    eps: float = 1e-12,
    name: str | None = None,
) -> Any:
    """`weight` over an estimate of its largest singular value, from two fixed random vectors."""
    helper, rows = LayerHelper("spectral_norm", name=name), size_of(weight, dim, "weight")
    columns = math.prod(size_of(weight, axis, "weight") for axis in range(weight.ndim or 0)) // rows
    u, v = (
        helper.create_parameter(None, [size], weight.dtype, False, Normal(0, 1), stop_gradient=True)
        for size in (rows, columns)
    )
    attrs = {"dim": dim, "power_iters": power_iters, "eps": eps}
    return append(helper, "spectral_norm", {"Weight": weight, "U": u, "V": v}, attrs)
