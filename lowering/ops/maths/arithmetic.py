"""Constants, casts, sums and quotients that round as in the source frameworks, not as XLA would."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from opcompiler.ir.dtypes import DType, is_complex, is_floating, is_inexact
from opcompiler.lowering.core.checks import Size
from opcompiler.lowering.core.context import check, may_run_on_a_tpu, stays_on_a_cpu, types_only
from opcompiler.lowering.ops.maths.kinks import with_gradient_of

_FRACTION = 23  # The bits of a float32 after its leading one.
_ONE = 1 << _FRACTION
_BIAS = 127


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


@jax.jit
def nearest_quotient(x: Array, y: Array) -> Array:
    """Divides in float32, and corrects the last bits by the remainder, which integers hold exactly.

    Where a subnormal number takes part, the device's own quotient stands. `jaxprs.is_division`
    knows this call by its name.
    """
    dtype, x, y = x.dtype, x.astype(jnp.float32), y.astype(jnp.float32)
    rough = x / y
    a, b, q = (lax.bitcast_convert_type(abs(z), jnp.int32) for z in (x, y, rough))

    # Scaled by powers of two, the quotient is top / bottom, from 1 up to 2, and near guess / _ONE.
    top, bottom = (bits & (_ONE - 1) | _ONE for bits in (a, b))
    doubled = (top < bottom).astype(jnp.int32)
    exponent = (a >> _FRACTION) - (b >> _FRACTION) - doubled + _BIAS
    guess = q - (exponent - 1) * _ONE
    # Both products wrap around, but their difference is only a few times `bottom`.
    remainder = (top << doubled) * _ONE - guess * bottom

    # Whichever way a near-whole number of steps is floored, the comparison then rounds it rightly.
    steps = jnp.floor(remainder.astype(jnp.float32) / bottom.astype(jnp.float32)).astype(jnp.int32)
    steps += 2 * (remainder - steps * bottom) > bottom
    is_normal = (jnp.minimum(a, b) >= _ONE) & (q >= 2 * _ONE) & jnp.isfinite(rough)
    bits = lax.bitcast_convert_type(rough, jnp.int32) + jnp.where(is_normal, steps, 0)
    nearest = lax.bitcast_convert_type(bits, jnp.float32)
    if dtype == jnp.bfloat16:  # XLA would hand a floor the float32.
        nearest = lax.reduce_precision(nearest, 8, jnp.finfo(dtype).nmant)
    return nearest.astype(dtype)


def divide(x: Array, y: Array | float | Size) -> Array:
    """x / y. Integers truncate toward zero, and floats round correctly on every device.

    It is for any quotient that may be floored, cast or compared, which turns an error in the last
    bit into a whole step. XLA's own float32 division is off by up to two units there on a GPU.
    """
    y = y if isinstance(y, Array) else jnp.asarray(y, x.dtype)
    if not is_floating(x.dtype):
        return lax.div(*jnp.broadcast_arrays(x, divisor(y)))
    top, bottom = (lax.stop_gradient(z).astype(jnp.result_type(x, y)) for z in (x, y))
    # XLA multiplies by the rounded reciprocal of a constant or broadcast divisor, and 41 / 41 then
    # falls short of 1. A divisor that hangs on x is neither. The gradient does without it, so that
    # it need not wait for the value of x.
    bottom = jnp.where(jnp.isnan(top), top, bottom)
    if top.dtype == "float64" or stays_on_a_cpu():
        return with_gradient_of(_quotient(x, y), top / bottom)
    return with_gradient_of(_quotient(x, y), nearest_quotient(*jnp.broadcast_arrays(top, bottom)))


def reciprocal(x: Array) -> Array:
    """1 / x, for floats as `divide` rounds it."""
    return divide(jnp.ones((), x.dtype), x) if is_floating(x.dtype) else jnp.reciprocal(x)


def remainder(x: Array, y: Array, *, truncated: bool = False) -> Array:
    """The remainder of x / y, with the sign of y, or if the quotient is `truncated`, of x."""
    top, bottom = lax.stop_gradient((x, divisor(y)))
    rest = jnp.fmod(top, bottom) if truncated else top % bottom
    if not is_floating(x.dtype):
        return rest
    whole = (jnp.trunc if truncated else jnp.floor)(divide(top, bottom))
    return with_gradient_of(x - whole * y, rest)  # JAX's own gradient floors a plain quotient.


def widest_float() -> DType:
    """float64, for an op whose framework works in it. A TPU has none, so there it is float32."""
    return np.dtype("float32" if may_run_on_a_tpu() else "float64")
