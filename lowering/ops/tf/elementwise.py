"""Arithmetic, comparisons and choices, element by element. No op promotes dtypes."""

import functools
from collections.abc import Callable, Sequence
from typing import Literal

import jax.numpy as jnp
from jax import lax

from opcompiler.ir.dtypes import DType, is_floating, is_inexact
from opcompiler.lowering.core.checks import (
    is_free,
    require,
    require_alike,
    require_broadcast,
    require_same_dtype,
    require_shape,
)
from opcompiler.lowering.core.context import check
from opcompiler.lowering.core.registry import Array, Flag, Float, Number
from opcompiler.lowering.ops.dialects import TF
from opcompiler.lowering.ops.maths import arithmetic
from opcompiler.lowering.ops.tf.conventions import along

Binary = Callable[[Array, Array], Array]


def _binary(*names: str) -> Callable[[Binary], Binary]:
    """Registers a function of two operands that share a dtype and broadcast."""

    def register(function: Binary) -> Binary:
        @functools.wraps(function)
        def lowering(x: Array, y: Array) -> Array:
            _require_operands(x, y)
            return function(x, y)

        TF.op(*names)(lowering)
        return function

    return register


def _require_operands(x: Array, y: Array) -> None:
    require_same_dtype(x, y)
    require_broadcast(x.shape, y.shape)


@_binary("Add", "AddV2")
def add(x: Number, y: Number) -> Array:
    """x + y."""
    return arithmetic.opaque(x) + arithmetic.opaque(y)


@_binary("Sub")
def subtract(x: Number, y: Number) -> Array:
    """x - y."""
    return arithmetic.subtract(arithmetic.opaque(x), arithmetic.opaque(y))


@_binary("Mul")
def multiply(x: Number, y: Number) -> Array:
    """x * y."""
    return x * y


@_binary("MulNoNan")
def multiply_no_nan(x: Float, y: Float) -> Array:
    """x * y, but 0 where y is 0, whatever x is."""
    return jnp.where((y == 0) & ~jnp.isfinite(x), 0, x) * y


@_binary("Div", "RealDiv", "TruncateDiv")
def divide(x: Number, y: Number) -> Array:
    """x / y. Integers truncate toward zero."""
    return arithmetic.divide(x, y)


@_binary("DivNoNan")
def divide_no_nan(x: Float, y: Float) -> Array:
    """x / y, but 0 where y is 0."""
    return jnp.where(y == 0, 0, divide(x, jnp.where(y == 0, 1, y)))


@_binary("FloorDiv")
def floor_divide(x: Number, y: Number) -> Array:
    """x / y, rounded down."""
    return jnp.floor(divide(x, y)) if is_floating(x.dtype) else x // arithmetic.divisor(y)


@_binary("FloorMod")
def floor_remainder(x: Number, y: Number) -> Array:
    """The remainder of x / y, with the sign of y."""
    return arithmetic.remainder(x, y)


@_binary("Mod", "TruncateMod")
def remainder(x: Number, y: Number) -> Array:
    """The remainder of x / y, with the sign of x."""
    return arithmetic.remainder(x, y, truncated=True)


@_binary("Pow")
def power(x: Number, y: Number) -> Array:
    """x to the power y. y has a gradient only where x is positive."""
    if is_floating(x.dtype):
        return x ** jnp.where(x > 0, y, lax.stop_gradient(y))
    check(y >= 0, "an integer cannot be raised to a negative power")
    return x**y


@_binary("SquaredDifference")
def squared_difference(x: Number, y: Number) -> Array:
    """(x - y) squared."""
    return jnp.square(subtract(x, y))


@_binary("Maximum")
def maximum(x: Number, y: Number) -> Array:
    """The larger of x and y. On a tie, x gets the gradient."""
    return jnp.where((x >= y) | (x != x), x, y)


@_binary("Minimum")
def minimum(x: Number, y: Number) -> Array:
    """The smaller of x and y. On a tie, x gets the gradient."""
    return jnp.where((x <= y) | (x != x), x, y)


@_binary("Atan2")
def angle(x: Float, y: Float) -> Array:
    """The angle whose tangent is x / y, in (-pi, pi]."""
    return jnp.arctan2(x, y)


@_binary("Xlogy")
def times_log(x: Float, y: Float) -> Array:
    """x * log(y), but 0 where x is 0."""
    return x * jnp.log(jnp.where(x == 0, 1, y))


