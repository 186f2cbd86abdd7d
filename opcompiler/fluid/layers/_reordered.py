"""The layers of `opcompiler.layers` to which Paddle 1 gives more arguments, or another order."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from opcompiler import layers
from opcompiler.building import arguments, defaults
from opcompiler.building.variable import Variable
from opcompiler.fluid.layers._building import Layer
from opcompiler.ir.dtypes import FREE, DTypeLike, VarType, as_shape
from opcompiler.layers._base import op
from opcompiler.layers.tensor import Sizes

__all__ = ["data", "less_equal", "less_than", "matmul", "reshape", "scale", "softmax", "where"]


def _or_else(other: Layer, applies: Callable[..., bool]) -> Callable[[Layer], Layer]:
    """Sends the calls that `applies` to on to `other`, a layer that orders its arguments apart."""

    def decorate(layer: Layer) -> Layer:
        @functools.wraps(layer)
        def either(*args: Any, **kwargs: Any) -> Any:
            return (other if applies(*args, **kwargs) else layer)(*args, **kwargs)

        return either

    return decorate


@_or_else(layers.data, lambda *args, **_: len(args) > 2 and not isinstance(args[2], bool))
def data(
    name: str,
    shape: Iterable[int | None],
    append_batch_size: bool = True,
    dtype: DTypeLike = "float32",
    lod_level: int = 0,
    type: VarType = VarType.LOD_TENSOR,
    stop_gradient: bool = True,
) -> Variable:
    """Declares an input, with a free batch axis added if none is free."""
    if type != VarType.LOD_TENSOR:
        arguments.refuse(f"type is {type!r}, expected VarType.LOD_TENSOR")
    sizes = as_shape(shape)
    batch = (FREE,) if append_batch_size and FREE not in sizes else ()
    variable = defaults.data(name, batch + sizes, dtype, lod_level)
    variable.stop_gradient, variable._takes_any_shape = stop_gradient, True
    return variable


def reshape(
    x: Variable,
    shape: Sizes,
    actual_shape: Variable | None = None,
    act: str | None = None,
    inplace: bool = False,
    name: str | None = None,
) -> Variable:
    """`x` in a new shape, in which 0 copies a size and one -1 takes what is left."""
    result = layers.reshape(x, shape if actual_shape is None else actual_shape, name=name)
    return result if act is None else result.block.emit(act, {"X": result})


@_or_else(layers.where, lambda *args, **kwargs: len(args) + len(kwargs) > 1)
def where(condition: Variable) -> Any:
    """The coordinates at which `condition` holds, a row for each."""
    return op("where_index", {"Condition": condition})


def _names_it_fifth(*args: Any, **kwargs: Any) -> bool:
    return len(args) > 4 and isinstance(args[4], str | None)


@_or_else(layers.matmul, _names_it_fifth)
def matmul(
    x: Variable,
    y: Variable,
    transpose_x: bool = False,
    transpose_y: bool = False,
    alpha: float = 1.0,
    name: str | None = None,
) -> Variable:
    """alpha * x @ y."""
    product = layers.matmul(x, y, transpose_x, transpose_y, name)
    return product if alpha == 1 else product * alpha


def scale(
    x: Variable,
    scale: float | Variable = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    act: str | None = None,
    name: str | None = None,
) -> Variable:
    """x * scale + bias, or (x + bias) * scale."""
    result = layers.scale(x, scale, bias, bias_after_scale, name=name)
    return result if act is None else result.block.emit(act, {"X": result})


def softmax(
    input: Variable, use_cudnn: bool = False, name: str | None = None, axis: int = -1
) -> Variable:
    """exp(input), scaled to sum to 1 along `axis`."""
    return layers.softmax(input, axis=axis, name=name)


def less_than(
    x: Variable,
    y: Variable,
    force_cpu: bool | None = None,
    cond: Variable | None = None,
    name: str | None = None,
) -> Variable:
    """x < y, written to `cond` if that is given."""
    return layers.less_than(x, y, cond=cond, name=name)


def less_equal(
    x: Variable, y: Variable, cond: Variable | None = None, name: str | None = None
) -> Variable:
    """x <= y, written to `cond` if that is given."""
    return layers.less_equal(x, y, cond=cond, name=name)
