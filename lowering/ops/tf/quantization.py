"""Quantisation. A quantised tensor is held as integers, and the attribute T names its type."""

import functools
from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from opcompiler.ir.errors import InvalidTypeError
from opcompiler.lowering.core.checks import (
    from_front,
    require,
    require_alike,
    require_min_rank,
    require_rank,
    require_same_dtype,
    require_shape,
    scalar,
)
from opcompiler.lowering.core.context import check
from opcompiler.lowering.core.registry import Array, Float, Index, Number
from opcompiler.lowering.ops.dialects import TF
from opcompiler.lowering.ops.maths.arithmetic import divide, rounded
from opcompiler.lowering.ops.maths.kinks import with_gradient_of
from opcompiler.lowering.ops.tf.conventions import along

Mode: TypeAlias = Literal["MIN_COMBINED", "MIN_FIRST", "SCALED"]
TypeName: TypeAlias = Literal["qint8", "quint8", "qint16", "quint16", "qint32"]


class Quantized(NamedTuple):
    lowest: int
    highest: int
    held_as: str


QUANTIZED = {
    "qint8": Quantized(-(2**7), 2**7 - 1, "int8"),
    "quint8": Quantized(0, 2**8 - 1, "uint8"),
    "qint16": Quantized(-(2**15), 2**15 - 1, "int16"),
    "quint16": Quantized(0, 2**16 - 1, "int32"),
    "qint32": Quantized(-(2**31), 2**31 - 1, "int32"),
}


def _over(a: Array | float, b: Array | float) -> Array:
    """a / b, rounded exactly. A last bit decides which level a value on a border gets."""
    dtype = jnp.result_type(a, b)
    return divide(*lax.optimization_barrier((jnp.asarray(a, dtype), jnp.asarray(b, dtype))))


def _fake_quantized(
    x: Array,
    low: Array,
    high: Array,
    num_bits: int,
    narrow_range: bool,
    by_reciprocal: bool = False,
) -> Array:
    """The range is moved so that 0 is a level. Each bound gets the gradient of what it clips."""
    require(2 <= num_bits <= 16, f"num_bits is {num_bits}, expected 2 to 16")
    require_same_dtype(x, low, high)
    first, last = int(narrow_range), 2**num_bits - 1
    step = _over(high - low, last - first)
    zero = lax.round(jnp.clip(first - _over(low, step), first, last))
    bottom, top = rounded((first - zero) * step), rounded((last - zero) * step)
    above = jnp.maximum(jnp.minimum(x, top), bottom) - bottom  # In this order if the bounds cross.
    levels = jnp.floor(
        (rounded(above * _over(1, step)) if by_reciprocal else _over(above, step)) + 0.5
    )
    unset = (low == 0) & (high == 0)  # As a variable's range is before training.
    clipped = jnp.where(x < bottom, low, 0) + jnp.where(x > top, high, 0)
    straight_through = jnp.where((bottom <= x) & (x <= top), x, 0) + clipped
    return with_gradient_of(
        jnp.where(unset, x, straight_through), jnp.where(unset, 0, rounded(levels * step) + bottom)
    )


@TF.op("FakeQuantWithMinMaxArgs")
def fake_quantize(
    x: Float, *, min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = False
) -> Array:
    """x, rounded to 2^num_bits levels in a fixed range. Within it the gradient passes unchanged."""
    require(min < max, f"min is {min}, expected less than max, which is {max}")
    low, high = (jnp.asarray(bound, x.dtype) for bound in (min, max))
    return _fake_quantized(x, low, high, num_bits, narrow_range, by_reciprocal=True)


@TF.op("FakeQuantWithMinMaxVars")
def fake_quantize_by_inputs(
    x: Float, min: Float, max: Float, *, num_bits: int = 8, narrow_range: bool = False
) -> Array:
    """`tf.FakeQuantWithMinMaxArgs`, with bounds that get the gradient of what they clip."""
    return _fake_quantized(x, scalar(min, "min"), scalar(max, "max"), num_bits, narrow_range)


@TF.op("FakeQuantWithMinMaxVarsPerChannel")
def fake_quantize_channels(
    x: Float, min: Float, max: Float, *, num_bits: int = 8, narrow_range: bool = False
) -> Array:
    """`tf.FakeQuantWithMinMaxVars`, with a range for each position on the last axis."""
    require_min_rank(x, 1, "x")
    require_shape(min, x.shape[-1:], "min")
    require_shape(max, x.shape[-1:], "max")
    return _fake_quantized(x, min, max, num_bits, narrow_range)


