"""The targets that train RetinaNet and Faster R-CNN. A box is in pixels, and includes both ends."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import core, lax

from opcompiler.lowering.core.checks import (
    Size,
    require,
    require_same_dtype,
    require_shape,
    require_size,
)
from opcompiler.lowering.core.context import check, types_only
from opcompiler.lowering.core.registry import Array, Float, Index, RaggedFloat
from opcompiler.lowering.ops.dialects import PADDLE
from opcompiler.lowering.ops.maths.arithmetic import constant, divide, rounded
from opcompiler.lowering.ops.maths.counted import padded, stand_in
from opcompiler.lowering.ops.maths.sequences import in_rows_of, lined_up, pick, positions
from opcompiler.lowering.ops.paddle.assignment import among_first, best_rows, by_image, marked
from opcompiler.lowering.ops.paddle.detection import iou_similarity
from opcompiler.lowering.values import ragged
from opcompiler.lowering.values.ragged import Ragged

_TIE = 1e-5  # Overlaps that are closer than this count as equal.
_ANCHOR_TARGETS = ["LocationIndex", "ScoreIndex", "TargetBBox", "TargetLabel", "BBoxInsideWeight"]


def column_of(values: Ragged | Array, x: Ragged, name: str) -> Array:
    """An integer for each row of `x`."""
    rows = in_rows_of(values, x, name)
    require_size(rows.size, rows.shape[0], f"the number of elements of {name}")
    return rows.ravel().astype(jnp.int32)


class _Truth(NamedTuple):
    boxes: Ragged  # In the images as they were before scaling.
    classes: Array
    is_crowd: Array
    info: Array  # Each image's height, width and scale.

    @classmethod
    def of(cls, boxes: Ragged, classes: Any, crowd: Any, info: Array) -> "_Truth":
        require_shape(boxes.rows, [None, 4], "GtBoxes")
        require_shape(info, [None, 3], "ImInfo")
        require_same_dtype(boxes.rows, info)
        is_crowd = column_of(crowd, boxes, "IsCrowd") != 0
        classes = jnp.ones(is_crowd.shape, jnp.int32) if classes is None else classes
        truth = by_image(boxes)
        info = lax.stop_gradient(lined_up(info, truth, "ImInfo"))
        return cls(truth, column_of(classes, boxes, "the classes"), is_crowd, info)


def _deltas(boxes: Array, targets: Array) -> Array:
    """The shift and the growth that take each box to its target."""
    size, wanted = (x[:, 2:] - x[:, :2] + 1 for x in (boxes, targets))
    shift = (targets[:, :2] + wanted / 2) - (boxes[:, :2] + size / 2)
    return jnp.concatenate([shift / size, jnp.log(wanted / size)], 1)


class _Sample(NamedTuple):
    """At most `size` anchors of an image, and of them `objects`: those with the least `keys`."""

    size: int
    objects: int
    keys: Array


def _anchor_targets(
    anchors: Array,
    truth: _Truth,
    positive: float,
    negative: float,
    straddle: float = -1,
    sample: _Sample | None = None,
) -> tuple[Ragged, ...]:
    require_shape(anchors, [None, 4], "Anchor")
    require_same_dtype(anchors, truth.info)
    if types_only():
        index, box = stand_in(jnp.int32), stand_in(anchors.dtype, 4)
        return index, index, box, stand_in(jnp.int32, 1), box
    anchors, owners = lax.stop_gradient(anchors), truth.boxes.owners
    images, count = truth.info.shape[0], anchors.shape[0]
    usable = jnp.ones((images, count), bool)
    if straddle >= 0:
        ends = truth.info[:, None, 1::-1] + constant(straddle, anchors.dtype)
        usable = ((anchors[:, :2] >= -straddle) & (anchors[:, 2:] < ends)).all(-1)

    boxes = rounded(truth.boxes.rows * pick(truth.info[:, 2:], owners))
    overlaps = iou_similarity(boxes, anchors, box_normalized=False)
    overlaps = jnp.where(pick(usable, owners) & ~truth.is_crowd[:, None], overlaps, -jnp.inf)
    best, matches = best_rows(overlaps, truth.boxes)
    leads = overlaps.max(1, keepdims=True, initial=-jnp.inf) - overlaps < _TIE
    objects = jax.ops.segment_max(leads.astype(jnp.int8), owners, images) > 0
    objects |= best >= constant(positive, best.dtype)
    background, room = usable & (best < constant(negative, best.dtype)), images * count
    if sample:
        objects = among_first(objects, sample.keys[0], sample.objects)
        left = sample.size - objects.sum(1, keepdims=True)
        background = among_first(background, sample.keys[1], left)
        room = images * core.min_dim(count, sample.size)

    def listed(*marks: Array) -> tuple[Ragged, Array]:
        """The anchors of one kind and then of another, and whether each is of the second."""
        places = jnp.arange(images * 2 * count, dtype=jnp.int32).reshape(images, 2 * count)
        found = marked(places, jnp.concatenate(marks, 1), room)
        half, anchor = jnp.divmod(found.rows, count)
        return ragged.like(found, half // 2 * count + anchor), half % 2 == 1

    # An anchor can be the best for a box and yet overlap it little. It then is background, and
    # Paddle lists the image's first object in its place, with no weight.
    located, is_real = listed(objects & background, objects & ~background)
    first = lax.argmax(objects, 1, jnp.int32) + jnp.arange(images, dtype=jnp.int32) * count
    places = jnp.where(is_real, located.rows, first[located.rows // count])
    deltas = _deltas(anchors[places % count], pick(boxes, matches.ravel()[places]))
    weights = jnp.broadcast_to(is_real[:, None], deltas.shape).astype(deltas.dtype)
    scored, is_background = listed(objects & ~background, background)
    labels = jnp.where(is_background, 0, pick(truth.classes, matches.ravel()[scored.rows]))
    located, targets, weighed = (ragged.like(located, x) for x in (places, deltas, weights))
    return located, scored, targets, ragged.like(scored, labels[:, None]), weighed


def _keys(shape: Sequence[Size], use_random: bool, rng: Array) -> Array:
    """Sorting by these gives a random order, or else leaves things as they are."""
    return jax.random.uniform(rng, shape, jnp.float32) if use_random else jnp.zeros(shape, bool)


@PADDLE.op(
    "rpn_target_assign", inputs=["Anchor", "GtBoxes", "IsCrowd", "ImInfo"], outputs=_ANCHOR_TARGETS
)
def rpn_target_assign(
    anchors: Float,
    boxes: RaggedFloat,
    crowd: Ragged | Index,
    info: Float,
    *,
    rng: Array,
    rpn_batch_size_per_im: int = 256,
    rpn_straddle_thresh: float = 0.0,
    rpn_positive_overlap: float = 0.7,
    rpn_negative_overlap: float = 0.3,
    rpn_fg_fraction: float = 0.25,
    use_random: bool = True,
) -> tuple[Ragged, ...]:
    """Samples anchors of each image as objects, with the label 1, and as background.

    An object overlaps a box by `rpn_positive_overlap`, or more than any other anchor does. The
    indices count the anchors of all images, end to end.
    """
    size, truth = rpn_batch_size_per_im, _Truth.of(boxes, None, crowd, info)
    sample = None
    if size > 0 and rpn_fg_fraction > 0 and anchors.ndim:
        keys = _keys((2, truth.info.shape[0], anchors.shape[0]), use_random, rng)
        sample = _Sample(size, int(np.float32(rpn_fg_fraction) * size), keys)
    limits = rpn_positive_overlap, rpn_negative_overlap, rpn_straddle_thresh
    return _anchor_targets(anchors, truth, *limits, sample)


@PADDLE.op(
    "retinanet_target_assign",
    inputs=["Anchor", "GtBoxes", "GtLabels", "IsCrowd", "ImInfo"],
    outputs=[*_ANCHOR_TARGETS, "ForegroundNumber"],
)
def retinanet_target_assign(
    anchors: Float,
    boxes: RaggedFloat,
    classes: Ragged | Index,
    crowd: Ragged | Index,
    info: Float,
    *,
    positive_overlap: float = 0.5,
    negative_overlap: float = 0.4,
) -> tuple[Ragged | Array, ...]:
    """`rpn_target_assign` with every anchor, and classes for labels.

    ForegroundNumber is one more than each image's number of objects.
    """
    truth = _Truth.of(boxes, classes, crowd, info)
    targets = _anchor_targets(anchors, truth, positive_overlap, negative_overlap)
    if types_only():
        return *targets, jnp.zeros((info.shape[0], 1), jnp.int32)
    one_each = jnp.arange(info.shape[0] + 1, dtype=jnp.int32)
    return *targets, Ragged(targets[0].lengths[:, None] + 1, (one_each,))


def _candidates(proposals: Ragged, truth: _Truth, in_cascade: bool) -> tuple[Array, Array, Array]:
    """The boxes to sample from, unscaled, the image of each, and which of them may be taken."""
    boxes, owners = truth.boxes, proposals.owners
    rows = divide(proposals.rows, pick(truth.info[:, 2:], owners))
    is_real = owners < boxes.starts.size
    if not in_cascade:
        parts = (boxes.rows, rows), (boxes.owners, owners), (~truth.is_crowd, is_real)
        rows, owners, usable = map(jnp.concatenate, parts)
        return rows, owners, usable
    places = positions(proposals)
    is_truth = places < pick(boxes.lengths, owners)
    is_crowd = is_truth & pick(truth.is_crowd, pick(boxes.starts, owners) + places)
    rows = jnp.where(is_truth[:, None], proposals.rows, rows)
    return rows, owners, is_real & ~is_crowd & (rows[:, 2:] - rows[:, :2] + 1 > 0).all(1)


@PADDLE.op(
    "generate_proposal_labels",
    inputs=["RpnRois", "GtClasses", "IsCrowd", "GtBoxes", "ImInfo"],
    outputs=["Rois", "LabelsInt32", "BboxTargets", "BboxInsideWeights", "BboxOutsideWeights"],
)
def generate_proposal_labels(
    proposals: RaggedFloat,
    classes: Ragged | Index,
    crowd: Ragged | Index,
    boxes: RaggedFloat,
    info: Float,
    *,
    rng: Array,
    batch_size_per_im: int,
    fg_fraction: float,
    fg_thresh: float,
    bg_thresh_hi: float,
    bg_thresh_lo: float,
    bbox_reg_weights: Sequence[float],
    class_nums: int,
    use_random: bool = True,
    is_cascade_rcnn: bool = False,
    is_cls_agnostic: bool = False,
) -> tuple[Ragged, ...]:
    """Samples objects, and then background, from each image's true boxes and proposals.

    An object's target is in the four columns of its class. A cascade keeps every proposal, and
    takes the first of them for the true boxes, as the stage before has put those there.
    """
    require(len(bbox_reg_weights) == 4, f"bbox_reg_weights is {bbox_reg_weights}, expected 4")
    require(min(class_nums, batch_size_per_im) > 0, "class_nums and the batch must be positive")
    require_shape(proposals.rows, [None, 4], "RpnRois")
    require_same_dtype(proposals.rows, info)
    truth, dtype = _Truth.of(boxes, classes, crowd, info), info.dtype
    if types_only():
        return stand_in(dtype, 4), stand_in(jnp.int32, 1), *[stand_in(dtype, 4 * class_nums)] * 3
    proposals, boxes, images = by_image(proposals), truth.boxes, info.shape[0]
    require_size(proposals.starts.size, images, "the number of images in RpnRois")
    check(is_cls_agnostic | (truth.classes < class_nums), "GtClasses is not below class_nums")
    rows, owners, usable = _candidates(proposals, truth, is_cascade_rcnn)

    overlaps = iou_similarity(rows, boxes.rows, box_normalized=False)
    overlaps = jnp.where((owners[:, None] == boxes.owners) & (overlaps > 0), overlaps, 0)
    best = overlaps.max(1, initial=0)
    ties = (best[:, None] - overlaps < _TIE) & (owners[:, None] == boxes.owners)
    matches = lax.argmax(jnp.pad(ties, [(0, 0), (0, 1)], constant_values=True), 1, jnp.int32)
    is_object = best >= constant(fg_thresh, dtype)
    is_background = (best >= constant(bg_thresh_lo, dtype)) & (best < constant(bg_thresh_hi, dtype))

    # Each image has two groups, its objects and then its background.
    groups = jnp.where(usable & (is_object | is_background), 2 * owners + ~is_object, 2 * images)
    found = jax.ops.segment_sum(jnp.ones_like(groups), groups, 2 * images)
    taken, room = found.reshape(images, 2), rows.shape[0]
    if not is_cascade_rcnn:
        objects = taken[:, 0].clip(max=int(np.float32(fg_fraction) * batch_size_per_im))
        taken = jnp.stack([objects, jnp.minimum(taken[:, 1], batch_size_per_im - objects)], 1)
        room = images * batch_size_per_im
    order = jnp.lexsort([_keys(groups.shape, use_random and not is_cascade_rcnn, rng), groups])
    slots = Ragged(jnp.zeros(room, bool), (ragged.offsets_of(taken.ravel()),))
    chosen = pick(order, pick(ragged.offsets_of(found), slots.owners) + positions(slots))

    rows, matches, owners, is_object = (pick(x, chosen) for x in (rows, matches, owners, is_object))
    labels = jnp.where(is_object, pick(truth.classes, matches), 0)[:, None]
    deltas = _deltas(rows, pick(boxes.rows, matches))
    deltas /= np.array(bbox_reg_weights, np.float32).astype(dtype)
    columns = np.arange(4 * class_nums) // 4
    is_own = (labels > 0) & (columns == (1 if is_cls_agnostic else labels))
    targets, weights = jnp.where(is_own, jnp.tile(deltas, class_nums), 0), is_own.astype(dtype)
    rois = padded(rows * pick(truth.info[:, 2:], owners), taken.sum(1, dtype=jnp.int32), lod=True)
    return rois, *(ragged.like(rois, x) for x in (labels, targets, weights, weights))
