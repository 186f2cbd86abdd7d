"""Paddle 2's functions of tensors, as a static program has them. `_derived` explains the rows."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opcompiler import layers
from opcompiler.building import arguments
from opcompiler.building.layer_helper import LayerHelper
from opcompiler.building.variable import Variable
from opcompiler.fluid._modules import explaining
from opcompiler.fluid.layers import _tensors
from opcompiler.fluid.layers._derived import derive
from opcompiler.ir.dtypes import DTypeLike
from opcompiler.layers._base import append, as_list, op

_UNARY = """
abs acos asin atan ceil cos cosh erf exp expm1 floor log log10 log1p log2 reciprocal round rsqrt
sign sin sinh sqrt square tan tanh trunc isfinite:isfinite_v2 isinf:isinf_v2 isnan:isnan_v2
numel:size
"""
_BINARY = """
add:elementwise_add subtract:elementwise_sub multiply:elementwise_mul divide:elementwise_div
floor_divide:elementwise_floordiv mod:elementwise_mod remainder:elementwise_mod
maximum:elementwise_max minimum:elementwise_min equal not_equal greater_equal greater_than
less_equal less_than bmm dot
"""
_ROWS = """
argsort(x, axis=-1, descending=False, name=None): -> Indices
cast(x, dtype): out_dtype=dtype
concat(x, axis=0, name=None): AxisTensor=axis
expand(x, shape, name=None): expand_v2 expand_shapes_tensor=shape
flatten(x, start_axis=0, stop_axis=-1, name=None): flatten_contiguous_range
flip(x, axis, name=None)
full_like(x, fill_value, dtype=None, name=None): fill_any_like value=fill_value
gather(x, index, axis=None, name=None)
gather_nd(x, index, name=None)
index_select(x, index, axis=0, name=None): dim=axis
logical_and(x, y, out=None, name=None)
logical_not(x, out=None, name=None)
logical_or(x, y, out=None, name=None)
logical_xor(x, y, out=None, name=None)
masked_select(x, mask, name=None)
matmul(x, y, transpose_x=False, transpose_y=False, name=None): matmul_v2 trans_x=transpose_x
    trans_y=transpose_y
ones_like(x, dtype=None, name=None): fill_any_like value=1
scale(x, scale=1.0, bias=0.0, bias_after_scale=True, act=None, name=None): ScaleTensor=scale
scatter(x, index, updates, overwrite=True, name=None): Ids=index
scatter_nd_add(x, index, updates, name=None)
shape(input)
slice(input, axes, starts, ends): StartsTensor=starts StartsTensorList=starts EndsTensor=ends
    EndsTensorList=ends
sort(x, axis=-1, descending=False, name=None): argsort
squeeze(x, axis=None, name=None): squeeze2 axes=axis
stack(x, axis=0, name=None)
tile(x, repeat_times, name=None): repeat_times_tensor=repeat_times
topk(x, k, axis=None, largest=True, sorted=True, name=None): top_k_v2 -> Out Indices
transpose(x, perm, name=None): transpose2 axis=perm
tril(x, diagonal=0, name=None): tril_triu lower=True
triu(x, diagonal=0, name=None): tril_triu lower=False
unsqueeze(x, axis, name=None): unsqueeze2 axes=axis AxesTensor=axis AxesTensorList=axis
zeros_like(x, dtype=None, name=None): fill_any_like value=0
"""

_Axes = int | Sequence[int] | None


def _rows(names: str, parameters: str) -> str:
    entries = (entry.partition(":") for entry in names.split())
    return "".join(f"{name}({parameters}, name=None): {op}\n" for name, _, op in entries)


def _reduction(name: str) -> Callable[..., Any]:
    def reduce(x: Variable, axis: _Axes = None, keepdim: bool = False, name: Any = None) -> Any:
        every = axis is None or not as_list(axis)
        attrs = {"dim": [0] if every else axis, "keep_dim": keepdim, "reduce_all": every}
        return op(op_type, {"X": x}, name, **attrs)

    op_type, reduce.__doc__ = f"reduce_{name}", f"The {name} over `axis`, by default over all."
    reduce.__name__ = reduce.__qualname__ = name
    return reduce


def sum(
    x: Variable,
    axis: _Axes = None,
    dtype: DTypeLike | None = None,
    keepdim: bool = False,
    name: str | None = None,
) -> Any:
    """The sum over `axis`, by default over all. That of bool or int32 is int64."""
    is_narrow = arguments.variable(x, "x").dtype in ("bool", "int32")
    dtype = "int64" if dtype is None and is_narrow else dtype
    return _reduction("sum")(x if dtype is None else x.astype(dtype), axis, keepdim, name)


def _position(op_type: str) -> Callable[..., Any]:
    def find(
        x: Variable,
        axis: int | None = None,
        keepdim: bool = False,
        dtype: DTypeLike = "int64",
        name: str | None = None,
    ) -> Any:
        """The first position of the extreme along `axis`, by default among all elements."""
        attrs = {"axis": axis or 0, "keepdims": keepdim, "flatten": axis is None, "dtype": dtype}
        return op(op_type, {"X": x}, name, **attrs)

    return find


def assign(x: Any, output: Variable | None = None) -> Variable:
    """A copy of a Variable, or a constant of an array, a list or a number."""
    if isinstance(x, Variable):
        return layers.assign(x, output)
    array = np.array(x)
    return layers.assign(array.astype("float32") if array.dtype == "float64" else array, output)


def full(shape: Any, fill_value: Any, dtype: DTypeLike | None = None, name: Any = None) -> Variable:
    """A constant, by default of float32."""
    dtype = "float32" if dtype is None else dtype
    return layers.fill_constant(shape, dtype, fill_value, name=name)


def zeros(shape: Any, dtype: DTypeLike | None = None, name: str | None = None) -> Variable:
    """`full` of 0."""
    return full(shape, 0, dtype, name)


def ones(shape: Any, dtype: DTypeLike | None = None, name: str | None = None) -> Variable:
    """`full` of 1."""
    return full(shape, 1, dtype, name)


def arange(
    start: Any = 0, end: Any = None, step: Any = 1, dtype: DTypeLike | None = None, name: Any = None
) -> Any:
    """As Python's `range`. It is int64, unless a bound is a float."""
    start, end = (0, start) if end is None else (start, end)
    kinds = {np.result_type(getattr(x, "dtype", x)).kind for x in (start, end, step)}
    usual = "float32" if "f" in kinds else "int64"
    return _tensors.range(start, end, step, usual if dtype is None else dtype)


