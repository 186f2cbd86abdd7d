"""Resizing along one axis at a time."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from opcompiler.lowering.checks import Size, is_free


def nearest(x: Array, axis: int, size: Size, step: Array | np.float32, offset: float) -> Array:
    """Element i of the result is element floor(i * step + offset) of `x`, computed in float32."""
    if isinstance(step, Array) or is_free(size):
        positions = jnp.arange(size, dtype=jnp.int32).astype(jnp.float32) * step + offset
        return jnp.take(x, positions.astype(jnp.int32), axis, mode="clip")
    picks = (np.arange(size, dtype=np.float32) * step + np.float32(offset)).astype(np.int32)
    times = 0 if is_free(x.shape[axis]) else size // x.shape[axis]
    if times and np.array_equal(picks, np.arange(x.shape[axis]).repeat(times)):
        return jnp.repeat(x, times, axis)  # A broadcast, which fuses where a gather would not.
    return jnp.take(x, picks, axis, mode="clip")
