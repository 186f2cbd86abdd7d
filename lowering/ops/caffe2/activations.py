"""Functions of one tensor."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from opcompiler.lowering.core.checks import require, require_same_dtype
from opcompiler.lowering.core.registry import Array, Flag, Float, Number
from opcompiler.lowering.ops.caffe2.conventions import Order, as_matrix, axis_of, per_channel
from opcompiler.lowering.ops.dialects import CAFFE2
from opcompiler.lowering.ops.maths import entropy, kinks
from opcompiler.lowering.ops.maths.arithmetic import constant, reciprocal


def _define(name: str, kind: object, function: Callable[[Array], Array], summary: str) -> None:
    def lowering(x: Array) -> Array:
        return function(x)

    lowering.__doc__, lowering.__annotations__["x"] = summary, kind
    CAFFE2.op(name)(lowering)


_define("Abs", Number, kinks.absolute, "|X|. The gradient at 0 is 0.")
_define("Negative", Number, jnp.negative, "-X.")
_define("Sign", Number, kinks.sign, "-1, 0 or 1, by the sign of X.")
_define("Sqr", Number, jnp.square, "X * X.")
_define("Cube", Number, lambda x: x**3, "X * X * X.")
_define("Sqrt", Float, jnp.sqrt, "The square root of X.")
_define("Rsqrt", Float, lax.rsqrt, "1 / sqrt(X).")
_define("Cbrt", Float, jnp.cbrt, "The cube root of X.")
_define("Reciprocal", Float, reciprocal, "1 / X.")
_define("Exp", Float, jnp.exp, "e to the power X.")
_define("Log", Float, jnp.log, "The natural logarithm of X.")
_define("Floor", Float, jnp.floor, "X rounded down.")
_define("Ceil", Float, jnp.ceil, "X rounded up.")
_define("Sin", Float, jnp.sin, "The sine of X.")
_define("Cos", Float, jnp.cos, "The cosine of X.")
_define("Tan", Float, jnp.tan, "The tangent of X.")
_define("Asin", Float, jnp.arcsin, "The angle whose sine is X.")
_define("Acos", Float, jnp.arccos, "The angle whose cosine is X.")
_define("Atan", Float, jnp.arctan, "The angle whose tangent is X.")
_define("Sinh", Float, jnp.sinh, "The hyperbolic sine of X.")
_define("Cosh", Float, jnp.cosh, "The hyperbolic cosine of X.")
_define("Tanh", Float, jnp.tanh, "The hyperbolic tangent of X.")
_define("Erf", Float, lax.erf, "The error function of X.")
_define("Relu", Float, jax.nn.relu, "max(X, 0). The gradient at 0 is 0.")
_define("Sigmoid", Float, jax.nn.sigmoid, "1 / (1 + exp(-X)).")
_define("Softplus", Float, jax.nn.softplus, "log(1 + exp(X)), which stays finite for any X.")
_define("Softsign", Float, jax.nn.soft_sign, "X / (1 + |X|).")
_define("Swish", Float, jax.nn.silu, "X * sigmoid(X).")
_define("Mish", Float, jax.nn.mish, "X * tanh(softplus(X)).")
_define("IsNaN", Float, lambda x: jnp.isnan(x).astype("uint8"), "1 for NaN and 0 else, as uint8.")
_define("Not", Flag, jnp.logical_not, "The opposite of each flag.")


@CAFFE2.op("LeakyRelu")
def leaky_relu(x: Float, *, alpha: float = 0.01) -> Array:
    """X, or alpha * X below 0. The gradient at 0 is 1."""
    return jnp.where(x >= 0, x, constant(alpha, x.dtype) * x)


@CAFFE2.op("PRelu", inputs=["X", "Slope"])
def prelu(x: Float, slope: Float, *, order: Order = "NCHW") -> Array:
    """X, or Slope * X up to 0, with one slope in all or one for each channel."""
    require_same_dtype(x, slope)
    slope = slope.reshape(()) if slope.size == 1 else per_channel(slope.ravel(), x, order, "Slope")
    return jnp.where(x > 0, x, slope * x)


@CAFFE2.op("Elu")
def elu(x: Float, *, alpha: float = 1.0) -> Array:
    """X, or alpha * (exp(X) - 1) below 0. The gradient at 0 is 1."""
    return jnp.where(x == 0, x, jax.nn.elu(x, constant(alpha, x.dtype)))


@CAFFE2.op("Selu")
def selu(
    x: Float, *, alpha: float = 1.6732632423543772, scale: float = 1.0507009873554805
) -> Array:
    """scale * Elu(X). The gradient at 0 is that of the negative side."""
    return constant(scale, x.dtype) * jax.nn.elu(x, constant(alpha, x.dtype))


@CAFFE2.op("Gelu")
def gelu(x: Float, *, fast_gelu: bool = False) -> Array:
    """X times the normal distribution function of X, which `fast_gelu` approximates by tanh."""
    return jax.nn.gelu(x, approximate=fast_gelu)


@CAFFE2.op("ReluN")
def relu_n(x: Float, *, n: float = 6.0) -> Array:
    """X clipped to [0, n]."""
    require(n > 0, f"n is {n}, expected a positive number")
    return kinks.clip(x, 0, constant(n, x.dtype))


@CAFFE2.op("ThresholdedRelu")
def thresholded_relu(x: Float, *, alpha: float = 1.0) -> Array:
    """X above `alpha`, and 0 elsewhere."""
    return jnp.where(x > constant(alpha, x.dtype), x, 0)


@CAFFE2.op("HardSigmoid")
def hard_sigmoid(x: Float, *, alpha: float = 0.2, beta: float = 0.5) -> Array:
    """alpha * X + beta, clipped to [0, 1]."""
    return kinks.clip(x * constant(alpha, x.dtype) + constant(beta, x.dtype), 0, 1)


@CAFFE2.op("Clip")
def clip(x: Float, *, min: float | None = None, max: float | None = None) -> Array:
    """X within bounds, by default the finite ones. The gradient on a bound is 0."""
    limits = jnp.finfo(x.dtype)
    low = limits.min if min is None else constant(min, x.dtype)
    return kinks.clip(x, low, limits.max if max is None else constant(max, x.dtype))


@CAFFE2.op("Scale")
def scaled(x: Float, *, scale: float = 1.0) -> Array:
    """scale * X."""
    return x * constant(scale, x.dtype)


@CAFFE2.op("ReplaceNaN")
def replace_nan(x: Float, *, value: float = 0.0) -> Array:
    """X with `value` in place of each NaN."""
    return jnp.where(jnp.isnan(x), constant(value, x.dtype), x)


@CAFFE2.op("Softmax")
def softmax(x: Float, *, axis: int = 1) -> Array:
    """exp(X), scaled to sum to 1 over all the axes from `axis` on."""
    return entropy.softmax(as_matrix(x, axis_of(x, axis))).reshape(x.shape)


@CAFFE2.op("Dropout", outputs=["Y", "Mask"])
def dropout(x: Float, *, rng: Array, ratio: float = 0.5, is_test: bool) -> tuple[Array, ...]:
    """Zeroes elements at random and divides the rest by 1 - ratio. A test run changes nothing."""
    require(0 <= ratio < 1, f"ratio is {ratio}, expected one in [0, 1)")
    if is_test:
        return x, jnp.ones(x.shape, bool)
    mask = jax.random.uniform(rng, x.shape, jnp.float32) >= ratio
    return jnp.where(mask, x / (1 - constant(ratio, x.dtype)), 0), mask
