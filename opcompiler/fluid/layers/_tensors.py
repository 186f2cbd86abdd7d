"""Layers that make, reshape and reduce tensors, and need more than a row of the table."""

import builtins
from collections.abc import Sequence
from typing import Any

from opcompiler import layers
from opcompiler.building import arguments
from opcompiler.building.layer_helper import LayerHelper
from opcompiler.building.variable import Variable
from opcompiler.fluid.layers._building import size_of
from opcompiler.fluid.layers._derived import as_size
from opcompiler.ir.dtypes import FREE, DTypeLike, as_dtype
from opcompiler.layers._base import append, as_list, op
from opcompiler.layers.maths import reduction
from opcompiler.layers.tensor import Sizes, split_sizes

__all__ = [
    "concat",
    "create_tensor",
    "dot",
    "eye",
    "has_inf",
    "has_nan",
    "increment",
    "isfinite",
    "linspace",
    "ones",
    "randint",
    "range",
    "rank",
    "reduce_all",
    "reduce_any",
    "reduce_prod",
    "sampling_id",
    "scatter_nd",
    "split",
    "stack",
    "sum",
    "sums",
    "unstack",
    "zeros",
]

reduce_all = reduction("reduce_all", "logical and")
reduce_any = reduction("reduce_any", "logical or")
reduce_prod = reduction("reduce_prod", "product")


def create_tensor(dtype: DTypeLike, name: str | None = None, persistable: bool = False) -> Variable:
    """A variable that no op has written yet."""
    helper = LayerHelper("create_tensor", name=name)
    return helper.create_variable(helper.name, dtype=dtype, persistable=persistable)


def ones(shape: Sizes, dtype: DTypeLike, force_cpu: bool = False) -> Variable:
    """A tensor of ones."""
    return layers.fill_constant(shape, dtype, 1)


def zeros(shape: Sizes, dtype: DTypeLike, force_cpu: bool = False) -> Variable:
    """A tensor of zeros."""
    return layers.fill_constant(shape, dtype, 0)


def eye(
    num_rows: int,
    num_columns: int | None = None,
    batch_shape: Sequence[int] | None = None,
    dtype: DTypeLike = "float32",
) -> Any:
    """An identity matrix, or one for each position in `batch_shape`."""
    matrix = op("eye", {}, num_rows=num_rows, num_columns=num_columns, dtype=as_dtype(dtype))
    if not batch_shape:
        return matrix
    return op("tile", {"X": matrix}, repeat_times=[*batch_shape, 1, 1])


def _number(value: float | Variable, dtype: DTypeLike) -> Variable:
    if isinstance(value, Variable):
        return value.astype(dtype)
    return layers.fill_constant([1], dtype, value)


def range(
    start: float | Variable, end: float | Variable, step: float | Variable, dtype: DTypeLike
) -> Any:
    """The numbers from `start` up to but not including `end`."""
    bounds = {"Start": start, "End": end, "Step": step}
    return op("range", {slot: _number(value, dtype) for slot, value in bounds.items()})


def linspace(
    start: float | Variable, stop: float | Variable, num: int | Variable, dtype: DTypeLike
) -> Any:
    """`num` evenly spaced numbers from `start` to `stop`."""
    ends = {"Start": _number(start, dtype), "Stop": _number(stop, dtype)}
    return op("linspace", {**ends, "Num": as_size(num)}, dtype=as_dtype(dtype))


def randint(
    low: int,
    high: int | None = None,
    shape: Sizes | None = None,
    out: Variable | None = None,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    stop_gradient: bool = False,
    seed: int = 0,
    name: str | None = None,
) -> Any:
    """Whole numbers spread evenly over [low, high), or over [0, low)."""
    low, high = (0, low) if high is None else (low, high)
    inputs, sizes = split_sizes([1] if shape is None else shape, "ShapeTensor", "ShapeTensorList")
    attrs = {"low": low, "high": high, "shape": sizes, "dtype": dtype, "seed": seed}
    return append(LayerHelper("randint", name=name), "randint", inputs, attrs, Out=out)


def sampling_id(
    x: Variable, min: float = 0.0, max: float = 1.0, seed: int = 0, dtype: DTypeLike = "float32"
) -> Any:
    """A column drawn from each row of probabilities. As in Paddle, `dtype` changes nothing."""
    return op("sampling_id", {"X": x}, min=min, max=max, seed=seed)


