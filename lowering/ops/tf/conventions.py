"""Habits that many of TensorFlow's ops share."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np
from jax import Array

from opcompiler.ir.dtypes import DType
from opcompiler.lowering.core.checks import (
    Size,
    UndecidedError,
    at_least,
    from_front,
    integers,
    is_free,
    require,
    require_rank,
    require_shape,
    require_size,
)
from opcompiler.lowering.core.context import HostArray, Wait, static_value

Ints: TypeAlias = Sequence[int]
Layout: TypeAlias = Literal["NHWC", "NCHW"]

FLOAT32: DType = np.dtype("float32")
INT32: DType = np.dtype("int32")
INT64: DType = np.dtype("int64")


def known_value(x: Array) -> HostArray | None:
    """The value of an input if it follows from shapes and constants. This never cuts a program."""
    try:
        return static_value(x)
    except Wait:
        return None


def fixed_value(x: Array) -> HostArray:
    """The value of an input for which no symbol can stand in, such as an axis."""
    value = static_value(x)
    if value.dtype == object and any(map(is_free, value.ravel())):
        raise UndecidedError("an input that must be a fixed number depends on a free size")
    return value.astype(x.dtype)


def sizes_from(x: Array, name: str) -> list[Size]:
    sizes = integers(x, name)
    require(all(at_least(n, 0) for n in sizes), f"{name} is {sizes}, which has a negative size")
    return sizes


def count_from(x: Array, name: str) -> Size:
    require_rank(x, 0, name)
    count = static_value(x).item()
    require(at_least(count, 0), f"{name} is {count}, expected 0 or more")
    return count


def pairs_from(x: Array, rows: Size, name: str) -> list[tuple[Size, Size]]:
    """The amounts before and after each of `rows` axes."""
    require_shape(x, [rows, 2], name)
    pairs = [(before, after) for before, after in static_value(x).tolist()]
    require(all(at_least(n, 0) for p in pairs for n in p), f"{name} cannot be negative: {pairs}")
    return pairs


def axis_from(x: Array, rank: int) -> int:
    require_size(x.size, 1, "the number of elements of the axis")
    return from_front(fixed_value(x).item(), rank)


def along(axis: int, rank: int, size: Size = -1) -> list[Size]:
    """The shape in which a vector broadcasts along `axis`."""
    return [size if other == axis else 1 for other in range(rank)]
