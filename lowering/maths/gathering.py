"""Reading by index. A negative or too large index makes the run raise."""

import jax.numpy as jnp
from jax import Array

from opcompiler.lowering.checks import checked_indices


def gather(x: Array, indices: Array, axis: int, name: str) -> Array:
    """`x` with `axis` replaced by the axes of `indices`, which errors call `name`."""
    axis %= x.ndim
    indices = checked_indices(indices, x.shape[axis], name)
    if x.shape[axis] == 0:  # There is nothing to read, and any index has failed the check.
        return jnp.zeros((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), x.dtype)
    return jnp.take(x, indices, axis, mode="clip")
