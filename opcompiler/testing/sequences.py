"""The checks hold a ragged value as plain arrays: its rows, and the offsets of each level."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from opcompiler.ir.dtypes import DTypeLike, as_dtype, is_floating
from opcompiler.lowering.core.context import HostArray
from opcompiler.lowering.values.lod import LoDTensor
from opcompiler.lowering.values.ragged import Ragged, rows_of

Arrays: TypeAlias = dict[str, HostArray]

_OFFSETS = "@OFFSETS"


def apart(values: Mapping[str, Any]) -> Arrays:
    arrays = {}
    for name, x in values.items():
        arrays[name] = np.asarray(rows_of(x))
        lod: Any = x.lod if isinstance(x, Ragged) else x.lod() if isinstance(x, LoDTensor) else ()
        arrays |= {f"{name}{_OFFSETS}{i}": np.asarray(y, np.int32) for i, y in enumerate(lod)}
    return arrays


def in_dtype(arrays: Arrays, dtype: DTypeLike) -> Arrays:
    """With every floating-point array in one dtype."""
    with np.errstate(over="ignore"):
        return {
            k: x.astype(as_dtype(dtype)) if is_floating(x.dtype) else x for k, x in arrays.items()
        }


def levels(arrays: Mapping[str, Any], name: str) -> list[str]:
    """The names of a value's offsets, outermost first. A dense value has none."""
    names = (f"{name}{_OFFSETS}{level}" for level in itertools.count())
    return list(itertools.takewhile(arrays.__contains__, names))


def is_offsets(name: str) -> bool:
    return _OFFSETS in name


def joined(arrays: Mapping[str, Any], name: str) -> Any:
    """A value as a run takes it."""
    lod = tuple(arrays[level] for level in levels(arrays, name))
    return Ragged(arrays[name], lod) if lod else arrays[name]


def lengths(arrays: Arrays, name: str) -> list[list[int]]:
    return [np.diff(arrays[level]).tolist() for level in levels(arrays, name)]


def only(arrays: Arrays, names: Iterable[str]) -> Arrays:
    """These values, with their offsets."""
    return {key: arrays[key] for name in names for key in (name, *levels(arrays, name))}


def take(arrays: Arrays, name: str, chosen: HostArray) -> tuple[Arrays, HostArray]:
    """The offsets of some outermost sequences of a value, and the numbers of their rows."""
    offsets = {}
    for level in levels(arrays, name):
        spans = [range(arrays[level][i], arrays[level][i + 1]) for i in chosen]
        offsets[level] = np.cumsum([0, *map(len, spans)], dtype=np.int32)
        chosen = np.fromiter(itertools.chain(*spans), np.int64)
    return offsets, chosen
