"""Habits that many of Caffe2's ops share."""

import enum
import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array

from opcompiler.ir.dtypes import DType
from opcompiler.lowering.core.checks import (
    from_front,
    require,
    require_rank,
    require_shape,
    require_size,
)
from opcompiler.lowering.core.context import check
from opcompiler.lowering.values.ragged import Ragged, count_of, is_padded, resized, rows_of

Ints: TypeAlias = Sequence[int]
Order: TypeAlias = Literal["NCHW", "NHWC"]


class DataType(enum.IntEnum):
    """Caffe2's codes for element types."""

    UNDEFINED = 0
    FLOAT = 1
    INT32 = 2
    BYTE = 3
    STRING = 4
    BOOL = 5
    UINT8 = 6
    INT8 = 7
    UINT16 = 8
    INT16 = 9
    INT64 = 10
    FLOAT16 = 12
    DOUBLE = 13


DTYPES: dict[DataType, DType] = {
    code: np.dtype("float32" if code is DataType.FLOAT else code.name.lower())
    for code in DataType
    if code not in (DataType.UNDEFINED, DataType.BYTE, DataType.STRING)
}
"""The NumPy type of each code that has one."""


def data_type(code: int | str) -> DType:
    """The dtype for one of Caffe2's type codes, or for its name."""
    usable = [known for known in DTYPES if known is not DataType.UINT16]
    found = [known for known in usable if str(code).upper() in (str(known.value), known.name)]
    listed = ", ".join(f"{known.value} ({known.name.lower()})" for known in usable)
    require(found, f"the data type {code!r} is not supported; use one of {listed}")
    return DTYPES[found[0]]


def axis_of(x: Array, axis: int) -> int:
    return from_front(axis, x.ndim)


def as_matrix(x: Array, axis: int) -> Array:
    """`x` with the axes before `axis` merged into rows, and the others into columns."""
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def channel_axis(x: Array, order: Order) -> int:
    require(x.ndim >= 2, f"X has rank {x.ndim}, expected a batch axis and a channel axis")
    return 1 if order == "NCHW" else x.ndim - 1


def per_channel(vector: Array, x: Array, order: Order, name: str) -> Array:
    """A vector with an entry for each channel of `x`, shaped to broadcast against it."""
    channel = channel_axis(x, order)
    require_shape(vector, [x.shape[channel]], name)
    return jnp.expand_dims(vector, [axis for axis in range(x.ndim) if axis != channel])


def with_images(rois: Array) -> Array:
    """Rows of an image's index and a box. Boxes alone are in the image 0."""
    require_rank(rois, 2, "RoIs")
    if rois.shape[1] == 4:
        return jnp.pad(rois, [(0, 0), (1, 0)])
    require_shape(rois, [None, 5], "RoIs")
    return rois


def real_rows(x: Ragged | Array) -> Array:
    """For each row, whether it is no padding."""
    return jnp.arange(x.shape[0], dtype=jnp.int32) < count_of(x)


def rows_like(x: Ragged | Array, leader: Ragged | Array, name: str) -> Array:
    """The rows of `x`, which must be as many as those of `leader`, in the same room."""
    require(x.shape and leader.shape, f"{name} needs a row for each of the other input's")
    if not (is_padded(x) or is_padded(leader)):
        require_size(x.shape[0], leader.shape[0], f"the number of rows of {name}")
        return jnp.asarray(rows_of(x))
    count = count_of(x)
    check(
        count == count_of(leader),
        f"{name} has {{}} rows, unlike the other input",
        count,
    )
    return resized(rows_of(x), leader.shape[0])