def _pulled_back(
    function: Callable[..., Array], gradients: Array, x: Array, *bounds: Array
) -> list[Array]:
    require_alike(x, gradients)
    return list(jax.vjp(function, x, *bounds)[1](gradients))


@TF.op("FakeQuantWithMinMaxArgsGradient")
def fake_quantize_gradient(
    gradients: Float,
    x: Float,
    *,
    min: float = -6.0,
    max: float = 6.0,
    num_bits: int = 8,
    narrow_range: bool = False,
) -> Array:
    """The gradient of `tf.FakeQuantWithMinMaxArgs`."""
    forward = functools.partial(
        fake_quantize, min=min, max=max, num_bits=num_bits, narrow_range=narrow_range
    )
    return _pulled_back(forward, gradients, x)[0]


def _register_gradient(name: str, function: Callable[..., Array]) -> None:
    def gradient(
        gradients: Float,
        x: Float,
        min: Float,
        max: Float,
        *,
        num_bits: int = 8,
        narrow_range: bool = False,
    ) -> list[Array]:
        forward = functools.partial(function, num_bits=num_bits, narrow_range=narrow_range)
        return _pulled_back(forward, gradients, x, min, max)

    gradient.__doc__ = f"The gradients of `tf.{name}`."
    outputs = ["backprops_wrt_input", "backprop_wrt_min", "backprop_wrt_max"]
    TF.op(f"{name}Gradient", outputs=outputs)(gradient)


_register_gradient("FakeQuantWithMinMaxVars", fake_quantize_by_inputs)
_register_gradient("FakeQuantWithMinMaxVarsPerChannel", fake_quantize_channels)


def _range(x: Array, low: Array, high: Array, axis: int) -> tuple[Array, Array]:
    """One range, or unless `axis` is -1 one for each position on it, shaped to broadcast."""
    if axis == -1:
        return scalar(low, "the minimum"), scalar(high, "the maximum")
    size = x.shape[from_front(axis, x.ndim)]
    require_shape(low, [size], "the minimum")
    require_shape(high, [size], "the maximum")
    return low.reshape(along(axis, x.ndim, size)), high.reshape(along(axis, x.ndim, size))


@TF.op("Dequantize")
def dequantize(
    x: Number,
    min_range: Float,
    max_range: Float,
    *,
    T: TypeName,
    mode: Mode = "MIN_COMBINED",
    narrow_range: bool = False,
    axis: int = -1,
    dtype: Literal["float32"] = "float32",
) -> Array:
    """The floats that quantised integers stand for. MIN_FIRST and SCALED keep 0 exact."""
    lowest, highest, held_as = QUANTIZED[T]
    if x.dtype != held_as:
        raise InvalidTypeError(f"x is {x.dtype}, expected {held_as}, which holds {T}")
    (low, high), levels = _range(x, min_range, max_range, axis), x.astype(dtype)
    if mode == "SCALED":
        step = _over(high, float(highest))
        if lowest:
            step = jnp.maximum(step, _over(low, float(lowest + narrow_range)))
        return levels * step
    step = _over(high - low, float(highest - lowest))
    if mode == "MIN_COMBINED":
        return rounded((levels - float(lowest)) * step) + low
    start = jnp.where(low == high, low, rounded(lax.round(_over(low, step)) * step))
    return (start - rounded(float(lowest) * step)) + rounded(levels * step)


