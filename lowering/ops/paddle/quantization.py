"""Quantisation, simulated in floats.

A scale is the magnitude that the highest level stands for, and gets no gradient. Gradients go
straight through the rounding and the clipping, so a quantiser and its dequantiser together pass one
on unchanged. Paddle gets the same by adding such pairs after it has built the backward pass.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

import jax.numpy as jnp
from jax import lax

from opcompiler.ir.errors import InvalidValueError
from opcompiler.lowering.core.attributes import Group
from opcompiler.lowering.core.checks import (
    from_front,
    require,
    require_same_dtype,
    require_shape,
    require_size,
    scalar,
)
from opcompiler.lowering.core.context import check
from opcompiler.lowering.core.registry import Array, Float, Index, Number
from opcompiler.lowering.ops.dialects import PADDLE
from opcompiler.lowering.ops.maths.arithmetic import constant, divide, reciprocal, rounded
from opcompiler.lowering.ops.maths.kinks import with_gradient_of

Rounding: TypeAlias = Literal[0, 1]
Averages: TypeAlias = tuple[Array, Array, Array]
"""A scale, and the fading count and sum whose quotient it is."""


def _highest_level(bits: int) -> int:
    require(1 <= bits <= 16, f"the number of bits is {bits}, expected 1 to 16")
    return (1 << bits - 1) - 1


def _nonzero(scale: Array) -> Array:
    return jnp.where(scale <= 1e-30, scale + 1e-6, scale)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Levels(Group):
    """With `round_type` 0, halves go to even, and there is one more level below zero than above."""

    bit_length: int = 8
    round_type: Rounding = 1

    def of(self, x: Array, scale: Array) -> Array:
        """The level of each element, as a float."""
        require_same_dtype(x, scale)
        top, scale = _highest_level(self.bit_length), lax.stop_gradient(scale)
        factor = rounded(top * rounded(reciprocal(_nonzero(scale))))
        if self.round_type == 0:
            levels = jnp.round(factor * x).clip(-top - 1, top)
        else:
            levels = lax.round(factor * x.clip(-scale, scale))
        return with_gradient_of(factor * x, levels)

    def nearest(self, x: Array, scale: Array) -> Array:
        """What the level of each element stands for."""
        values = _dequantized(self.of(x, scale), [scale], _highest_level(self.bit_length))
        return with_gradient_of(x, values)


def _dequantized(levels: Array, scales: Sequence[Array], top: float) -> Array:
    require_same_dtype(levels, *scales)
    values, slope = levels, 1 / constant(top, levels.dtype)
    for scale in map(lax.stop_gradient, scales):
        values, slope = rounded(values * scale), slope * _nonzero(scale)
    return with_gradient_of(levels * slope, divide(values, constant(top, levels.dtype)))


def _largest(x: Array, axis: int | None = None) -> Array:
    """The largest magnitude in each channel along `axis`, or else in all of `x`, as a vector."""
    kept = None if axis is None else from_front(axis, x.ndim)
    others = [other for other in range(x.ndim) if other != kept]
    return jnp.abs(lax.stop_gradient(x)).max(others, initial=0).ravel()


def _along(scale: Array, x: Array, axis: int | None) -> Array:
    """A scale for each channel along `axis`, or else just one, shaped to broadcast against `x`."""
    if axis is None:
        return scalar(scale, "the scale")
    axis = from_front(axis, x.ndim)
    require_size(scale.size, x.shape[axis], "the number of scales")
    return jnp.expand_dims(scale.ravel(), [other for other in range(x.ndim) if other != axis])


def _averaged(x: Array, total: Array | None, count: Array | None, rate: float) -> Averages:
    """The moving average of the largest magnitude, after one more batch."""
    if total is None or count is None:
        raise InvalidValueError("in training it needs InAccum and InState")
    require_same_dtype(x, total, count)
    decay = constant(rate, x.dtype)
    count = rounded(decay * scalar(count, "InState")[None]) + 1
    total = rounded(decay * scalar(total, "InAccum")) + _largest(x)
    return lax.stop_gradient((divide(total, count), count, total))


def _unchanged(scale: Array, total: Array | None, count: Array | None) -> Averages:
    """The averages in test mode. Those not given are what one batch of this scale would leave."""
    if total is None or count is None:
        return scale, jnp.ones_like(scale), scale
    return scale, count, total


def _define_quantizers(verb: str) -> None:
    apply = Levels.of if verb == "quantize" else Levels.nearest
    result = "its level" if verb == "quantize" else "the value of its level"

    def abs_max(x: Float, *, levels: Levels) -> tuple[Array, Array]:
        scale = _largest(x)
        return apply(levels, x, scale[0]), scale

    def channel_wise(
        x: Float,
        stored: Float | None = None,
        *,
        quant_axis: Literal[0, 1] = 0,
        is_test: bool = False,
        levels: Levels,
    ) -> tuple[Array, Array]:
        scale = stored if is_test and stored is not None else _largest(x, quant_axis)
        return apply(levels, x, _along(scale, x, quant_axis)), scale

    def moving_average(
        x: Float,
        scale: Float,
        total: Float | None = None,
        count: Float | None = None,
        *,
        moving_rate: float = 0.9,
        is_test: bool = False,
        levels: Levels,
    ) -> tuple[Array, ...]:
        if is_test:
            averages = _unchanged(scale, total, count)
        else:
            averages = _averaged(x, total, count, moving_rate)
        return apply(levels, x, scalar(averages[0], "InScale")), *averages

    start = f"Takes each element to {result}. The scale is"
    abs_max.__doc__ = f"{start} the largest magnitude in X."
    channel_wise.__doc__ = f"{start} its channel's largest magnitude, or in test mode any InScale."
    moving_average.__doc__ = f"{start} a moving average of X's largest, or in test mode InScale."
    outputs = ["Out", "OutScale"]
    PADDLE.op(f"fake_{verb}_abs_max", inputs=["X"], outputs=outputs)(abs_max)
    PADDLE.op(f"fake_channel_wise_{verb}_abs_max", inputs=["X", "InScale"], outputs=outputs)(
        channel_wise
    )
    PADDLE.op(
        f"fake_{verb}_moving_average_abs_max",
        inputs=["X", "InScale", "InAccum", "InState"],
        outputs=[*outputs, "OutState", "OutAccum"],
    )(moving_average)


_define_quantizers("quantize")
_define_quantizers("quantize_dequantize")


@PADDLE.op(
    "fake_quantize_range_abs_max",
    inputs=["X", "InScale", "Iter", "InScales"],
    outputs=["Out", "OutScale", "OutScales"],
)
def fake_quantize_range_abs_max(
    x: Float,
    scale: Float,
    step: Index | None = None,
    window: Float | None = None,
    *,
    window_size: int = 10000,
    is_test: bool = False,
    levels: Levels,
) -> tuple[Array, Array, Array]:
    """Takes each element to its level. The scale is the largest magnitude of the latest batches.

    In test mode it is InScale. InScales is the last OutScales, which Paddle updates in place.
    """
    require(window_size > 0, f"window_size is {window_size}, expected at least 1")
    history = jnp.zeros(window_size, x.dtype) if window is None else window
    if is_test:
        return levels.of(x, scalar(scale, "InScale")), scale, history
    if step is None:
        raise InvalidValueError("in training it needs Iter")
    require_same_dtype(x, scale, history)
    require_shape(history, [window_size], "InScales")
    step, last = scalar(step, "Iter"), scalar(scale, "InScale")
    if window is None:
        check(step < window_size, "Iter is {}, past the first window, so it needs InScales", step)
    newest, oldest = _largest(x)[0], history[step % window_size]
    history = history.at[step % window_size].set(newest)
    remaining = jnp.where(jnp.arange(window_size) < step.clip(1), history, 0).max()
    scale = jnp.where(last < newest, newest, jnp.where(abs(oldest - last) < 1e-6, remaining, last))
    return levels.of(x, scale), lax.stop_gradient(scale[None]), lax.stop_gradient(history)


@PADDLE.op(
    "moving_average_abs_max_scale",
    inputs=["X", "InAccum", "InState"],
    outputs=["Out", "OutScale", "OutState", "OutAccum"],
)
def moving_average_abs_max_scale(
    x: Float,
    total: Float | None = None,
    count: Float | None = None,
    *,
    moving_rate: float = 0.9,
    is_test: bool = False,
) -> tuple[Array, ...]:
    """Passes X on, and in training keeps a moving average of its largest magnitude."""
    if not is_test:
        return x, *_averaged(x, total, count, moving_rate)
    scale = _largest(x) if total is None or count is None else total / count
    return x, *_unchanged(scale, total, count)


@PADDLE.op("fake_dequantize_max_abs", "dequantize_abs_max", inputs=["X", "Scale"], outputs=["Out"])
def fake_dequantize_max_abs(x: Number, scale: Float, *, max_range: float) -> Array:
    """X * Scale / max_range, in the dtype of Scale."""
    return _dequantized(x.astype(scale.dtype), [scalar(scale, "Scale")], max_range)


@PADDLE.op("fake_channel_wise_dequantize_max_abs", inputs=["X", "Scales"], outputs=["Out"])
def fake_channel_wise_dequantize_max_abs(
    x: Float,
    scales: Sequence[Float],
    *,
    quant_bits: Sequence[int] = (8,),
    quant_axis: Literal[0, 1] = 0,
    x_num_col_dims: int = 1,
) -> Array:
    """What levels stand for, by a scale for each channel along `quant_axis`.

    With two Scales, X is a product of levels, and has its channels along `x_num_col_dims`. The
    first is then the weights', and the second the one scale of the other factor.
    """
    require(len(scales) <= min(len(quant_bits), 2), "it takes one or two Scales, with their bits")
    axes = [quant_axis] if len(scales) == 1 else [max(x_num_col_dims, 1), None]
    top = math.prod(map(_highest_level, quant_bits[: len(scales)]))
    return _dequantized(x, [_along(s, x, axis) for s, axis in zip(scales, axes, strict=True)], top)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Linear(Group):
    quant_axis: Literal[-1, 0, 1] = 0
    bit_length: int = 8
    round_type: Rounding = 0
    moving_rate: float = 0.9
    is_test: bool = True
    only_observer: bool = False
    qmin: int | None = None
    qmax: int | None = None

    @property
    def bits(self) -> int:
        """Paddle 3 goes by `qmax`. Other ranges than those of signed integers are 8-bit floats."""
        if self.qmax is None:
            return self.bit_length
        bits = self.qmax.bit_length() + 1
        require(self.qmax == _highest_level(bits), f"qmax is {self.qmax}, expected 2^n - 1")
        return bits

    @property
    def axis(self) -> int | None:
        return None if self.quant_axis < 0 else self.quant_axis


_LINEAR_INPUTS = ["X", "Scale", "ZeroPoint", "InAccum", "InState"]
_LINEAR_OUTPUTS = ["Y", "OutScale", "OutState", "OutAccum"]


@PADDLE.op("quantize_linear", inputs=_LINEAR_INPUTS, outputs=_LINEAR_OUTPUTS)
def quantize_linear(
    x: Float,
    scale: Float,
    zero_point: Array | None = None,
    total: Float | None = None,
    count: Float | None = None,
    *,
    how: Linear,
) -> tuple[Array, ...]:
    """Takes each element to its level, by channel unless `quant_axis` is -1.

    In training, the scale is each channel's largest magnitude, or a moving average of X's. As in
    Paddle, ZeroPoint has no effect.
    """
    if how.is_test:
        averages = _unchanged(scale, total, count)
    elif how.axis is None:
        averages = _averaged(x, total, count, how.moving_rate)
    else:
        averages = _unchanged(_largest(x, how.axis), total, count)
    if not how.only_observer:
        levels = Levels(bit_length=how.bits, round_type=how.round_type)
        x = levels.of(x, _along(averages[0], x, how.axis))
    return x, *averages


@PADDLE.op("dequantize_linear", inputs=_LINEAR_INPUTS, outputs=_LINEAR_OUTPUTS)
def dequantize_linear(
    x: Number,
    scale: Float,
    zero_point: Array | None = None,
    total: Float | None = None,
    count: Float | None = None,
    *,
    how: Linear,
) -> tuple[Array, ...]:
    """What the levels of `quantize_linear` stand for, in the dtype of Scale."""
    if not how.only_observer:
        top = _highest_level(how.bits)
        x = _dequantized(x.astype(scale.dtype), [_along(scale, x, how.axis)], top)
    return x, *_unchanged(scale, total, count)
