"""Elementary functions and rounding, element by element."""

import jax.numpy as jnp
from jax import lax

from opcompiler.ir.dtypes import is_complex, is_floating, is_inexact
from opcompiler.lowering.core.registry import Array, Float, Number
from opcompiler.lowering.ops.dialects import PADDLE
from opcompiler.lowering.ops.maths import arithmetic, kinks
from opcompiler.lowering.ops.maths.arithmetic import constant
from opcompiler.lowering.ops.paddle import elementwise


def _real(x: Array) -> Array:
    """Exponentials and logarithms read integers as float32."""
    return x if is_inexact(x.dtype) else x.astype(jnp.float32)


@PADDLE.op("abs", inputs=["X"], outputs=["Out"])
def absolute(x: Number) -> Array:
    """|X|. The gradient at 0 is 0."""
    return jnp.abs(x) if is_complex(x.dtype) else kinks.absolute(x)


@PADDLE.op("square", inputs=["X"], outputs=["Out"])
def square(x: Number) -> Array:
    """X * X."""
    return x * x


@PADDLE.op("sqrt", inputs=["X"], outputs=["Out"])
def sqrt(x: Float) -> Array:
    """The square root of X."""
    return jnp.sqrt(x)


@PADDLE.op("exp", inputs=["X"], outputs=["Out"])
def exp(x: Number) -> Array:
    """e to the power X."""
    return jnp.exp(_real(x))


@PADDLE.op("log", inputs=["X"], outputs=["Out"])
def log(x: Number) -> Array:
    """The natural logarithm of X."""
    return jnp.log(_real(x))


@PADDLE.op("cos", inputs=["X"], outputs=["Out"])
def cos(x: Float) -> Array:
    """The cosine of X."""
    return jnp.cos(x)


@PADDLE.op("acos", inputs=["X"], outputs=["Out"])
def acos(x: Float) -> Array:
    """The angle whose cosine is X."""
    return jnp.arccos(x)


@PADDLE.op("sin", inputs=["X"], outputs=["Out"])
def sin(x: Float) -> Array:
    """The sine of X."""
    return jnp.sin(x)


@PADDLE.op("asin", inputs=["X"], outputs=["Out"])
def asin(x: Float) -> Array:
    """The angle whose sine is X."""
    return jnp.arcsin(x)


@PADDLE.op("tan", inputs=["X"], outputs=["Out"])
def tan(x: Float) -> Array:
    """The tangent of X."""
    return jnp.tan(x)


@PADDLE.op("atan", inputs=["X"], outputs=["Out"])
def atan(x: Float) -> Array:
    """The angle whose tangent is X."""
    return jnp.arctan(x)


@PADDLE.op("atan2", inputs=["X1", "X2"], outputs=["Out"])
def atan2(up: Number, across: Number) -> Array:
    """The angle of the point (X2, X1), from -pi to pi. Integers give float64."""
    dtype = up.dtype if is_floating(up.dtype) else jnp.float64
    return jnp.arctan2(*(x.astype(dtype) for x in elementwise.aligned(up, across)))


@PADDLE.op("sinh", inputs=["X"], outputs=["Out"])
def sinh(x: Float) -> Array:
    """The hyperbolic sine of X."""
    return jnp.sinh(x)


@PADDLE.op("cosh", inputs=["X"], outputs=["Out"])
def cosh(x: Float) -> Array:
    """The hyperbolic cosine of X."""
    return jnp.cosh(x)


@PADDLE.op("asinh", inputs=["X"], outputs=["Out"])
def asinh(x: Float) -> Array:
    """The number whose hyperbolic sine is X."""
    return jnp.arcsinh(x)


@PADDLE.op("acosh", inputs=["X"], outputs=["Out"])
def acosh(x: Float) -> Array:
    """The number, not below 0, whose hyperbolic cosine is X."""
    return jnp.arccosh(x)


@PADDLE.op("atanh", inputs=["X"], outputs=["Out"])
def atanh(x: Float) -> Array:
    """The number whose hyperbolic tangent is X."""
    return jnp.arctanh(x)


@PADDLE.op("erf", inputs=["X"], outputs=["Out"])
def erf(x: Float) -> Array:
    """The error function of X."""
    return lax.erf(x)


@PADDLE.op("expm1", inputs=["X"], outputs=["Out"])
def expm1(x: Number) -> Array:
    """exp(X) - 1, accurate near 0."""
    return jnp.expm1(_real(x))


@PADDLE.op("log1p", inputs=["X"], outputs=["Out"])
def log1p(x: Number) -> Array:
    """log(1 + X), accurate near 0."""
    return jnp.log1p(_real(x))


@PADDLE.op("log2", inputs=["X"], outputs=["Out"])
def log2(x: Number) -> Array:
    """The logarithm of X to base 2."""
    return jnp.log2(_real(x))


@PADDLE.op("log10", inputs=["X"], outputs=["Out"])
def log10(x: Number) -> Array:
    """The logarithm of X to base 10."""
    return jnp.log10(_real(x))


@PADDLE.op("rsqrt", inputs=["X"], outputs=["Out"])
def rsqrt(x: Float) -> Array:
    """1 / sqrt(X)."""
    return lax.rsqrt(x)


@PADDLE.op("reciprocal", inputs=["X"], outputs=["Out"])
def reciprocal(x: Float) -> Array:
    """1 / X."""
    return arithmetic.reciprocal(x)


@PADDLE.op("sign", inputs=["X"], outputs=["Out"])
def sign(x: Number) -> Array:
    """-1, 0 or 1, as X is negative, zero or positive."""
    return jnp.sign(x)


@PADDLE.op("floor", inputs=["X"], outputs=["Out"])
def floor(x: Float) -> Array:
    """X rounded down."""
    return jnp.floor(x)


@PADDLE.op("ceil", inputs=["X"], outputs=["Out"])
def ceil(x: Float) -> Array:
    """X rounded up."""
    return jnp.ceil(x)


@PADDLE.op("trunc", inputs=["X"], outputs=["Out"])
def trunc(x: Number) -> Array:
    """X rounded toward zero."""
    return jnp.trunc(x)


@PADDLE.op("round", inputs=["X"], outputs=["Out"])
def round_half_away(x: Float) -> Array:
    """The nearest whole number. Halves round away from zero."""
    return lax.round(x, lax.RoundingMethod.AWAY_FROM_ZERO)


@PADDLE.op("pow", inputs=["X", "FactorTensor"], outputs=["Out"])
def power(x: Number, factor_tensor: Number | None = None, *, factor: float = 1.0) -> Array:
    """X to the power `factor`, which is truncated first if X is an integer."""
    return elementwise.power(x, elementwise.number(factor, factor_tensor, "FactorTensor", x.dtype))


@PADDLE.op("lerp", inputs=["X", "Y", "Weight"], outputs=["Out"])
def lerp(x: Float, y: Float, weight: Float) -> Array:
    """X + Weight * (Y - X). All three broadcast, and Weight gets no gradient."""
    x, y = elementwise.aligned(x, y)
    return x + jnp.multiply(*elementwise.aligned(lax.stop_gradient(weight), y - x))


@PADDLE.op("logit", inputs=["X"], outputs=["Out"])
def logit(x: Float, *, eps: float = 1e-6) -> Array:
    """log(p / (1 - p)), where p is X within [eps, 1 - eps]. With `eps` 0, X is not clipped."""
    low = constant(eps, x.dtype)
    p = jnp.where(x < low, low, jnp.where(x > 1 - low, 1 - low, x)) if eps else x
    return jnp.log(p / (1 - p))
