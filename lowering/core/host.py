"""Keeps work that belongs to no device off the first card, where JAX would do it."""

import contextlib
from typing import Any

import jax


def host_device() -> Any:
    """The CPU, unless JAX_PLATFORMS leaves it out."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return jax.local_devices()[0]


def on_the_host() -> contextlib.AbstractContextManager[None]:
    """Arrays that are made inside are in the host's memory, and move to wherever they are used."""
    context: contextlib.AbstractContextManager[None] = jax.default_device(host_device())
    return context
