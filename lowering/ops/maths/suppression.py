"""Non-maximum suppression. A box is two opposite corners, in any order."""

from collections.abc import Callable
from typing import TypeAlias

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from opcompiler.lowering.ops.maths.arithmetic import divide

_State: TypeAlias = tuple[Array, Array, Array]


def overlaps(box: Array, boxes: Array) -> Array:
    """The intersection over union of a box with each of some others. It is 0 for an empty box."""

    def corners(x: Array) -> tuple[Array, Array]:
        return jnp.minimum(x[..., :2], x[..., 2:]), jnp.maximum(x[..., :2], x[..., 2:])

    def area(low: Array, high: Array) -> Array:
        return jnp.maximum(high - low, 0).prod(axis=-1)

    (low, high), (lows, highs) = corners(box), corners(boxes)
    shared = area(jnp.maximum(low, lows), jnp.minimum(high, highs))
    return jnp.where(shared > 0, divide(shared, area(low, high) + area(lows, highs) - shared), 0)


def greedy(
    boxes: Array,
    scores: Array,
    eligible: Array,
    most: ArrayLike,
    too_much: Callable[[Array], Array],
) -> tuple[Array, Array]:
    """Picks up to `most` eligible boxes by score, and drops those that overlap a pick `too_much`.

    Returns an int32 entry for each box, with the picks first and then zeros, and their count. Of
    equal scores the first wins. Memory is linear in the number of boxes.
    """
    boxes, scores = lax.stop_gradient((boxes, scores))
    picks, count = jnp.zeros(scores.shape, jnp.int32), jnp.zeros((), jnp.int32)
    if scores.size == 0:
        return picks, count

    def unfinished(state: _State) -> Array:
        return state[0].any() & (state[2] < most)

    def pick(state: _State) -> _State:
        left, picks, count = state
        best = lax.argmax(jnp.where(left, scores, -jnp.inf), 0, jnp.int32)
        left = left.at[best].set(False) & ~too_much(overlaps(boxes[best], boxes))
        return left, picks.at[count].set(best), count + 1

    return lax.while_loop(unfinished, pick, (eligible & (scores > -jnp.inf), picks, count))[1:]
