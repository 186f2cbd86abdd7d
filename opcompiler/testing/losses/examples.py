"""Makes a failing input small, and writes it as Python."""

import json
import re
from collections.abc import Callable, Iterator

import numpy as np

from opcompiler.lowering.core.context import HostArray
from opcompiler.lowering.tracing.blame.graph import is_float
from opcompiler.testing import sequences
from opcompiler.testing.losses.inquiry import Inquiry
from opcompiler.testing.losses.pairs import pair_of
from opcompiler.testing.losses.roles import Role
from opcompiler.testing.sequences import Arrays

_SMALL = 48  # Elements. Each new shape costs compiles, so an input this small keeps its shape.
_MOST_WRITTEN = 600
_WINDOWS = 16


def shrunk(inquiry: Inquiry, inputs: Arrays, fails: Callable[[Arrays], bool]) -> Arrays:
    """Inputs with rounder numbers and fewer rows, for which `fails` still holds."""
    for name, role in inquiry.roles.items():
        if is_float(x := inputs[name]) and not role.is_fixed and x.shape == role.given.shape:
            candidates = (inputs | {name: y} for y in _rounder(role, x))
            inputs = next(filter(fails, candidates), inputs)
    if _size(inquiry, inputs) > _SMALL and inquiry.batch.is_free:
        inputs = next(filter(fails, _fewer_rows(inquiry, inputs)), inputs)
    if _size(inquiry, inputs) > 4 * _SMALL:
        inputs = next(filter(fails, _cropped(inquiry, inputs)), inputs)
    return inputs


def written(inquiry: Inquiry, inputs: Arrays) -> str:
    """A statement that turns the caller's `feed` into these inputs."""
    feed, entries, statements = inquiry.feed, [], []
    keys = inquiry.subject.keywords(feed)
    for name, x in inputs.items():
        own = sequences.only(inputs, [name]).items()
        if sequences.is_offsets(name) or all(_same(y, feed[key]) for key, y in own):
            continue
        key = name if name in keys else next(k for k in keys if name in inquiry.subject.members(k))
        place = f"feed[{json.dumps(key)}]{name.removeprefix(key)}"
        text = _tiled(x, feed[name], place) or _array(x)
        if lengths := sequences.lengths(inputs, name):
            text = f"oc.create_lod_tensor({text}, {lengths})"
        if name == key:
            entries.append(f"    {json.dumps(name)}: {text},")
        else:
            statements.append(f"{place} = {text}")
    return "\n".join([*(["feed |= {", *entries, "}"] if entries else []), *statements])


def _tiled(x: HostArray, given: HostArray, place: str) -> str | None:
    if not x.size > given.size > 0:
        return None
    times = tuple(a // b for a, b in zip(x.shape, given.shape, strict=True))
    return f"np.tile({place}, {times})" if _same(np.tile(given, times), x) else None


def _rounder(role: Role, x: HostArray) -> Iterator[HostArray]:
    for digits in (1, 2):
        rounded = np.round(x.astype(np.float64), digits) + 0.0  # With no -0.
        if np.array_equal(rounded, x):
            return
        if role.bounds or (np.sign(rounded) == np.sign(x)).all():  # Else 0 may not be allowed.
            yield role.fit(rounded).astype(x.dtype)


def _size(inquiry: Inquiry, inputs: Arrays) -> int:
    return sum(x.size for name, x in inputs.items() if name in inquiry.batch)


def _fewer_rows(inquiry: Inquiry, inputs: Arrays) -> Iterator[Arrays]:
    size = inquiry.batch.size
    for count in (2, 8):  # One row alone fails for reasons of its own.
        for start in range(0, size, count)[: _WINDOWS if count < size else 0]:
            yield inquiry.batch.take(inputs, np.arange(start, start + count) % size)


def _cropped(inquiry: Inquiry, inputs: Arrays) -> Iterator[Arrays]:
    """With the long axes cut. Distributions stay whole, and class numbers wrap around."""
    roles, pair = inquiry.roles, pair_of(inquiry)
    kept = {x.given.shape[x.class_axis] for x in roles.values() if x.class_axis is not None}
    for most in (4, 12):
        cropped = dict(inputs)
        for name in inquiry.batch.names:
            for axis, size in list(enumerate(inputs[name].shape))[1:]:
                if size > most and size not in kept and inquiry.subject.is_free(name, axis):
                    cropped[name] = cropped[name].take(range(most), axis)
        if pair and pair.class_axis is not None and not is_float(labels := cropped[pair.target]):
            count = cropped[pair.prediction].shape[pair.class_axis]
            cropped[pair.target] = np.where(labels < count, labels, labels % count)
        if _size(inquiry, cropped) < _size(inquiry, inputs):
            yield cropped


def _same(a: HostArray, b: HostArray) -> bool:
    return a.dtype == b.dtype and np.array_equal(a, b)


def _array(x: HostArray) -> str:
    dtype = f'"{x.dtype}"'
    if x.size > 4 and (x == x.flat[0]).all():
        return f"np.full({x.shape}, {_numbers(x.ravel()[0])}, {dtype})"
    for period in (1, 2):
        if x.ndim > 1 and len(x) > period and _same(np.resize(x[:period], x.shape), x):
            return f"np.resize({_array(x[:period])}, {x.shape})"
    if x.size > _MOST_WRITTEN:
        return f'"{x.size} numbers, which are in the attribute feeds of the error"'
    return f"np.array({_numbers(x)}, {dtype})"


def _numbers(x: HostArray) -> str:
    if x.ndim:
        return f"[{', '.join(map(_numbers, x))}]"
    if not is_float(x):
        return str(x.item())
    text = str(
        x if x.dtype.kind == "f" else np.float32(x)
    )  # The shortest that reads back the same.
    return re.sub(r"^(-?)(inf|nan)$", r"\1np.\2", text.removesuffix(".0"))
