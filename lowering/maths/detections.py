"""Suppression among the boxes of one image, class by class.

Candidates are visited in order of score across all classes, so the work stops once there are enough
detections. Nothing is sorted, and a visit costs one pass over a class's boxes. Of equal scores, the
lower class comes first, and then the lower box.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from opcompiler.lowering.checks import Size


class Candidates(NamedTuple):
    boxes: Array  # [classes or 1, 4, boxes]: left, top, right, bottom
    scores: Array  # [classes, boxes], and -inf for what is no candidate
    per_class: int  # Only so many of a class's best take part, unless it is negative.
    margin: int  # 1 if a box includes both of its ends

    def overlaps(self, label: Array, index: Array) -> Array:
        """The intersection over union of a box with each of its class. 0 / 0 is NaN."""
        boxes = lax.dynamic_index_in_dim(self.boxes, label, keepdims=False)
        box = boxes[:, index]

        def area(left: Array, top: Array, right: Array, bottom: Array) -> Array:
            size = (right - left + self.margin) * (bottom - top + self.margin)
            return jnp.where((right < left) | (bottom < top), 0, size)

        left, top, right, bottom = boxes
        apart = (left > box[2]) | (top > box[3]) | (right < box[0]) | (bottom < box[1])
        width = jnp.minimum(right, box[2]) - jnp.maximum(left, box[0]) + self.margin
        height = jnp.minimum(bottom, box[3]) - jnp.maximum(top, box[1]) + self.margin
        shared = width * height
        return jnp.where(apart, 0, shared / (area(*box) + area(left, top, right, bottom) - shared))

    def takes_part(self, label: Array, index: Array) -> Array:
        if self.per_class < 0:
            return jnp.ones((), bool)
        row = self.scores[label]
        earlier = jnp.arange(row.size, dtype=jnp.int32) < index
        ahead = jnp.where(earlier, row >= row[index], row > row[index])
        return ahead.sum(dtype=jnp.int32) < self.per_class


class Detections(NamedTuple):
    """Entries from `count` on are padding."""

    labels: Array
    indices: Array
    scores: Array
    count: Array

    @classmethod
    def none(cls, room: Size, dtype: Any) -> "Detections":
        zeros = jnp.zeros(room, jnp.int32)
        return cls(zeros, zeros, jnp.full(room, -jnp.inf, dtype), jnp.zeros((), jnp.int32))

    def put(self, slot: Array, wanted: Array, *entry: Array) -> "Detections":
        room = self.labels.size
        slot = jnp.where(wanted, slot, room)
        fields = (x.at[slot].set(y, mode="drop") for x, y in zip(self[:3], entry, strict=True))
        return Detections._make([*fields, jnp.minimum(self.count + wanted, room)])


class _Queue(NamedTuple):
    """The scores that are yet to be visited, and the best of each class."""

    scores: Array
    heads: Array

    def first(self) -> tuple[Array, Array, Array]:
        label = lax.argmax(self.heads, 0, jnp.int32)
        return label, lax.argmax(self.scores[label], 0, jnp.int32), self.heads[label]

    def without(self, label: Array, index: Array, others: Array) -> "_Queue":
        gone = others | (jnp.arange(self.scores.shape[1], dtype=jnp.int32) == index)
        scores = self.scores.at[label].set(jnp.where(gone, -jnp.inf, self.scores[label]))
        return _Queue(scores, self.heads.at[label].set(scores[label].max()))


def greedy(candidates: Candidates, room: Size, threshold: ArrayLike, eta: ArrayLike) -> Detections:
    """The best `room` boxes whose overlap with each better pick of their class is within a limit.

    A class's limit starts at `threshold`. While it is above 0.5, each pick scales it by `eta`.
    """
    scores = candidates.scores

    def unfinished(state: Any) -> Array:
        queue, found, *_ = state
        return jnp.logical_and(queue.heads.max() > -jnp.inf, found.count < room)

    def visit(state: Any) -> Any:
        queue, found, worst, limits = state
        label, index, score = queue.first()
        wanted = candidates.takes_part(label, index)
        limits = limits.at[label].multiply(jnp.where(limits[label] > 0.5, jnp.minimum(eta, 1), 1))
        worst = worst.at[label].set(jnp.maximum(worst[label], candidates.overlaps(label, index)))
        queue = queue.without(label, index, ~(wanted & (worst[label] <= limits[label])))
        return queue, found.put(found.count, wanted, label, index, score), worst, limits

    worst, limits = jnp.full_like(scores, -jnp.inf), jnp.full(scores.shape[0], threshold)
    start = _Queue(scores, scores.max(1)), Detections.none(room, scores.dtype), worst, limits
    found: Detections = lax.while_loop(unfinished, visit, start)[1]
    return found


def decayed(
    candidates: Candidates, room: Size, floor: Array, decay: Callable[[Array, Array], Array]
) -> Detections:
    """Matrix NMS: the best `room` boxes above `floor`, in no order, once their scores have decayed.

    A score is scaled by the least `decay(overlap, worst)` over the better boxes of its class, where
    `worst` is that box's own largest overlap with a better one.
    """
    scores = candidates.scores

    def weakest(found: Detections) -> Any:
        """The slot for the next detection, and the score that it must beat."""
        return lax.cond(
            found.count < room,
            lambda: (found.count, floor),
            lambda: (lax.argmin(found.scores, 0, jnp.int32), found.scores.min()),
        )

    def unfinished(state: Any) -> Any:
        queue, found, *_ = state
        return queue.heads.max() > weakest(found)[1]

    def visit(state: Any) -> Any:
        queue, found, worst, factors = state
        label, index, score = queue.first()
        wanted, overlaps = candidates.takes_part(label, index), candidates.overlaps(label, index)
        score, (slot, bar) = score * factors[label, index], weakest(found)
        found = found.put(slot, wanted & (score > bar), label, index, score)
        least = jnp.fmin(factors[label], decay(overlaps, worst[label, index]))
        worst = worst.at[label].set(jnp.fmax(worst[label], overlaps))
        return queue.without(label, index, ~wanted), found, worst, factors.at[label].set(least)

    worst, factors = jnp.zeros_like(scores), jnp.ones_like(scores)
    start = _Queue(scores, scores.max(1)), Detections.none(room, scores.dtype), worst, factors
    found: Detections = lax.while_loop(unfinished, visit, start)[1]
    return found
