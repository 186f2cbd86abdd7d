"""Layers for images, boxes and point clouds."""

from collections.abc import Sequence

from opcompiler.building.variable import Variable
from opcompiler.layers._base import emit
from opcompiler.layers._windows import Ints, Padding, pool


def correlation(
    input1: Variable,
    input2: Variable,
    pad_size: int,
    kernel_size: int,
    max_displacement: int,
    stride1: int,
    stride2: int,
    corr_type_multiply: int = 1,
) -> Variable:
    """FlowNet's cost volume between two batches of images."""
    attrs = {
        "pad_size": pad_size,
        "kernel_size": kernel_size,
        "max_displacement": max_displacement,
        "stride1": stride1,
        "stride2": stride2,
        "corr_type_multiply": corr_type_multiply,
    }
    return emit("correlation", {"Input1": input1, "Input2": input2}, attrs)


def farthest_point_sampling(input: Variable, sampled_point_num: int) -> Variable:
    """The int32 indices of well-spread points in each [N, 3] cloud."""
    attrs = {"sampled_point_num": sampled_point_num}
    return emit("farthest_point_sampling", {"X": input}, attrs, dtype="int32")


def iou_similarity(
    x: Variable, y: Variable, box_normalized: bool = True, name: str | None = None
) -> Variable:
    """Intersection over union of each box in `x` with each in `y`."""
    return emit("iou_similarity", {"X": x, "Y": y}, {"box_normalized": box_normalized}, name=name)


def rrpn_box_coder(
    prior_box: Variable,
    prior_box_var: Variable | Sequence[float] | None,
    target_box: Variable,
    name: str | None = None,
) -> Variable:
    """Decodes deltas against rotated priors into four corners each, as [N, 8]."""
    given = prior_box_var
    tensor, listed = (given, None) if isinstance(given, Variable) else (None, given)
    inputs = {"PriorBox": prior_box, "TargetBox": target_box, "PriorBoxVar": tensor}
    return emit("rrpn_box_coder", inputs, {"variance": listed}, name=name)


def pool2d(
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
    data_format: str = "NCHW",
) -> Variable:
    """The "max" or "avg" of each window of an image."""
    return pool("pool2d", 2, locals())
