"""How SSD gives each prior box its target. The ground truth has a sequence for each image."""

from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import lax

from opcompiler.lowering.core.checks import (
    Size,
    require,
    require_rank,
    require_same_dtype,
    require_shape,
)
from opcompiler.lowering.core.context import any_size, check, types_only
from opcompiler.lowering.core.registry import Array, Float, Index
from opcompiler.lowering.ops.dialects import PADDLE
from opcompiler.lowering.ops.maths.arithmetic import constant
from opcompiler.lowering.ops.maths.counted import padded
from opcompiler.lowering.ops.maths.sequences import lined_up, pick
from opcompiler.lowering.ops.paddle.suppression import trimmed_lod
from opcompiler.lowering.values import ragged
from opcompiler.lowering.values.ragged import Ragged

_LEAST_OVERLAP = 1e-6
_LAST = jnp.iinfo(jnp.int32).max


def by_image(x: Ragged | Array) -> Ragged:
    """With a sequence for each image, and no gradient. Rows with no LoD are of one image."""
    x = trimmed_lod(x)
    rows = lax.stop_gradient(ragged.rows_of(x))
    if isinstance(x, Ragged) and x.lod:
        return Ragged(rows, x.lod[-1:])
    if types_only():  # A LoD may come with the feed.
        return Ragged(rows, (jnp.zeros(any_size() + 1, jnp.int32),))
    return Ragged(rows, (ragged.offsets_of(ragged.count_of(x)[None]),))


def best_rows(values: Array, truth: Ragged) -> tuple[Array, Array]:
    """For each image, the maximum of `values` over its rows, and the first row that has it."""
    owners, images = truth.owners, truth.starts.size
    best = jax.ops.segment_max(values, owners, images)
    rows = lax.broadcasted_iota(jnp.int32, values.shape, 0)
    rows = jnp.where(values == pick(best, owners), rows, _LAST)
    return best, jax.ops.segment_min(rows, owners, images)


def _greedy_pairs(overlaps: Array, truth: Ragged) -> Array:
    """The row that each column of each image is paired with, or -1. The images step together."""
    owners, images = truth.owners, truth.starts.size

    def turn(state: Any) -> Any:
        matches, waiting = state
        free = jnp.where(waiting[:, None] & pick(matches < 0, owners), overlaps, -jnp.inf)
        wishes, offers = lax.argmax(free, 1, jnp.int32), free.max(1)
        waiting = offers > -jnp.inf
        leads = waiting & (offers == pick(jax.ops.segment_max(offers, owners, images), owners))
        # Of equal overlaps the lowest column wins, and then the lowest row.
        _, winners = best_rows(jnp.where(leads, -wishes, -_LAST), truth)
        rows = jnp.arange(owners.size, dtype=jnp.int32)
        won = leads & (rows == pick(winners, owners))
        matches = matches.at[jnp.where(won, owners, _LAST), wishes].set(rows, mode="drop")
        return matches, waiting & ~won

    start = jnp.full((images, overlaps.shape[1]), -1, jnp.int32), jnp.ones(owners.size, bool)
    matches: Array = lax.while_loop(lambda state: state[1].any(), turn, start)[0]
    return matches


@PADDLE.op(
    "bipartite_match", inputs=["DistMat"], outputs=["ColToRowMatchIndices", "ColToRowMatchDist"]
)
def bipartite_match(
    distances: Ragged | Float,
    *,
    match_type: Literal["bipartite", "per_prediction"] = "bipartite",
    dist_threshold: float = 0.5,
) -> tuple[Array, Array]:
    """Pairs each image's rows with columns, largest entry first. A column with no row gets -1.

    With "per_prediction", such a column then takes its best row, from `dist_threshold` up.
    """
    require_rank(ragged.rows_of(distances), 2, "DistMat")
    truth = by_image(distances)
    shape = truth.starts.size, truth.shape[1]
    if types_only() or truth.rows.size == 0:
        return jnp.full(shape, -1, jnp.int32), jnp.zeros(shape, truth.dtype)
    overlaps = jnp.where(truth.rows >= _LEAST_OVERLAP, truth.rows, -jnp.inf)
    matches = _greedy_pairs(overlaps, truth)
    if match_type == "per_prediction":
        best, rows = best_rows(overlaps, truth)
        wanted = (matches < 0) & (best >= constant(dist_threshold, best.dtype))
        matches = jnp.where(wanted, rows, matches)
    found = jnp.take_along_axis(overlaps, matches, 0, mode="clip")
    places = matches - truth.starts[:, None]
    return jnp.where(matches < 0, -1, places), jnp.where(matches < 0, 0, found)


