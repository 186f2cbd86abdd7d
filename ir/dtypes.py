"""Element types and shapes, and the many ways that programs spell them."""

import enum
import functools
import numbers
from collections.abc import Iterable
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike as NumpyDTypeLike
from numpy.typing import NDArray

from opcompiler.ir.errors import InvalidTypeError, InvalidValueError

DType: TypeAlias = np.dtype[Any]
DTypeLike: TypeAlias = NumpyDTypeLike | int
Shape: TypeAlias = tuple[int, ...]

FREE = -1
"""The size of an axis that is not known until the program runs."""


class VarType(enum.IntEnum):
    """Paddle's type codes. One that names an element type compares equal to that dtype."""

    BOOL = 0
    INT16 = 1
    INT32 = 2
    INT64 = 3
    FP16 = 4
    FP32 = 5
    FP64 = 6
    LOD_TENSOR = 7
    UINT8 = 20
    INT8 = 21
    BF16 = 22
    COMPLEX64 = 23
    COMPLEX128 = 24

    @property
    def dtype(self) -> DType:
        return as_dtype(self)

    __numpy_dtype__ = dtype


_BY_CODE: dict[int, DType] = {
    VarType.BOOL: np.dtype(np.bool_),
    VarType.INT8: np.dtype(np.int8),
    VarType.INT16: np.dtype(np.int16),
    VarType.INT32: np.dtype(np.int32),
    VarType.INT64: np.dtype(np.int64),
    VarType.UINT8: np.dtype(np.uint8),
    VarType.BF16: np.dtype(ml_dtypes.bfloat16),
    VarType.FP16: np.dtype(np.float16),
    VarType.FP32: np.dtype(np.float32),
    VarType.FP64: np.dtype(np.float64),
    VarType.COMPLEX64: np.dtype(np.complex64),
    VarType.COMPLEX128: np.dtype(np.complex128),
}
DTYPES = {dtype: dtype for dtype in _BY_CODE.values()}
"""The dtypes that programs hold, each with the one object that stands for it."""


def as_dtype(spec: DTypeLike | None) -> DType:
    """Converts a name, a NumPy type or a `VarType` code to a dtype that programs can hold."""
    try:
        if isinstance(spec, int):
            return _BY_CODE[spec]
        if spec is not None:  # NumPy would read None as float64.
            return DTYPES[np.dtype(spec).newbyteorder("=")]
    except (KeyError, TypeError, ValueError, SyntaxError):
        pass
    names = ", ".join(dtype.name for dtype in DTYPES)
    raise InvalidTypeError(f"{spec!r} is not a supported dtype; use one of {names}")


def natural_dtype(value: object, array: NDArray[Any]) -> DType:
    """The dtype for a value that NumPy read as `array`. Python's own floats are float32."""
    return (
        np.dtype("float32") if array.dtype == float and not hasattr(value, "dtype") else array.dtype
    )


def is_floating(dtype: DType) -> bool:
    return dtype.kind == "f" or dtype == ml_dtypes.bfloat16


def is_complex(dtype: DType) -> bool:
    return dtype.kind == "c"


def is_inexact(dtype: DType) -> bool:
    """Whether values of that dtype can have a gradient."""
    return is_floating(dtype) or is_complex(dtype)


def as_shape(sizes: Iterable[int | None]) -> Shape:
    """Converts sizes, where None and -1 both mean any size, to a shape."""
    if not isinstance(sizes, Iterable):
        raise InvalidTypeError(f"a shape is a list of sizes, got {sizes!r}")
    shape = tuple(FREE if size is None else size for size in sizes)
    if not all(isinstance(size, numbers.Integral) and size >= FREE for size in shape):
        raise InvalidValueError(f"a size is a whole number, or None or -1 for any; got {sizes!r}")
    return tuple(map(int, shape))


@functools.lru_cache(maxsize=1024)  # Every run asks this of every feed.
def fits(actual: Shape, declared: Shape | None) -> bool:
    """Whether an array of shape `actual` is one that `declared` allows."""
    if declared is None:
        return True
    if len(actual) != len(declared):
        return False
    return all(want in (FREE, got) for got, want in zip(actual, declared, strict=True))


def format_type(dtype: DType | None, shape: Iterable[object] | None) -> str:
    """Writes a type as `float32[?, 3]`. What is not known, or is symbolic, is a question mark."""
    name = "?" if dtype is None else dtype.name
    if shape is None:
        return name
    sizes = (str(size) if isinstance(size, int) and size != FREE else "?" for size in shape)
    return f"{name}[{', '.join(sizes)}]"
