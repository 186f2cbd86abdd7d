"""Arithmetic and comparisons, element by element. No op promotes dtypes."""

import functools
from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jax import lax

from opcompiler.ir.dtypes import DType, is_complex, is_floating
from opcompiler.lowering.core.checks import (
    require,
    require_broadcast,
    require_same_dtype,
    require_shape,
    require_size,
    scalar,
)
from opcompiler.lowering.core.context import check, tuned_for, types_only
from opcompiler.lowering.core.registry import Array, Flag, Number, Version, register_version
from opcompiler.lowering.ops.dialects import PADDLE
from opcompiler.lowering.ops.maths import arithmetic, kinks
from opcompiler.lowering.ops.maths.arithmetic import constant
from opcompiler.lowering.ops.paddle.conventions import on_rows

Binary = Callable[[Array, Array], Array]


def aligned(x: Array, y: Array, axis: int = -1) -> tuple[Array, Array]:
    """Broadcasts two operands, with the axes of the smaller starting at `axis` of the larger."""
    if is_complex(x.dtype) or is_complex(y.dtype):  # The one case in which Paddle promotes.
        x, y = (operand.astype(jnp.result_type(x, y)) for operand in (x, y))
    require_same_dtype(x, y)
    if 0 < axis < x.ndim == y.ndim and y.shape[-axis:] == (1,) * axis != x.shape[-axis:]:
        y = y.reshape(y.shape[:-axis])  # Paddle 1 does not count the trailing 1s of Y.
    rank, difference = max(x.ndim, y.ndim), abs(x.ndim - y.ndim)
    start = axis if axis >= 0 else difference + axis + 1

    fits = not difference or (start >= 0 and axis < rank)
    require(fits, f"axis {axis} is out of range for ranks {x.ndim} and {y.ndim}")

    def place(operand: Array) -> Array:
        if operand.ndim in (0, rank):
            return operand
        shape = (1,) * start + operand.shape + (1,) * (difference - start)
        for size in shape[rank:]:
            require_size(size, 1, f"placed from axis {axis}, a size past the last axis")
        return operand.reshape(shape[:rank])

    x, y = place(x), place(y)
    require_broadcast(x.shape, y.shape)
    return x, y


def number(attribute: float, tensor: Array | None, slot: str, dtype: DType) -> Array:
    """A number that may come as an attribute, or as a tensor that gets no gradient."""
    if tensor is None:
        return constant(attribute, dtype)
    return lax.stop_gradient(scalar(tensor, slot)).astype(dtype)


def _binary(op_type: str) -> Callable[[Binary], Binary]:
    """Registers a function of two operands that are already aligned."""

    def register(function: Binary) -> Binary:
        def lowering(x: Array, y: Array, *, axis: int = -1) -> Array:
            return function(*aligned(x, y, axis))

        lowering.__doc__ = function.__doc__
        PADDLE.op(op_type, inputs=["X", "Y"], outputs=["Out"])(lowering)
        return function

    return register


@_binary("elementwise_add")
def add(x: Array, y: Array) -> Array:
    """X + Y. In elementwise ops, `axis` is where the smaller operand's axes start in the larger."""
    return x + y


@_binary("elementwise_sub")
def subtract(x: Array, y: Array) -> Array:
    """X - Y."""
    return arithmetic.subtract(x, y)


@_binary("elementwise_mul")
def multiply(x: Array, y: Array) -> Array:
    """X * Y."""
    return x * y


@_binary("elementwise_div")
def divide(x: Array, y: Array) -> Array:
    """X / Y. Integers truncate toward zero."""
    return arithmetic.divide(x, y)


@_binary("elementwise_floordiv")
def floor_divide(x: Array, y: Array) -> Array:
    """X / Y, rounded down."""
    if not is_floating(x.dtype):
        return x // arithmetic.divisor(y)
    x, y = lax.stop_gradient((x, y))
    rest = jnp.fmod(x, y)  # As in NumPy, what is divided is a multiple of Y.
    whole = arithmetic.divide(x - rest, y)
    return lax.round(whole - ((rest != 0) & (jnp.sign(rest) != jnp.sign(y))))


@_binary("elementwise_mod")
def remainder(x: Array, y: Array) -> Array:
    """The remainder of X / Y, with the sign of Y."""
    return arithmetic.remainder(x, y)


@_binary("elementwise_pow")
def power(x: Array, y: Array) -> Array:
    """X to the power Y."""
    if is_floating(x.dtype):
        return x**y
    return jnp.where((y < 0) & (jnp.abs(x) != 1), 0, x ** jnp.abs(y))


@_binary("elementwise_max")
def maximum(x: Array, y: Array) -> Array:
    """The larger of X and Y. On a tie, Y gets the gradient."""
    return jnp.where((x > y) | (x != x), x, y)


@_binary("elementwise_min")
def minimum(x: Array, y: Array) -> Array:
    """The smaller of X and Y. On a tie, Y gets the gradient."""
    return jnp.where((x < y) | (x != x), x, y)


@_binary("elementwise_fmax")
def maximum_of_numbers(x: Array, y: Array) -> Array:
    """The larger of X and Y, or the one that is not NaN. On a tie, X gets the gradient."""
    return jnp.where((x >= y) | (y != y), x, y)


