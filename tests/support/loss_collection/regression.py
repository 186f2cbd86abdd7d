"""Losses on real-valued predictions."""

import jax
import jax.numpy as jnp
import numpy as np

from .common import Loss, in_float64, normal, np_softplus, uniform

MIN_VARIANCE = 1e-4
WEIGHT_DECAY = 0.01


def rmse(predictions, targets, bug=None):
    """`predictions` is [N, 1], as a dense layer gives it, and `targets` is [N]."""
    if bug != "column_minus_row":
        predictions = predictions[:, 0]
    mse = jnp.mean((predictions - targets) ** 2)
    return jnp.sqrt(mse if bug == "sqrt_of_zero" else mse + 1e-12)


@in_float64
def rmse_reference(predictions, targets):
    return np.hypot(np.linalg.norm(predictions.ravel() - targets) / np.sqrt(targets.size), 1e-6)


def gaussian_nll(outputs, targets, bug=None):
    """Each row of `outputs` holds a mean and a variance before its softplus."""
    mean = outputs[:, 0]
    variance = jax.nn.softplus(outputs[:, 1:] if bug == "slice_keeps_axis" else outputs[:, 1])
    if bug != "no_variance_floor":
        variance = variance + MIN_VARIANCE
    return 0.5 * jnp.mean(jnp.log(2 * jnp.pi * variance) + (targets - mean) ** 2 / variance)


@in_float64
def gaussian_nll_reference(outputs, targets):
    deviation = np.sqrt(np_softplus(outputs[:, 1]) + MIN_VARIANCE)
    z = (targets - outputs[:, 0]) / deviation
    return np.mean(z**2 / 2 + np.log(deviation)) + np.log(2 * np.pi) / 2


def huber_with_decay(kernel, features, targets, weights, bug=None):
    """A linear model's weighted Huber loss, plus weight decay."""
    predictions = features @ kernel
    if bug == "rounded_predictions":
        predictions = jnp.round(predictions)
    error = predictions - targets
    size = error if bug == "no_abs" else jnp.abs(error)
    losses = jnp.where(size <= 1, 0.5 * error**2, size - 0.5)
    data = jnp.sum(weights * losses) / jnp.maximum(weights.sum(), 1e-6)
    decay = jnp.linalg.norm(kernel) ** 2 if bug == "norm_squared" else jnp.sum(kernel**2)
    return data + WEIGHT_DECAY * decay


@in_float64
def huber_with_decay_reference(kernel, features, targets, weights):
    size = np.abs(features @ kernel - targets)
    quadratic = np.minimum(size, 1)
    data = weights @ (quadratic**2 / 2 + (size - quadratic)) / max(weights.sum(), 1e-6)
    return data + WEIGHT_DECAY * (kernel @ kernel)


def vae(reconstruction, inputs, mean, log_variance, bug=None):
    """Squared error plus KL to a unit Gaussian, in float32 whatever the model computes in."""
    reconstruction, inputs, mean, log_variance = (
        x.astype(jnp.float32) for x in (reconstruction, inputs, mean, log_variance)
    )
    if bug != "unbounded_exp":
        log_variance = jnp.clip(log_variance, -30, 20)
    error = jnp.sum((reconstruction - inputs) ** 2, axis=-1)
    divergence = -0.5 * jnp.sum(1 + log_variance - mean**2 - jnp.exp(log_variance), axis=-1)
    return jnp.mean(error - divergence if bug == "divergence_sign" else error + divergence)


@in_float64
def vae_reference(reconstruction, inputs, mean, log_variance):
    bounded = np.clip(log_variance, -30, 20)
    divergence = (np.sum(mean**2) + np.sum(np.expm1(bounded) - bounded)) / 2
    return (np.sum((reconstruction - inputs) ** 2) + divergence) / len(inputs)


LOSSES = [
    Loss(
        "rmse",
        rmse,
        {"predictions": normal(20, 8, 1), "targets": normal(21, 8)},
        {"logits": ["predictions", "targets"]},
        {
            "sqrt_of_zero": "The gradient is NaN where predictions equal targets.",
            "column_minus_row": "[N, 1] minus [N] compares every prediction with every target: "
            "https://github.com/LAMDA-Tabular/TALENT/pull/92",
        },
        rmse_reference,
    ),
    Loss(
        "gaussian_nll",
        gaussian_nll,
        {"outputs": normal(22, 6, 2), "targets": normal(23, 6)},
        {"logits": ["outputs", "targets"]},
        {
            "no_variance_floor": "The softplus underflows to a variance of 0.",
            "slice_keeps_axis": "Errors of [N] over variances of [N, 1] make [N, N].",
        },
        gaussian_nll_reference,
    ),
    Loss(
        "huber_with_decay",
        huber_with_decay,
        {
            "kernel": normal(24, 3),
            "features": normal(25, 8, 3),
            "targets": normal(26, 8),
            "weights": uniform(27, 8, low=0.5, high=2.0),
        },
        {"logits": ["kernel", "features", "targets"], "weights": ["weights"]},
        {
            "rounded_predictions": "Predictions are rounded, so only the decay has a gradient.",
            "no_abs": "The error keeps its sign, so large negative errors stay quadratic.",
            "norm_squared": "norm(kernel) ** 2 has a NaN gradient for a kernel of zeros.",
        },
        huber_with_decay_reference,
    ),
    Loss(
        "vae",
        vae,
        {
            "reconstruction": uniform(28, 4, 6),
            "inputs": uniform(29, 4, 6),
            "mean": normal(30, 4, 3),
            "log_variance": 0.5 * normal(31, 4, 3),
        },
        {"logits": ["mean", "log_variance"], "probabilities": ["reconstruction", "inputs"]},
        {
            "unbounded_exp": "exp(log_variance) overflows without the clip.",
            "divergence_sign": "The KL term is subtracted instead of added.",
        },
        vae_reference,
    ),
]