@_binary("Less")
def less(x: Number, y: Number) -> Array:
    """x < y."""
    return x < y


@_binary("LessEqual")
def less_equal(x: Number, y: Number) -> Array:
    """x <= y."""
    return x <= y


@_binary("Greater")
def greater(x: Number, y: Number) -> Array:
    """x > y."""
    return x > y


@_binary("GreaterEqual")
def greater_equal(x: Number, y: Number) -> Array:
    """x >= y."""
    return x >= y


@TF.op("Equal")
def equal(x: Array, y: Array, *, incompatible_shape_error: bool = True) -> Array:
    """x == y. Without `incompatible_shape_error`, shapes that do not broadcast give False."""
    pairs = zip(reversed(x.shape), reversed(y.shape), strict=False)
    if not incompatible_shape_error and any(len({m, n} - {1}) > 1 for m, n in pairs):
        require(not any(map(is_free, x.shape + y.shape)), "the rank depends on a free size")
        return jnp.array(False)
    _require_operands(x, y)
    return x == y


@TF.op("NotEqual")
def not_equal(x: Array, y: Array, *, incompatible_shape_error: bool = True) -> Array:
    """The opposite of `tf.Equal`."""
    return ~equal(x, y, incompatible_shape_error=incompatible_shape_error)


@_binary("LogicalAnd")
def logical_and(x: Flag, y: Flag) -> Array:
    """x and y."""
    return x & y


@_binary("LogicalOr")
def logical_or(x: Flag, y: Flag) -> Array:
    """x or y."""
    return x | y


@TF.op("LogicalNot")
def logical_not(x: Flag) -> Array:
    """Not x."""
    return ~x


@TF.op("AddN", "AccumulateNV2", ignores=["shape"])
def add_all(inputs: Sequence[Number]) -> Array:
    """The sum of tensors of one shape."""
    require_alike(*inputs)
    return functools.reduce(jnp.add, inputs)


@TF.op("ClipByValue")
def clip(x: Number, low: Number, high: Number) -> Array:
    """x within bounds, which are scalars or have its shape. On a bound, x gets the gradient."""
    require_same_dtype(x, low, high)
    for name, bound in {"low": low, "high": high}.items():
        require_shape(bound, x.shape if bound.ndim else (), name)
    return maximum(minimum(x, high), low)


@TF.op("Select")
def select(condition: Flag, x: Array, y: Array) -> Array:
    """x where the condition holds, and y elsewhere. A vector picks rows, and a scalar picks all."""
    require_same_dtype(x, y)
    require_shape(y, x.shape, "y")
    if condition.ndim == 1 and x.ndim > 1:
        require_shape(condition, x.shape[:1], "condition")
        condition = condition.reshape(along(0, x.ndim, x.shape[0]))
    elif condition.ndim:
        require_shape(condition, x.shape, "condition")
    return jnp.where(condition, x, y)


@TF.op("SelectV2")
def select_broadcasting(condition: Flag, x: Array, y: Array) -> Array:
    """x where the condition holds, and y elsewhere. All three broadcast."""
    _require_operands(x, y)
    require_broadcast(condition.shape, jnp.broadcast_shapes(x.shape, y.shape))
    return jnp.where(condition, x, y)


@TF.op("Cast")
def cast(x: Array, *, DstT: DType, Truncate: Literal[False] = False) -> Array:
    """x as another dtype. Floats truncate toward zero, and narrow integers wrap."""
    return arithmetic.convert(x, DstT)


@TF.op("StopGradient")
def stop_gradient(x: Array) -> Array:
    """x, with no gradient."""
    return lax.stop_gradient(x) if is_inexact(x.dtype) else x


@TF.op("PreventGradient", ignores=["message"])
def prevent_gradient(x: Array) -> Array:
    """x, with no gradient, where TensorFlow refuses to differentiate."""
    return stop_gradient(x)


@TF.op("Snapshot")
def snapshot(x: Array) -> Array:
    """A copy of x."""
    return x


@TF.op("IdentityN")
def identities(inputs: Sequence[Array]) -> list[Array]:
    """A copy of each input."""
    return list(inputs)


@TF.op("CheckNumerics")
def check_numerics(x: Float, *, message: str) -> Array:
    """x. The run raises with `message` if it holds a NaN or an infinity."""
    check(~jnp.isnan(x), f"{message}: the tensor holds NaN")
    check(~jnp.isinf(x), f"{message}: the tensor holds an infinity")
    return x
