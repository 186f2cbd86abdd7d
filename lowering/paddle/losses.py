"""Losses, element by element."""

import jax.numpy as jnp
from jax import lax

from opcompiler.lowering.checks import require_same_dtype, require_shape
from opcompiler.lowering.maths.arithmetic import constant
from opcompiler.lowering.registry import Array, Float, register_op


@register_op("log_loss", inputs=["Predicted", "Labels"], outputs=["Loss"])
def log_loss(predicted: Float, labels: Float, *, epsilon: float) -> Array:
    """-Labels * log(p + epsilon) - (1 - Labels) * log(1 - p + epsilon), for [N, 1] inputs."""
    require_same_dtype(predicted, labels)
    require_shape(predicted, [None, 1], "Predicted")
    require_shape(labels, predicted.shape, "Labels")
    labels, small = lax.stop_gradient(labels), constant(epsilon, predicted.dtype)
    # XLA would add the 1 and epsilon first, and lose most of epsilon.
    complement = lax.optimization_barrier(1 - predicted)
    return -labels * jnp.log(predicted + small) - (1 - labels) * jnp.log(complement + small)


@register_op("huber_loss", inputs=["X", "Y"], outputs=["Out", "Residual"])
def huber_loss(x: Float, y: Float, *, delta: float) -> tuple[Array, Array]:
    """Half the square of the residual Y - X up to `delta`, and linear beyond."""
    require_same_dtype(x, y)
    require_shape(y, x.shape, "Y")
    residual, bound = y - x, constant(delta, x.dtype)
    size = jnp.abs(residual)
    return jnp.where(size <= bound, residual * residual / 2, bound * (size - bound / 2)), residual
