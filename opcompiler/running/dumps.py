"""A folder with the tensors of one run: `index.json`, and a numbered `.npy` for each entry."""

import dataclasses
import itertools
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opcompiler.ir import files
from opcompiler.ir.dtypes import as_dtype, format_type, is_floating
from opcompiler.ir.errors import InvalidValueError, suggestion

_INDEX, _VERSION_KEY, _VERSION = "index.json", "opcompiler_dump", 1


@dataclasses.dataclass(frozen=True)
class Record:
    """What a dump knows of a tensor. If a variable is overwritten, its values are `x`, `x#1`..."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    op: str = ""  # Its label, as in HLO. Empty for a value that was fed or stored.
    is_gradient: bool = False  # Whether it comes from the gradient of that op.
    origin: str = ""  # The line that built the op.

    @property
    def node_name(self) -> str:
        """The name, less TensorFlow's number of an output."""
        node, _, number = self.name.rpartition(":")
        return node if node and number.isdecimal() else self.name

    def __str__(self) -> str:
        maker = (
            f"the gradient of {self.op}" if self.is_gradient else self.op or "the feed or the scope"
        )
        text = f"{self.name}: {format_type(as_dtype(self.dtype), self.shape)} from {maker}"
        return f"{text}, built at {self.origin}" if self.origin else text


def is_dump(folder: Path) -> bool:
    return (folder / _INDEX).is_file()


class Dump(Mapping[str, NDArray[Any]]):
    """What `Executor.run(..., dump_to=folder)` wrote, in the order of the run.

    A tensor is read from its file each time that it is asked for.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = Path(folder)
        self.records: Sequence[Record] = _read_index(self._folder / _INDEX)
        self._positions = {record.name: index for index, record in enumerate(self.records)}

    def __len__(self) -> int:
        return len(self._positions)

    def __iter__(self) -> Iterator[str]:
        return iter(self._positions)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name.removesuffix(":0") in self._positions

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self:
            hint = suggestion(str(name), self._positions)
            raise _MissingTensorError(f"{self._folder} has no tensor {name!r}{hint}")
        position = self._positions[name.removesuffix(":0")]
        record, path = self.records[position], _file(self._folder, position)
        with files.about(path):
            try:  # NumPy's files do not know bfloat16, and hold its bytes.
                value = np.array(np.load(path, mmap_mode="r")).view(as_dtype(record.dtype))
                return value.reshape(record.shape)
            except (ValueError, EOFError):
                raise InvalidValueError(f"the file does not hold {record.name}") from None

    def find(
        self, predicate: Callable[[Record, NDArray[Any]], object], first_n: int | None = None
    ) -> list[Record]:
        """The records for which `predicate(record, tensor)` holds: all, or the `first_n`."""
        if first_n is not None and first_n < 0:
            raise InvalidValueError(f"first_n is {first_n}, expected 0 or more")
        matches = (record for record in self.records if predicate(record, self[record.name]))
        return list(itertools.islice(matches, first_n or None))


class _MissingTensorError(InvalidValueError, KeyError):
    __str__ = InvalidValueError.__str__


def has_inf_or_nan(record: Record, tensor: NDArray[Any]) -> bool:
    """A predicate for `Dump.find`."""
    return is_floating(tensor.dtype) and not np.isfinite(tensor).all()


def clear(folder: Path) -> None:
    """Makes `folder` ready for a dump. An older dump in it goes, and nothing else may be there."""
    with files.about(folder):
        folder.mkdir(parents=True, exist_ok=True)
        if not any(folder.iterdir()):
            return
        if not (folder / _INDEX).exists():
            raise InvalidValueError("the folder is not empty, and holds no dump to replace")
    for position in range(len(_read_index(folder / _INDEX))):
        with files.about(folder):
            _file(folder, position).unlink(missing_ok=True)


def write(folder: Path, tensors: Sequence[tuple[Record, NDArray[Any]]]) -> None:
    index = {_VERSION_KEY: _VERSION, "tensors": [dataclasses.asdict(x) for x, _ in tensors]}
    files.write_atomically(folder / _INDEX, json.dumps(index, indent=1).encode())
    for position, (_, value) in enumerate(tensors):
        with files.about(folder):
            np.save(_file(folder, position), value)


def _file(folder: Path, position: int) -> Path:
    return folder / f"{position:05}.npy"


def _read_index(path: Path) -> list[Record]:
    with files.about(path):
        try:
            index = json.loads(path.read_bytes())
            if (version := index[_VERSION_KEY]) == _VERSION:
                return [Record(**{**x, "shape": tuple(x["shape"])}) for x in index["tensors"]]
        except (ValueError, KeyError, TypeError, RecursionError):
            raise InvalidValueError("this is not the index of a dump") from None
        raise InvalidValueError(f"the dump has format version {version!r}; upgrade opcompiler")
