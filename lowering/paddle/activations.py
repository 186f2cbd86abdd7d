"""Functions of one tensor."""

import jax
import jax.numpy as jnp

from opcompiler.lowering.checks import normalize_axis
from opcompiler.lowering.maths import kinks
from opcompiler.lowering.maths.arithmetic import constant
from opcompiler.lowering.registry import Array, Float, Number, register_op


@register_op("abs", inputs=["X"], outputs=["Out"])
def absolute(x: Number) -> Array:
    """|X|. The gradient at 0 is 0."""
    return kinks.absolute(x)


@register_op("square", inputs=["X"], outputs=["Out"])
def square(x: Number) -> Array:
    """X * X."""
    return x * x


@register_op("sqrt", inputs=["X"], outputs=["Out"])
def sqrt(x: Float) -> Array:
    """The square root of X."""
    return jnp.sqrt(x)


@register_op("exp", inputs=["X"], outputs=["Out"])
def exp(x: Float) -> Array:
    """e to the power X."""
    return jnp.exp(x)


@register_op("log", inputs=["X"], outputs=["Out"])
def log(x: Float) -> Array:
    """The natural logarithm of X."""
    return jnp.log(x)


@register_op("cos", inputs=["X"], outputs=["Out"])
def cos(x: Float) -> Array:
    """The cosine of X."""
    return jnp.cos(x)


@register_op("acos", inputs=["X"], outputs=["Out"])
def acos(x: Float) -> Array:
    """The angle whose cosine is X."""
    return jnp.arccos(x)


@register_op("tanh", inputs=["X"], outputs=["Out"])
def tanh(x: Float) -> Array:
    """The hyperbolic tangent of X."""
    return jnp.tanh(x)


@register_op("sigmoid", inputs=["X"], outputs=["Out"])
def sigmoid(x: Float) -> Array:
    """1 / (1 + exp(-X))."""
    return jax.nn.sigmoid(x)


@register_op("logsigmoid", inputs=["X"], outputs=["Out"])
def log_sigmoid(x: Float) -> Array:
    """log(sigmoid(X)), which stays finite for any X."""
    return jax.nn.log_sigmoid(x)


@register_op("relu", inputs=["X"], outputs=["Out"])
def relu(x: Float) -> Array:
    """max(X, 0). The gradient at 0 is 0."""
    return jax.nn.relu(x)


@register_op("swish", inputs=["X"], outputs=["Out"])
def swish(x: Float, *, beta: float = 1.0) -> Array:
    """X * sigmoid(beta * X)."""
    return x * jax.nn.sigmoid(constant(beta, x.dtype) * x)


@register_op("hard_sigmoid", inputs=["X"], outputs=["Out"])
def hard_sigmoid(x: Float, *, slope: float = 0.2, offset: float = 0.5) -> Array:
    """slope * X + offset, clipped to [0, 1]."""
    return kinks.clip(x * constant(slope, x.dtype) + constant(offset, x.dtype), 0, 1)


@register_op("hard_swish", inputs=["X"], outputs=["Out"])
def hard_swish(
    x: Float, *, threshold: float = 6.0, scale: float = 6.0, offset: float = 3.0
) -> Array:
    """X * clip(X + offset, 0, threshold) / scale."""
    gate = kinks.clip(x + constant(offset, x.dtype), 0, constant(threshold, x.dtype))
    return x * gate / constant(scale, x.dtype)


@register_op("softmax", inputs=["X"], outputs=["Out"], ignores=["data_format"])
def softmax(x: Float, *, axis: int = -1) -> Array:
    """exp(X), scaled to sum to 1 along `axis`."""
    axis = normalize_axis(axis, x.ndim)
    return jax.nn.softmax(jnp.atleast_1d(x), axis).reshape(x.shape)
