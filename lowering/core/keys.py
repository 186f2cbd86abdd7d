"""Random keys. They are Philox, which a CPU compiles and runs much faster than Threefry."""

from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from opcompiler.lowering.core.host import on_the_host

RANDOM_STATE = "@random"
"""The entry of a scope from which random ops draw, and which each such run advances."""

_GENERATOR = "philox4x32"


@jax.jit
def _hashed(seed: ArrayLike) -> jax.Array:
    return jax.random.key_data(jax.random.key(seed, impl=_GENERATOR))


def from_seed(seed: ArrayLike) -> jax.Array:
    # A caller's jit lowers outside 64-bit mode, where hashing a 64-bit seed would go wrong.
    with jax.ensure_compile_time_eval(), on_the_host():
        data = _hashed(np.int64(seed) if isinstance(seed, int) else seed)
    words: Any = data if isinstance(data, jax.core.Tracer) else np.asarray(data)
    key: jax.Array = jax.random.wrap_key_data(words, impl=_GENERATOR)
    return key


def placeholder() -> jax.Array:
    """A key for a trace whose numbers are not used. Unlike a seed, it needs no hashing."""
    with on_the_host():
        data = jax.device_put(np.zeros(2, np.uint32))
        key: jax.Array = jax.random.wrap_key_data(data, impl=_GENERATOR)
    return key


def advance(state: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A key to draw from, and the state that follows. A state is two uint32."""
    key, following = jax.random.split(jax.random.wrap_key_data(state, impl=_GENERATOR))
    return key, jax.random.key_data(following)


def numbered(key: jax.Array, number: int) -> jax.Array:
    """One of many keys. Philox gives an independent stream for each, so none needs hashing."""
    data = jax.random.key_data(key) ^ np.array([0, number], np.uint32)
    wrapped: jax.Array = jax.random.wrap_key_data(data, impl=_GENERATOR)
    return wrapped
