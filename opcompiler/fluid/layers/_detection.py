"""Default boxes and non-maximum suppression."""

from collections.abc import Sequence
from typing import Any

from opcompiler import layers
from opcompiler.building.layer_helper import LayerHelper
from opcompiler.building.variable import Variable
from opcompiler.fluid.layers._table import LAYERS
from opcompiler.layers._base import append, as_list

__all__ = ["detection_output", "multiclass_nms2", "prior_box"]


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
        "step_w": steps[0],
        "step_h": steps[1],
    }
    inputs = {"Input": input, "Image": image}
    helper = LayerHelper("prior_box", name=name)
    return append(helper, "prior_box", inputs, attrs, ["Boxes", "Variances"])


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
    attrs = dict(locals())
    inputs = {"BBoxes": attrs.pop("bboxes"), "Scores": attrs.pop("scores")}
    results = ["Out", "Index"] if attrs.pop("return_index") else ["Out"]
    helper = LayerHelper("multiclass_nms2", name=attrs.pop("name"))
    return append(helper, helper.layer_type, inputs, attrs, results)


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
