"""Tensor arrays. Each op gives a new array, where Paddle changes one in place."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from opcompiler.ir.dtypes import DType
from opcompiler.ir.errors import InvalidTypeError
from opcompiler.lowering.core import context
from opcompiler.lowering.core.checks import (
    UndecidedError,
    from_front,
    require,
    require_shape,
    scalar,
)
from opcompiler.lowering.core.registry import Array, Index
from opcompiler.lowering.ops.dialects import PADDLE
from opcompiler.lowering.ops.paddle.conventions import FLOAT32, Ints, integers
from opcompiler.lowering.values.ragged import Ragged, exact, rows_of
from opcompiler.lowering.values.tensor_array import TensorArray, Unset


@PADDLE.op("create_array", outputs=["Out"])
def create_array(*, dtype: DType = FLOAT32) -> TensorArray:
    """An empty tensor array. It grows as it is written, and takes the dtype of the first write."""
    if context.types_only():
        raise UndecidedError("a tensor array has no shape")
    return TensorArray(0, dtype, grows=True)


@PADDLE.op("write_to_array", inputs=["X", "I", "Array"], outputs=["Out"])
def write_to_array(
    x: Ragged | Array, index: Index, array: TensorArray | None = None
) -> TensorArray:
    """Array, with X and its sequences at the position I. Without Array, it starts from none."""
    array = create_array() if array is None else _array(array)
    if array.is_blank:
        array = dataclasses.replace(array, dtype=x.dtype)
    return array.put(_position(index), exact(x, context.static_value))


@PADDLE.op("read_from_array", inputs=["X", "I"], outputs=["Out"])
def read_from_array(array: TensorArray, index: Index) -> Ragged | Array:
    """The element at the position I."""
    return _read(_array(array), _position(index))


@PADDLE.op("lod_array_length", inputs=["X"], outputs=["Out"])
def lod_array_length(array: TensorArray) -> Array:
    """The number of elements, as int64 of the shape [1]."""
    array = _array(array)
    return jnp.full(1, array.room if array.count is None else array.count, jnp.int64)


@PADDLE.op("tensor_array_to_tensor", inputs=["X"], outputs=["Out", "OutIndex"])
def tensor_array_to_tensor(
    array: TensorArray, *, axis: int = 0, use_stack: bool = False
) -> tuple[Array, Array]:
    """The elements joined along `axis`, or stacked along a new one, and the size of each there."""
    array = _array(array).packed()
    length = array.room if array.count is None else context.static_value(array.count).item()
    require(length, "the tensor array is empty")
    if array.stacked is not None:  # At once, as there may be thousands.
        rows, shape = lax.slice_in_dim(array.stacked, 0, length), array.stacked.shape[1:]
        along = from_front(axis, len(shape) + use_stack)
        joined = jnp.moveaxis(rows, 0, along)
        size = shape[along] if along < len(shape) else 1
        if not use_stack:
            joined = joined.reshape(*shape[:along], length * size, *shape[along + 1 :])
        return joined, jnp.full(length, size, jnp.int32)
    xs = list(map(rows_of, array.elements()))
    along = from_front(axis, xs[0].ndim + use_stack)
    expected = [None if i == along and not use_stack else n for i, n in enumerate(xs[0].shape)]
    for number, x in enumerate(xs):
        require_shape(x, expected, f"element {number}")
    return jnp.concatenate(xs, along), jnp.array([x.shape[along] for x in xs], jnp.int32)


@PADDLE.op(
    "slice_array",
    inputs=["Input", "StartsTensor", "EndsTensor", "StartsTensorList", "EndsTensorList"],
    outputs=["Out"],
    ignores=["axes", "infer_flags"],
)
def slice_array(
    array: TensorArray,
    starts_tensor: Index | None = None,
    ends_tensor: Index | None = None,
    starts_tensors: Sequence[Index] = (),
    ends_tensors: Sequence[Index] = (),
    *,
    starts: Ints = (0,),
    ends: Ints = (2**31 - 1,),
    decrease_axis: Ints = (),
) -> TensorArray | Ragged | Array:
    """Paddle's `slice` of a tensor array. With a `decrease_axis`, it is the element at the start.

    Negative bounds count from the end.
    """
    array = _array(array)
    if decrease_axis:
        given = [*starts_tensors] if starts_tensor is None else [starts_tensor]
        position = _position(given[0]) if given else np.array(starts[:1])
        size = array.room if array.count is None else array.count
        return _read(array, position + size * (position < 0))
    start = integers(starts, starts_tensor, starts_tensors)[0]
    end = integers(ends, ends_tensor, ends_tensors)[0]
    items = tuple(array.elements()[start:end])
    return TensorArray(len(items), array.dtype, True, items=items)


def _array(value: Any) -> TensorArray:
    if not isinstance(value, TensorArray):
        raise InvalidTypeError("expected a tensor array, got a tensor")
    return create_array() if isinstance(value, Unset) else value


def _read(array: TensorArray, position: Any) -> Ragged | Array:
    held = array if isinstance(position, np.ndarray) else array.packed()
    element: Ragged | Array = held.get(position)
    return element


def _position(index: Array) -> Any:
    """A vector of the one index, on the host if it follows from constants."""
    position, known = scalar(index, "the index")[None], context.current.get().fold(index)
    return position if known is None or known.dtype == object else known.reshape(1)