@_binary("elementwise_fmin")
def minimum_of_numbers(x: Array, y: Array) -> Array:
    """The smaller of X and Y, or the one that is not NaN. On a tie, X gets the gradient."""
    return jnp.where((x <= y) | (y != y), x, y)


@_binary("less_than")
def less_than(x: Array, y: Array) -> Array:
    """X < Y."""
    return x < y


@_binary("less_equal")
def less_equal(x: Array, y: Array) -> Array:
    """X <= Y."""
    return x <= y


@_binary("greater_than")
def greater_than(x: Array, y: Array) -> Array:
    """X > Y."""
    return x > y


@_binary("greater_equal")
def greater_equal(x: Array, y: Array) -> Array:
    """X >= Y."""
    return x >= y


@register_version("equal", "1.8", "3.3")
@PADDLE.op("equal", inputs=["X", "Y"], outputs=["Out"])
def equal(x: Array, y: Array, *, axis: int = -1, paddle_version: Version = "2.6") -> Array:
    """X == Y. Floats less than 1e-8 apart are equal.

    In Paddle 3 that is 1e-15. In Paddle 1, two infinities are not equal.
    """
    x, y = aligned(x, y, axis)
    if not is_floating(x.dtype):
        return x == y
    if paddle_version == "1.8":
        return jnp.abs(arithmetic.subtract(x, y)) < 1e-8
    return (x == y) | (jnp.abs(x - y) < (1e-15 if paddle_version == "3.3" else 1e-8))


@register_version("not_equal", "1.8", "3.3")
@PADDLE.op("not_equal", inputs=["X", "Y"], outputs=["Out"])
def not_equal(x: Array, y: Array, *, axis: int = -1, paddle_version: Version = "2.6") -> Array:
    """The opposite of `equal`."""
    return ~equal(x, y, axis=axis, paddle_version=paddle_version)


@PADDLE.op(
    "scale",
    inputs=["X", "ScaleTensor"],
    outputs=["Out"],
    on_rows=on_rows(lambda attrs: not attrs.get("bias")),
)
def scale_and_shift(
    x: Number,
    scale_tensor: Number | None = None,
    *,
    scale: float = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
) -> Array:
    """X * scale + bias, or (X + bias) * scale. For integers, both are truncated first."""
    factor, shift = number(scale, scale_tensor, "ScaleTensor", x.dtype), constant(bias, x.dtype)
    shift = arithmetic.opaque(shift) if types_only() or bias else shift

    def times_factor(y: Array) -> Array:
        if not tuned_for("cpu") or scale == 1:
            return y * factor
        # XLA compiles a loop again for each constant in it. A gradient has few and long loops,
        # which more operands would slow down.
        return kinks.with_gradient_of(y * factor, y * arithmetic.opaque(factor))

    return times_factor(x) + shift if bias_after_scale else times_factor(x + shift)


@PADDLE.op("increment", inputs=["X"], outputs=["Out"])
def increment(x: Number, *, step: float = 1.0) -> Array:
    """X + step, for an X of one element."""
    require_size(x.size, 1, "the number of elements of X")
    return x + constant(step, x.dtype)


@PADDLE.op(
    "clip",
    inputs=["X", "Min", "Max"],
    outputs=["Out"],
    on_rows=on_rows(lambda attrs: attrs.get("min", 1) <= 0 <= attrs.get("max", -1)),
)
def clip(
    x: Number,
    min_tensor: Number | None = None,
    max_tensor: Number | None = None,
    *,
    min: float,
    max: float,
) -> Array:
    """X within [min, max]. The gradient on a bound is 0."""
    low = constant(min, x.dtype) if min_tensor is None else scalar(min_tensor, "Min")
    high = constant(max, x.dtype) if max_tensor is None else scalar(max_tensor, "Max")
    if min_tensor is None and max_tensor is None:
        require(min <= max, f"max is {max}, expected at least min, which is {min}")
    else:
        check(low <= high, "Max is below Min")
    return kinks.clip(x, low.astype(x.dtype), high.astype(x.dtype))


@PADDLE.op("where", inputs=["Condition", "X", "Y"], outputs=["Out"])
def where(condition: Flag, x: Array, y: Array) -> Array:
    """X where Condition holds, and Y elsewhere. All three have one shape."""
    require_same_dtype(x, y)
    require_shape(x, condition.shape, "X")
    require_shape(y, condition.shape, "Y")
    return jnp.where(condition, x, y)


@PADDLE.op("sum", inputs=["X"], outputs=["Out"])
def add_all(xs: Sequence[Number]) -> Array:
    """The sum of tensors of one shape."""
    require_same_dtype(*xs)
    for index, x in enumerate(xs):
        require_shape(x, xs[0].shape, f"X[{index}]")
    return functools.reduce(jnp.add, xs)


@PADDLE.op("cast", inputs=["X"], outputs=["Out"], ignores=["in_dtype"])
def cast(x: Array, *, out_dtype: DType) -> Array:
    """X as another dtype. Floats truncate toward zero, and narrow integers wrap."""
    return arithmetic.convert(x, out_dtype)


@PADDLE.op("assign", inputs=["X"], outputs=["Out"])
def assign(x: Array) -> Array:
    """A copy of X."""
    return x
