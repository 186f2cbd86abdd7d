"""Layers that make, convert, reshape and index tensors."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from opcompiler.building import defaults
from opcompiler.building.initializer import Constant, Initializer
from opcompiler.building.layer_helper import LayerHelper, ParamAttr, ParamAttrLike
from opcompiler.building.operators import array_attrs, fill_attrs
from opcompiler.building.variable import Variable
from opcompiler.ir.dtypes import FREE, DTypeLike, as_dtype, as_shape
from opcompiler.layers._base import apply, as_list, emit

Sizes = Variable | Sequence[int | Variable]


def data(
    name: str,
    shape: Iterable[int | None],
    dtype: DTypeLike = "float32",
    append_batch_size: bool = True,
) -> Variable:
    """Declares an input as fluid's layer did: with a free batch axis added, if none is free."""
    sizes = as_shape(shape)
    return defaults.data(name, (FREE,) * (append_batch_size and FREE not in sizes) + sizes, dtype)


def create_parameter(
    shape: Iterable[int],
    dtype: DTypeLike,
    name: str | None = None,
    attr: ParamAttrLike = None,
    is_bias: bool = False,
    default_initializer: Initializer | None = None,
) -> Variable:
    """A parameter that belongs to no layer."""
    attr = ParamAttr(name) if attr is None else attr
    helper = LayerHelper("create_parameter", name=name)
    parameter: Variable = helper.create_parameter(attr, shape, dtype, is_bias, default_initializer)
    return parameter


def create_global_var(
    shape: Iterable[int],
    value: float,
    dtype: DTypeLike,
    persistable: bool = True,
    force_cpu: bool = False,
    name: str | None = None,
) -> Variable:
    """State that is not a parameter, which the startup program sets to `value`.

    It always lives in the scope, on the device. The two flags are there for code from Paddle.
    """
    helper = LayerHelper("global_var", name=name)
    variable = helper.create_variable(helper.name, shape, dtype, stop_gradient=True)
    helper.set_variable_initializer(variable, Constant(value))
    return variable


def split_sizes(sizes: Sizes, whole: str, each: str) -> tuple[dict[str, Any], list[int]]:
    """Splits a shape into the input slot and the attribute that carry it."""
    if isinstance(sizes, Variable):
        return {whole: sizes}, []
    entries = as_list(sizes.tolist() if isinstance(sizes, np.ndarray) else sizes)
    hints = [FREE if isinstance(size, Variable) else size for size in entries]
    if not any(isinstance(size, Variable) for size in entries):
        return {}, hints
    tensors = [n if isinstance(n, Variable) else fill_constant([1], "int32", n) for n in entries]
    return {each: tensors}, hints


def fill_constant(
    shape: Sizes,
    dtype: DTypeLike,
    value: float | Variable,
    force_cpu: bool = False,
    out: Variable | None = None,
    name: str | None = None,
) -> Variable:
    """A tensor full of `value`. The shape may be a Variable, or hold some."""
    inputs, sizes = split_sizes(shape, "ShapeTensor", "ShapeTensorList")
    attrs = {"shape": sizes, "dtype": as_dtype(dtype)}
    if isinstance(value, Variable):
        inputs["ValueTensor"] = value
    else:
        attrs |= fill_attrs(value, as_dtype(dtype))
    result = emit("fill_constant", inputs, attrs, name=name, dtype=dtype, out=out)
    result.stop_gradient |= out is None
    return result


def fill_const(
    value: float, shape: Sequence[int], dtype: DTypeLike, out: Variable | None = None
) -> Variable:
    """A tensor full of `value`, by the primitive op."""
    attrs = {"value": value, "shape": shape, "dtype": as_dtype(dtype)}
    return emit("fill_constant_p", {}, attrs, out=out)


def ones_like(x: Variable, out: Variable | None = None) -> Variable:
    """Ones, in the shape and dtype of `x`."""
    return apply("fill_any_like", {"X": x}, {"value": 1}, out=out, layer="ones_like")


def zeros_like(x: Variable, out: Variable | None = None) -> Variable:
    """Zeros, in the shape and dtype of `x`."""
    return apply("fill_any_like", {"X": x}, {"value": 0}, out=out, layer="zeros_like")


def one_hot(input: Variable, depth: int | Variable, allow_out_of_range: bool = False) -> Variable:
    """Class numbers of shape [..., 1] as float32 of [..., depth], with a 1 at each number."""
    tensor, number = (depth, None) if isinstance(depth, Variable) else (None, depth)
    attrs = {"depth": number, "allow_out_of_range": allow_out_of_range}
    return apply("one_hot", {"X": input, "depth_tensor": tensor}, attrs)


