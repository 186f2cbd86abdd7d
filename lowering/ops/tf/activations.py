"""Functions of one tensor."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from opcompiler.ir.dtypes import is_floating
from opcompiler.lowering.core.checks import require_min_rank
from opcompiler.lowering.core.registry import Array, Float, Inexact, Number
from opcompiler.lowering.ops.dialects import TF
from opcompiler.lowering.ops.maths import entropy, kinks
from opcompiler.lowering.ops.maths.arithmetic import reciprocal

_SELU_SCALE = 1.0507009873554805
_SELU_ALPHA = 1.6732632423543772

Table = dict[str, tuple[Callable[[Array], Array], str]]

_OF_NUMBERS: Table = {
    "Abs": (kinks.absolute, "|x|. The gradient at 0 is 0."),
    "Neg": (jnp.negative, "-x."),
    "Sign": (kinks.sign, "-1, 0 or 1, by the sign of x."),
    "Square": (jnp.square, "x * x."),
    "Round": (jnp.round, "The nearest whole number. A half goes to the even one."),
    "Relu6": (lambda x: kinks.clip(x, 0, 6), "x within [0, 6]. The gradient on a bound is 0."),
}
_OF_FLOATS_OR_COMPLEX: Table = {
    "Sqrt": (jnp.sqrt, "The square root of x."),
    "Exp": (jnp.exp, "e to the power x."),
    "Log": (jnp.log, "The natural logarithm of x."),
}
_OF_FLOATS: Table = {
    "Reciprocal": (reciprocal, "1 / x."),
    "Inv": (reciprocal, "1 / x, under its old name."),
    "Rsqrt": (lax.rsqrt, "1 / sqrt(x)."),
    "Expm1": (jnp.expm1, "exp(x) - 1, accurate near 0."),
    "Log1p": (jnp.log1p, "log(1 + x), accurate near 0."),
    "Sin": (jnp.sin, "The sine of x."),
    "Cos": (jnp.cos, "The cosine of x."),
    "Tan": (jnp.tan, "The tangent of x."),
    "Asin": (jnp.arcsin, "The angle whose sine is x."),
    "Acos": (jnp.arccos, "The angle whose cosine is x."),
    "Atan": (jnp.arctan, "The angle whose tangent is x."),
    "Sinh": (jnp.sinh, "The hyperbolic sine of x."),
    "Cosh": (jnp.cosh, "The hyperbolic cosine of x."),
    "Tanh": (jnp.tanh, "The hyperbolic tangent of x."),
    "Asinh": (jnp.arcsinh, "The inverse of the hyperbolic sine."),
    "Acosh": (jnp.arccosh, "The inverse of the hyperbolic cosine."),
    "Atanh": (jnp.arctanh, "The inverse of the hyperbolic tangent."),
    "Erf": (lax.erf, "The error function of x."),
    "Erfc": (lax.erfc, "1 - erf(x)."),
    "Lgamma": (lax.lgamma, "log |gamma(x)|."),
    "Digamma": (lax.digamma, "The derivative of log gamma(x)."),
    "Floor": (jnp.floor, "x, rounded down."),
    "Ceil": (jnp.ceil, "x, rounded up."),
    "Rint": (jnp.round, "The nearest whole number. A half goes to the even one."),
    "IsNan": (jnp.isnan, "Whether x is NaN."),
    "IsInf": (jnp.isinf, "Whether x is infinite."),
    "IsFinite": (jnp.isfinite, "Whether x is neither NaN nor infinite."),
    "Sigmoid": (jax.nn.sigmoid, "1 / (1 + exp(-x))."),
    "Softplus": (jax.nn.softplus, "log(1 + exp(x)), without overflow."),
    "Softsign": (jax.nn.soft_sign, "x / (1 + |x|)."),
    "Elu": (jax.nn.elu, "x where it is positive, and exp(x) - 1 elsewhere."),
}


def _register(name: str, function: Callable[[Array], Array], doc: str, accepts: Any) -> None:
    def lowering(x: Array) -> Array:
        return function(x)

    lowering.__doc__, lowering.__annotations__ = doc, {"x": accepts, "return": Array}
    TF.op(name)(lowering)


_TABLES = (Number, _OF_NUMBERS), (Inexact, _OF_FLOATS_OR_COMPLEX), (Float, _OF_FLOATS)
for _accepts, _table in _TABLES:
    for _name, (_function, _doc) in _table.items():
        _register(_name, _function, _doc, _accepts)


@TF.op("Relu")
def relu(x: Number) -> Array:
    """max(x, 0). The gradient at 0 is 0."""
    return jax.nn.relu(x) if is_floating(x.dtype) else jnp.maximum(x, 0)


@TF.op("LeakyRelu")
def leaky_relu(x: Float, *, alpha: float = 0.2) -> Array:
    """x where it is positive, and alpha * x elsewhere. The gradient at 0 is alpha."""
    return jnp.where(x > 0, x, alpha * x)


@TF.op("Selu")
def selu(x: Float) -> Array:
    """The scaled exponential linear unit. The gradient at 0 is that of the positive side."""
    return _SELU_SCALE * jnp.where(x < 0, _SELU_ALPHA * jnp.expm1(jnp.minimum(x, 0)), x)


@TF.op("Softmax")
def softmax(logits: Float) -> Array:
    """exp(logits), scaled to sum to 1 along the last axis."""
    require_min_rank(logits, 1, "logits")
    return entropy.softmax(logits)


@TF.op("LogSoftmax")
def log_softmax(logits: Float) -> Array:
    """The logarithm of the softmax along the last axis."""
    require_min_rank(logits, 1, "logits")
    return entropy.log_softmax(logits)
