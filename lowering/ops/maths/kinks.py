"""Functions whose gradient at a tie or a kink is not the one that JAX would pick."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from opcompiler.ir.dtypes import is_inexact


@jax.custom_jvp
def _first_with_tangent_of_second(value: Array, surrogate: Array) -> Array:
    return value


@_first_with_tangent_of_second.defjvp
def _(primals: Any, tangents: Any) -> tuple[Array, Array]:
    return _first_with_tangent_of_second(*primals), tangents[1]


def with_gradient_of(surrogate: Array, value: Array) -> Array:
    """`value`, but with the derivatives of `surrogate`, to every order.

    The surrogate's own value is never used, so XLA does not compute it.
    """
    if not is_inexact(value.dtype):
        return value
    result: Array = _first_with_tangent_of_second(lax.stop_gradient(value), surrogate)
    return result


def absolute(x: Array) -> Array:
    """|x|, with gradient 0 at 0."""
    return with_gradient_of(x * jnp.sign(x), jnp.abs(x))


def sign(x: Array) -> Array:
    """-1, 0 or 1, and 0 for NaN."""
    return jnp.where(x == x, jnp.sign(x), 0)


@jax.custom_jvp
def _clipped(x: Array, low: ArrayLike, high: ArrayLike) -> Array:
    return jnp.clip(x, low, high)


@_clipped.defjvp
def _(primals: Any, tangents: Any) -> tuple[Array, Array]:
    x, low, high = primals
    return _clipped(*primals), jnp.where((low < x) & (x < high), tangents[0], 0)


def clip(x: Array, low: ArrayLike, high: ArrayLike) -> Array:
    """`x` within bounds, with gradient 0 on a bound."""
    result: Array = _clipped(x, low, high)
    return result


def root(x: Array) -> Array:
    """The square root, with gradient 0 at 0."""
    return jnp.where(x == 0, 0, jnp.sqrt(jnp.where(x == 0, 1, x)))


def shared_by_ties(x: Array, extreme: Array, axes: Sequence[int]) -> Array:
    """`extreme`, a maximum or minimum of `x` with `axes` kept; each tie gets its whole gradient."""
    return with_gradient_of(jnp.where(x == extreme, x, 0).sum(axes, keepdims=True), extreme)