@TF.op("QuantizeV2", outputs=["output", "output_min", "output_max"])
def quantize(
    x: Float,
    min_range: Float,
    max_range: Float,
    *,
    T: TypeName,
    mode: Mode = "MIN_COMBINED",
    round_mode: Literal["HALF_AWAY_FROM_ZERO", "HALF_TO_EVEN"] = "HALF_AWAY_FROM_ZERO",
    narrow_range: bool = False,
    axis: int = -1,
    ensure_minimum_range: float = 0.01,
) -> tuple[Array, Array, Array]:
    """The inverse of `tf.Dequantize`, and the range that it used, which is widened to include 0."""
    to_even = round_mode == "HALF_TO_EVEN"
    require(mode == "SCALED" or not to_even, "HALF_TO_EVEN needs the mode SCALED")
    lowest, highest, held_as = QUANTIZED[T]
    low, high = _range(x, min_range, max_range, axis)
    check(~(high < low), "max_range is below min_range")
    least = rounded(jnp.maximum(1, jnp.maximum(abs(low), abs(high))) * ensure_minimum_range)
    low = jnp.minimum(low, 0)
    high = jnp.maximum(0, jnp.maximum(high, low + least))
    if mode == "SCALED":
        scale, low, high = _symmetric(low, high, float(lowest + narrow_range), float(highest))
        levels = jnp.clip(x, low, high) * scale
        levels = jnp.round(levels) if to_even else lax.round(levels)
    else:
        scale = _over(float(highest - lowest), high - low)
        if mode == "MIN_FIRST":
            levels = lax.round(x * scale) - (lax.round(low * scale) - float(lowest))
        else:
            levels = lax.round(rounded((jnp.clip(x, low, high) - low) * scale) + float(lowest))
    integers = jnp.clip(levels, float(lowest), float(highest)).astype(held_as)
    shape = () if axis == -1 else min_range.shape
    return integers, low.reshape(shape), high.reshape(shape)


def _symmetric(
    low: Array, high: Array, lowest: Array | float, highest: Array | float
) -> tuple[Array, Array, Array]:
    """The largest scale at which a range fits between two levels, and the range that fills them."""
    limit = jnp.finfo(low.dtype).max
    sides = (lowest, low), (highest, high)
    scale = jnp.minimum(*(jnp.where(n * x > 0, _over(n, x), limit) for n, x in sides))
    return scale, _over(lowest, scale), _over(highest, scale)


def _round_trip(
    x: Array,
    given: tuple[Array, Array] | None,
    num_bits: Array,
    signed: bool,
    narrow_range: bool,
    axis: int,
    half_up: bool = False,
) -> Array:
    most = 62 - signed
    message = f"num_bits is {{}}, expected 1 to {most}"
    check((num_bits > 0) & (num_bits <= most), message, num_bits)
    if given:
        require_same_dtype(x, *given)
        low, high = _range(x, *given, axis)
        check(low <= high, "the minimum is above the maximum")
    else:
        kept = None if axis == -1 else from_front(axis, x.ndim)
        axes = [other for other in range(x.ndim) if other != kept]
        low = x.min(axes, keepdims=True, initial=np.inf)
        high = x.max(axes, keepdims=True, initial=-np.inf)
    count = 1 << (num_bits.astype(jnp.int64) - signed)
    lowest = narrow_range - count if signed else jnp.zeros_like(count)
    scale, low, high = _symmetric(low, high, lowest.astype(x.dtype), (count - 1).astype(x.dtype))
    levels = rounded((jnp.clip(x, low, high) if given else x) * scale)
    levels = jnp.floor(levels + 0.5) if half_up else jnp.round(levels)
    return with_gradient_of(x, levels * _over(1, scale))


@TF.op("QuantizeAndDequantizeV2")
def quantize_and_dequantize(
    x: Float,
    input_min: Float,
    input_max: Float,
    *,
    signed_input: bool = True,
    num_bits: int = 8,
    range_given: bool = False,
    round_mode: Literal["HALF_TO_EVEN", "HALF_UP"] = "HALF_TO_EVEN",
    narrow_range: bool = False,
    axis: int = -1,
) -> Array:
    """x, rounded to levels around 0, by default in its own range. The gradient passes unchanged."""
    given, half_up = (input_min, input_max) if range_given else None, round_mode == "HALF_UP"
    return _round_trip(x, given, jnp.asarray(num_bits), signed_input, narrow_range, axis, half_up)


@TF.op("QuantizeAndDequantizeV3")
def quantize_and_dequantize_to_given_bits(
    x: Float,
    input_min: Float,
    input_max: Float,
    num_bits: Index,
    *,
    signed_input: bool = True,
    range_given: bool = True,
    narrow_range: bool = False,
    axis: int = -1,
) -> Array:
    """`tf.QuantizeAndDequantizeV2`, with the number of bits as an input."""
    require_rank(num_bits, 0, "num_bits")
    given = (input_min, input_max) if range_given else None
    return _round_trip(x, given, num_bits, signed_input, narrow_range, axis)
