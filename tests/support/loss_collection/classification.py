"""Cross entropies and their relatives."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from .common import (
    Loss,
    in_float64,
    integers,
    normal,
    np_cross_entropy,
    np_log_softmax,
    np_softplus,
    padding_mask,
    uniform,
)

FOCAL_ALPHA = 0.25
FOCAL_GAMMA = 0.5
SMOOTHING = 0.1
TEMPERATURE = 2.0


def weighted_sigmoid_cross_entropy(logits, labels, weights, bug=None):
    log_p, log_not_p = jax.nn.log_sigmoid(logits), jax.nn.log_sigmoid(-logits)
    if bug == "log_of_sigmoid":
        p = jax.nn.sigmoid(logits)
        log_p, log_not_p = jnp.log(p), jnp.log(1 - p)
    losses = -labels * log_p - (1 - labels) * log_not_p
    if bug == "kink_at_zero":
        losses = jnp.maximum(logits, 0) - logits * labels + jnp.log1p(jnp.exp(-jnp.abs(logits)))
    per_example = losses.mean(axis=-1, keepdims=bug == "kept_dimension")
    return jnp.sum(per_example * weights) / jnp.maximum(weights.sum(), 1e-6)


@in_float64
def weighted_sigmoid_cross_entropy_reference(logits, labels, weights):
    per_example = np.mean(np_softplus(logits) - labels * logits, axis=-1)
    return per_example @ weights / max(weights.sum(), 1e-6)


def binary_cross_entropy(probabilities, labels, bug=None):
    p, not_p = jnp.maximum(probabilities, 1e-7), jnp.maximum(1 - probabilities, 1e-7)
    if bug == "epsilon_rounds_away":
        p = jnp.clip(probabilities, 1e-8, 1 - 1e-8)
        not_p = 1 - p
    if bug == "treated_as_logits":
        p, not_p = jax.nn.sigmoid(probabilities), jax.nn.sigmoid(-probabilities)
    return -jnp.mean(labels * jnp.log(p) + (1 - labels) * jnp.log(not_p))


@in_float64
def binary_cross_entropy_reference(probabilities, labels):
    logs = np.log(np.clip([probabilities, 1 - probabilities], 1e-7, None))
    return -np.sum(logs * [labels, 1 - labels]) / labels.size


def focal(logits, labels, bug=None):
    log_p, log_not_p = jax.nn.log_sigmoid(logits), jax.nn.log_sigmoid(-logits)
    focus_positive, focus_negative = jnp.exp(FOCAL_GAMMA * log_not_p), jnp.exp(FOCAL_GAMMA * log_p)
    if bug == "power_of_zero":
        p = jax.nn.sigmoid(logits)
        focus_positive, focus_negative = (1 - p) ** FOCAL_GAMMA, p**FOCAL_GAMMA
    alpha = 1 - FOCAL_ALPHA if bug == "alpha_swapped" else FOCAL_ALPHA
    positive = alpha * labels * focus_positive * log_p
    negative = (1 - alpha) * (1 - labels) * focus_negative * log_not_p
    return -jnp.mean(positive + negative)


@in_float64
def focal_reference(logits, labels):
    def term(x):
        return np.exp(-FOCAL_GAMMA * np_softplus(x)) * np_softplus(-x)

    positive, negative = labels * term(logits), (1 - labels) * term(-logits)
    return FOCAL_ALPHA * positive.mean() + (1 - FOCAL_ALPHA) * negative.mean()


def smoothed_cross_entropy(logits, labels, bug=None):
    classes = logits.shape[-1]
    targets = (1 - SMOOTHING) * jax.nn.one_hot(labels, classes) + SMOOTHING / classes
    if bug == "double_softmax":
        logits = jax.nn.softmax(logits)
    log_p = jax.nn.log_softmax(logits, axis=0 if bug == "softmax_over_batch" else -1)
    if bug == "log_of_softmax":
        log_p = jnp.log(jax.nn.softmax(logits))
    return -jnp.mean(jnp.sum(targets * log_p, axis=-1))


@in_float64
def smoothed_cross_entropy_reference(logits, labels):
    hard = np_cross_entropy(logits, labels).mean()
    return (1 - SMOOTHING) * hard - SMOOTHING * np_log_softmax(logits).mean()


def token_cross_entropy(logits, labels, mask, bug=None):
    """The mean over real tokens, in float32 whatever the model computes in."""
    logits, mask = logits.astype(jnp.float32), mask.astype(jnp.float32)
    if bug == "mask_on_logits":
        logits = logits * mask[..., None]
    losses = -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[..., None], axis=-1)[..., 0]
    if bug != "mask_on_logits":
        losses = losses * mask
    if bug == "mean_counts_padding":
        return losses.mean()
    if bug == "float16_total":
        return losses.astype(jnp.float16).sum() / jnp.maximum(mask.sum(), 1)
    if bug == "no_tokens":
        return losses.sum() / mask.sum()
    return losses.sum() / jnp.maximum(mask.sum(), 1)


@in_float64
def token_cross_entropy_reference(logits, labels, mask):
    return np.vdot(np_cross_entropy(logits, labels), mask) / max(mask.sum(), 1)


def distillation(student, teacher, bug=None):
    """KL(teacher || student) at a temperature. The teacher gets no gradient, on purpose."""
    if bug == "student_stopped":
        student = jax.lax.stop_gradient(student)
    else:
        teacher = jax.lax.stop_gradient(teacher)
    targets = jax.nn.softmax(teacher / TEMPERATURE)
    log_targets = jax.nn.log_softmax(teacher / TEMPERATURE)
    if bug == "zero_log_zero":
        log_targets = jnp.log(targets)
    log_p = jax.nn.log_softmax(student / TEMPERATURE)
    divergence = jnp.mean(jnp.sum(targets * (log_targets - log_p), axis=-1))
    return divergence if bug == "no_temperature_squared" else TEMPERATURE**2 * divergence


@in_float64
def distillation_reference(student, teacher):
    log_p, log_q = np_log_softmax(teacher / TEMPERATURE), np_log_softmax(student / TEMPERATURE)
    return TEMPERATURE**2 * np.vdot(np.exp(log_p), log_p - log_q) / len(student)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _fused(bug, logits, labels):
    return -jnp.mean(jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], axis=-1))


def _fused_forward(bug, logits, labels):
    return _fused(bug, logits, labels), (logits, labels)


def _fused_backward(bug, residuals, cotangent):
    logits, labels = residuals
    p = jax.nn.softmax(logits)
    if bug == "backward_overflows":
        p = jnp.exp(logits) / jnp.exp(logits).sum(axis=-1, keepdims=True)
    gradient = p - jax.nn.one_hot(labels, logits.shape[-1], dtype=logits.dtype)
    if bug != "backward_forgets_mean":
        gradient = gradient / logits.shape[0]
    if bug != "backward_ignores_cotangent":
        gradient = gradient * cotangent
    return gradient, None


_fused.defvjp(_fused_forward, _fused_backward)


def fused_cross_entropy(logits, labels, bug=None):
    """Cross entropy in bits, with a backward pass that recomputes the softmax."""
    return _fused(bug, logits, labels) / jnp.log(2.0)


@in_float64
def fused_cross_entropy_reference(logits, labels):
    return np_cross_entropy(logits, labels).mean() / np.log(2)


LOSSES = [
    Loss(
        "weighted_sigmoid_cross_entropy",
        weighted_sigmoid_cross_entropy,
        {
            "logits": normal(1, 6, 3),
            "labels": integers(2, 2, 6, 3).astype(np.float32),
            "weights": uniform(3, 6, low=0.5, high=2.0),
        },
        {"logits": ["logits"], "probabilities": ["labels"], "weights": ["weights"]},
        {
            "log_of_sigmoid": "log(1 - sigmoid(x)) is infinite once the sigmoid saturates.",
            "kink_at_zero": "The form with max and abs has a wrong gradient at a logit of 0: "
            "https://github.com/pytorch/pytorch/pull/2195",
            "kept_dimension": "Losses of [N, 1] times weights of [N] make [N, N].",
        },
        weighted_sigmoid_cross_entropy_reference,
    ),
    Loss(
        "binary_cross_entropy",
        binary_cross_entropy,
        {"probabilities": uniform(4, 8), "labels": integers(5, 2, 8).astype(np.float32)},
        {"probabilities": ["probabilities", "labels"]},
        {
            "epsilon_rounds_away": "1 - 1e-8 is 1 in float32, so the clip lets log(0) through.",
            "treated_as_logits": "Probabilities go through a second sigmoid.",
        },
        binary_cross_entropy_reference,
    ),
    Loss(
        "focal",
        focal,
        {"logits": normal(6, 5, 4), "labels": integers(7, 2, 5, 4).astype(np.float32)},
        {"logits": ["logits"], "probabilities": ["labels"]},
        {
            "power_of_zero": "With gamma below 1, p ** gamma has a NaN gradient at saturation: "
            "https://github.com/kornia/kornia/issues/918",
            "alpha_swapped": "Alpha weights the negatives instead of the positives.",
        },
        focal_reference,
    ),
    Loss(
        "smoothed_cross_entropy",
        smoothed_cross_entropy,
        {"logits": normal(8, 6, 5), "labels": integers(9, 5, 6)},
        {"logits": ["logits"]},
        {
            "double_softmax": "The logits have already been through a softmax: "
            "https://github.com/NVIDIA/DeepLearningExamples/issues/468",
            "softmax_over_batch": "The softmax runs over the batch instead of the classes.",
            "log_of_softmax": "log(softmax(x)) is infinite once a probability underflows.",
        },
        smoothed_cross_entropy_reference,
    ),
    Loss(
        "token_cross_entropy",
        token_cross_entropy,
        {
            "logits": normal(10, 3, 5, 7),
            "labels": integers(11, 7, 3, 5),
            "mask": padding_mask(5, 3, 2),
        },
        {"logits": ["logits"], "weights": ["mask"]},
        {
            "no_tokens": "A batch with every token masked gives 0 / 0: "
            "https://github.com/NVIDIA-NeMo/Automodel/issues/3796",
            "mean_counts_padding": "The mean divides by all positions, padding included.",
            "mask_on_logits": "The mask zeroes logits, so each padded token adds log(vocabulary).",
            "float16_total": "The total is float16, which overflows on a batch of real size.",
        },
        token_cross_entropy_reference,
    ),
    Loss(
        "distillation",
        distillation,
        {"student": normal(12, 4, 6), "teacher": 2 * normal(13, 4, 6)},
        {"logits": ["student", "teacher"]},
        {
            "student_stopped": "stop_gradient is on the student instead of the teacher.",
            "zero_log_zero": "A teacher's probability that underflows gives 0 * log(0).",
            "no_temperature_squared": "The factor of temperature squared is missing: "
            "https://github.com/IntelLabs/distiller/issues/122",
        },
        distillation_reference,
    ),
    Loss(
        "fused_cross_entropy",
        fused_cross_entropy,
        {"logits": normal(14, 6, 4), "labels": integers(15, 4, 6)},
        {"logits": ["logits"]},
        {
            "backward_forgets_mean": "The backward pass does not divide by the batch size.",
            "backward_ignores_cotangent": "The backward pass takes its cotangent to be 1.",
            "backward_overflows": "The backward pass's softmax does not subtract the maximum.",
        },
        fused_cross_entropy_reference,
    ),
]
