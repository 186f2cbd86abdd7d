"""TensorFlow 2's lists of tensors, which are tensor arrays whose unwritten elements are zeros."""

import dataclasses
from typing import Any

import jax.numpy as jnp

from opcompiler.ir.dtypes import FREE, DType
from opcompiler.lowering.core.checks import (
    UndecidedError,
    is_free,
    require,
    require_min_rank,
    require_rank,
    require_size,
    scalar,
)
from opcompiler.lowering.core.context import static_value, types_only
from opcompiler.lowering.core.registry import Array, Index
from opcompiler.lowering.ops.dialects import TF
from opcompiler.lowering.ops.tf import tensor_arrays
from opcompiler.lowering.ops.tf.conventions import count_from
from opcompiler.lowering.values.tensor_array import TensorArray

_TYPES: dict[str, Any] = {"ignores": ["element_dtype", "shape_type"]}


def _new(dtype: DType, *, grows: bool = False) -> TensorArray:
    if types_only():
        raise UndecidedError("a tensor list has no shape")
    return TensorArray(0, dtype, grows)


def _sizes(element_shape: Array) -> list[Any]:
    """A shape of unknown rank is the scalar -1."""
    return list(static_value(element_shape).ravel().tolist())


def _with_zeros(array: TensorArray, element_shape: Array) -> TensorArray:
    """The list, with zeros for the elements that have not been written."""
    written = [x for x in array.items if x is not None]
    if array.stacked is not None or 0 < len(written) == len(array.items):
        return array
    shape = written[0].shape if written else _sizes(element_shape)
    known = all(is_free(size) or size != FREE for size in shape)
    require(known, "an element is read that has not been written, and its shape is not known")
    if not written:
        return dataclasses.replace(array, stacked=jnp.zeros((array.room, *shape), array.dtype))
    items = tuple(jnp.zeros(shape, array.dtype) if x is None else x for x in array.items)
    return dataclasses.replace(array, items=items)


@TF.op("TensorListReserve", ignores=["shape_type"])
def reserve(element_shape: Index, num_elements: Index, *, element_dtype: DType) -> TensorArray:
    """A list of `num_elements` zeros."""
    return dataclasses.replace(
        _new(element_dtype), room=int(count_from(num_elements, "num_elements"))
    )


@TF.op("EmptyTensorList", ignores=["shape_type"])
def empty(element_shape: Index, max_num_elements: Index, *, element_dtype: DType) -> TensorArray:
    """A list to push elements on. `max_num_elements` is not enforced."""
    return _new(element_dtype, grows=True)


@TF.op("TensorListFromTensor", **_TYPES)
def from_tensor(tensor: Array, element_shape: Index) -> TensorArray:
    """The rows of a tensor."""
    require_min_rank(tensor, 1, "tensor")
    return dataclasses.replace(_new(tensor.dtype), room=int(tensor.shape[0]), stacked=tensor)


@TF.op("TensorListLength")
def length(array: TensorArray) -> Array:
    """The number of elements."""
    return jnp.asarray(array.room if array.count is None else array.count, jnp.int32)


@TF.op("TensorListGetItem", **_TYPES)
def get_item(array: TensorArray, index: Index, element_shape: Index) -> Array:
    """The element at an index."""
    return _with_zeros(array, element_shape).read(scalar(index, "index")[None])[0]


@TF.op("TensorListSetItem", only_writes_arrays=True, **_TYPES)
def set_item(
    array: TensorArray, index: Index, item: Array, *, resize_if_index_out_of_bounds: bool = False
) -> TensorArray:
    """The list with `item` at an index."""
    if resize_if_index_out_of_bounds:
        array = dataclasses.replace(array, grows=True)
    return array.write(scalar(index, "index")[None], item[None])


@TF.op("TensorListPushBack", **_TYPES)
def push_back(array: TensorArray, tensor: Array) -> TensorArray:
    """The list with one more element at its end."""
    return set_item(array, length(array), tensor, resize_if_index_out_of_bounds=True)


@TF.op("TensorListResize")
def resize(array: TensorArray, size: Index) -> TensorArray:
    """The list, cut or filled up with zeros to `size` elements."""
    count = int(count_from(size, "size"))
    if array.stacked is None:
        items = (*array.items, *[None] * count)[:count] if array.items else ()
        return TensorArray(count, array.dtype, array.grows, items=items)
    rows = array.stacked[: min(count, array.length)]
    padding = [(0, count - len(rows))] + [(0, 0)] * (rows.ndim - 1)
    return TensorArray(count, array.dtype, array.grows, jnp.pad(rows, padding))


@TF.op("TensorListStack", **_TYPES)
def stack(array: TensorArray, element_shape: Index, *, num_elements: int = -1) -> Array:
    """The elements, along a new first axis."""
    count = array.length
    if num_elements != -1:
        require_size(count, num_elements, "the number of elements")
    array = _with_zeros(array, element_shape)
    return jnp.stack(array.elements()) if array.stacked is None else array.stacked[:count]


@TF.op("TensorListGather", **_TYPES)
def gather(array: TensorArray, indices: Index, element_shape: Index) -> Array:
    """The elements at some indices, stacked."""
    require_rank(indices, 1, "indices")
    return _with_zeros(array, element_shape).read(indices)


@TF.op("TensorListScatterIntoExistingList", **_TYPES)
def scatter(array: TensorArray, tensor: Array, indices: Index) -> TensorArray:
    """The list with the rows of a tensor at some indices."""
    return tensor_arrays.scatter(indices, indices, tensor, array)


@TF.op("TensorListConcatV2", outputs=["tensor", "lengths"], takes_joined=True, **_TYPES)
def concat(array: TensorArray, element_shape: Index, leading_dims: Index) -> tuple[Array, Array]:
    """The elements joined along their first axis, and the size of each along it."""
    rest = _sizes(element_shape)[element_shape.ndim :]
    return tensor_arrays.concat(leading_dims, array, dtype=array.dtype, element_shape_except0=rest)
