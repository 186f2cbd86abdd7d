"""Arithmetic, comparison and logic between tensors. Dtypes never promote."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jax import lax

from opcompiler.lowering.core.attributes import Group
from opcompiler.lowering.core.checks import (
    is_free,
    require,
    require_alike,
    require_broadcast,
    require_same_dtype,
    require_shape,
    require_size,
    scalar,
)
from opcompiler.lowering.core.context import types_only
from opcompiler.lowering.core.registry import Array, Flag, Float, Index, Number
from opcompiler.lowering.ops.caffe2.conventions import Order, data_type
from opcompiler.lowering.ops.dialects import CAFFE2
from opcompiler.lowering.ops.maths.arithmetic import constant, convert, divide, subtract
from opcompiler.lowering.ops.maths.kinks import with_gradient_of


@dataclasses.dataclass(frozen=True, kw_only=True)
class Broadcasting(Group):
    """NumPy's rule, or with `broadcast` the older one, which lays B along A from `axis` on."""

    broadcast: bool = False
    axis: int = -1
    axis_str: str = ""
    order: Order = "NCHW"

    def aligned(self, a: Array, b: Array) -> Array:
        """`b`, in a shape that NumPy's rule broadcasts against `a`."""
        require_same_dtype(a, b)
        if not self.broadcast:
            require(self.axis == -1 and not self.axis_str, "axis and axis_str need broadcast=1")
            require_broadcast(a.shape, b.shape)
            return b
        if b.size == 1 or (types_only() and is_free(b.size)):
            return b.reshape(()) if b.size == 1 else jnp.zeros((), b.dtype)
        require(b.ndim <= a.ndim, f"with broadcast=1, B cannot have more than A's {a.ndim} axes")
        sized = [axis for axis, size in enumerate(b.shape) if size != 1]
        start, shape = self._start(a.ndim - b.ndim), [1] * a.ndim
        require(0 <= start < a.ndim - sized[-1], f"B does not fit in A from axis {start} on")
        for axis in range(sized[0], sized[-1] + 1):
            require_size(b.shape[axis], a.shape[start + axis], f"axis {axis} of B")
            shape[start + axis] = b.shape[axis]
        return b.reshape(shape)

    def _start(self, default: int) -> int:
        if not self.axis_str:
            return default if self.axis == -1 else self.axis
        require(self.axis == -1, "give either axis or axis_str, not both")
        require(self.axis_str in tuple(self.order), f"axis_str must be a letter of {self.order}")
        return self.order.index(self.axis_str)


def _define(name: str, kind: object, function: Callable[..., Array], summary: str) -> None:
    def lowering(a: Array, b: Array, *, rule: Broadcasting) -> Array:
        return function(a, rule.aligned(a, b))

    lowering.__doc__ = summary
    lowering.__annotations__.update(a=kind, b=kind)
    CAFFE2.op(name, inputs=["A", "B"], outputs=["C"])(lowering)


_define("Add", Number, jnp.add, "A + B.")
_define("Sub", Number, subtract, "A - B.")
_define("Mul", Number, jnp.multiply, "A * B.")
_define("Div", Number, divide, "A / B. Integers round towards 0.")
_define("EQ", Array, jnp.equal, "A == B.")
_define("NE", Array, jnp.not_equal, "A != B.")
_define("LT", Array, jnp.less, "A < B.")
_define("LE", Array, jnp.less_equal, "A <= B.")
_define("GT", Array, jnp.greater, "A > B.")
_define("GE", Array, jnp.greater_equal, "A >= B.")
_define("And", Flag, jnp.logical_and, "Whether both flags are set.")
_define("Or", Flag, jnp.logical_or, "Whether either flag is set.")
_define("Xor", Flag, jnp.logical_xor, "Whether just one of the flags is set.")