def reshape(x: Variable, shape: Any, name: str | None = None) -> Variable:
    """`x` in a new shape, in which 0 copies a size and one -1 takes what is left."""
    return layers.reshape(x, shape, name=name)


def split(x: Variable, num_or_sections: Any, axis: int = 0, name: str | None = None) -> Any:
    """That many equal parts, or parts of those sizes."""
    return _tensors.split(x, num_or_sections, axis, name)


def clip(x: Variable, min: Any = None, max: Any = None, name: str | None = None) -> Any:
    """Keeps each element within the bounds, each a number, a Variable or None."""
    inputs, attrs = {"X": x}, {"min": -math.inf, "max": math.inf}
    if x.dtype in ("int32", "int64"):
        attrs = {"min": -(2**31), "max": 2**31 - 2**7}  # The widest that float32 attributes hold.
    for side, bound in ("min", min), ("max", max):
        if isinstance(bound, Variable):
            inputs[side.title()] = bound
        elif bound is not None:
            attrs[side] = bound
    return op("clip", inputs, name, **attrs)


def pow(x: Variable, y: Variable | float, name: str | None = None) -> Any:
    """x ** y."""
    if isinstance(y, Variable):
        return op("elementwise_pow", {"X": x, "Y": y}, name)
    return op("pow", {"X": x}, name, factor=y)


def cumsum(
    x: Variable, axis: int | None = None, dtype: DTypeLike | None = None, name: str | None = None
) -> Any:
    """The running sum along `axis`, by default over all elements."""
    x = x if dtype is None else x.astype(dtype)
    return op("cumsum", {"X": x}, name, axis=axis, flatten=axis is None)


def meshgrid(*args: Any, name: str | None = None) -> list[Variable]:
    """Each vector, repeated along the axes of the others."""
    vectors, helper = (
        as_list(args[0] if len(args) == 1 else args),
        LayerHelper("meshgrid", name=name),
    )
    grids = [helper.create_variable_for_type_inference() for _ in vectors]
    helper.append_op("meshgrid", {"X": vectors}, {"Out": grids})
    return grids


def nonzero(x: Variable, as_tuple: bool = False) -> Any:
    """A row of indices for each element that is not zero, or a column for each axis."""
    rows = append(LayerHelper("non_zero"), "where_index", {"Condition": x})
    return tuple(rows[:, i : i + 1] for i in range(x.ndim or 0)) if as_tuple else rows


def where(condition: Variable, x: Any = None, y: Any = None, name: str | None = None) -> Any:
    """`x` where `condition` holds and `y` elsewhere, all broadcast. With neither, `nonzero`."""
    if x is None and y is None:
        return nonzero(condition, as_tuple=True)
    dtype = next((v.dtype for v in (x, y) if isinstance(v, Variable)), None)
    x, y = (arguments.tensor(v, k, dtype) for k, v in (("x", x), ("y", y)))
    if arguments.variable(condition, "condition").shape == x.shape == y.shape:
        return layers.where(condition, x, y, name)
    chosen = condition.astype(x.dtype or "float32")
    blank = layers.zeros_like(chosen) + layers.zeros_like(x) + layers.zeros_like(y)
    return layers.where(chosen + blank != 0, x + blank, y + blank, name)


_FUNCTIONS = dict(derive(_rows(_UNARY, "x") + _rows(_BINARY, "x, y") + _ROWS))
_FUNCTIONS |= {name: _reduction(name) for name in ("all", "any", "max", "mean", "min")}
_FUNCTIONS |= {"argmax": _position("arg_max"), "argmin": _position("arg_min"), "clamp": clip}
_OWN = arange, assign, clip, cumsum, full, meshgrid, nonzero, ones, pow, reshape, split, sum, where
_FUNCTIONS |= {function.__name__: function for function in (*_OWN, zeros)}
globals().update(_FUNCTIONS)
__all__ = sorted(_FUNCTIONS)
__getattr__ = explaining(__name__)
