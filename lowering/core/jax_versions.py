"""What differs between the versions of JAX that we support. No other module asks which it has."""

import contextlib
import copyreg
import functools
import threading
from collections.abc import Iterator
from typing import Any

import jax
from jax.experimental.layout import Layout
from jax.experimental.topologies import TopologyDescription

_switching = threading.RLock()


def partitioning() -> contextlib.AbstractContextManager[None]:
    """Surrounds compiling for a mesh.

    Before JAX 0.12.1, Shardy fails on the wide products in Philox, and the older partitioner does
    not.
    """
    if jax.__version_info__ >= (0, 12, 1):
        return contextlib.nullcontext()
    return _switched("jax_use_shardy_partitioner", False)


def embedded_constants() -> contextlib.AbstractContextManager[None]:
    """Surrounds tracing and lowering a module that is to stand alone.

    JAX 0.12 makes each large constant a parameter, whose value only JAX knows.
    """
    return _switched("jax_embedded_constants_max_bytes", 2**31 - 1)


@contextlib.contextmanager
def _switched(option: str, value: object) -> Iterator[None]:
    """JAX has only a global switch for these options."""
    with _switching:
        before = jax.config.values[option]
        jax.config.update(option, value)
        try:
            yield
        finally:
            jax.config.update(option, before)


def topology_of(device: Any) -> bytes | None:
    """What XLA knows of a device. JAX 0.10 cannot tell."""
    topology: Any = TopologyDescription([device])
    return topology.serialize() if hasattr(topology, "serialize") else None


@functools.cache
def accepts_cpu_option(option: str, value: str) -> bool:
    """Whether this XLA has an experimental option, which any release may rename or drop."""
    on_a_cpu = jax.sharding.make_single_device_sharding(jax.local_devices(backend="cpu")[0])
    nothing = jax.jit(lambda x: x, compiler_options={option: value})
    try:
        nothing.lower(jax.ShapeDtypeStruct((), "float32", sharding=on_a_cpu)).compile()
    except (RuntimeError, ValueError):
        return False
    return True


def _automatic_layout() -> Any:
    return Layout.AUTO


# JAX 0.12.2 compares this object by identity, yet pickles it by value. With a copy of it in their
# types, the arrays that cached code returns could not be differentiated.
copyreg.pickle(type(Layout.AUTO), lambda _: (_automatic_layout, ()))
