"""The files that users keep feeds in: NumPy's own, and those that a model decodes itself."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opcompiler.ir import files
from opcompiler.ir.errors import InvalidValueError
from opcompiler.lowering.values.lod import LoDTensor, create_lod_tensor

_LOD, _FEED = "lod/", "feed/"


def read(path: Path) -> NDArray[Any] | dict[str, Any] | bytes:
    """The array of an .npy, the named arrays of an .npz, or the bytes of a .wav.

    In an .npz, `lod/NAME` has the offsets of a ragged batch's sequences, and `lod/lod/NAME` those
    of a level above. If any name starts with `feed/`, only those are inputs.
    """
    if not isinstance(content := _content(path), dict):
        return content
    fed = {x.removeprefix(_FEED): content[x] for x in content if x.startswith(_FEED)}
    arrays = fed or {
        x: content[x]
        for x in content
        if not x.startswith(_LOD) or x.removeprefix(_LOD) not in content
    }
    with files.about(path):
        return {name: _with_sequences(name, x, content) for name, x in arrays.items()}


def write(path: Path, arrays: Mapping[str, Any]) -> None:
    """An .npz that `read` reads."""
    members = {name: np.asarray(x) for name, x in arrays.items()}
    for name, x in arrays.items():
        for level, offsets in enumerate(x.lod()[::-1] if isinstance(x, LoDTensor) else (), start=1):
            members[_LOD * level + name] = np.array(offsets, np.int64)
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:  # np.savez reserves some names.
        for name, value in members.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, value)
    files.write_atomically(path, content.getvalue())


def _with_sequences(name: str, rows: NDArray[Any], content: Mapping[str, NDArray[Any]]) -> Any:
    lengths: list[list[int]] = []
    while (offsets := content.get(name := _LOD + name)) is not None:
        if offsets.dtype.kind not in "iu" or offsets.ndim != 1 or offsets[:1].tolist() != [0]:
            raise InvalidValueError(f"{name} is not a vector of offsets that starts with 0")
        lengths.insert(0, np.diff(offsets.astype(np.int64)).tolist())
    return create_lod_tensor(rows, lengths) if lengths else rows


def _content(path: Path) -> NDArray[Any] | dict[str, NDArray[Any]] | bytes:
    with files.about(path), path.open("rb") as file:  # One that cannot be opened is not damaged.
        if (head := file.read(12)).startswith(b"RIFF") and head.endswith(b"WAVE"):
            return head + file.read()
        try:  # Mapping the file checks its size against its header.
            content = np.load(path, mmap_mode="r")
            if isinstance(content, np.ndarray):
                return np.array(content)
            with content:
                arrays = dict(content)
            if all(isinstance(x, np.ndarray) for x in arrays.values()):
                return arrays
        except Exception:  # Damage can make zipfile, zlib or NumPy's parser raise nearly anything.
            pass
        raise InvalidValueError("this is not a whole .npy or .npz file of numbers")
