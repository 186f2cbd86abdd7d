"""Ops that rank, and ops from recommender and mixture-of-experts models that use ranks."""

from typing import Literal

import jax.numpy as jnp
from jax import lax

from opcompiler.lowering.core.checks import (
    at_least,
    checked_indices,
    is_free,
    require,
    require_min_rank,
    require_rank,
    require_same_dtype,
    require_shape,
    require_size,
)
from opcompiler.lowering.core.context import check, types_only
from opcompiler.lowering.core.registry import Array, Float, Index, Number
from opcompiler.lowering.ops.dialects import PADDLE
from opcompiler.lowering.ops.maths.arithmetic import widest_float
from opcompiler.lowering.ops.paddle.conventions import integers


@PADDLE.op("top_k", inputs=["X", "K"], outputs=["Out", "Indices"])
def top_k(x: Number, k_tensor: Index | None = None, *, k: int = 1) -> tuple[Array, Array]:
    """The k largest values along the last axis, largest first, and their int64 positions.

    Of equal values the first comes first. Paddle leaves that order to its sort.
    """
    require_min_rank(x, 1, "X")
    count, size = integers([k], k_tensor)[0], x.shape[-1]
    require(at_least(count, 1) and at_least(size, count), f"k is {count}, expected 1 to {size}")
    if types_only() and is_free(size - count):
        x = jnp.zeros((*x.shape[:-1], count), x.dtype)
    values, indices = lax.top_k(x, count)
    return values, indices.astype(jnp.int64)


@PADDLE.op("accuracy", inputs=["Out", "Indices", "Label"], outputs=["Accuracy", "Correct", "Total"])
def accuracy(values: Array, indices: Index, label: Index) -> tuple[Array, Array, Array]:
    """The share of rows whose label is among their Indices, then the two counts behind it."""
    require_rank(indices, 2, "Indices")
    require_shape(label, [indices.shape[0], 1], "Label")
    check(label >= 0, "Label holds {}, expected 0 or more", label.min(initial=0))
    correct = (indices == label).any(axis=1).sum(dtype=jnp.int32)
    total = jnp.asarray(indices.shape[0], jnp.int32)
    return correct.astype(jnp.float32) / jnp.maximum(total, 1).astype(jnp.float32), correct, total


@PADDLE.op(
    "auc",
    inputs=["Predict", "Label", "StatPos", "StatNeg", "InsTagWeight"],
    outputs=["AUC", "StatPosOut", "StatNegOut"],
)
def auc(
    predictions: Float,
    labels: Index,
    positives: Index,
    negatives: Index,
    tag_weights: Float | None = None,
    *,
    curve: Literal["ROC"] = "ROC",
    num_thresholds: int = 4095,
    slide_steps: int = 1,
) -> tuple[Array, Array, Array]:
    """Counts the last column of Predict into bins by label, and gives the area under the curve.

    With `slide_steps` 0 the counts cover every batch so far. Otherwise they hold a row of bins for
    each of that many recent batches, then the sum of those rows, then the number of batches.
    A batch whose InsTagWeight starts with 0 is filler, and is not counted.
    """
    require(num_thresholds > 0, f"num_thresholds is {num_thresholds}, expected at least 1")
    require(slide_steps >= 0, f"slide_steps is {slide_steps}, expected 0 or more")
    require_rank(predictions, 2, "Predict")
    require_size(labels.size, predictions.shape[0], "the number of labels")
    scores, labels, width = (
        lax.stop_gradient(predictions[:, -1]),
        labels.ravel(),
        num_thresholds + 1,
    )
    check((scores >= 0) & (scores <= 1), "Predict holds a value outside [0, 1]")
    bins = (scores.astype(jnp.promote_types(scores.dtype, "float32")) * num_thresholds).astype(int)

    def count(counts: Array, chosen: Array, name: str) -> tuple[Array, Array]:
        size = (slide_steps + 1) * width + bool(slide_steps)
        require_size(counts.size, size, f"the number of elements of {name}")
        flat = counts.ravel()
        batch = jnp.zeros(width, counts.dtype).at[bins].add(chosen.astype(counts.dtype))
        if not slide_steps:
            return flat + batch, (flat + batch).reshape(counts.shape)
        rows = flat[: slide_steps * width].reshape(-1, width).at[flat[-1] % slide_steps].set(batch)
        total = rows.sum(0, dtype=counts.dtype)
        return total, jnp.concatenate([rows.ravel(), total, flat[-1:] + 1]).reshape(counts.shape)

    real = True if tag_weights is None else tag_weights.ravel()[0] != 0
    hits, positives = count(positives, (labels > 0) & real, "StatPos")
    misses, negatives = count(negatives, (labels == 0) & real, "StatNeg")
    hits, misses = hits.astype(widest_float()), misses.astype(widest_float())
    ordered = (hits * (misses.cumsum() - misses / 2)).sum()  # A pair in one bin counts as half.
    area = ordered / jnp.maximum(hits.sum() * misses.sum(), 1)
    return area.astype(jnp.float64), positives, negatives


