"""The options that commands share, and the feed that they describe."""

import enum
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from opcompiler.cli import array_files
from opcompiler.ir import files
from opcompiler.ir.dtypes import FREE, is_floating
from opcompiler.ir.errors import InvalidValueError
from opcompiler.lowering.backends.cards import CARDS
from opcompiler.models.model import Model

_FLOAT32 = np.dtype("float32")  # For an input of no declared type, as all of Caffe2's are.


class KernelMode(enum.StrEnum):
    auto = "auto"
    triton = "triton"
    xla = "xla"


ModelPath = Annotated[
    Path, typer.Argument(help="Our own file, or a model of Paddle, Caffe2 or TensorFlow.")
]
Weights = Annotated[
    Path | None, typer.Option(help="The .pdiparams, init net or checkpoint, if not beside it.")
]
Signature = Annotated[
    str | None, typer.Option(help="Of a SavedModel; by default that for serving.")
]
Tags = Annotated[str | None, typer.Option(help="TAG,TAG: those of one of a SavedModel's graphs.")]
Feeds = Annotated[
    list[str] | None, typer.Option("--feed", help="NAME=FILE.npy or .wav, or FILE.npz.")
]
Shapes = Annotated[
    list[str] | None, typer.Option("--shape", help="NAME=1,3,48,192: feed zeros of that shape.")
]
Fetches = Annotated[
    list[str] | None, typer.Option("--fetch", help="A variable; by default the model's outputs.")
]
Target = Annotated[
    str | None, typer.Option(help=f"A card to compile for, without it: {', '.join(CARDS)}.")
]
Kernels = Annotated[KernelMode, typer.Option(help="Which Triton kernels to use.")]
Json = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]


def read_feed(model: Model, feeds: list[str] | None, shapes: list[str] | None) -> dict[str, Any]:
    """The arrays that `--feed` and `--shape` ask for."""
    block = model.program.global_block()
    arrays: dict[str, Any] = {}
    for spec in feeds or ():
        name, path = _name_and_path(spec)
        arrays |= _read_arrays(path, name, model.feed_names)
    for name, array in arrays.items():
        if isinstance(array, bytes):
            if block.var(name).dtype != "uint8":
                raise InvalidValueError(f"{block.var(name)!r} takes no WAV file; feed it an .npy")
            arrays[name] = np.frombuffer(array, np.uint8)
            continue
        # NumPy saves float64 and int64 by default, whatever the model was built with.
        dtype = block.var(name).dtype or (_FLOAT32 if array.dtype.kind == "f" else None)
        if dtype is not None and array.dtype.kind in "biuf":
            with np.errstate(all="ignore"):
                converted = array.astype(dtype)
            if is_floating(dtype) and (np.isinf(converted) & np.isfinite(array)).any():
                print(f"warning: {name} has numbers too large for {dtype}", file=sys.stderr)
            if is_floating(dtype) or np.array_equal(converted, array):
                arrays[name] = converted
    for spec in shapes or ():
        name, sizes = _name_and_sizes(spec, "SIZE,SIZE,...", r"\d+")
        zeros = np.zeros((), block.var(name).dtype or _FLOAT32)
        try:
            arrays[name] = np.broadcast_to(zeros, list(map(int, sizes)))
        except (ValueError, OverflowError):
            raise InvalidValueError(f"--shape {spec:.80}: no array can be that large") from None
    return arrays


def read_ranges(shapes: list[str]) -> dict[str, list[int | range]]:
    """Sizes, of which FIRST:LAST and FIRST:LAST:STEP are ranges that include LAST."""

    def size(text: str) -> int | range:
        first, *rest = map(int, text.split(":"))
        return range(first, rest[0] + 1, *rest[1:]) if rest else first

    form, pattern = "SIZE,FIRST:LAST[:STEP],...", r"\d+(:\d+(:0*[1-9]\d*)?)?"
    pairs = (_name_and_sizes(spec, form, pattern) for spec in shapes)
    return {name: list(map(size, sizes)) for name, sizes in pairs}


def _name_and_sizes(spec: str, form: str, pattern: str) -> tuple[str, list[str]]:
    name, _, listed = spec.rpartition("=")
    sizes = [size.strip() for size in listed.split(",") if listed]
    if not name or not all(re.fullmatch(pattern, size) for size in sizes):
        raise InvalidValueError(f"--shape takes NAME={form} and got {spec!r}")
    return name, sizes


def with_zeros(model: Model, feed: dict[str, Any], needed: Iterable[str]) -> dict[str, Any]:
    """The feed, and zeros for each other needed input whose shape is declared in full."""
    block, zeros = model.program.global_block(), {}
    fed = {block.var(name).name for name in feed}
    for variable in map(block.var, needed):
        if variable.name in fed:
            continue
        if variable.shape is not None and FREE not in variable.shape:
            zero = np.zeros((), variable.dtype or _FLOAT32)
            zeros[variable.name] = np.broadcast_to(zero, variable.shape)
        elif not feed:
            raise InvalidValueError(
                f"{variable!r} has free sizes; give --shape {variable.name}=SIZE,..."
            )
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
