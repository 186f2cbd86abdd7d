"""What `fluid.Executor` returns for a loss: a value that is both a number and a list of one."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opcompiler.building.program import Program
from opcompiler.ir.errors import Error
from opcompiler.ir.passes import upstream
from opcompiler.ir.program import with_nested
from opcompiler.lowering.core.inference import UNKNOWN, Type, infer
from opcompiler.lowering.core.registry import GRADIENTS, VERSION
from opcompiler.lowering.values.lod import LoDTensor
from opcompiler.running.scope import StoredTensor

_array = np.array


class Scalar(np.ndarray[Any, Any]):
    """A fetched array of one element. With or without an axis, it takes both `float` and `[0]`."""

    def __getitem__(self, index: Any) -> Any:
        plain = np.asarray(self)
        return (plain.reshape(1) if isinstance(index, int) and not self.ndim else plain)[index]

    def __len__(self) -> int:
        return len(np.atleast_1d(np.asarray(self)))

    def __iter__(self) -> Iterator[Any]:
        return iter(np.atleast_1d(np.asarray(self)))

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else format(np.asarray(self))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        plain = array.view(np.ndarray)
        return _as_number(plain) if plain.ndim else plain[()]

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def _as_number(array: NDArray[Any]) -> NDArray[Any]:
    return array.view(Scalar) if array.size == 1 else array


def keep_shapes() -> None:
    """From now on, a fetched loss has Paddle 1's shape [1].

    Scripts copy it with `np.array`, and then either index the copy or use it as a number. NumPy no
    longer allows both, so `np.array` is wrapped to return a Scalar for a fetched or stored number.
    """
    vars(np)["array"] = _array_or_scalar


@functools.wraps(_array)
def _array_or_scalar(object: Any, *args: Any, **kwargs: Any) -> Any:
    array = _array(object, *args, **kwargs)
    if array.size != 1:
        return array
    while type(object) in (list, tuple) and object:
        object = object[0]
    return _as_number(array) if isinstance(object, Scalar | LoDTensor | StoredTensor) else array


def as_fetched(value: Any, name: str, program: Program) -> Any:
    """`value` as a Scalar, if it has one element.

    It loses an axis that it has only because Paddle 1 had no scalars, unless shapes are kept.
    """
    if type(value) is not np.ndarray or value.size != 1:
        return value
    if value.ndim == 1 and np.array is not _array_or_scalar:
        cache, key = program._cache(), (Scalar, name)
        if key not in cache:
            cache[key] = _is_a_scalar_today(program, program.global_block().var(name).name)
        if cache[key]:
            value = value.reshape(())
    return value.view(Scalar)


def _is_a_scalar_today(program: Program, name: str) -> bool:
    """Infers its type again, with every op at its usual meaning."""
    block = program.global_block()
    declared = {x.name: Type(x.dtype, x.shape) for x in block.vars.values()}
    types = dict(declared)
    for op in with_nested(upstream(block.ops, [name])):  # A body writes the outer names too.
        written = {x: declared.get(x, UNKNOWN) for x in op.output_arg_names}
        if op.bodies or op.type == GRADIENTS:
            continue
        if any(shape in (None, (1,)) for _, shape in written.values()):
            usual = dataclasses.replace(
                op, attrs={k: op.attrs[k] for k in op.attrs if k != VERSION}
            )
            with contextlib.suppress(Error):  # It needs the axis, as `loss[0]` does.
                written |= infer(usual, {x: types.get(x, UNKNOWN) for x in op.input_arg_names})
        types |= written
    return types[name].shape == ()
