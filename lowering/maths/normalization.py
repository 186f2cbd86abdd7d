"""Standardising by a mean and a variance. Half-precision input is worked on in float32."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike


def _widened(x: Array) -> Array:
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def moments(x: Array, axes: Sequence[int]) -> tuple[Array, Array]:
    """The mean and the biased variance over `axes`, which are kept."""
    x = _widened(x)
    mean = x.mean(axes, keepdims=True)
    return mean, jnp.square(x - mean).mean(axes, keepdims=True)


def normalize(
    x: Array,
    mean: Array,
    variance: Array,
    epsilon: ArrayLike,
    scale: Array | None,
    bias: Array | None,
) -> Array:
    """(x - mean) / sqrt(variance + epsilon) * scale + bias, where all broadcast against `x`."""
    factor = lax.rsqrt(variance + epsilon)
    y = (_widened(x) - mean) * (factor if scale is None else factor * scale)
    return (y if bias is None else y + bias).astype(x.dtype)