@CAFFE2.op("Pow", inputs=["X", "Exponent"])
def power(
    x: Float, powers: Float | None = None, *, exponent: float | None = None, rule: Broadcasting
) -> Array:
    """X to a power, which is either a second input or the argument `exponent`."""
    if powers is None and exponent is not None:
        return x ** int(exponent) if exponent in range(3) else x ** constant(exponent, x.dtype)
    require(powers is not None and exponent is None, "give either a second input or exponent")
    assert powers is not None
    if not rule.broadcast:
        require_alike(x, powers)
    return x ** rule.aligned(x, powers)


@CAFFE2.op("Mod")
def modulo(x: Index, *, divisor: int, sign_follow_divisor: bool = False) -> Array:
    """The remainder of X / divisor. It has the sign of X, unless `sign_follow_divisor`."""
    require(divisor != 0, "divisor cannot be 0")
    return (jnp.mod if sign_follow_divisor else jnp.fmod)(x, jnp.asarray(divisor, x.dtype))


@CAFFE2.op("Sum")
def total(xs: Sequence[Number]) -> Array:
    """The sum of tensors of one shape."""
    require_alike(*xs)
    return functools.reduce(jnp.add, xs)


@CAFFE2.op("Mean")
def mean(xs: Sequence[Float]) -> Array:
    """The mean of tensors of one shape."""
    return total(xs) / len(xs)


def _extreme(xs: Sequence[Array], pick: Callable[[Array, Array], Array]) -> Array:
    require_alike(*xs)
    result = functools.reduce(pick, xs)
    return with_gradient_of(total([jnp.where(x == result, x, 0) for x in xs]), result)


@CAFFE2.op("Max")
def maximum(xs: Sequence[Number]) -> Array:
    """The elementwise maximum of tensors of one shape. Each tie gets the whole gradient."""
    return _extreme(xs, jnp.maximum)


@CAFFE2.op("Min")
def minimum(xs: Sequence[Number]) -> Array:
    """The elementwise minimum of tensors of one shape. Each tie gets the whole gradient."""
    return _extreme(xs, jnp.minimum)


@CAFFE2.op("WeightedSum")
def weighted_sum(pairs: Sequence[Float], *, grad_on_w: bool = False) -> Array:
    """X0 * w0 + X1 * w1 + ..., given in that order. Weights get a gradient only by `grad_on_w`."""
    require(len(pairs) % 2 == 0, f"expected a weight after each tensor, got {len(pairs)} inputs")
    require_same_dtype(*pairs)
    weights = [scalar(w if grad_on_w else lax.stop_gradient(w), "a weight") for w in pairs[1::2]]
    return total(list(map(jnp.multiply, pairs[::2], weights)))


@CAFFE2.op("Where", inputs=["Condition", "A", "B"], outputs=["C"])
def where(condition: Flag, a: Array, b: Array, *, broadcast_on_rows: bool = False) -> Array:
    """A where Condition holds, and B elsewhere. With `broadcast_on_rows` it picks whole rows."""
    require_same_dtype(a, b)
    require_shape(b, a.shape, "B")
    require_shape(condition, a.shape[:1] if broadcast_on_rows else a.shape, "Condition")
    return jnp.where(jnp.expand_dims(condition, range(condition.ndim, a.ndim)), a, b)


@CAFFE2.op("Cast", ignores=["from_type"])
def cast(x: Array, *, to: int | str = 1) -> Array:
    """X as the type `to`, a code or a name. Floats round towards 0, and integers wrap."""
    return convert(x, data_type(to))


@CAFFE2.op("StopGradient")
def stop_gradient(x: Array) -> Array:
    """X, through which no gradient flows."""
    return lax.stop_gradient(x)


@CAFFE2.op("Copy")
@CAFFE2.op("Alias")
@CAFFE2.op("AliasWithName", ignores=["is_backward"])
@CAFFE2.op("CopyCPUToGPU")
@CAFFE2.op("CopyGPUToCPU")
@CAFFE2.op("CopyFromCPUInput")
@CAFFE2.op("EnsureCPUOutput")
@CAFFE2.op("EnsureDense")
def copy(x: Array) -> Array:
    """The value that X has now. A program runs on one device, so nothing moves."""
    return x
