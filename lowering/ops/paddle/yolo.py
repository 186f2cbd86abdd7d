"""The loss of a YOLOv3 head. A box is its centre and its size, in fractions of the image."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax

from opcompiler.lowering.core.checks import require, require_same_dtype, require_shape, require_size
from opcompiler.lowering.core.context import check
from opcompiler.lowering.core.registry import Array, Float, Index
from opcompiler.lowering.ops.dialects import PADDLE
from opcompiler.lowering.ops.maths.arithmetic import constant, divide, rounded
from opcompiler.lowering.ops.maths.entropy import sigmoid_cross_entropy
from opcompiler.lowering.ops.maths.kinks import with_gradient_of
from opcompiler.lowering.ops.paddle.anchors import cells


def _overlap(centre: Array, size: Array, other_centre: Array, other_size: Array) -> Array:
    """Intersection over union. The last axis is (x, y), and the others broadcast."""

    def shared_along(axis: int) -> Array:
        a, m, b, n = (x[..., axis] for x in (centre, size, other_centre, other_size))
        return (jnp.minimum(a + m / 2, b + n / 2) - jnp.maximum(a - m / 2, b - n / 2)).clip(0)

    shared = rounded(shared_along(0) * shared_along(1))
    area, other_area = (rounded(x[..., 0] * x[..., 1]) for x in (size, other_size))
    return divide(shared, area + other_area - shared)


@PADDLE.op(
    "yolov3_loss",
    inputs=["X", "GTBox", "GTLabel", "GTScore"],
    outputs=["Loss", "ObjectnessMask", "GTMatchMask"],
)
def yolov3_loss(
    x: Float,
    boxes: Float,
    labels: Index,
    scores: Float | None = None,
    *,
    anchors: Sequence[int],
    anchor_mask: Sequence[int],
    class_num: int,
    ignore_thresh: float = 0.7,
    downsample_ratio: int = 32,
    use_label_smooth: bool = True,
    scale_x_y: float = 1.0,
) -> tuple[Array, Array, Array]:
    """The loss of each image, for place, size, class and objectness. A box of no size is padding.

    A box goes to the anchor of the most like shape, if `anchor_mask` has it. Of boxes with the
    same anchor and cell, all add to the loss, but as in Paddle only the last to the gradient.
    """
    fine = anchors and len(anchors) % 2 == 0 and min(anchors) > 0
    require(fine, f"anchors needs pairs of a positive width and height, got {anchors}")
    fine = anchor_mask and all(0 <= i < len(anchors) // 2 for i in anchor_mask)
    require(fine, f"anchor_mask is {anchor_mask}, but there are {len(anchors) // 2} anchors")
    require(min(class_num, downsample_ratio) > 0, "class_num and downsample_ratio must be positive")
    require_shape(x, [None, len(anchor_mask) * (5 + class_num), None, None], "X")
    n, _, h, w = x.shape
    require_size(w, h, "the head must be square: the width of X")
    require_shape(boxes, [n, None, 4], "GTBox")
    require_shape(labels, boxes.shape[:2], "GTLabel")
    scores = jnp.ones(labels.shape, x.dtype) if scores is None else scores
    require_shape(scores, labels.shape, "GTScore")
    require_same_dtype(x, boxes, scores)
    boxes, scores = lax.stop_gradient((boxes, scores))
    centre, size = jnp.split(boxes, 2, -1)
    real = (size >= 1e-6).all(-1)

    grid = jnp.asarray(h).astype(x.dtype)
    priors = jnp.array(anchors, x.dtype).reshape(-1, 2) / (grid * downsample_ratio)
    entries = jnp.moveaxis(x.reshape(n, len(anchor_mask), 5 + class_num, h, w), 2, -1)

    # A prediction that overlaps some box well enough is not held to be background.
    shift, growth = jnp.split(lax.stop_gradient(entries[..., :4]), 2, -1)
    scale = constant(scale_x_y, x.dtype)
    guessed_centre = (cells(x)[:, :, 0] + lax.logistic(shift) * scale - (scale - 1) / 2) / grid
    guessed_size = jnp.exp(growth) * priors[np.array(anchor_mask), None, None]
    overlaps = _overlap(
        *(guess[:, None] for guess in (guessed_centre, guessed_size)),
        *(truth[:, :, None, None, None] for truth in (centre, size)),
    )
    is_near = (overlaps > constant(ignore_thresh, x.dtype)) & real[:, :, None, None, None]
    objectness = jnp.where(is_near.any(1), -1, 0).astype(x.dtype)

    origin = jnp.zeros(2, x.dtype)
    best = lax.argmax(_overlap(origin, priors, origin, size[:, :, None]), 2, jnp.int32)
    slots = [anchor_mask.index(i) if i in anchor_mask else -1 for i in range(len(anchors) // 2)]
    matches = jnp.where(real, jnp.array(slots, jnp.int32)[best], -1)
    matched, cell = matches >= 0, jnp.trunc(centre * grid)
    inside = ((cell >= 0) & (cell < grid)).all(-1)
    check(inside | ~matched, "GTBox holds a centre outside the image, whose sides are 1 long")
    images, turns = (lax.broadcasted_iota(jnp.int32, matches.shape, axis) for axis in range(2))
    places = images, matches, cell[..., 1].astype(jnp.int32), cell[..., 0].astype(jnp.int32)
    last = jnp.full(objectness.shape, -1, jnp.int32)
    last = last.at[places].max(jnp.where(matched, turns, -1), mode="drop")
    is_last = matched & (last.at[places].get(mode="clip") == turns)
    winners = images, jnp.where(is_last, matches, len(anchor_mask)), *places[2:]
    objectness = objectness.at[winners].set(scores, mode="drop")

    shift, growth, _, classes = jnp.split(entries.at[places].get(mode="clip"), [2, 4, 5], -1)
    error = growth - jnp.log(jnp.where(matched[..., None], size / priors[best], 1))
    misplaced = sigmoid_cross_entropy(shift, centre * grid - cell)
    misplaced += jnp.where(error > 0, error, -error)
    smoothing = min(1 / class_num, 1 / 40) if use_label_smooth else 0
    is_label = labels[..., None] == jnp.arange(class_num)
    wanted = jnp.where(is_label, 1 - smoothing, jnp.asarray(smoothing, x.dtype))
    of_boxes = misplaced.sum(-1) * (2 - size.prod(-1))
    of_boxes = scores * (of_boxes + sigmoid_cross_entropy(classes, wanted).sum(-1))
    of_boxes = with_gradient_of(jnp.where(is_last, of_boxes, 0), jnp.where(matched, of_boxes, 0))

    is_object = objectness > 1e-5
    of_cells = sigmoid_cross_entropy(entries[..., 4], is_object.astype(x.dtype))
    of_cells = jnp.where(
        is_object, of_cells * objectness, jnp.where(objectness > -0.5, of_cells, 0)
    )
    return of_boxes.sum(1) + of_cells.sum((1, 2, 3)), objectness, matches
