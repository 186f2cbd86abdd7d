"""Judges detections against the ground truth, by the rules of PASCAL VOC."""

import jax
import jax.numpy as jnp
from jax import lax

from opcompiler.lowering.core.checks import (
    require,
    require_rank,
    require_same_dtype,
    require_shape,
    require_size,
    scalar,
)
from opcompiler.lowering.core.context import check, types_only
from opcompiler.lowering.core.registry import Array, Float, Index, RaggedFloat
from opcompiler.lowering.ops.dialects import PADDLE
from opcompiler.lowering.ops.maths.arithmetic import constant
from opcompiler.lowering.ops.maths.counted import padded, stand_in
from opcompiler.lowering.ops.maths.precision import Rule, Verdicts, mean_average_precision
from opcompiler.lowering.ops.maths.sequences import pick
from opcompiler.lowering.ops.paddle.assignment import by_image
from opcompiler.lowering.ops.paddle.detection import iou_similarity
from opcompiler.lowering.values.ragged import Ragged


def _judged(found: Ragged, truth: Ragged, counted: Array, threshold: float, count: int) -> Verdicts:
    """A detection hits the box of its class that it overlaps most, unless a better one has."""
    classes, scores = found.rows[:, 0].astype(jnp.int32), found.rows[:, 1]
    alike = (found.owners[:, None] == truth.owners) & (classes[:, None] == truth.rows[:, 0])
    overlaps = iou_similarity(found.rows[:, 2:].clip(0, 1), truth.rows[:, -4:])
    overlaps = jnp.pad(jnp.where(alike, overlaps, -1), [(0, 0), (0, 1)], constant_values=-1)
    boxes = lax.argmax(overlaps, 1, jnp.int32)
    is_near = overlaps.max(1) > constant(threshold, scores.dtype)
    counts = (found.owners < found.starts.size) & (classes >= 0) & (~is_near | pick(counted, boxes))

    order = jnp.lexsort([jnp.where(alike.any(1), -scores, 0), found.owners])
    boxes = pick(jnp.where(is_near, boxes, -1), order)
    turns = jnp.arange(order.size, dtype=jnp.int32)
    hits = (boxes >= 0) & (
        pick(jax.ops.segment_min(turns, boxes, overlaps.shape[1]), boxes) == turns
    )
    return Verdicts(pick(jnp.where(counts, classes, count), order), pick(scores, order), hits)


@PADDLE.op(
    "detection_map",
    inputs=["DetectRes", "Label", "HasState", "PosCount", "TruePos", "FalsePos"],
    outputs=["MAP", "AccumPosCount", "AccumTruePos", "AccumFalsePos"],
)
def detection_map(
    found: RaggedFloat,
    truth: RaggedFloat,
    has_state: Index | None = None,
    earlier_positives: Index | None = None,
    earlier: Ragged | Float | None = None,
    earlier_misses: Ragged | Float | None = None,  # It says nothing that TruePos does not.
    *,
    class_num: int,
    background_label: int = 0,
    overlap_threshold: float = 0.5,
    evaluate_difficult: bool = True,
    ap_type: Rule = "integral",
) -> tuple[Array, Array, Ragged, Ragged]:
    """The mAP of rows of (class, score, box) against rows of (class, [difficult], box).

    Detections are clipped to [0, 1]. The other outputs are the next batch's state, which counts if
    HasState is set. As in Paddle, a class is left out if it has `background_label` boxes.
    """
    require(class_num > 0, f"class_num is {class_num}, expected at least 1")
    require_same_dtype(found.rows, truth.rows)
    require_shape(found.rows, [None, 6], "DetectRes")
    require_rank(truth.rows, 2, "Label")
    if types_only():
        state = stand_in(found.dtype, 2)
        return jnp.zeros(1, found.dtype), jnp.zeros((class_num, 1), jnp.int32), state, state
    require(truth.shape[1] in (5, 6), f"Label has {truth.shape[1]} columns, expected 5 or 6")
    found, truth = by_image(found), by_image(truth)
    require_size(found.starts.size, truth.starts.size, "the number of images in DetectRes")
    classes, counted = truth.rows[:, 0].astype(jnp.int32), truth.owners < truth.starts.size
    fine = ~counted | ((classes >= 0) & (classes < class_num))
    check(fine, f"Label holds a class that is not in [0, {class_num})")
    if truth.shape[1] == 6 and not evaluate_difficult:
        counted &= jnp.abs(truth.rows[:, 1]) < 1e-6
    positives = jax.ops.segment_sum(counted.astype(jnp.int32), classes, class_num)
    verdicts = _judged(found, truth, counted, overlap_threshold, class_num)

    if has_state is not None and earlier_positives is not None and earlier is not None:
        goes_on = scalar(has_state, "HasState") != 0
        require_shape(earlier_positives, [class_num, 1], "PosCount")
        positives += jnp.where(goes_on, earlier_positives[:, 0].astype(jnp.int32), 0)
        if isinstance(earlier, Ragged) and earlier.lod:
            require_shape(earlier.rows, [None, 2], "TruePos")
            old = Verdicts.of(earlier)
            old = old._replace(classes=jnp.where(goes_on, old.classes, class_num))
            verdicts = old.followed_by(verdicts)
        else:
            check(~goes_on, "TruePos has no LoD, as state keeps none; use metrics.DetectionMAP")

    scored = (positives > 0) & (positives != background_label)
    mean = mean_average_precision(verdicts.ranked(), positives, scored, ap_type)
    classes, scores, hits = verdicts.at(jnp.argsort(verdicts.classes))
    totals = jax.ops.segment_sum(jnp.ones_like(classes), classes, class_num)
    true, false = (padded(jnp.stack([scores, x], 1), totals, lod=True) for x in (hits, ~hits))
    return mean, positives[:, None], true, false
