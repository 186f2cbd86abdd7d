"""Losses that compare embeddings or rank items."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from .common import (
    Loss,
    in_float64,
    integers,
    normal,
    np_cross_entropy,
    np_softplus,
    padding_mask,
)

TEMPERATURE = 0.1
TRIPLET_MARGIN = 1.0
ARC_MARGIN = 0.5
ARC_SCALE = 30.0


def normalize(x, axis=-1):
    return x * jax.lax.rsqrt(jnp.maximum(jnp.sum(x**2, axis=axis, keepdims=True), 1e-12))


def np_normalize(x):
    return x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), 1e-6)


def info_nce(first, second, bug=None):
    """Two views of each example, with every other row of either view as a negative."""
    views = jnp.concatenate([first, second])
    if bug == "epsilon_outside_norm":
        views = views / (jnp.linalg.norm(views, axis=-1, keepdims=True) + 1e-6)
    else:
        views = normalize(views, axis=0 if bug == "normalized_over_batch" else -1)
    logits = views @ views.T / TEMPERATURE
    rows = jnp.arange(len(views))
    itself = rows[:, None] == rows
    fill = 0 if bug == "self_masked_with_zero" else jnp.finfo(logits.dtype).min
    partner = logits[rows, (rows + len(first)) % len(views)]
    return jnp.mean(jax.nn.logsumexp(jnp.where(itself, fill, logits), axis=-1) - partner)


@in_float64
def info_nce_reference(first, second):
    first, second = np_normalize(first), np_normalize(second)
    views = np.concatenate([first, second])
    totals = [
        np.logaddexp.reduce(np.delete(views, row, axis=0) @ view / TEMPERATURE)
        for row, view in enumerate(views)
    ]
    return np.mean(totals) - np.vdot(first, second) / len(first) / TEMPERATURE


def triplet(anchors, positives, negatives, bug=None):
    """The mean over the triplets that violate the margin."""

    def distance(others):
        squared = jnp.sum((anchors - others) ** 2, axis=-1)
        return jnp.sqrt(squared if bug == "zero_distance" else squared + 1e-12)

    gap = distance(positives) - distance(negatives)
    losses = jax.nn.relu((-gap if bug == "distances_swapped" else gap) + TRIPLET_MARGIN)
    active = jnp.sum(losses > 1e-3)  # Rounding must not decide for a triplet on the margin.
    return losses.sum() / (active if bug == "no_active_triplets" else jnp.maximum(active, 1))


@in_float64
def triplet_reference(anchors, positives, negatives):
    near, far = (
        np.hypot(np.linalg.norm(anchors - others, axis=-1), 1e-6)
        for others in (positives, negatives)
    )
    violations = near - far + TRIPLET_MARGIN
    return violations[violations > 0].sum() / max(np.count_nonzero(violations > 1e-3), 1)


def arcface(embeddings, centres, labels, bug=None):
    """Cross entropy of scaled cosines, with a margin added to the angle of the true class."""
    cosine = normalize(embeddings) @ normalize(centres).T
    sine = jnp.sqrt(jnp.clip(1 - cosine**2, 0 if bug == "sine_of_zero" else 1e-6, 1))
    shifted = cosine * math.cos(ARC_MARGIN) - sine * math.sin(ARC_MARGIN)
    # Past pi the shifted cosine would rise again, so a fixed penalty takes over.
    penalised = cosine - ARC_MARGIN * math.sin(ARC_MARGIN)
    shifted = jnp.where(cosine > -math.cos(ARC_MARGIN), shifted, penalised)
    targets = jax.nn.one_hot(labels, len(centres))
    logits = ARC_SCALE * jnp.where(targets > 0, shifted, cosine)
    if bug == "margin_unused":
        logits = cosine
    return -jnp.mean(jnp.sum(targets * jax.nn.log_softmax(logits), axis=-1))


@in_float64
def arcface_reference(embeddings, centres, labels):
    cosines = np_normalize(embeddings) @ np_normalize(centres).T
    for row, label in zip(cosines, labels, strict=True):
        angle = np.arccos(np.clip(row[label], -1, 1))
        if angle + ARC_MARGIN < np.pi:
            floor = max(1e-3 - np.sin(angle), 0)  # The loss keeps the sine at 1e-3 or more.
            row[label] = np.cos(angle + ARC_MARGIN) - floor * np.sin(ARC_MARGIN)
        else:
            row[label] -= ARC_MARGIN * np.sin(ARC_MARGIN)
    return np_cross_entropy(ARC_SCALE * cosines, labels).mean()


def pairwise_ranking(scores, relevance, mask, bug=None):
    """RankNet's logistic loss over the ordered pairs in padded lists of [queries, items]."""
    if bug == "ranks_for_scores":
        scores = jnp.argsort(jnp.argsort(scores)).astype(scores.dtype)
    lead = scores[:, :, None] - scores[:, None, :]
    pairs = (relevance[:, :, None] > relevance[:, None, :]) * mask[:, :, None]
    if bug != "one_side_masked":
        pairs = pairs * mask[:, None, :]
    losses = jnp.log(1 + jnp.exp(-lead)) if bug == "exp_overflows" else jax.nn.softplus(-lead)
    return jnp.sum(pairs * losses) / jnp.maximum(pairs.sum(), 1)


