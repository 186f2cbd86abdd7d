"""Moves arrays between NumPy and devices, with as little copying as is safe."""

import math
import types
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from opcompiler.ir.dtypes import DType
from opcompiler.lowering.core.host import on_the_host
from opcompiler.lowering.core.precision import wide_types
from opcompiler.lowering.runtime.sharding import OnMesh
from opcompiler.lowering.values.lod import from_ragged
from opcompiler.lowering.values.ragged import Ragged, like

LARGE_FEED = 4 << 20
"""Bytes. From here on, NumPy asks for huge pages."""

_LARGE_RESULT = 256 << 10
_ALIGNMENT = 64


class Trimmed(np.ndarray[Any, Any]):
    """A result of bounded code. `rooms` has what each of its varying axes was padded to."""

    rooms: Mapping[int, int] = types.MappingProxyType({})

    @classmethod
    def of(cls, x: NDArray[Any], rooms: Mapping[int, int]) -> "Trimmed":
        trimmed = np.ascontiguousarray(x).view(cls)
        trimmed.rooms = rooms
        return trimmed


def private(x: NDArray[Any], dtype: DType) -> NDArray[Any]:
    """A copy that nothing else holds, in memory that XLA's CPU back end can use as it is."""
    if x.nbytes < _LARGE_RESULT:
        return np.array(x, dtype, order="C")
    copy = _empty(x.shape, dtype)
    copy[...] = x
    return copy


def padded(x: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """A private copy at the start of a larger array. What the rest holds does not matter."""
    copy = (
        np.zeros(shape, x.dtype) if x.nbytes < _LARGE_RESULT else _empty(shape, x.dtype, np.zeros)
    )
    copy[tuple(map(slice, x.shape))] = x
    return copy


def _empty(shape: tuple[int, ...], dtype: DType, make: Any = np.empty) -> NDArray[Any]:
    room = make(math.prod(shape) * dtype.itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, room, -room.ctypes.data % _ALIGNMENT)


def aligned(x: NDArray[Any]) -> NDArray[Any]:
    """`x`, or a copy if XLA would make its own: in small pages, whose faults take far longer."""
    if x.nbytes < LARGE_FEED or (x.flags.c_contiguous and x.ctypes.data % _ALIGNMENT == 0):
        return x
    return private(x, x.dtype)


def without_views(value: Any) -> Any:
    """With copies of its NumPy arrays, since XLA may read one in place after its call returns."""
    if type(value) is Ragged:
        return like(value, without_views(value.rows))  # Its offsets are ours.
    return private(value, value.dtype) if isinstance(value, np.ndarray) else value


def copies(arrays: dict[str, Any]) -> dict[str, Any]:
    """Copies on the same devices."""
    local = {k: x for k, x in arrays.items() if getattr(x, "is_fully_addressable", True)}
    with wide_types():
        copied: dict[str, Any] = jax.device_put(local, may_alias=False)  # This compiles nothing.
        return copied | {name: x.copy() for name, x in arrays.items() if name not in local}


def place(name: str, x: Any, placement: Any) -> jax.Array:
    """Moves a stored variable to a device or a mesh."""
    if isinstance(placement, OnMesh):
        return put(x, placement.of_state(name, x.shape))
    return put(x, jax.sharding.make_single_device_sharding(placement))


def put(x: Any, sharding: Any) -> jax.Array:
    """Moves an array. Of one on the host, which every process has, each takes its own parts."""
    same_devices = isinstance(x, jax.Array) and x.sharding.device_set == sharding.device_set
    with wide_types():
        if not (sharding.is_fully_addressable or same_devices):
            x = np.asarray(gathered(x))
            return jax.make_array_from_callback(x.shape, sharding, x.__getitem__)
        moved: jax.Array = jax.device_put(x if same_devices else gathered(x), sharding)
    return moved


def viewed(x: Any) -> Any:
    """A NumPy array as a JAX array on the same memory, which JAX moves wherever it is used."""
    if type(x) is not np.ndarray:
        return x
    with wide_types(), jax.ensure_compile_time_eval(), on_the_host():
        return jax.device_put(x)


def gathered(x: Any) -> Any:
    """An array that this process can read. If others hold parts of it, all must call this."""
    if getattr(x, "is_fully_addressable", True):
        return x
    return put(x, jax.NamedSharding(x.sharding.mesh, jax.P())).addressable_data(0)


def fetched(results: list[Any], numpy: bool, placement: Any = None) -> list[Any]:
    """Results as their user gets them. Those whose padding has been trimmed come as NumPy's."""
    if not numpy and placement is not None:
        where = placement.whole if isinstance(placement, OnMesh) else placement
        results = [
            jax.device_put(np.asarray(x), where) if isinstance(x, np.ndarray) else x
            for x in results
        ]
    return [from_ragged(x) if type(x) is Ragged else _writable(x) if numpy else x for x in results]


def _writable(result: jax.Array) -> NDArray[Any]:
    """A large array takes over the memory of the result, which nothing else holds."""
    view = np.asarray(result)
    if view.nbytes < _LARGE_RESULT or view.dtype.kind == "V":
        return view.copy()
    interface = view.__array_interface__ | {"data": (view.ctypes.data, False)}
    return np.asarray(types.SimpleNamespace(__array_interface__=interface, owner=view))
