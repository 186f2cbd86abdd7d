"""What ops meant in Paddle 1.8, where that is another computation than today's.

An op that differs only in a detail takes `paddle_version` itself.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax

from opcompiler.ir.dtypes import DType, is_floating
from opcompiler.lowering.core.registry import Array, Float, Index, Number, register_version
from opcompiler.lowering.ops.maths import arithmetic
from opcompiler.lowering.ops.maths.arithmetic import constant
from opcompiler.lowering.ops.maths.kinks import with_gradient_of
from opcompiler.lowering.ops.paddle import activations, gathering, reductions, unary_maths
from opcompiler.lowering.ops.paddle.conventions import Ints, chosen_axis
from opcompiler.lowering.ops.paddle.elementwise import aligned


@register_version("elementwise_floordiv", "1.8", "2.0")
def quotient(x: Array, y: Array, *, axis: int = -1) -> Array:
    """X / Y, rounded toward zero."""
    result = arithmetic.divide(*aligned(x, y, axis))
    return jnp.trunc(result) if is_floating(x.dtype) else result


@register_version("elementwise_mod", "1.8")
def remainder(x: Array, y: Array, *, axis: int = -1) -> Array:
    """The remainder of X / Y: with the sign of X for integers, and of Y for floats."""
    x, y = aligned(x, y, axis)
    rest = arithmetic.remainder(x, y, truncated=not is_floating(x.dtype))
    if not is_floating(x.dtype) or arithmetic.widest_float() != "float64":
        return rest
    wide = y.astype(jnp.float64)  # Paddle's sum rounds a remainder that is far smaller than Y.
    return with_gradient_of(rest, jnp.fmod(wide + jnp.fmod(x, y), wide).astype(x.dtype))


@register_version("exp", "1.8")
def exp(x: Number) -> Array:
    """e to the power X, in the dtype of X."""
    return unary_maths.exp(x).astype(x.dtype)


@register_version("leaky_relu", "1.8")
def leaky_relu(x: Float, *, alpha: float = 0.02) -> Array:
    """max(X, alpha * X). The slope is taken to be 1 where that is positive, and else `alpha`."""
    scaled = x * constant(alpha, x.dtype)
    result = jnp.maximum(x, scaled)
    return with_gradient_of(jnp.where(result > 0, x, scaled), result)


@register_version("hard_shrink", "1.8")
def hard_shrink(x: Float, *, threshold: float = 0.5) -> Array:
    """X for each of X < -threshold and X > threshold. With a negative one, both can hold."""
    bound = constant(threshold, x.dtype)
    return x * ((x < -bound).astype(x.dtype) + (x > bound))


@register_version("mish", "1.8")
def mish(x: Float, *, threshold: float = 20.0) -> Array:
    """X * tanh(softplus(X)), where softplus is exp below -threshold. Without one, it is exact."""
    limit = threshold if threshold > 0 else jnp.inf
    is_low = x < -constant(limit, x.dtype)
    soft = jnp.exp(jnp.where(is_low, x, 0))
    slope = lax.stop_gradient(-jnp.expm1(-soft))
    tail = x * jnp.tanh(with_gradient_of(x * slope, soft))
    return jnp.where(is_low, tail, activations.mish(x, threshold=limit))


@register_version("gather", "1.8", "2.0")
def gather(
    x: Array,
    index: Index,
    axis_tensor: Index | None = None,
    *,
    axis: int = 0,
    overwrite: bool = True,
) -> Array:
    """`gather`. With `overwrite`, a row that is taken twice gets only the later gradient."""
    taken = gathering.gather(x, index, axis_tensor, axis=axis)
    if not overwrite or not index.ndim or chosen_axis(axis, axis_tensor, x.ndim) or x.shape[0] == 0:
        return taken
    rows, turns = index.ravel(), jnp.arange(index.shape[0])
    is_last = jnp.zeros(x.shape[0], turns.dtype).at[rows].max(turns)[rows] == turns
    kept = jnp.where(jnp.expand_dims(is_last, range(1, x.ndim)), taken, jnp.zeros_like(taken))
    return with_gradient_of(kept, taken)


def _register_reduction(op_type: str, reduce: Callable[..., Array]) -> None:
    @register_version(op_type, "1.8")
    def reduction(
        x: Array,
        *,
        dim: Ints = (0,),
        keep_dim: bool = False,
        reduce_all: bool = False,
        out_dtype: DType | None = None,
    ) -> Array:
        """It works in `out_dtype`, or else in the dtype of X."""
        x = x if out_dtype is None else arithmetic.convert(x, out_dtype)
        result = reduce(x, dim=dim, keep_dim=keep_dim, reduce_all=reduce_all)
        return result if x.dtype == "bool" else result.astype(x.dtype)


for _name in (*(f"reduce_{x}" for x in ("sum", "mean", "max", "min", "prod")), "frobenius_norm"):
    _register_reduction(_name, getattr(reductions, _name))