@in_float64
def pairwise_ranking_reference(scores, relevance, mask):
    query, better, worse = np.nonzero(relevance[:, :, None] > relevance[:, None, :])
    weights = mask[query, better] * mask[query, worse]
    losses = np_softplus(scores[query, worse] - scores[query, better])
    return weights @ losses / max(weights.sum(), 1)


LOSSES = [
    Loss(
        "info_nce",
        info_nce,
        {"first": normal(50, 4, 6), "second": normal(51, 4, 6)},
        {"logits": ["first", "second"]},
        {
            "epsilon_outside_norm": "x / (norm(x) + eps) has a NaN gradient for a row of zeros.",
            "normalized_over_batch": "Columns are normalised instead of rows.",
            "self_masked_with_zero": "A row's logit with itself is set to 0, so it still counts.",
        },
        info_nce_reference,
    ),
    Loss(
        "triplet",
        triplet,
        {"anchors": normal(52, 6, 4), "positives": normal(53, 6, 4), "negatives": normal(54, 6, 4)},
        {"logits": ["anchors", "positives", "negatives"]},
        {
            "zero_distance": "The gradient is NaN where a positive equals its anchor: "
            "https://github.com/tensorflow/tensorflow/issues/30199",
            "no_active_triplets": "A batch in which every triplet meets the margin gives 0 / 0: "
            "https://github.com/KevinMusgrave/pytorch-metric-learning/issues/107",
            "distances_swapped": "Positives are pushed away and negatives pulled in.",
        },
        triplet_reference,
    ),
    Loss(
        "arcface",
        arcface,
        {"embeddings": normal(55, 6, 8), "centres": normal(56, 4, 8), "labels": integers(57, 4, 6)},
        {"logits": ["embeddings", "centres"]},
        {
            "sine_of_zero": "sqrt(1 - cos^2) has no finite gradient for parallel vectors: "
            "https://github.com/ronghuaiyang/arcface-pytorch/issues/91",
            "margin_unused": "Cross entropy gets the plain cosines, without margin or scale: "
            "https://github.com/MccreeZhao/FR-Loss-on-Mnist/issues/2",
        },
        arcface_reference,
    ),
    Loss(
        "pairwise_ranking",
        pairwise_ranking,
        {
            "scores": normal(58, 3, 5),
            "relevance": integers(59, 4, 3, 5) * padding_mask(5, 4, 3).astype(np.int32),
            "mask": padding_mask(5, 4, 3),
        },
        {"logits": ["scores"], "weights": ["mask"]},
        {
            "exp_overflows": "log(1 + exp(x)) overflows on a badly ordered pair.",
            "one_side_masked": "Only the better item of a pair is masked, so padding takes part.",
            "ranks_for_scores": "Scores are replaced by their ranks, which have no gradient.",
        },
        pairwise_ranking_reference,
    ),
]
