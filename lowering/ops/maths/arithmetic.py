"""Constants, casts, sums and quotients that round as in the source frameworks, not as XLA would."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from opcompiler.ir.dtypes import DType, is_complex, is_floating, is_inexact
from opcompiler.lowering.core.context import check, types_only
from opcompiler.lowering.ops.maths.kinks import with_gradient_of


def constant(attribute: float, dtype: DType) -> Array:
    """A float attribute as `dtype`. Paddle and Caffe2 store it in float32, even for float64."""
    return lax.convert_element_type(lax.convert_element_type(attribute, jnp.float32), dtype)


def convert(x: Array, dtype: DType) -> Array:
    """A cast as in C on x86: floats truncate toward zero, and narrow integers wrap.

    A float that does not fit, or NaN, becomes the lowest integer, where XLA would saturate.
    """
    if is_complex(x.dtype) and not is_complex(dtype):
        x = x.real
    if is_floating(x.dtype) and dtype.kind in "iu":
        wide = jnp.iinfo(jnp.int32 if dtype.itemsize < 4 or dtype == "int32" else jnp.int64)
        fits = jnp.abs(x.astype(jnp.promote_types(x.dtype, jnp.float32))) < -float(wide.min)
        x = jnp.where(fits, x.astype(wide.dtype), jnp.asarray(wide.min, wide.dtype))
    return x.astype(dtype)


def opaque(x: Array) -> Array:
    """Hides a float scalar from XLA, which would sum the constants of `1 - p + 1e-7` first."""
    if x.ndim == 0 and is_floating(x.dtype) and not types_only():
        x = lax.optimization_barrier(x)
    return x


def rounded(x: Array) -> Array:
    """`x` as it would be stored, for an operand of a subtraction that must cancel.

    XLA fuses a product into the subtraction that follows, and skips its rounding. So `x * c`, less
    the stored maximum of `x * c`, is not 0 at the maximum, and the error grows with `x`. Older XLA
    drops a barrier too early to prevent that, but none looks through a select.
    """
    if not is_floating(x.dtype):
        return x
    return with_gradient_of(x, jnp.where(jnp.isnan(x), jnp.nan, x))


def subtract(x: Array, y: Array) -> Array:
    """x - y, which is 0 where they are equal, however each was computed."""
    return rounded(x) - rounded(y)


def divisor(y: Array) -> Array:
    """`y`. The run raises if it holds an integer 0."""
    if not is_inexact(y.dtype):
        check(y != 0, "integer division by zero")
    return y


@jax.custom_jvp
def _quotient(x: Array, y: Array) -> Array:
    return x / y


@functools.partial(_quotient.defjvp, symbolic_zeros=True)
def _(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """It divides by y twice. JAX 0.10 squares y, which overflows from 2e19 and below 5e-20."""
    y, (dx, dy), result = primals[1], tangents, _quotient(*primals)
    terms = [] if isinstance(dx, SymbolicZero) else [jnp.broadcast_to(dx / y, result.shape)]
    if not isinstance(dy, SymbolicZero):
        terms.append(-_quotient(rounded(result), y) * dy)  # XLA would join the two again.
    return result, functools.reduce(jnp.add, terms)


def divide(x: Array, y: Array) -> Array:
    """x / y. Integers truncate toward zero."""
    if is_floating(x.dtype):
        # XLA multiplies by the rounded reciprocal of a constant or broadcast divisor, and 41 / 41
        # then falls short of 1. A divisor that hangs on x is neither. The gradient does without
        # it, so that it need not wait for the value of x.
        return with_gradient_of(_quotient(x, y), x / jnp.where(jnp.isnan(x), x, y))
    return lax.div(*jnp.broadcast_arrays(x, divisor(y)))
