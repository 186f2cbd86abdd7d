"""Sums and quotients that round as the source frameworks' do, whatever XLA would rearrange."""

import jax.numpy as jnp
from jax import Array, lax

from opcompiler.ir.dtypes import is_floating
from opcompiler.lowering.context import check, types_only
from opcompiler.lowering.maths.kinks import with_gradient_of


def opaque(x: Array) -> Array:
    """Hides a float scalar from XLA, which would sum the constants of `1 - p + 1e-7` first."""
    if x.ndim == 0 and is_floating(x.dtype) and not types_only():
        x = lax.optimization_barrier(x)
    return x


def divisor(y: Array) -> Array:
    """`y`. The run raises if it holds an integer 0."""
    if not is_floating(y.dtype):
        check(y != 0, "integer division by zero")
    return y


def divide(x: Array, y: Array) -> Array:
    """x / y. Integers truncate toward zero."""
    if is_floating(x.dtype):
        # XLA multiplies by the rounded reciprocal of a constant or broadcast divisor, and 41 / 41
        # then falls short of 1. A divisor that hangs on x is neither. The gradient does without
        # it, so that it need not wait for the value of x.
        return with_gradient_of(x / y, x / jnp.where(jnp.isnan(x), x, y))
    return lax.div(*jnp.broadcast_arrays(x, divisor(y)))
