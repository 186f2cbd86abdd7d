"""The boxes of Detectron's two-stage detectors, from proposals to detections. None has a gradient.

A box is (left, top, right, bottom), and a RoI has the index of its image in front. With
`legacy_plus_one`, a box includes both of its ends. ImInfo has each image's height, width and scale.
Rows that only the data can count are padded until they are needed, so one compilation serves any
number of boxes.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import jax.numpy as jnp
from jax import core, lax

from opcompiler.lowering.core.attributes import Group
from opcompiler.lowering.core.checks import (
    Size,
    checked_indices,
    is_symbolic,
    require,
    require_rank,
    require_same_dtype,
    require_shape,
    require_size,
)
from opcompiler.lowering.core.context import check, types_only
from opcompiler.lowering.core.registry import Array, Float, Number
from opcompiler.lowering.ops.caffe2.conventions import real_rows, rows_like, with_images
from opcompiler.lowering.ops.dialects import CAFFE2
from opcompiler.lowering.ops.maths import detections
from opcompiler.lowering.ops.maths.arithmetic import constant, divide
from opcompiler.lowering.ops.maths.boxes import decoded, pyramid_levels
from opcompiler.lowering.ops.maths.counted import end_to_end, padded, stand_in
from opcompiler.lowering.values import ragged
from opcompiler.lowering.values.ragged import Ragged

# Only rotated boxes have angles. Caffe2 has come to correct the coordinates whatever it is told.
_UNREAD = [
    "angle_bound_on",
    "angle_bound_lo",
    "angle_bound_hi",
    "clip_angle_thresh",
    "correct_transform_coords",
]
_CHEAP_ROOM = 2000
_UPRIGHT = "rotated boxes are not implemented"


def _clipped(corners: Sequence[Array], size: Array, margin: int) -> Array:
    """Boxes from their two corners, inside an image whose width and height are truncated."""
    return jnp.concatenate([x.clip(max=jnp.trunc(size) - margin).clip(0) for x in corners], -1)


def _limited(count: Size, most: int) -> Size:
    return core.min_dim(count, most) if most > 0 else count


def _room(count: Size, most: int) -> Size:
    """Rows for at most `most` of `count`. Comparing a count that varies would compile both ways."""
    return most if is_symbolic(count) and 0 < most <= _CHEAP_ROOM else _limited(count, most)


@CAFFE2.op(
    "GenerateProposals",
    "GenerateProposalsCPP",
    inputs=["Scores", "Deltas", "ImInfo", "Anchors"],
    outputs=["RoIs", "RoIScores"],
    ignores=[*_UNREAD, "nms_thres"],  # Detectron's converter once wrote this for nms_thresh.
)
def generate_proposals(
    scores: Float,
    deltas: Float,
    info: Float,
    anchors: Float,
    *,
    spatial_scale: float = 1 / 16,
    pre_nms_topN: int = 6000,
    post_nms_topN: int = 300,
    nms_thresh: float = 0.7,
    min_size: float = 16.0,
    legacy_plus_one: bool = True,
) -> tuple[Ragged, Ragged]:
    """Decodes the best anchors of each image, clips them, and drops small and overlapping ones.

    Anchors are those of the first pixel of Scores. ImInfo's scale multiplies `min_size`.
    """
    require_same_dtype(scores, deltas, info, anchors)
    require_rank(scores, 4, "Scores")
    images, kinds, height, width = scores.shape
    require(anchors.shape[1:] != (5,), f"Anchors has 5 columns, and {_UPRIGHT}")
    require_shape(anchors, [kinds, 4], "Anchors")
    require_shape(deltas, [images, 4 * kinds, height, width], "Deltas")
    require_shape(info, [images, 3], "ImInfo")
    dtype, margin = scores.dtype, int(legacy_plus_one)
    if types_only() or scores.size == 0:
        nothing = stand_in(dtype, 5)
        return nothing, ragged.like(nothing, nothing.rows[:, 0])
    tried = _limited(kinds * height * width, pre_nms_topN)
    room, anchors = _room(tried, post_nms_topN), lax.stop_gradient(anchors)
    stride = 1 / constant(spatial_scale, dtype)

    def one(image: Any) -> tuple[Array, Array]:
        number, values, moves, facts = image
        best, places = lax.top_k(values.ravel(), tried)
        rest, column = jnp.divmod(places, jnp.asarray(width, jnp.int32))
        kind, row = jnp.divmod(rest, jnp.asarray(height, jnp.int32))
        starts = anchors[kind] + jnp.stack([column, row, column, row], 1).astype(dtype) * stride
        moves = moves[
            4 * kind[:, None] + jnp.arange(4, dtype=jnp.int32), row[:, None], column[:, None]
        ]
        size = facts[1::-1]
        boxes = _clipped(decoded(starts, moves, margin), size, margin)
        sides = boxes[:, 2:] - boxes[:, :2] + margin
        fits = (sides >= constant(min_size, dtype) * facts[2]) & (boxes[:, :2] + sides / 2 < size)
        best = jnp.where(fits.all(1) & ~jnp.isnan(best), best, -jnp.inf)
        candidates = detections.Candidates(boxes.T[None], best[None], -1, margin, strict=False)
        found = detections.greedy(candidates, room, constant(nms_thresh, dtype), 1)
        rows = [jnp.full(room, number, dtype), boxes[found.indices], found.scores]
        return jnp.column_stack(rows), found.filled

    batch = jnp.arange(images, dtype=jnp.int32), scores, deltas, info
    rows, totals = lax.stop_gradient(lax.map(one, lax.stop_gradient(batch)))
    found = padded(end_to_end(rows, totals), totals)
    return ragged.like(found, found.rows[:, :5]), ragged.like(found, found.rows[:, 5])


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Pyramid(Group):
    """The levels that RoIs are pooled from. A square of the canonical scale has that level."""

    roi_min_level: int = 2
    roi_max_level: int = 5
    roi_canonical_scale: int = 224
    roi_canonical_level: int = 4
    legacy_plus_one: bool = True


def _level_count(first: int, last: int, kind: str) -> int:
    require(0 <= last - first < 64, f"{kind}_min_level is {first} and {kind}_max_level is {last}")
    return last - first + 1


@CAFFE2.op("CollectRpnProposals", inputs=["Levels"], outputs=["RoIs"])
def collect_proposals(
    levels: Sequence[Ragged | Float],
    *,
    rpn_min_level: int = 2,
    rpn_max_level: int = 6,
    rpn_post_nms_topN: int = 2000,
) -> Ragged:
    """The best RoIs of all levels and images, by score. It takes the RoIs and then their scores."""
    count = _level_count(rpn_min_level, rpn_max_level, "rpn")
    require_size(len(levels), 2 * count, f"for {count} levels, the number of inputs")
    arrays = lax.stop_gradient([ragged.rows_of(x) for x in levels])
    require_same_dtype(*arrays)
    keys = []
    for i in range(count):
        require_shape(arrays[i], [None, 5], f"input {i}")
        scores = rows_like(levels[count + i], levels[i], name := f"input {count + i}")
        require_shape(scores, [None, 1] if scores.ndim == 2 else [None], name)
        keys.append(-lax.stop_gradient(scores).ravel())
    real = jnp.concatenate([real_rows(x) for x in levels[:count]])
    room = _limited(real.size, rpn_post_nms_topN)
    best = lax.slice_in_dim(jnp.lexsort([jnp.concatenate(keys), ~real]), 0, room)
    return padded(jnp.concatenate(arrays[:count])[best], real[best].astype(jnp.int32))


@CAFFE2.op("DistributeFpnProposals", inputs=["RoIs"], outputs=["Levels"])
def distribute_proposals(rois: Ragged | Float, *, pyramid: _Pyramid) -> list[Ragged | Array]:
    """The RoIs for each level, by their size, and last where each is once the levels are joined."""
    first, last = pyramid.roi_min_level, pyramid.roi_max_level
    _level_count(first, last, "roi")
    side, level = pyramid.roi_canonical_scale, pyramid.roi_canonical_level
    require(side > 0, f"roi_canonical_scale is {side}, expected more than 0")
    rows, real = with_images(lax.stop_gradient(ragged.rows_of(rois))), real_rows(rois)
    areas = (rows[:, 3:] - rows[:, 1:3] + pyramid.legacy_plus_one).prod(1)
    check((areas >= 0) | ~real, "RoIs holds a box whose area is negative or NaN")
    levels = jnp.where(real, pyramid_levels(areas, side, level).clip(first, last), jnp.inf)
    groups = [
        padded(rows[jnp.argsort(levels != n)], (levels == n).astype(jnp.int32))
        for n in range(first, last + 1)
    ]
    return [*groups, ragged.like(rois, jnp.argsort(jnp.argsort(levels)).astype(jnp.int32))]


@CAFFE2.op("CollectAndDistributeFpnRpnProposals", inputs=["Levels"], outputs=["RoIs", "ByLevel"])
def collect_and_distribute_proposals(
    levels: Sequence[Ragged | Float],
    *,
    rpn_min_level: int = 2,
    rpn_max_level: int = 6,
    rpn_post_nms_topN: int = 2000,
    pyramid: _Pyramid,
) -> tuple[Ragged, list[Ragged | Array]]:
    """The result of CollectRpnProposals, and then those of DistributeFpnProposals for it."""
    rois = collect_proposals(
        levels,
        rpn_min_level=rpn_min_level,
        rpn_max_level=rpn_max_level,
        rpn_post_nms_topN=rpn_post_nms_topN,
    )
    return rois, distribute_proposals(rois, pyramid=pyramid)


@CAFFE2.op(
    "BBoxTransform",
    inputs=["RoIs", "Deltas", "ImInfo"],
    outputs=["Boxes", "BatchSplits"],
    ignores=_UNREAD,
)
def transform_boxes(
    rois: Ragged | Float,
    deltas: Ragged | Float,
    info: Float,
    *,
    weights: Sequence[float] = (1.0, 1.0, 1.0, 1.0),
    apply_scale: bool = True,
    rotated: bool = False,
    legacy_plus_one: bool = True,
) -> tuple[Ragged | Array, Array]:
    """Each RoI moved by each class's Deltas over `weights`, and the number of RoIs in each image.

    Boxes are clipped in the image as it was before scaling, and stay there unless `apply_scale`.
    RoIs must be in order of image.
    """
    require(not rotated, _UPRIGHT)
    require_size(len(weights), 4, "the number of weights")
    rows = ragged.masked(with_images(rows_like(rois, deltas, "RoIs")), ragged.count_of(deltas))
    rows, moves, info = lax.stop_gradient((rows, ragged.rows_of(deltas), info))
    require_same_dtype(rows, moves, info)
    require_rank(moves, 2, "Deltas")
    require_size(deltas.shape[1] % 4, 0, "axis 1 of Deltas, modulo 4,")
    require_shape(info, [1 if rois.shape[1] == 4 else None, 3], "ImInfo")
    named = checked_indices(rows[:, 0].astype(jnp.int32), info.shape[0], "the first column of RoIs")
    counts = jnp.zeros(info.shape[0], jnp.int32).at[named].add(real_rows(deltas).astype(jnp.int32))
    if moves.size == 0:
        return deltas, counts.astype(deltas.dtype)
    facts = info[ragged.owners(ragged.offsets_of(counts), rows.shape[0]), None]
    scale, margin = facts[..., 2:], int(legacy_plus_one)
    units = jnp.stack([constant(weight, deltas.dtype) for weight in weights])
    moves = moves.reshape(rows.shape[0], deltas.shape[1] // 4, 4) / units
    corners = decoded(divide(rows[:, None, 1:], scale), moves, margin)
    boxes = _clipped(corners, divide(facts[..., 1::-1], scale) + 0.5, margin)
    boxes = boxes * scale if apply_scale else boxes
    return ragged.like(deltas, boxes.reshape(deltas.shape)), counts.astype(deltas.dtype)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Suppression(Group):
    """What a box does to the worse ones of its class that it overlaps."""

    nms: float = 0.3
    soft_nms_enabled: bool = False
    soft_nms_method: Literal["linear", "gaussian"] = "linear"
    soft_nms_sigma: float = 0.5
    soft_nms_min_score_thres: float = 0.001

    def apply(self, candidates: detections.Candidates, room: Size) -> detections.Detections:
        numbers = self.nms, self.soft_nms_sigma, self.soft_nms_min_score_thres
        limit, sigma, floor = (constant(x, candidates.scores.dtype) for x in numbers)

        def decay(overlaps: Array) -> Array:
            if self.soft_nms_method == "linear":
                return jnp.where(overlaps > limit, 1 - overlaps, 1)
            return jnp.exp(-overlaps * overlaps / sigma)

        if self.soft_nms_enabled:
            return detections.soft(candidates, room, floor, decay)
        return detections.greedy(candidates, room, limit, 1)


def _matrix(x: Array, name: str) -> Array:
    require_shape(x, [None, None, 1, 1] if x.ndim == 4 else [None, None], name)
    return lax.stop_gradient(x).reshape(x.shape[:2])


def _image_offsets(splits: Array | None, rows: Array) -> Array:
    if splits is None:
        return ragged.offsets_of(rows[None])
    require_rank(splits, 1, "BatchSplits")
    counts = splits.astype(jnp.int32)
    check((counts >= 0) & (counts == splits), "BatchSplits holds a number that is no count")
    total = counts.sum()
    check(total == rows, "BatchSplits adds up to {}, which is not the number of rows", total)
    return ragged.offsets_of(counts)


@CAFFE2.op(
    "BoxWithNMSLimit",
    inputs=["Scores", "Boxes", "BatchSplits"],
    outputs=["KeptScores", "KeptBoxes", "Classes", "KeptSplits", "Keeps", "KeepsSize"],
)
def detect(
    given_scores: Ragged | Float,
    given_boxes: Ragged | Float,
    splits: Number | None = None,
    *,
    score_thresh: float = 0.05,
    detections_per_im: int = 100,
    rotated: bool = False,
    cls_agnostic_bbox_reg: bool = False,
    input_boxes_include_bg_cls: bool = True,
    output_classes_include_bg_cls: bool = True,
    legacy_plus_one: bool = True,
    suppression: _Suppression,
) -> tuple[Ragged, Ragged, Ragged, Array, Ragged, Array]:
    """The best boxes of each image after NMS in each class, in order of class and then of score.

    The background is the first column of Scores if Boxes includes it, and else the last. Keeps has
    each detection's row within its image, and KeepsSize counts them by image and class.
    """
    require(not rotated, _UPRIGHT)
    scores = _matrix(ragged.rows_of(given_scores), "Scores")
    boxes = _matrix(rows_like(given_boxes, given_scores, "Boxes"), "Boxes")
    require_same_dtype(scores, boxes)
    (rows, columns), dtype, first = scores.shape, scores.dtype, int(input_boxes_include_bg_cls)
    kinds = 1 if cls_agnostic_bbox_reg else columns - 1 + first
    require_shape(boxes, [rows, 4 * kinds], "Boxes")
    offsets = _image_offsets(splits, ragged.count_of(given_scores))
    images = offsets.size - 1

    def one(bounds: Any) -> tuple[Array, Array, Array, Array, Array, Array]:
        corners = boxes.reshape(rows, kinds, 4)[:, 0 if cls_agnostic_bbox_reg else first :]
        values = lax.slice_in_dim(scores, first, columns - 1 + first, axis=1).T
        numbers = jnp.arange(rows, dtype=jnp.int32)
        wanted = (bounds[0] <= numbers) & (numbers < bounds[1])
        values = jnp.where(wanted & (values > constant(score_thresh, dtype)), values, -jnp.inf)
        candidates = detections.Candidates(
            corners.transpose(1, 2, 0), values, -1, int(legacy_plus_one), strict=False
        )
        found = suppression.apply(candidates, _room(values.size, detections_per_im))
        classes = ragged.masked(found.labels + 1, found.filled, jnp.asarray(columns))
        order = jnp.argsort(classes)
        places = found.indices[order]
        kept = corners[places, jnp.minimum(found.labels[order], corners.shape[1] - 1)]
        sizes = jnp.zeros(columns, jnp.int32).at[classes].add(1, mode="drop")
        return found.scores[order], kept, classes[order], places - bounds[0], sizes, found.filled

    if types_only() or rows * (columns - 1) * images == 0:
        sizes, totals = jnp.zeros((images, columns), jnp.int32), jnp.zeros(images, jnp.int32)
        index = jnp.zeros(1, jnp.int32)
        fields = [jnp.zeros(1, dtype), jnp.zeros((1, 4), dtype), index, index]
    else:
        *fields, sizes, totals = lax.map(one, (offsets[:-1], offsets[1:]))
        fields = [end_to_end(x, totals) for x in fields]
    fields[2] = (fields[2] - (not output_classes_include_bg_cls)).astype(dtype)
    best, kept, classes, places = (padded(x, totals) for x in fields)
    return best, kept, classes, totals.astype(dtype), places, sizes
