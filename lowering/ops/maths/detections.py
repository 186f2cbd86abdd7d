"""Suppression among the boxes of one image, class by class.

Candidates are visited in order of score across all classes, so the work stops once there are enough
detections. Nothing is sorted, and a visit costs one pass over a class's boxes. Of equal scores, the
lower class comes first, and then the lower box.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from opcompiler.lowering.core.checks import Size
from opcompiler.lowering.ops.maths.arithmetic import divide


class Candidates(NamedTuple):
    boxes: Array  # [classes or 1, 4, boxes]: left, top, right, bottom
    scores: Array  # [classes, boxes], and -inf for what is no candidate
    per_class: int  # Only so many of a class's best take part, unless it is negative.
    margin: int  # 1 if a box includes both of its ends
    # If False, as in Caffe2, an inverted box keeps its signed area, and boxes that are less than
    # the margin apart overlap.
    strict: bool = True

    def overlaps(self, label: Array, index: Array) -> Array:
        """The intersection over union of a box with each of its class. 0 / 0 is NaN."""
        boxes = lax.dynamic_index_in_dim(self.boxes, label, keepdims=False)
        box = boxes[:, index]

        def area(left: Array, top: Array, right: Array, bottom: Array) -> Array:
            size = (right - left + self.margin) * (bottom - top + self.margin)
            return jnp.where((right < left) | (bottom < top), 0, size) if self.strict else size

        left, top, right, bottom = boxes
        apart = (left > box[2]) | (top > box[3]) | (right < box[0]) | (bottom < box[1])
        width = jnp.minimum(right, box[2]) - jnp.maximum(left, box[0]) + self.margin
        height = jnp.minimum(bottom, box[3]) - jnp.maximum(top, box[1]) + self.margin
        shared = width * height if self.strict else width.clip(0) * height.clip(0)
        ratio = divide(shared, area(*box) + area(left, top, right, bottom) - shared)
        return jnp.where(apart, 0, ratio) if self.strict else ratio

    def takes_part(self, label: Array, index: Array) -> Array:
        if self.per_class < 0:
            return jnp.ones((), bool)
        row = self.scores[label]
        earlier = jnp.arange(row.size, dtype=jnp.int32) < index
        ahead = jnp.where(earlier, row >= row[index], row > row[index])
        return ahead.sum(dtype=jnp.int32) < self.per_class


class Detections(NamedTuple):
    """Entries from `filled` on are padding."""

    labels: Array
    indices: Array
    scores: Array
    filled: Array

    @classmethod
    def none(cls, room: Size, dtype: Any) -> "Detections":
        zeros = jnp.zeros(room, jnp.int32)
        return cls(zeros, zeros, jnp.full(room, -jnp.inf, dtype), jnp.zeros((), jnp.int32))

    def put(self, slot: Array, wanted: Array, *entry: Array) -> "Detections":
        room = self.labels.size
        slot = jnp.where(wanted, slot, room)
        fields = (x.at[slot].set(y, mode="drop") for x, y in zip(self[:3], entry, strict=True))
        return Detections._make([*fields, jnp.minimum(self.filled + wanted, room)])


def _walk(
    candidates: Candidates,
    room: Size,
    notes: tuple[Array, ...],
    bar: Callable[[Detections], Array],
    visit: Callable[..., tuple[Detections, Array, tuple[Array, ...]]],
    rescore: Callable[[Array, Array, Array], Array] = lambda label, index, scores: scores,
) -> Detections:
    """Visits the best candidate left, for as long as its score is above the `bar`.

    `notes` have an entry for each class. `visit(found, label, index, score, *its class's notes)`
    returns the detections, which boxes of the class to drop, and its new notes. `rescore` may then
    lower the scores of the class.
    """

    def facing(tables: Any, heads: Array, found: Detections) -> Any:
        # A turn reads the next one's rows after it has written its own, or XLA copies the tables.
        label = lax.argmax(heads, 0, jnp.int32)
        return tables, heads, found, label, [table[label] for table in tables]

    def turn(state: Any) -> Any:
        tables, heads, found, label, (left, *own) = state
        index = lax.argmax(left, 0, jnp.int32)
        found, dropped, noted = visit(found, label, index, left[index], *own)
        dropped |= jnp.arange(left.size, dtype=jnp.int32) == index
        rows = jnp.where(dropped, -jnp.inf, rescore(label, index, left)), *noted
        tables = [table.at[label].set(row) for table, row in zip(tables, rows, strict=True)]
        return facing(tables, heads.at[label].set(rows[0].max()), found)

    scores = candidates.scores
    start = facing([scores, *notes], scores.max(1), Detections.none(room, scores.dtype))
    found: Detections = lax.while_loop(lambda state: state[1].max() > bar(state[2]), turn, start)[2]
    return found


def _until_full(found: Detections) -> Array:
    return jnp.where(found.filled < found.labels.size, -jnp.inf, np.float32(np.inf))


def greedy(candidates: Candidates, room: Size, threshold: ArrayLike, eta: ArrayLike) -> Detections:
    """The best `room` boxes whose overlap with each better pick of their class is within a limit.

    A class's limit starts at `threshold`. While it is above 0.5, each pick scales it by `eta`.
    """

    def visit(
        found: Detections, label: Array, index: Array, score: Array, worst: Array, limit: Array
    ) -> Any:
        wanted = candidates.takes_part(label, index)
        limit *= jnp.where(limit > 0.5, jnp.minimum(eta, 1), 1)
        worst = jnp.maximum(worst, candidates.overlaps(label, index))
        found = found.put(found.filled, wanted, label, index, score)
        return found, ~(wanted & (worst <= limit)), (worst, limit)

    scores = candidates.scores
    notes = jnp.full_like(scores, -jnp.inf), jnp.full(scores.shape[0], threshold)
    return _walk(candidates, room, notes, _until_full, visit)


def soft(
    candidates: Candidates, room: Size, floor: Array, decay: Callable[[Array], Array]
) -> Detections:
    """Soft-NMS: the best `room` boxes, where a pick scales its class's scores by `decay(overlap)`.

    A box is dropped once that leaves its score below `floor`.
    """

    def visit(found: Detections, label: Array, index: Array, score: Array) -> Any:
        wanted = candidates.takes_part(label, index)
        return found.put(found.filled, wanted, label, index, score), ~wanted, ()

    def rescore(label: Array, index: Array, scores: Array) -> Array:
        scores *= decay(candidates.overlaps(label, index))
        return jnp.where(scores >= floor, scores, -jnp.inf)

    return _walk(candidates, room, (), _until_full, visit, rescore)


def decayed(
    candidates: Candidates, room: Size, floor: Array, decay: Callable[[Array, Array], Array]
) -> Detections:
    """Matrix NMS: the best `room` boxes above `floor`, in no order, once their scores have decayed.

    A score is scaled by the least `decay(overlap, worst)` over the better boxes of its class, where
    `worst` is that box's own largest overlap with a better one.
    """

    def bar(found: Detections) -> Any:
        return lax.cond(found.filled < room, lambda: floor, found.scores.min)

    def visit(
        found: Detections, label: Array, index: Array, score: Array, worst: Array, factors: Array
    ) -> Any:
        wanted, overlaps = candidates.takes_part(label, index), candidates.overlaps(label, index)
        score *= factors[index]
        slot = lax.cond(
            found.filled < room,
            lambda: found.filled,
            lambda: lax.argmin(found.scores, 0, jnp.int32),
        )
        found = found.put(slot, wanted & (score > bar(found)), label, index, score)
        factors = jnp.fmin(factors, decay(overlaps, worst[index]))
        return found, ~wanted, (jnp.fmax(worst, overlaps), factors)

    notes = jnp.zeros_like(candidates.scores), jnp.ones_like(candidates.scores)
    return _walk(candidates, room, notes, bar, visit)