def rank(input: Variable) -> Variable:
    """The number of axes of `input`, as int32."""
    return layers.shape(layers.shape(input))


def increment(x: Variable, value: float = 1.0, in_place: bool = True) -> Any:
    """Adds `value` to a variable of one element, by default overwriting it."""
    out = x if in_place else None
    return append(LayerHelper("increment"), "increment", {"X": x}, {"step": value}, Out=out)


def _with_an_axis(tensors: Sequence[Variable]) -> list[Variable]:
    """A reduction gives a scalar where Paddle 1 gave [1], and scripts join and add those."""
    return [layers.reshape(x, [1]) if getattr(x, "shape", None) == () else x for x in tensors]


def concat(input: Sequence[Variable], axis: int | Variable = 0, name: str | None = None) -> Any:
    """The tensors joined along `axis`. A scalar counts as a tensor of shape [1]."""
    tensors = _with_an_axis(as_list(input))
    if isinstance(axis, Variable):
        return op("concat", {"X": tensors, "AxisTensor": axis}, name)
    return layers.concat(tensors, axis, name)


def stack(x: Variable | Sequence[Variable], axis: int = 0) -> Any:
    """The tensors joined along a new axis. A scalar counts as a tensor of shape [1]."""
    return op("stack", {"X": _with_an_axis(as_list(x))}, axis=axis)


def sums(input: Variable | Sequence[Variable], out: Variable | None = None) -> Any:
    """The sum of tensors of one shape."""
    tensors = as_list(input)
    if any(getattr(x, "shape", None) == (1,) for x in tensors):
        tensors = _with_an_axis(tensors)
    return append(LayerHelper("sum"), "sum", {"X": tensors}, Out=out)


def sum(x: Variable | Sequence[Variable]) -> Any:
    """The sum of tensors of one shape."""
    return sums(x)


def _several(
    op_type: str, inputs: dict[str, Any], slot: str, count: int, name: str | None, **attrs: Any
) -> list[Variable]:
    helper = LayerHelper(op_type, name=name, input=inputs["X"])
    dtype = helper.input_dtype()
    parts = [helper.create_variable_for_type_inference(dtype) for _ in builtins.range(count)]
    helper.append_op(op_type, inputs, {slot: parts}, attrs)
    return parts


def split(
    input: Variable,
    num_or_sections: int | Sequence[int | Variable],
    dim: int | Variable = -1,
    name: str | None = None,
) -> list[Variable]:
    """That many equal parts, or parts of those sizes, of which one may be -1."""
    tensor, axis = (dim, None) if isinstance(dim, Variable) else (None, dim)
    inputs: dict[str, Any] = {"X": input, "AxisTensor": tensor}
    if not isinstance(num_or_sections, Sequence):
        count = arguments.count(num_or_sections, "num_or_sections")
        return _several("split", inputs, "Out", count, name, axis=axis, num=count)
    sections = [FREE if isinstance(size, Variable) else size for size in num_or_sections]
    if any(isinstance(size, Variable) for size in num_or_sections):
        inputs["SectionsTensorList"] = list(map(as_size, num_or_sections))
    return _several("split", inputs, "Out", len(sections), name, axis=axis, sections=sections)


def unstack(x: Variable, axis: int = 0, num: int | None = None) -> list[Variable]:
    """The slices of `x` along `axis`. Give their number if that axis is free."""
    num = size_of(x, axis, "x") if num is None else num
    return _several("unstack", {"X": x}, "Y", num, None, axis=axis, num=num)


def scatter_nd(
    index: Variable, updates: Variable, shape: Sizes, name: str | None = None
) -> Variable:
    """Zeros, with `updates` added at the coordinates along the last axis of `index`."""
    dtype = as_dtype(arguments.variable(updates, "updates").dtype)
    return layers.scatter_nd_add(zeros(shape, dtype), index, updates, name)


def dot(x: Variable, y: Variable, name: str | None = None) -> Any:
    """The inner products along the last axis, which stays with size 1."""
    return op("dot", {"X": x, "Y": y}, name)


def has_inf(x: Variable) -> Variable:
    """Whether any element is infinite."""
    return reduce_any(op("isinf_v2", {"X": x}))


def has_nan(x: Variable) -> Variable:
    """Whether any element is NaN."""
    return reduce_any(op("isnan_v2", {"X": x}))


def isfinite(x: Variable) -> Variable:
    """Whether all elements are finite."""
    return reduce_all(op("isfinite_v2", {"X": x}))
