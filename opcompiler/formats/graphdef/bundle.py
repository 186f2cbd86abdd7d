"""Reads the values of a checkpoint: an index from keys to places, and the shards that hold them."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from opcompiler.formats.graphdef import schema, table
from opcompiler.formats.schema import decode
from opcompiler.ir import files
from opcompiler.ir.dtypes import Shape, as_dtype
from opcompiler.ir.errors import InvalidValueError, MissingFileError

_Extents: TypeAlias = Sequence[tuple[int, int]]
"""Along each axis, a start and a length. A length of -1 is the whole axis."""

LFS_POINTER = b"version https://git-lfs"
NOT_PULLED = "is a Git LFS pointer to a file that was not fetched; run `git lfs pull`"


def check_format(index: Path) -> None:
    """Refuses a checkpoint from before TensorFlow 0.12, which has no index."""
    if not index.exists() and (old := index.with_suffix("")).is_file() and table.is_table(old):
        raise InvalidValueError(
            f"{old}: this checkpoint is in TensorFlow's first format, of one file; restore it in "
            "TensorFlow 1, and save it again"
        )


class Bundle:
    def __init__(self, index: Path) -> None:
        self.index = index
        with files.about(index):
            if (content := index.read_bytes()).startswith(LFS_POINTER):
                raise InvalidValueError(f"the file {NOT_PULLED}")
            self._entries = table.read(content)
            header = decode(schema.BundleHeader, self._entries.pop(b"", b""))
            if header.num_shards < 1 or header.endianness:
                raise InvalidValueError("this is not the index of a little-endian checkpoint")
        self._count, self._unread = header.num_shards, dict.fromkeys(self._entries)
        for number in range(self._count):
            if not (shard := self._shard(number)).is_file():
                raise MissingFileError(f"{shard}: this shard of the checkpoint's values is missing")

    def __contains__(self, key: str) -> bool:
        return _encoded(key) in self._entries

    def read(self, key: str, part: str = "") -> NDArray[Any]:
        """A tensor, or the `part` of it that a saver names by text such as "8 3 0,4:-"."""
        entry = self._entry(_encoded(key), key)
        value = self._joined(key, entry) if entry.slices else self._stored(key, entry)
        if not part:
            return value
        try:
            texts = part.rpartition(" ")[2].replace("-", "0,-1").split(":")
            extents = [(int(a), int(b)) for a, b in (text.split(",") for text in texts)]
            return value[_slices(extents)].copy()
        except (ValueError, IndexError):
            raise InvalidValueError(f"{self.index}: {key} has no part {part!r}") from None

    def check_unread(self) -> None:
        """Verifies the numbers that the model has no use for, as TensorFlow's saver would."""
        for stored in list(self._unread):
            # The key of a slice has its variable's name between zeros.
            key = schema.text_of(stored.lstrip(b"\0").partition(b"\0")[0])
            entry = self._entry(stored, key)
            if not entry.slices and schema.is_numeric(schema.type_name(entry.dtype)):
                self._stored(key, entry)

    def _shard(self, number: int) -> Path:
        return self.index.with_suffix(f".data-{number:05}-of-{self._count:05}")

    def _entry(self, stored: bytes, key: str) -> Any:
        with files.about(self.index):
            if stored not in self._entries:
                raise InvalidValueError(f"the checkpoint has no value for {key}")
            self._unread.pop(stored, None)
            return decode(schema.BundleEntry, self._entries[stored])

    def _type(self, key: str, entry: Any) -> tuple[np.dtype[Any], Shape]:
        name, shape = schema.type_name(entry.dtype), schema.shape_of(entry.shape)
        if not schema.is_numeric(name) or shape is None or min(shape, default=0) < 0:
            raise InvalidValueError(f"{self.index}: {key} is {name}, or has no usable shape")
        return as_dtype(name), shape

    def _stored(self, key: str, entry: Any) -> NDArray[Any]:
        dtype, shape = self._type(key, entry)
        if entry.size != math.prod(shape) * dtype.itemsize or entry.offset < 0:
            raise InvalidValueError(f"{self.index}: the size of {key} does not fit its shape")
        with files.about(shard := self._shard(entry.shard_id)), shard.open("rb") as file:
            if file.read(len(LFS_POINTER)) == LFS_POINTER:
                raise InvalidValueError(f"the file {NOT_PULLED}")
            if entry.offset + entry.size > shard.stat().st_size:
                raise InvalidValueError(f"the shard is truncated: it ends before {key} does")
            file.seek(entry.offset)
            if table.checksum(content := file.read(entry.size)) != entry.crc32c:
                raise InvalidValueError(
                    f"the checksum of {key} does not match, so the shard is damaged, or belongs "
                    "to another checkpoint"
                )
        return np.frombuffer(content, dtype).reshape(shape)

    def _joined(self, key: str, entry: Any) -> NDArray[Any]:
        """A partitioned variable, each of whose slices has an entry of its own."""
        dtype, shape = self._type(key, entry)
        parts = []
        for piece in entry.slices:
            extents = [(x.start, x.length if x.HasField("length") else -1) for x in piece.extent]
            parts.append((extents, self._stored(key, self._entry(_slice_key(key, extents), key))))
        if sum(part.size for _, part in parts) != math.prod(shape):
            raise InvalidValueError(f"{self.index}: the slices of {key} do not make up the whole")
        whole = np.zeros(shape, dtype)
        for extents, part in parts:
            if len(extents) != len(shape) or whole[_slices(extents)].shape != part.shape:
                raise InvalidValueError(f"{self.index}: a slice of {key} does not fit in it")
            whole[_slices(extents)] = part
        return whole


def _slices(extents: _Extents) -> tuple[slice, ...]:
    return tuple(slice(start, None if size < 0 else start + size) for start, size in extents)


def _encoded(key: str) -> bytes:
    return key.encode(errors="surrogateescape")


def _slice_key(key: str, extents: _Extents) -> bytes:
    """Zero, the name, the rank and the extents, in a code that sorts as they do."""
    numbers = b"".join(_ordered(number) for extent in extents for number in extent)
    return b"\0" + _encoded(key) + b"\0\1\1" + bytes([len(extents)]) + numbers


def _ordered(number: int) -> bytes:
    """Two's complement in as few bytes as will do, with a leading bit flipped for each byte."""
    size = max(number, ~number).bit_length() // 7 + 1
    flipped = ((1 << size) - 1) << 7 * size
    return ((number % (1 << 8 * size)) ^ flipped).to_bytes(size, "big")
