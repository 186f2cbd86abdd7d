"""The compilation cache: stages in files, so that a later process neither traces nor compiles.

An entry is written in one step and starts with its own checksum, so processes need no lock, and a
damaged entry is only a miss. Entries hold machine code, so they are read only where no one else
could have written them. Whatever goes wrong here costs time, and never fails a run.
"""

import contextlib
import functools
import hashlib
import io
import logging
import os
import pickle
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import platformdirs
from jax.experimental import serialize_executable
from jax.tree_util import default_registry

from opcompiler.ir import files
from opcompiler.ir.errors import Error, InvalidValueError
from opcompiler.ir.program import Operator
from opcompiler.lowering.planning.plan import Plan
from opcompiler.lowering.runtime import cache_key
from opcompiler.lowering.runtime.options import Options

WORTH_KEEPING = 0.5
"""A stage that compiles in fewer seconds than this is not written to disk."""

_SUFFIX = ".stage"
_log = logging.getLogger("opcompiler")


def store_for(plan: Plan, options: Options, winners: Sequence[str] = ()) -> "Store | None":
    """None for code that only JAX keeps: a pure function's, a mesh's, and that with every kernel.

    `winners` name the tuned kernels that the code may hold.
    """
    if not isinstance(options.placement, jax.Device) or options.kernels == "triton":
        return None
    settings = options.tuned_for, options.kernels, options.check_numerics, sorted(winners)
    return Store(plan, options.device, settings)


class Store:
    """The entries of one plan on one device. `options` are all else that its code depends on."""

    def __init__(self, plan: Plan, device: Any, options: object) -> None:
        self._plan, self._device, self._options = plan, device, options
        self._ops = plan.ops

    def read(self, signature: object) -> Any:
        """The compiled stage, or None."""
        try:
            if (path := self._path(signature)) is None or (entry := _content(path)) is None:
                return None
            code, takes, gives = _Unpickler(entry, self._ops).load()
            client, devices = self._device.client, [self._device]
            return serialize_executable.deserialize_and_load(code, takes, gives, client, devices)
        except Exception:
            self.drop(signature)
            return None

    def write(self, signature: object, compiled: Any) -> bool:
        """Whether the stage is kept. One that stops in a body or for a Python function is not."""

        def entry() -> bytes:
            _Pickler(content := io.BytesIO(), self._ops).dump(
                serialize_executable.serialize(compiled)
            )
            return content.getvalue()

        return self._put(signature, "", entry)

    def note(self, subject: object, name: str, text: str) -> None:
        """Keeps one of any number of small texts about a subject."""
        self._put(subject, f"-{name}", text.encode)

    def notes(self, subject: object) -> list[bytes]:
        with contextlib.suppress(Exception):
            if path := self._path(subject):
                return list(
                    filter(None, map(_content, sorted(path.parent.glob(f"{path.stem}-*{_SUFFIX}"))))
                )
        return []

    def _put(self, signature: object, ending: str, make: Callable[[], bytes]) -> bool:
        try:
            if (path := self._path(signature)) is None:
                return False
            room, entry, path = _room(), make(), path.with_stem(path.stem + ending)
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            files.write_atomically(path, hashlib.sha256(entry).digest() + entry, mode=0o600)
            _mark_used(path)
            _evict(path.parent, room)
        except Exception:
            _log.debug("a compiled stage is not cached", exc_info=True)
            return False
        return True

    def drop(self, signature: object) -> None:
        """Removes an entry that has just failed."""
        _log.debug("a cached stage has failed, and is compiled again", exc_info=True)
        with contextlib.suppress(Exception):
            if path := self._path(signature):
                path.unlink()

    def _path(self, signature: object) -> Path | None:
        if (place := folder()) is None or self._key is None:
            return None
        return place / (cache_key.of_stage(self._key, signature) + _SUFFIX)

    @functools.cached_property
    def _key(self) -> str | None:
        return cache_key.of_plan(self._plan, self._device, self._options)


class _Pickler(pickle.Pickler):
    """Writes an op as its position in the plan."""

    def __init__(self, file: io.BytesIO, ops: Sequence[Operator]) -> None:
        super().__init__(file)
        self._positions = {op: position for position, op in enumerate(ops)}

    def persistent_id(self, value: object) -> int | None:
        return self._positions[value] if isinstance(value, Operator) else None


class _Unpickler(pickle.Unpickler):
    """Builds only what the structure of a stage's arguments and results is made of.

    The code itself is bytes here. JAX has no way to load those but by a pickle of its own.
    """

    _CLASSES = frozenset(
        """
        tuple list dict dtype bfloat16 PyTreeDef
        Effects Check Pause Question Ragged Sparse TensorArray Joined Journal Unset
        """.split()  # noqa: SIM905
    )

    def __init__(self, content: bytes, ops: Sequence[Operator]) -> None:
        super().__init__(io.BytesIO(content))
        self._ops = ops

    def persistent_load(self, position: int) -> Operator:
        return self._ops[position]

    def find_class(self, module: str, name: str) -> Any:
        found = vars(sys.modules[module])[name]  # Nothing is imported.
        is_class = isinstance(found, type) and (name in self._CLASSES or issubclass(found, Error))
        if not (is_class or isinstance(found, type(default_registry))):
            raise pickle.UnpicklingError(f"an entry has no use for {module}.{name}")
        return found


def folder() -> Path | None:
    """None if the cache is off."""
    given = os.environ.get("OPCOMPILER_CACHE") or platformdirs.user_cache_dir("opcompiler")
    if given.strip().lower() == "off":
        return None
    path = Path(given).expanduser()
    if path.is_dir() and not _is_private(path, path.stat()):
        _warn_once(f"the cache {path} is not used, as others can write to it")
        return None
    return path


def required_folder() -> Path:
    """For work that is done only to be kept."""
    if (path := folder()) is None:
        raise InvalidValueError("the cache is off, so nothing would be kept; see OPCOMPILER_CACHE")
    return path


def _is_private(path: Path, status: os.stat_result) -> bool:
    """Whether the user owns it, and no one else may write it."""
    if sys.platform == "win32":  # The status says nothing of other users there.
        return path.resolve().is_relative_to(Path.home())
    return status.st_uid == os.geteuid() and not status.st_mode & 0o022


def _room() -> float:
    megabytes = os.environ.get("OPCOMPILER_CACHE_MB") or "1024"
    if not megabytes.isdecimal():
        _warn_once(f"nothing is cached: OPCOMPILER_CACHE_MB is {megabytes!r}, not a whole number")
    return int(megabytes) * 1e6


@functools.cache
def _warn_once(message: str) -> None:
    _log.warning("opcompiler: %s", message)


def _content(path: Path) -> bytes | None:
    """An entry without its checksum, if it is there, whole and the user's own."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        if not _is_private(path, os.fstat(file.fileno())):
            return None
        checksum, entry = file.read(32), file.read()
    with contextlib.suppress(OSError):  # A folder may be read-only.
        _mark_used(path)
    return entry if checksum == hashlib.sha256(entry).digest() else None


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
