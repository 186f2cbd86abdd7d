"""Devices, as Paddle names them."""

import dataclasses
from typing import Any

import jax

from opcompiler.ir.errors import InvalidTypeError, InvalidValueError


@dataclasses.dataclass(frozen=True)
class Place:
    """A device, by its platform and its number there."""

    platform: str
    index: int = 0

    def device(self) -> Any:
        try:
            return jax.local_devices(backend=self.platform)[self.index]
        except (RuntimeError, IndexError):
            raise InvalidValueError(
                f"JAX has no {self.platform} device {self.index}; it has {jax.local_devices()}"
            ) from None


class CPUPlace(Place):
    """The CPU, for an Executor."""

    def __init__(self) -> None:
        super().__init__("cpu")


class CUDAPlace(Place):
    """An NVIDIA GPU, for an Executor."""

    def __init__(self, index: int = 0) -> None:
        super().__init__("cuda", index)


class TPUPlace(Place):
    """A TPU, for an Executor."""

    def __init__(self, index: int = 0) -> None:
        super().__init__("tpu", index)


def device_of(place: Any) -> Any:
    """That of a place. A JAX device, or None for the best, stands for itself."""
    device = place.device() if isinstance(place, Place) else place
    if not isinstance(device, jax.Device | None):
        raise InvalidTypeError(f"expected a place or a JAX device, got {place!r}")
    return device
