"""Checks and converts the arguments of losses, metrics and optimizers. A refusal names its own."""

import contextlib
import math
import numbers
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from opcompiler.building.defaults import default_main_program, program_guard
from opcompiler.building.marks import name_scope
from opcompiler.building.operators import array_attrs
from opcompiler.building.origin import user_line
from opcompiler.building.variable import Variable
from opcompiler.ir.dtypes import DTypeLike, as_dtype, natural_dtype
from opcompiler.ir.errors import InvalidTypeError, InvalidValueError, suggestion

Tensor: TypeAlias = Variable | ArrayLike


def refuse(message: str, kind: type[Exception] = InvalidValueError) -> NoReturn:
    raise kind(f"{message}\n  built at {user_line()}")


def number(value: Any, name: str, within: str = "(-inf, inf)") -> float:
    """`value`, which must be a number in an interval such as "[0, 1)"."""
    if not isinstance(value, numbers.Real) or isinstance(value, bool):
        refuse(f"{name} is {value!r}, expected a number", InvalidTypeError)
    low, high = map(float, within[1:-1].split(","))
    on_an_end = (value == low and within[0] == "[") or (value == high and within[-1] == "]")
    if not (low < float(value) < high or on_an_end):
        refuse(f"{name} is {value}, expected a number in {within}")
    return float(value)


def count(value: Any, name: str, least: int = 1) -> int:
    """`value`, which must be a whole number of at least `least`."""
    if (
        not math.isfinite(number(value, name, "[-inf, inf]"))
        or value != int(value)
        or value < least
    ):
        refuse(f"{name} is {value}, expected a whole number of at least {least}")
    return int(value)


def choice(value: Any, name: str, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        hint = suggestion(str(value), options)
        refuse(f"{name} is {value!r}{hint}, expected one of {list(options)}")
    return value


def variable(value: Any, name: str) -> Variable:
    if not isinstance(value, Variable):
        refuse(f"{name} is {type(value).__name__}, expected a Variable", InvalidTypeError)
    return value


@contextlib.contextmanager
def building(scope: str, *tensors: object) -> Iterator[None]:
    """Builds under a name scope, in the program of the first Variable among `tensors`."""
    programs = (x.block.program for x in tensors if isinstance(x, Variable))
    with program_guard(next(programs, default_main_program())), name_scope(scope):
        yield


def tensor(value: Any, name: str, dtype: DTypeLike | None = None) -> Variable:
    """A Variable or an array as a Variable of the default program, cast if `dtype` is given.

    The cast is appended even if it changes nothing, so that it holds in a copy with other types.
    """
    block = default_main_program().global_block()
    if isinstance(value, Variable):
        if not block.has_var(value.name):
            refuse(f"{name} is {value!r}, which belongs to another program")
        value = block.vars[value.name]
        converted: Variable = value if dtype is None else value.astype(dtype)
        return converted
    try:
        array = np.asarray(value)
        as_dtype(array.dtype)
    except ValueError:
        found = "None" if value is None else type(value).__name__
        refuse(f"{name} is {found}, expected a Variable or an array of numbers", InvalidTypeError)
    if dtype is None:
        dtype = natural_dtype(value, array)
    return block.emit("assign_value", {}, array_attrs(array.astype(as_dtype(dtype))))


def alike(dtype: DTypeLike | None, **tensors: Any) -> list[Variable]:
    """Arguments as Variables of one dtype. Each must have the shape of the first."""
    (like_name, like), *others = ((k, tensor(v, k, dtype)) for k, v in tensors.items())
    return [like] + [
        x.block.emit("oc.match_shape", {"X": x, "Like": like}, {"name": k, "like_name": like_name})
        for k, x in others
    ]


def integers(value: Any, name: str) -> Variable:
    """An argument that must be int32 or int64. An array with no elements may have any dtype."""
    x = tensor(value, name)
    if x.dtype in (None, "int32", "int64"):
        return x
    if isinstance(value, Variable) or np.size(value):
        refuse(f"{name} is {x.dtype}, expected int32 or int64", InvalidTypeError)
    return x.astype("int64")


def shaped(value: Any, name: str, shape: Sequence[int | str]) -> Variable:
    """An argument that must have `shape`, in which a word allows any size.

    A first entry of "..." allows any number of axes there.
    """
    x = tensor(value, name)
    return x.block.emit(
        "oc.require_shape", {"X": x}, {"name": name, "shape": list(map(str, shape))}
    )


def column(value: Any, name: str, dtype: DTypeLike | None = None) -> Variable:
    """An argument of shape [batch] or [batch, 1], as a Variable of [batch, 1]."""
    x = tensor(value, name, dtype)
    return x.block.emit("oc.as_column", {"X": x}, {"name": name})
