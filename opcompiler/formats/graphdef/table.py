"""Reads a sorted table in LevelDB's format, which is what a checkpoint's index is."""

import io
import struct
from collections.abc import Iterator
from pathlib import Path

import cramjam
import google_crc32c

from opcompiler.ir.errors import InvalidValueError

_MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)
_FOOTER = 48  # Bytes: the places of two blocks, padded, and then the magic number.
_SNAPPY = 1


def checksum(content: bytes) -> int:
    """A CRC-32C, rotated and shifted as it is in files, which may then hold their own."""
    crc: int = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def is_table(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - len(_MAGIC), 0))
        return file.read() == _MAGIC


def read(content: bytes) -> dict[bytes, bytes]:
    if len(content) < _FOOTER or not content.endswith(_MAGIC):
        raise InvalidValueError("the file is truncated, or is not the index of a checkpoint")
    footer = io.BytesIO(content[-_FOOTER:])
    _varint(footer), _varint(footer)  # The place of metadata, of which TensorFlow writes none.
    places = (io.BytesIO(place) for _, place in _entries(_block(content, footer)))
    return {key: value for place in places for key, value in _entries(_block(content, place))}


def _block(content: bytes, place: io.BytesIO) -> bytes:
    """A block is followed by a byte that names its compression, and a checksum of both."""
    start = _varint(place)
    end = start + _varint(place) + 1
    if content[end : end + 4] != struct.pack("<I", checksum(content[start:end])):
        raise InvalidValueError("the index is damaged: a checksum does not match")
    block = content[start : end - 1]
    try:
        return bytes(cramjam.snappy.decompress_raw(block)) if content[end - 1] == _SNAPPY else block
    except cramjam.DecompressionError as error:
        raise InvalidValueError(f"the index is damaged: {error}") from None


def _entries(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each key is stored as what it adds to a start of the one before. Seek points end a block."""
    end = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)
    stream, key = io.BytesIO(block), b""
    while stream.tell() < end:
        shared, added, size = (min(_varint(stream), end) for _ in range(3))
        key = key[:shared] + stream.read(added)
        yield key, stream.read(size)


def _varint(stream: io.BytesIO) -> int:
    value = 0
    for shift in range(0, 64, 7):
        if not (byte := stream.read(1)):
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise InvalidValueError("the index is damaged: a number in it has no end")
