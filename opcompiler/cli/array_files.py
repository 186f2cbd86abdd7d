"""The files that users keep feeds in: NumPy's own, and those that a model decodes itself."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opcompiler.ir import files
from opcompiler.ir.errors import InvalidValueError


def read(path: Path) -> NDArray[Any] | dict[str, NDArray[Any]] | bytes:
    """The array of an .npy, the named arrays of an .npz, or the bytes of a .wav."""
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
