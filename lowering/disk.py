"""Keeps compiled stages in files, so that a later process neither traces nor compiles them.

An entry is written in one step and starts with its own checksum, so processes need no lock, and a
damaged entry is only a miss. Entries hold machine code, so the folder is for its owner alone.
"""

import contextlib
import dataclasses
import functools
import hashlib
import io
import os
import pickle
import sys
import time
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import numpy as np
import platformdirs
from jax.experimental import serialize_executable

from opcompiler.ir import files
from opcompiler.ir.errors import Error, InvalidValueError
from opcompiler.ir.program import Operator, with_nested
from opcompiler.lowering import registry
from opcompiler.lowering.plan import Plan
from opcompiler.lowering.schedule import operators

WORTH_KEEPING = 0.5
"""Seconds. What compiles faster is not written."""

_SUFFIX = ".stage"


def _folder() -> Path | None:
    given = os.environ.get("OPCOMPILER_CACHE") or platformdirs.user_cache_dir("opcompiler")
    return None if given == "off" else Path(given)


def _room() -> float:
    megabytes = os.environ.get("OPCOMPILER_CACHE_MB") or "1024"
    if not megabytes.isdecimal():
        raise InvalidValueError(f"OPCOMPILER_CACHE_MB is {megabytes!r}, expected a whole number")
    return int(megabytes) * 1e6


class Store:
    """The entries of one plan on one device. `options` are all else that its code depends on."""

    def __init__(self, plan: Plan, device: Any, options: object) -> None:
        self._plan, self._device, self._options = plan, device, options
        self._ops = operators(plan.steps)

    def read(self, signature: object) -> Any:
        """The compiled stage, or None."""
        if (path := self._path(signature)) is None:
            return None
        try:
            content = path.read_bytes()
            if content[:32] != hashlib.sha256(content[32:]).digest():
                return None
            ops = self._ops

            class Unpickler(pickle.Unpickler):
                def persistent_load(self, position: int) -> Operator:
                    return ops[position]

            code, takes, gives = Unpickler(io.BytesIO(content[32:])).load()
            with contextlib.suppress(OSError):  # A folder may be read-only.
                _mark_used(path)
            client, devices = self._device.client, [self._device]
            return serialize_executable.deserialize_and_load(code, takes, gives, client, devices)
        except (OSError, jax.errors.JaxRuntimeError):
            return None

    def write(self, signature: object, compiled: Any) -> None:
        """Keeps a stage if it can. A run does not fail for want of a cache."""
        if (path := self._path(signature)) is None:
            return
        room, content = _room(), io.BytesIO()
        positions = {op: position for position, op in enumerate(self._ops)}

        class Pickler(pickle.Pickler):
            def persistent_id(self, value: object) -> int | None:
                return positions[value] if isinstance(value, Operator) else None

        # A stage that stops inside a body, or for a Python function, cannot be pickled.
        with contextlib.suppress(pickle.PicklingError, AttributeError, KeyError, OSError, Error):
            Pickler(content).dump(serialize_executable.serialize(compiled))
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            entry = content.getvalue()
            files.write_atomically(path, hashlib.sha256(entry).digest() + entry)
            _mark_used(path)
            _evict(path.parent, room)

    def _path(self, signature: object) -> Path | None:
        if (folder := _folder()) is None or self._fingerprint is None:
            return None
        settings = sorted(jax.config.values.items()), os.environ.get("XLA_FLAGS")
        return folder / (_digest(self._fingerprint, signature, settings) + _SUFFIX)

    @functools.cached_property
    def _fingerprint(self) -> str | None:
        """None if the plan has a user's op or gradient, whose Python may depend on anything."""
        if not all(map(registry.is_built_in, with_nested(self._ops))):
            return None
        plan, device = self._plan, self._device
        return _digest(
            [dataclasses.replace(op, origin="") for op in self._ops],
            [(name, source.expected()) for name, source in plan.state.items()],
            (plan.updates, plan.fetches, sorted(plan.detached), plan.checks_numerics),
            (device.id, device.device_kind, device.client.platform_version, self._options),
            _installation(),
        )


@functools.cache
def _installation() -> str:
    """Tells apart versions of the compiler and of JAX, and processors."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))]
    features = np.show_config(mode="dicts").get("SIMD Extensions")
    versions = sys.version, [metadata.version(name) for name in ("jax", "jaxlib", "numpy")]
    return _digest(hashlib.sha256(b"".join(sources)).digest(), features, versions)


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()


def _mark_used(path: Path) -> None:
    now = time.time_ns()  # The file system's own clock can lag by a tick.
    os.utime(path, ns=(now, now))


def _evict(folder: Path, room: float) -> None:
    """Removes the entries that were used longest ago, until the rest fit."""
    entries = []
    for path in folder.glob(f"*{_SUFFIX}"):
        with contextlib.suppress(FileNotFoundError):  # Another process may be at it too.
            status = path.stat()
            entries.append((status.st_mtime_ns, status.st_size, path))
    for _, size, path in sorted(entries, reverse=True):
        room -= size
        if room < 0:
            path.unlink(missing_ok=True)
