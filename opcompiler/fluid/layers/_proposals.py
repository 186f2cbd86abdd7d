"""The proposals of two-stage detectors, and the targets that train their anchors."""

from collections.abc import Sequence
from typing import Any

from opcompiler import layers
from opcompiler.building.layer_helper import LayerHelper
from opcompiler.building.variable import Variable
from opcompiler.fluid.layers._table import LAYERS
from opcompiler.layers._base import append, op

__all__ = [
    "collect_fpn_proposals",
    "distribute_fpn_proposals",
    "generate_proposals",
    "retinanet_target_assign",
    "rpn_target_assign",
]


def generate_proposals(
    scores: Variable,
    bbox_deltas: Variable,
    im_info: Variable,
    anchors: Variable,
    variances: Variable,
    pre_nms_top_n: int = 6000,
    post_nms_top_n: int = 1000,
    nms_thresh: float = 0.5,
    min_size: float = 0.1,
    eta: float = 1.0,
    name: str | None = None,
    return_rois_num: bool = False,
) -> Any:
    """Each image's best boxes and their scores, and with `return_rois_num` where its rows end."""
    inputs = {"Scores": scores, "BboxDeltas": bbox_deltas, "ImInfo": im_info}
    inputs |= {"Anchors": anchors, "Variances": variances}
    attrs: dict[str, float] = {"pre_nms_topN": pre_nms_top_n, "post_nms_topN": post_nms_top_n}
    attrs |= {"nms_thresh": nms_thresh, "min_size": min_size, "eta": eta}
    results = ["RpnRois", "RpnRoiProbs", "RpnRoisLod"][: 3 if return_rois_num else 2]
    helper = LayerHelper("generate_proposals", name=name)
    return append(helper, helper.layer_type, inputs, attrs, results)


def collect_fpn_proposals(
    multi_rois: Sequence[Variable],
    multi_scores: Sequence[Variable],
    min_level: int,
    max_level: int,
    post_nms_top_n: int,
    name: str | None = None,
) -> Any:
    """The best `post_nms_top_n` boxes of all levels and images together."""
    count = max_level - min_level + 1
    inputs = {"MultiLevelRois": multi_rois[:count], "MultiLevelScores": multi_scores[:count]}
    return op("collect_fpn_proposals", inputs, name, post_nms_topN=post_nms_top_n)


def distribute_fpn_proposals(
    fpn_rois: Variable,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    name: str | None = None,
) -> tuple[list[Variable], Variable]:
    """The boxes for each level, by their size, and the indices that restore their order."""
    attrs = dict(locals())
    inputs = {"FpnRois": attrs.pop("fpn_rois")}
    helper = LayerHelper("distribute_fpn_proposals", name=attrs.pop("name"))
    levels = [helper.create_variable_for_type_inference() for _ in range(min_level, max_level + 1)]
    order = helper.create_variable_for_type_inference()
    outputs = {"MultiFpnRois": levels, "RestoreIndex": [order]}
    helper.append_op(helper.layer_type, inputs, outputs, attrs)
    return levels, order


def rpn_target_assign(
    bbox_pred: Variable,
    cls_logits: Variable,
    anchor_box: Variable,
    anchor_var: Variable,
    gt_boxes: Variable,
    is_crowd: Variable,
    im_info: Variable,
    rpn_batch_size_per_im: int = 256,
    rpn_straddle_thresh: float = 0.0,
    rpn_fg_fraction: float = 0.5,
    rpn_positive_overlap: float = 0.7,
    rpn_negative_overlap: float = 0.3,
    use_random: bool = True,
) -> tuple[Variable, ...]:
    """For a sample of anchors: their logits and deltas, the targets of each, and box weights."""
    attrs = {key: x for key, x in locals().items() if key.startswith(("rpn_", "use_"))}
    inputs = {"Anchor": anchor_box, "GtBoxes": gt_boxes, "IsCrowd": is_crowd, "ImInfo": im_info}
    return _assigned("rpn_target_assign", inputs, attrs, bbox_pred, cls_logits, 1)


def retinanet_target_assign(
    bbox_pred: Variable,
    cls_logits: Variable,
    anchor_box: Variable,
    anchor_var: Variable,
    gt_boxes: Variable,
    gt_labels: Variable,
    is_crowd: Variable,
    im_info: Variable,
    num_classes: int = 1,
    positive_overlap: float = 0.5,
    negative_overlap: float = 0.4,
) -> tuple[Variable, ...]:
    """`rpn_target_assign` for every anchor and class, and then each image's number of objects."""
    attrs = {"positive_overlap": positive_overlap, "negative_overlap": negative_overlap}
    inputs = {"Anchor": anchor_box, "GtBoxes": gt_boxes, "IsCrowd": is_crowd, "ImInfo": im_info}
    inputs["GtLabels"] = gt_labels
    predicted = bbox_pred, cls_logits, num_classes
    return _assigned("retinanet_target_assign", inputs, attrs, *predicted, "ForegroundNumber")


def _assigned(
    op_type: str, inputs: Any, attrs: Any, deltas: Any, logits: Any, classes: int, *more: str
) -> tuple[Variable, ...]:
    slots = "LocationIndex", "ScoreIndex", "TargetLabel", "TargetBBox", "BBoxInsideWeight", *more
    located, scored, *targets = append(LayerHelper(op_type), op_type, inputs, attrs, slots)
    logits, deltas = layers.reshape(logits, [-1, classes]), layers.reshape(deltas, [-1, 4])
    return LAYERS["gather"](logits, scored), LAYERS["gather"](deltas, located), *targets