def assign(input: Variable | np.ndarray[Any, Any], output: Variable | None = None) -> Variable:
    """A copy of a Variable or of an array, written to `output` if that is given."""
    if isinstance(input, Variable):
        return emit("assign", {"X": input}, out=output)
    return emit("assign_value", {}, array_attrs(np.asarray(input)), out=output)


def stop_gradient(x: Variable, name: str | None = None) -> Variable:
    """The value of `x`, through which no gradient passes. Other uses of `x` keep theirs."""
    return emit("oc.stop_gradient", {"X": x}, name=name)


def cast(x: Variable, dtype: DTypeLike) -> Variable:
    """`x` as another dtype."""
    return emit("cast", {"X": x}, {"out_dtype": as_dtype(dtype)}, dtype=dtype)


def shape(input: Variable) -> Variable:
    """The sizes of `input`, as int32."""
    return emit("shape", {"Input": input}, dtype="int32")


def reshape(x: Variable, shape: Sizes, *, name: str | None = None) -> Variable:
    """`x` in a new shape, in which 0 copies a size and one -1 takes what is left."""
    inputs, sizes = split_sizes(shape, "Shape", "ShapeTensor")
    return emit("reshape2", {"X": x, **inputs}, {"shape": sizes}, name=name)


def transpose(x: Variable, perm: Sequence[int], name: str | None = None) -> Variable:
    """`x` with its axes in the order `perm`."""
    return emit("transpose2", {"X": x}, {"axis": perm}, name=name)


def concat(input: Sequence[Variable], axis: int = 0, name: str | None = None) -> Variable:
    """The tensors joined along `axis`."""
    return emit("concat", {"X": input}, {"axis": axis}, name=name)


def partial_concat(input: Sequence[Variable], start_index: int = 0, length: int = -1) -> Variable:
    """The same columns of each matrix, side by side."""
    return emit("partial_concat", {"X": input}, {"start_index": start_index, "length": length})


def partial_sum(input: Sequence[Variable], start_index: int = 0, length: int = -1) -> Variable:
    """The same columns of each matrix, added up."""
    return emit("partial_sum", {"X": input}, {"start_index": start_index, "length": length})


def slice_select(
    x: Variable,
    axis: Sequence[int],
    starts: Sequence[int],
    ends: Sequence[int],
    strides: Sequence[int],
    out: Variable | None = None,
) -> Variable:
    """A strided slice that keeps the rank."""
    attrs = {"axis": axis, "starts": starts, "ends": ends, "strides": strides}
    return emit("slice_select_p", {"X": x}, attrs, out=out)


def index_sample(x: Variable, index: Variable) -> Variable:
    """From each row of the matrix `x`, the columns that the same row of `index` names."""
    return apply("index_sample", {"X": x, "Index": index})


def set_value(
    x: Variable,
    y: Variable,
    axis: Sequence[int],
    starts: Sequence[int],
    ends: Sequence[int],
    strides: Sequence[int],
    out: Variable | None = None,
) -> Variable:
    """`x` with a strided range replaced by `y`. Pass `out=x` to overwrite `x`."""
    attrs = {"axes": axis, "starts": starts, "ends": ends, "steps": strides}
    return emit("set_value", {"Input": x, "ValueTensor": y}, attrs, out=out)


def scatter(
    input: Variable,
    index: Variable,
    updates: Variable,
    name: str | None = None,
    overwrite: bool = True,
) -> Variable:
    """`input` with the rows at `index` replaced: by the last update for each, or by their sum."""
    inputs = {"X": input, "Ids": index, "Updates": updates}
    return emit("scatter", inputs, {"overwrite": overwrite}, name=name)


def scatter_nd_add(
    ref: Variable, index: Variable, updates: Variable, name: str | None = None
) -> Variable:
    """`ref` with `updates` added at the coordinates along the last axis of `index`."""
    return emit("scatter_nd_add", {"X": ref, "Index": index, "Updates": updates}, name=name)


def lookup_table(
    input: Variable, embedding_table: Variable, dtype: DTypeLike = "float32"
) -> Variable:
    """The rows of the table, in its own dtype, at ids that end in an axis of size 1."""
    return emit("lookup_table", {"W": embedding_table, "Ids": input}, dtype=dtype)