@PADDLE.op(
    "rank_attention",
    inputs=["X", "RankOffset", "RankParam"],
    outputs=["Out", "InputHelp", "InsRank"],
    ignores=["MaxSize"],
)
def rank_attention(
    x: Float, offsets: Index, parameter: Float, *, MaxRank: int = 3
) -> tuple[Array, Array, Array]:
    """Sums related rows of X, each through the matrix for its pair of ranks. X gets no gradient.

    A row of RankOffset is (own rank, rank 0, row 0, rank 1, row 1, ...). Ranks count from 1, and
    a term with a rank below 1 is skipped.
    """
    require_same_dtype(x, parameter)
    require(MaxRank > 0, f"MaxRank is {MaxRank}, expected at least 1")
    require_rank(x, 2, "X")
    count, width = x.shape
    require_shape(offsets, [count, 2 * MaxRank + 1], "RankOffset")
    require_shape(parameter, [MaxRank * MaxRank * width, None], "RankParam")
    own = offsets[:, :1]
    used = (own > 0) & (offsets[:, 1::2] > 0)
    first, second, rows = (
        jnp.where(used, index, 0) for index in (own - 1, offsets[:, 1::2] - 1, offsets[:, 2::2])
    )
    first, second = (
        checked_indices(k, MaxRank, "RankOffset, in a rank less 1,") for k in (first, second)
    )
    rows = checked_indices(rows, count, "RankOffset, in a row number,")
    gathered = jnp.where(used[..., None], lax.stop_gradient(x)[rows], 0)
    matrices = parameter.reshape(MaxRank, MaxRank, width, parameter.shape[1])[first, second]
    out = jnp.einsum("nkf,nkfp->np", gathered, jnp.where(used[..., None, None], matrices, 0))
    return out, gathered.reshape(count, MaxRank * width), own.astype(x.dtype)


@PADDLE.op("prune_gate_by_capacity", inputs=["GateIdx", "ExpertCount"], outputs=["NewGateIdx"])
def prune_gate_by_capacity(gates: Index, capacity: Index, *, n_expert: int, n_worker: int) -> Array:
    """Each token keeps its expert while that expert has room, in token order, or else gets -1."""
    require_size(capacity.size, n_expert * n_worker, "the number of elements of ExpertCount")
    experts = checked_indices(gates.ravel(), capacity.size, "GateIdx")
    positions = jnp.arange(experts.size, dtype=jnp.int32)
    grouped, tokens = lax.sort((experts, positions), num_keys=1)
    group_start = lax.cummax(jnp.where(grouped != jnp.roll(grouped, 1), positions, 0))
    place_in_queue = jnp.zeros_like(positions).at[tokens].set(positions - group_start)
    has_room = place_in_queue < capacity.ravel()[experts]
    return jnp.where(has_room.reshape(gates.shape), gates, -1)
