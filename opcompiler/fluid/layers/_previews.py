"""The layers with which Paddle 1.8 previewed Paddle 2, under the arguments that they had then."""

import math
from collections.abc import Sequence
from typing import Any

from opcompiler import layers
from opcompiler.building import arguments
from opcompiler.building.layer_helper import LayerHelper
from opcompiler.building.variable import Variable
from opcompiler.fluid.layers import _tensors
from opcompiler.fluid.layers._building import size_of
from opcompiler.ir.dtypes import FREE, DTypeLike, as_dtype
from opcompiler.layers._base import op
from opcompiler.layers.tensor import Sizes, split_sizes

__all__ = [
    "addcmul",
    "arange",
    "clamp",
    "full",
    "full_like",
    "kron",
    "meshgrid",
    "nonzero",
    "randn",
    "randperm",
    "t",
]


def _result(value: Variable, out: Variable | None, stop_gradient: bool = False) -> Variable:
    result = value if out is None else layers.assign(value, out)
    result.stop_gradient |= stop_gradient
    return result


def full(
    shape: Sizes,
    fill_value: float,
    out: Variable | None = None,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    stop_gradient: bool = True,
    name: str | None = None,
) -> Variable:
    """A tensor of one value, by default in float32."""
    filled = layers.fill_constant(shape, "float32" if dtype is None else dtype, fill_value)
    return _result(filled, out, stop_gradient)


def full_like(
    input: Variable,
    fill_value: float,
    out: Variable | None = None,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    stop_gradient: bool = True,
    name: str | None = None,
) -> Variable:
    """A tensor of one value, in the shape of `input`."""
    filled = op("fill_any_like", {"X": input}, name, value=fill_value, dtype=dtype)
    return _result(filled, out, stop_gradient)


def arange(
    start: float | Variable,
    end: float | Variable,
    step: float | Variable = 1,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Any:
    """`range`, by default in float32."""
    return _tensors.range(start, end, step, "float32" if dtype is None else dtype)


def randn(
    shape: Sizes,
    out: Variable | None = None,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    stop_gradient: bool = True,
    name: str | None = None,
) -> Variable:
    """Numbers from the standard normal distribution."""
    inputs, sizes = split_sizes(shape, "ShapeTensor", "ShapeTensorList")
    noise = op("gaussian_random", inputs, name, shape=sizes, dtype=dtype)
    return _result(noise, out, stop_gradient)


def randperm(
    n: int,
    out: Variable | None = None,
    dtype: DTypeLike = "int64",
    device: str | None = None,
    stop_gradient: bool = True,
    seed: int = 0,
) -> Variable:
    """The numbers below `n`, in a random order."""
    return _result(op("randperm", {}, n=n, dtype=as_dtype(dtype), seed=seed), out, stop_gradient)


def clamp(
    input: Variable,
    min: float | Variable | None = None,
    max: float | Variable | None = None,
    output: Variable | None = None,
    name: str | None = None,
) -> Variable:
    """`clip`, with bounds that may be Variables. As in Paddle 1.8, `min` is by default 0."""
    if min is None and max is None:
        arguments.refuse("clamp needs min or max")
    inputs, attrs = {"X": input}, {"min": 0.0, "max": math.inf}
    for key, bound in ("min", min), ("max", max):
        if isinstance(bound, Variable):
            inputs[key.title()] = bound
        elif bound is not None:
            attrs[key] = bound
    return _result(op("clip", inputs, name, **attrs), output)


def addcmul(
    input: Variable,
    tensor1: Variable,
    tensor2: Variable,
    value: float = 1.0,
    out: Variable | None = None,
    name: str | None = None,
) -> Variable:
    """input + value * tensor1 * tensor2."""
    product = layers.elementwise_mul(tensor1, tensor2) * value
    return _result(layers.elementwise_add(input, product), out)


def t(input: Variable, name: str | None = None) -> Variable:
    """The transpose of a matrix. A vector stays as it is."""
    return (
        input if arguments.variable(input, "input").ndim == 1 else layers.transpose(input, [1, 0])
    )


def kron(x: Variable, y: Variable, out: Variable | None = None, name: str | None = None) -> Any:
    """The Kronecker product. Only the first axis of the result may be free."""
    rank = max(x.ndim or 0, y.ndim or 0)
    x, y = (z[(None,) * (rank - (z.ndim or 0))] if z.ndim != rank else z for z in (x, y))
    blocks = x[(slice(None), None) * rank] * y[(None, slice(None)) * rank]
    sizes = [size_of(x, axis, "x") * size_of(y, axis, "y") for axis in range(1, rank)]
    return _result(layers.reshape(blocks, [FREE, *sizes]), out)


def meshgrid(input: Sequence[Variable], name: str | None = None) -> list[Variable]:
    """Each vector, repeated along the axes of the others."""
    helper = LayerHelper("meshgrid", name=name)
    grids = [helper.create_variable_for_type_inference() for _ in input]
    helper.append_op("meshgrid", {"X": input}, {"Out": grids})
    return grids


def nonzero(input: Variable, as_tuple: bool = False) -> Any:
    """The coordinates of the elements that are not 0: a row for each, or a column for each axis."""
    rows = op("where_index", {"Condition": input})
    return tuple(rows[:, i : i + 1] for i in range(size_of(rows, 1))) if as_tuple else rows
