"""The feed that a command's options describe."""

import os
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from opcompiler.building.variable import Variable
from opcompiler.cli import array_files
from opcompiler.cli.options import Feeds, Fetches, Lengths, Shapes
from opcompiler.ir import files
from opcompiler.ir.dtypes import FREE, is_floating
from opcompiler.ir.errors import Error, InvalidValueError
from opcompiler.lowering.planning.pipeline import make_plan
from opcompiler.lowering.runtime.options import Options
from opcompiler.lowering.values.lod import LoDTensor, create_lod_tensor
from opcompiler.models.model import Model
from opcompiler.profiling.subject import Subject

_FLOAT32 = np.dtype("float32")  # For an input of no declared type, as all of Caffe2's are.


def read_feed(
    model: Model,
    feeds: Feeds,
    shapes: Shapes,
    lengths: Lengths = None,
    ignores: Callable[[str], bool] = lambda name: False,
) -> dict[str, Any]:
    """The arrays that `--feed`, `--shape` and `--lengths` ask for. The last for an input counts."""
    var = model.program.global_block().var
    read: dict[str, Any] = {}
    for spec in feeds or ():
        name, path = _name_and_path(spec)
        read |= _read_arrays(path, name, model.feed_names)
    arrays = {name: _converted(var(name), x) for name, x in read.items() if not ignores(name)}
    for spec in shapes or ():
        name, sizes = _name_and_sizes("--shape", spec, "SIZE,SIZE,...", r"\d+")
        if not ignores(name):
            arrays[name] = zeros = _zeros(var(name), list(map(int, sizes)), f"--shape {spec:.80}")
            if (levels := var(name).lod_level) and sizes:  # Until --lengths says, one sequence.
                whole = [[1]] * (levels - 1) + [[len(zeros)]]
                arrays[name] = _in_sequences(var(name), zeros, whole)
    for name, sequences in dict(map(_name_and_lengths, lengths or ())).items():
        if not ignores(name):
            arrays[name] = _in_sequences(var(name), arrays.get(name), sequences)
    for name in (k for k, x in arrays.items() if var(k).lod_level and type(x) is not LoDTensor):
        print(f"warning: {name} is declared ragged, and has no --lengths", file=sys.stderr)
    return arrays


def _converted(variable: Variable, array: Any) -> Any:
    if isinstance(array, bytes):
        if variable.dtype != "uint8":
            raise InvalidValueError(f"{variable!r} takes no WAV file; feed it an .npy")
        return np.frombuffer(array, np.uint8)
    if isinstance(array, LoDTensor):
        rows = _converted(variable, np.asarray(array))
        return create_lod_tensor(rows, array.recursive_sequence_lengths())
    # NumPy saves float64 and int64 by default, whatever the model was built with.
    dtype = variable.dtype or (_FLOAT32 if array.dtype.kind == "f" else None)
    if dtype is None or array.dtype.kind not in "biuf":
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    if is_floating(dtype) and (np.isinf(converted) & np.isfinite(array)).any():
        print(f"warning: {variable.name} has numbers too large for {dtype}", file=sys.stderr)
    return converted if is_floating(dtype) or np.array_equal(converted, array) else array


def _zeros(variable: Variable, shape: Iterable[int], asked: str) -> Any:
    try:
        return np.broadcast_to(np.zeros((), variable.dtype or _FLOAT32), tuple(shape))
    except (ValueError, OverflowError):
        raise InvalidValueError(f"{asked}: no array can be that large") from None


def _name_and_lengths(spec: str) -> tuple[str, list[list[int]]]:
    name, _ = _name_and_sizes("--lengths", spec, "LENGTH,LENGTH,...", r"\d+(/\d+)*")
    levels = spec.rpartition("=")[2].split("/")
    return name, [[int(x) for x in level.split(",") if x] for level in levels]


def _in_sequences(variable: Variable, rows: Any, lengths: list[list[int]]) -> LoDTensor:
    """Without rows, it has zeros."""
    asked = f"--lengths for {variable.name}"
    if rows is None:
        if not variable.shape or FREE in variable.shape[1:]:
            raise InvalidValueError(f"{asked} needs its --feed or --shape too")
        rows = _zeros(variable, (sum(lengths[-1]), *variable.shape[1:]), asked)
    try:
        return create_lod_tensor(np.asarray(rows), lengths)
    except (Error, MemoryError) as error:
        raise InvalidValueError(
            f"{asked}: {str(error).removeprefix('create_lod_tensor: ')}"
        ) from None


def read_ranges(shapes: list[str]) -> dict[str, list[int | range]]:
    """Sizes, of which FIRST:LAST and FIRST:LAST:STEP are ranges that include LAST."""

    def size(text: str) -> int | range:
        first, *rest = map(int, text.split(":"))
        return range(first, rest[0] + 1, *rest[1:]) if rest else first

    form, pattern = "SIZE,FIRST:LAST[:STEP],...", r"\d+(:\d+(:0*[1-9]\d*)?)?"
    pairs = (_name_and_sizes("--shape", spec, form, pattern) for spec in shapes)
    return {name: list(map(size, sizes)) for name, sizes in pairs}


def _name_and_sizes(option: str, spec: str, form: str, pattern: str) -> tuple[str, list[str]]:
    name, _, listed = spec.rpartition("=")
    sizes = [size.strip() for size in listed.split(",") if listed]
    if not name or not all(re.fullmatch(pattern, size) for size in sizes):
        raise InvalidValueError(f"{option} takes NAME={form} and got {spec!r}")
    return name, sizes


def with_zeros(model: Model, feed: dict[str, Any], needed: Iterable[str]) -> dict[str, Any]:
    """The feed, and zeros for each other needed input whose shape is declared in full."""
    block, zeros = model.program.global_block(), {}
    fed = {block.var(name).name for name in feed}
    for variable in map(block.var, needed):
        if variable.name in fed:
            continue
        if variable.shape is not None and FREE not in variable.shape:
            zeros[variable.name] = _zeros(variable, variable.shape, variable.name)
        elif not feed:
            option = (
                f"--lengths {variable.name}=LENGTH"
                if variable.lod_level
                else f"--shape {variable.name}=SIZE"
            )
            raise InvalidValueError(f"{variable!r} has free sizes; give {option},...")
    return zeros | feed


def _name_and_path(spec: str) -> tuple[str, Path]:
    """A name and a path may both hold `=`, so it is the first `=` after which a file follows."""
    splits = [("", spec), *((spec[:i], spec[i + 1 :]) for i, c in enumerate(spec) if c == "=")]
    name, path = next((pair for pair in splits if os.path.exists(pair[1])), splits[:2][-1])
    return name, Path(path)


def _read_arrays(path: Path, name: str, inputs: list[str]) -> dict[str, Any]:
    """The arrays of a file, by the names of the inputs that they are for."""
    content = array_files.read(path)
    with files.about(path):
        if isinstance(content, dict):
            if name and len(content) == 1:
                return {name: next(iter(content.values()))}
            if name and name not in content:
                raise InvalidValueError(f"it has no array {name!r}, only {list(content)[:6]}")
            return {name: content[name]} if name else content
        if not name and len(inputs) != 1:
            raise InvalidValueError(f"say which of {inputs} it is for, as --feed NAME={path}")
        return {name or inputs[0]: content}


def subject_of(
    model: Model, given: dict[str, Any], fetch: Fetches, options: Options | None = None
) -> Subject:
    names = fetch or model.fetch_names
    needed = make_plan(model.program.global_block(), given, names).feeds
    return Subject(model, with_zeros(model, given, needed), names, options=options)
