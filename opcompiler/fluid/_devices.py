"""The places that a script asks for, and the devices behind them."""

import os
from collections.abc import Sequence

import jax
import numpy as np

from opcompiler.running.places import CPUPlace, CUDAPlace, Place


def get_cuda_device_count() -> int:
    """How many CUDA devices JAX has."""
    try:
        return jax.local_device_count("cuda")
    except RuntimeError:
        return 0


def is_compiled_with_cuda() -> bool:
    """Whether JAX has a CUDA device."""
    return get_cuda_device_count() > 0


def cpu_places(device_count: int | None = None) -> list[Place]:
    """The CPU that many times, by default as often as the environment's CPU_NUM says, or once."""
    count = int(os.environ.get("CPU_NUM", 1)) if device_count is None else device_count
    return [CPUPlace()] * count


def cuda_places(device_ids: int | Sequence[int] | None = None) -> list[Place]:
    """The places of these GPUs, by default of those in FLAGS_selected_gpus, or of all."""
    if device_ids is None:
        selected = os.environ.get("FLAGS_selected_gpus")  # noqa: SIM112
        every = range(max(get_cuda_device_count(), 1))
        device_ids = list(map(int, selected.split(","))) if selected else every
    return [CUDAPlace(int(index)) for index in np.atleast_1d(device_ids)]


def places_like(place: object) -> list[Place]:
    """The default places of a kind. A list of places stands for itself."""
    if isinstance(place, list | tuple):
        return list(place)
    return cuda_places() if isinstance(place, CUDAPlace) else cpu_places()


def mesh_of(places: Sequence[Place]) -> jax.sharding.Mesh | None:
    """None unless there are several, each with a device. A CPU has those that JAX simulates."""
    if all(place.platform == "cpu" for place in places):
        devices = jax.local_devices(backend="cpu")[: len(places)]
    else:
        devices = [place.device() for place in places]
    return jax.sharding.Mesh(devices, ("data",)) if len({*devices}) == len(places) > 1 else None
