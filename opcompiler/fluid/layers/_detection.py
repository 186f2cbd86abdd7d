"""Default boxes, non-maximum suppression, and the scoring of detections."""

from collections.abc import Sequence
from typing import Any

from opcompiler import layers
from opcompiler.building import arguments
from opcompiler.building.layer_helper import LayerHelper
from opcompiler.building.variable import Variable
from opcompiler.fluid.layers._table import LAYERS
from opcompiler.layers._base import append, as_list

__all__ = [
    "density_prior_box",
    "detection_map",
    "detection_output",
    "matrix_nms",
    "multiclass_nms2",
    "prior_box",
]


def prior_box(
    input: Variable,
    image: Variable,
    min_sizes: float | Sequence[float],
    max_sizes: float | Sequence[float] | None = None,
    aspect_ratios: float | Sequence[float] = (1.0,),
    variance: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
    flip: bool = False,
    clip: bool = False,
    steps: Sequence[float] = (0.0, 0.0),
    offset: float = 0.5,
    name: str | None = None,
    min_max_aspect_ratios_order: bool = False,
) -> Any:
    """SSD's default boxes for each position of a feature map, and their variances."""
    given = locals()
    same = ("min_sizes", "aspect_ratios", "flip", "clip", "offset", "min_max_aspect_ratios_order")
    attrs = {key: given[key] for key in same} | {
        "max_sizes": max_sizes if max_sizes and as_list(max_sizes)[0] > 0 else None,
        "variances": variance,
        **_steps(steps),
    }
    inputs = {"Input": input, "Image": image}
    helper = LayerHelper("prior_box", name=name)
    return append(helper, "prior_box", inputs, attrs, ["Boxes", "Variances"])


def density_prior_box(
    input: Variable,
    image: Variable,
    densities: Sequence[int] | None = None,
    fixed_sizes: Sequence[float] | None = None,
    fixed_ratios: Sequence[float] | None = None,
    variance: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
    clip: bool = False,
    steps: Sequence[float] = (0.0, 0.0),
    offset: float = 0.5,
    flatten_to_2d: bool = False,
    name: str | None = None,
) -> Any:
    """Default boxes that are repeated within each cell of a feature map, and their variances."""
    given = locals()
    same = ("fixed_sizes", "fixed_ratios", "clip", "offset", "flatten_to_2d")
    attrs = {key: given[key] for key in same} | {"variances": variance} | _steps(steps)
    attrs["densities"] = densities and list(map(int, densities))
    inputs = {"Input": input, "Image": image}
    helper = LayerHelper("density_prior_box", name=name)
    return append(helper, helper.layer_type, inputs, attrs, ["Boxes", "Variances"])


def _steps(steps: Sequence[float]) -> dict[str, Any]:
    if len(as_list(steps)) != 2:
        arguments.refuse(f"steps is {steps!r}, expected a width and a height")
    return {"step_w": steps[0], "step_h": steps[1]}


def matrix_nms(
    bboxes: Variable,
    scores: Variable,
    score_threshold: float,
    post_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
    return_index: bool = False,
    name: str | None = None,
) -> Any:
    """The boxes whose scores, lowered by overlaps with better ones, stay above `post_threshold`."""
    return _suppress("matrix_nms", **locals())


def _suppress(
    op_type: str, bboxes: Variable, scores: Variable, return_index: bool, name: Any, **attrs: Any
) -> Any:
    inputs, results = {"BBoxes": bboxes, "Scores": scores}, ["Out", "Index"]
    helper = LayerHelper(op_type, name=name)
    return append(helper, op_type, inputs, attrs, results if return_index else results[:1])


def multiclass_nms2(
    bboxes: Variable,
    scores: Variable,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
    return_index: bool = False,
    name: str | None = None,
) -> Any:
    """`multiclass_nms`, and with `return_index` also the position of each box that is kept."""
    return _suppress("multiclass_nms2", **locals())


def detection_output(
    loc: Variable,
    scores: Variable,
    prior_box: Variable,
    prior_box_var: Variable | Sequence[float],
    background_label: int = 0,
    nms_threshold: float = 0.3,
    nms_top_k: int = 400,
    keep_top_k: int = 200,
    score_threshold: float = 0.01,
    nms_eta: float = 1.0,
    return_index: bool = False,
) -> Any:
    """SSD's detections: `loc` decoded against the priors, then NMS on the softmax of `scores`."""
    limits = score_threshold, nms_top_k, keep_top_k, nms_threshold
    boxes = LAYERS["box_coder"](prior_box, prior_box_var, loc, "decode_center_size")
    by_class = layers.transpose(layers.softmax(scores), [0, 2, 1])
    return multiclass_nms2(boxes, by_class, *limits, True, nms_eta, background_label, return_index)


def detection_map(
    detect_res: Variable,
    label: Variable,
    class_num: int,
    background_label: int = 0,
    overlap_threshold: float = 0.3,
    evaluate_difficult: bool = True,
    has_state: Variable | None = None,
    input_states: Sequence[Variable] | None = None,
    out_states: Sequence[Variable] | None = None,
    ap_version: str = "integral",
) -> Any:
    """The mean average precision of detections. As in Paddle, `background_label` has no effect."""
    slots = "PosCount", "TruePos", "FalsePos"
    inputs = {"DetectRes": detect_res, "Label": label, "HasState": has_state}
    inputs |= dict(zip(slots, input_states or (), strict=False))
    states = {f"Accum{slot}": x for slot, x in zip(slots, out_states or (), strict=False)}
    attrs = {
        "class_num": class_num,
        "overlap_threshold": overlap_threshold,
        "evaluate_difficult": evaluate_difficult,
        "ap_type": ap_version,
    }
    return append(LayerHelper("detection_map"), "detection_map", inputs, attrs, ["MAP"], **states)
