"""Ops that update parameters and unscale gradients."""

from collections.abc import Sequence

import jax.numpy as jnp

from opcompiler.lowering.checks import require_shape, scalar
from opcompiler.lowering.registry import Array, Float, register_op


@register_op(
    "sgd",
    inputs=["Param", "Grad", "LearningRate"],
    outputs=["ParamOut"],
    ignores=["multi_precision"],
)
def sgd(parameter: Float, gradient: Float, rate: Float) -> Array:
    """Param - LearningRate * Grad."""
    require_shape(gradient, parameter.shape, "Grad")
    return parameter - (scalar(rate, "LearningRate") * gradient).astype(parameter.dtype)


@register_op("check_finite_and_unscale", inputs=["X", "Scale"], outputs=["Out", "FoundInfinite"])
def check_finite_and_unscale(xs: Sequence[Float], scale: Float) -> tuple[list[Array], Array]:
    """Each X divided by Scale. If any holds a NaN or an infinity, the flag is set and none is."""
    found = ~jnp.stack([jnp.isfinite(x).all() for x in xs]).all()
    inverse = jnp.where(found, 1, 1 / scalar(scale, "Scale"))
    return [(x * inverse).astype(x.dtype) for x in xs], found.reshape(1)
