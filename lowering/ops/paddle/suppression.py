"""Non-maximum suppression, mostly over a batch of images.

Out has a row of (label, score, x0, y0, x1, y1) for each detection, image after image. The rows are
padded until they are fetched, so one compilation serves any number of detections.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import core, lax

from opcompiler.lowering.core.checks import (
    Size,
    require,
    require_rank,
    require_same_dtype,
    require_shape,
    require_size,
)
from opcompiler.lowering.core.context import any_size, static_value, types_only
from opcompiler.lowering.core.registry import Array, Float, Index, Version, register_version
from opcompiler.lowering.ops.dialects import PADDLE
from opcompiler.lowering.ops.maths import detections, suppression
from opcompiler.lowering.ops.maths.arithmetic import constant
from opcompiler.lowering.ops.maths.counted import end_to_end, padded
from opcompiler.lowering.ops.maths.detections import Candidates, Detections
from opcompiler.lowering.ops.paddle.regions import image_offsets
from opcompiler.lowering.values import ragged
from opcompiler.lowering.values.ragged import Ragged


class _Options(NamedTuple):
    score_threshold: float
    nms_top_k: int
    keep_top_k: int
    background_label: int
    normalized: bool


def _detect(
    boxes: Ragged | Array,
    scores: Ragged | Array,
    counts: Array | None,
    options: _Options,
    suppress: Callable[[Candidates, Size], Detections],
    order: Callable[[Detections], list[Array]],
) -> tuple[Array, Array, Array]:
    """The padded rows, their indices, and the number in each image. `order` gives sort keys."""
    padded_alike = (
        ragged.is_padded(boxes) == ragged.is_padded(scores) and boxes.shape[:1] == scores.shape[:1]
    )
    if len(scores.shape) != 2 or not padded_alike:
        boxes, scores = _trimmed(boxes), _trimmed(scores)
    corners, values = lax.stop_gradient([ragged.rows_of(boxes), ragged.rows_of(scores)])
    require_same_dtype(corners, values)
    require_rank(corners, 3, "BBoxes")
    require_size(corners.shape[2], 4, "polygons are not implemented: the last axis of BBoxes")
    shared = values.ndim != 2  # Whether the classes have the same boxes.
    if shared:
        require_shape(values, [corners.shape[0], None, corners.shape[1]], "Scores")
        images, classes, size = values.shape
    else:
        require_shape(values, corners.shape[:2], "Scores")
        offsets = image_offsets(boxes if counts is not None else trimmed_lod(boxes), counts)
        if offsets is None:
            require(types_only(), "Scores of rank 2 need RoisNum, or BBoxes with a LoD")
            offsets = jnp.zeros(any_size() + 1, jnp.int32)
        images, (size, classes) = offsets.size - 1, values.shape
        members = ragged.owners(offsets, size)
    room = classes * (size if options.nms_top_k < 0 else core.min_dim(size, options.nms_top_k))
    room = room if options.keep_top_k < 0 else core.min_dim(room, options.keep_top_k)
    if room * images == 0:
        nothing = jnp.zeros((1, 6), values.dtype)
        return nothing, jnp.zeros((1, 1), jnp.int32), jnp.zeros(images, jnp.int32)

    def one(image: Array) -> Any:
        if shared:
            places, table = corners[image].T[None], values[image]
        else:
            places, table = (
                corners.transpose(1, 2, 0),
                jnp.where(members == image, values.T, -jnp.inf),
            )
        wanted = table > constant(options.score_threshold, table.dtype)
        wanted &= jnp.arange(classes)[:, None] != options.background_label
        table = jnp.where(wanted, table, -jnp.inf)
        found = suppress(Candidates(places, table, options.nms_top_k, not options.normalized), room)
        ranks = jnp.lexsort([*order(found)[::-1], jnp.arange(room) >= found.filled])
        labels, indices, best = (field[ranks] for field in found[:3])
        box = corners[image, indices] if shared else corners[indices, labels]
        rows = jnp.column_stack([labels.astype(best.dtype), best, box])
        return rows, image * size + indices if shared else indices * classes + labels, found.filled

    rows, indices, totals = lax.map(one, jnp.arange(images, dtype=jnp.int32))
    return end_to_end(rows, totals), end_to_end(indices, totals)[:, None], totals


def _trimmed(x: Ragged | Array) -> Ragged | Array:
    return x.trimmed(static_value) if isinstance(x, Ragged) else x


def trimmed_lod(x: Ragged | Array) -> Ragged | Array:
    """Without the empty sequences of its padding. Only their number is read."""
    if isinstance(x, Ragged) and x.lod and x.counts is not None:
        return Ragged(x.rows, (x.lod[-1][: static_value(x.counts[-2]).item() + 1],))
    return x


def _define_multiclass_nms(version: str, inputs: list[str], outputs: list[str]) -> None:
    @PADDLE.op(f"multiclass_nms{version}", inputs=inputs, outputs=outputs)
    def multiclass_nms(
        boxes: Ragged | Float,
        scores: Ragged | Float,
        counts: Index | None = None,
        *,
        score_threshold: float,
        nms_top_k: int,
        keep_top_k: int,
        nms_threshold: float = 0.3,
        nms_eta: float = 1.0,
        normalized: bool = True,
        background_label: int = 0,
    ) -> Any:
        """Greedy suppression within each class. An image's rows are in order of label.

        BBoxes and Scores are [N, M, 4] and [N, C, M], and a label's rows are then in order of
        score; or [M, C, 4] and [M, C], divided by RoisNum or a LoD, and in order of box.
        Versions 1 and 2 give a LoD. With no detection at all, version 1 gives [[-1]].
        """
        limit, eta = (constant(x, scores.dtype) for x in (nms_threshold, nms_eta))
        rows, indices, totals = _detect(
            boxes,
            scores,
            counts,
            _Options(score_threshold, nms_top_k, keep_top_k, background_label, normalized),
            lambda candidates, room: detections.greedy(candidates, room, limit, eta),
            lambda found: [found.labels, found.indices][: 1 + (len(scores.shape) == 2)],
        )
        if version == "3":
            return padded(rows, totals), padded(indices, totals), totals
        if version == "2":
            return padded(rows, totals, lod=True), padded(indices, totals, lod=True)
        if types_only() or static_value(totals.any()):
            return padded(rows, totals, lod=True)
        return Ragged(jnp.full((1, 1), -1, rows.dtype), (jnp.arange(2, dtype=jnp.int32),))


_INPUTS = ["BBoxes", "Scores", "RoisNum"]
_define_multiclass_nms("", _INPUTS, ["Out"])
_define_multiclass_nms("2", _INPUTS, ["Out", "Index"])
_define_multiclass_nms("3", _INPUTS, ["Out", "Index", "NmsRoisNum"])


@register_version("matrix_nms", "1.8")
@PADDLE.op("matrix_nms", inputs=["BBoxes", "Scores"], outputs=["Out", "Index", "RoisNum"])
def matrix_nms(
    boxes: Ragged | Float,
    scores: Ragged | Float,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float = 0.0,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
    paddle_version: Version = "2.6",
) -> tuple[Ragged, Ragged, Array]:
    """Lowers the scores of overlapping boxes. An image's rows are in order of the new score.

    In Paddle 1.8 they have a LoD.
    """
    require_rank(ragged.rows_of(scores), 3, "Scores")
    floor, sigma = (constant(x, scores.dtype) for x in (post_threshold, gaussian_sigma))

    def decay(overlap: Array, worst: Array) -> Array:
        if use_gaussian:
            return jnp.exp((worst**2 - overlap**2) * sigma)
        return (1 - overlap) / (1 - worst)

    rows, indices, totals = _detect(
        boxes,
        scores,
        None,
        _Options(score_threshold, nms_top_k, keep_top_k, background_label, normalized),
        lambda candidates, room: detections.decayed(candidates, room, floor, decay),
        lambda found: [-found.scores, found.labels, found.indices],
    )
    lod = paddle_version == "1.8"
    return padded(rows, totals, lod), padded(indices, totals, lod), totals


@PADDLE.op("nms", inputs=["Boxes"], outputs=["KeepBoxesIdxs"])
def nms(boxes: Float, *, iou_threshold: float = 1.0) -> Ragged:
    """The int64 indices of the boxes that greedy suppression keeps. The boxes come best first."""
    require_shape(boxes, [None, 4], "Boxes")
    limit, size = constant(iou_threshold, boxes.dtype), boxes.shape[0]
    scores, everything = -jnp.arange(size).astype(jnp.float32), jnp.ones(size, bool)
    picks, count = suppression.greedy(boxes, scores, everything, size, lambda x: x > limit)
    return padded(picks.astype(jnp.int64), count)