@PADDLE.op(
    "target_assign", inputs=["X", "MatchIndices", "NegIndices"], outputs=["Out", "OutWeight"]
)
def target_assign(
    x: Ragged, matches: Index, negatives: Ragged | None = None, *, mismatch_value: int = 0
) -> tuple[Array, Array]:
    """Out[i, j] is X[row, j], for the row of image i that MatchIndices[i, j] names, with weight 1.

    Where that is -1 it is `mismatch_value`, with weight 0; at NegIndices, with weight 1.
    """
    require_rank(x.rows, 3, "X")
    require_rank(matches, 2, "MatchIndices")
    images, count = matches.shape
    if not types_only():
        x = by_image(x)
        lined_up(matches, x, "MatchIndices")
        message = "MatchIndices names a row that its image does not have in X"
        check(matches < x.lengths[:, None], message)
    targets = jnp.zeros((images, count, x.shape[2]), x.dtype)
    if not types_only() and x.rows.size != 0:
        columns = jnp.arange(count, dtype=jnp.int32) % x.shape[1]
        targets = x.rows.at[x.starts[:, None] + matches, columns].get(mode="clip")
    positive, negative = matches >= 0, jnp.zeros(matches.shape, bool)
    if negatives is not None:
        require_shape(negatives.rows, [None, 1], "NegIndices")
        require(negatives.dtype.kind == "i", f"NegIndices is {negatives.dtype}, expected integers")
        places, owners = negatives.rows[:, 0], negatives.owners
        fine = (owners >= negatives.starts.size) | ((places >= 0) & (places < count))
        check(fine, "NegIndices names a column that MatchIndices does not have")
        negative = negative.at[owners, places].set(True, mode="drop")
    targets = jnp.where((positive & ~negative)[..., None], targets, mismatch_value)
    return targets, (positive | negative)[..., None].astype(jnp.float32)


def among_first(eligible: Array, keys: Array, most: Array | int) -> Array:
    """Marks, in each row, up to `most` of the eligible entries: those with the least keys."""
    order = jnp.lexsort([keys, ~eligible])
    rows, ranks = (lax.broadcasted_iota(jnp.int32, order.shape, axis) for axis in range(2))
    return eligible & jnp.zeros_like(eligible).at[rows, order].set(ranks < most)


def marked(values: Array, marks: Array, room: Size) -> Ragged:
    """A sequence for each image, of those of its `values` that are marked: `room` at most."""
    wanted, size = marks.ravel(), marks.size
    places = jnp.where(wanted, wanted.cumsum(dtype=jnp.int32) - 1, _LAST)
    rows = values.reshape(size, *values.shape[2:])
    rows = jnp.zeros((room, *rows.shape[1:]), rows.dtype).at[places].set(rows, mode="drop")
    return padded(rows, marks.sum(1, dtype=jnp.int32), lod=True)


@PADDLE.op(
    "mine_hard_examples",
    inputs=["ClsLoss", "MatchIndices", "MatchDist", "LocLoss"],
    outputs=["NegIndices", "UpdatedMatchIndices"],
)
def mine_hard_examples(
    losses: Float,
    matches: Index,
    overlaps: Float,
    location_losses: Float | None = None,
    *,
    neg_pos_ratio: float = 1.0,
    neg_dist_threshold: float = 0.5,
    sample_size: int = 0,
    mining_type: Literal["max_negative", "hard_example"] = "max_negative",
) -> tuple[Ragged, Array]:
    """For each image, the unmatched columns with the highest loss: `neg_pos_ratio` to each match.

    "hard_example" takes `sample_size` columns of either kind, and undoes the other matches.
    """
    require_rank(losses, 2, "ClsLoss")
    require_shape(matches, losses.shape, "MatchIndices")
    require_shape(overlaps, losses.shape, "MatchDist")
    unmatched = matches < 0
    if mining_type == "max_negative":
        require(neg_pos_ratio > 0, f"neg_pos_ratio is {neg_pos_ratio}, expected more than 0")
        fine = 0 < neg_dist_threshold < 1
        require(fine, f"neg_dist_threshold is {neg_dist_threshold}, expected one in (0, 1)")
        eligible = unmatched & (overlaps < constant(neg_dist_threshold, overlaps.dtype))
        most = (~unmatched).sum(1, jnp.float32, keepdims=True) * neg_pos_ratio
        chosen = among_first(eligible, -lax.stop_gradient(losses), jnp.floor(most))
    else:
        require(sample_size > 0, f"sample_size is {sample_size}, expected at least 1")
        if location_losses is not None:
            require_same_dtype(losses, location_losses)
            require_shape(location_losses, losses.shape, "LocLoss")
            losses += location_losses
        chosen = among_first(jnp.ones_like(unmatched), -lax.stop_gradient(losses), sample_size)
        matches = jnp.where(chosen, matches, -1)
    columns = lax.broadcasted_iota(jnp.int32, (*losses.shape, 1), 1)
    return marked(columns, chosen & unmatched, chosen.size), matches
