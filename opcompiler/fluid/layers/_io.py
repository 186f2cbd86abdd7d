"""Readers inside a program, and calls of Python from one."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from opcompiler.building import arguments, defaults, unique_name
from opcompiler.building.layer_helper import LayerHelper
from opcompiler.building.variable import Variable
from opcompiler.fluid.reader import PyReader
from opcompiler.ir.dtypes import DTypeLike
from opcompiler.ir.errors import InvalidTypeError, InvalidValueError
from opcompiler.layers._base import append, as_list
from opcompiler.lowering.core.handles import hold

__all__ = [
    "Print",
    "create_py_reader_by_data",
    "double_buffer",
    "py_func",
    "py_reader",
    "read_file",
]

_Variables = Variable | Sequence[Variable] | None


def py_reader(
    capacity: int,
    shapes: Sequence[Iterable[int | None]],
    dtypes: Sequence[DTypeLike],
    lod_levels: Sequence[int] | None = None,
    name: str | None = None,
    use_double_buffer: bool = True,
) -> PyReader:
    """A loader to be started, with inputs of its own that `read_file` gives."""
    lod_levels = [0] * len(shapes) if lod_levels is None else lod_levels
    if min(len(dtypes), len(lod_levels)) < len(shapes):
        arguments.refuse(f"dtypes and lod_levels each need an entry for all {len(shapes)} shapes")
    prefix, block = name or "py_reader", defaults.default_main_program().global_block()
    inputs = [
        defaults.data(unique_name.generate(prefix, block.vars), *declared)
        for declared in zip(shapes, dtypes, lod_levels, strict=False)
    ]
    for variable in inputs:
        variable._takes_any_shape = True
    return create_py_reader_by_data(capacity, inputs)


def create_py_reader_by_data(
    capacity: int,
    feed_list: Sequence[Variable],
    name: str | None = None,
    use_double_buffer: bool = True,
) -> PyReader:
    """A loader to be started, for these inputs."""
    return PyReader(feed_list, capacity, iterable=False)


def read_file(reader: PyReader) -> Any:
    """The inputs that a `py_reader` feeds: a list, unless there is just one."""
    if not isinstance(reader, PyReader):
        arguments.refuse(f"reader is {reader!r}, expected one from py_reader", InvalidTypeError)
    inputs = reader._feeder._variables
    return list(inputs) if len(inputs) > 1 else inputs[0]


def double_buffer(reader: PyReader, place: object = None, name: str | None = None) -> PyReader:
    """The same reader, which reads ahead already."""
    return reader


def Print(
    input: Variable,
    first_n: int = -1,
    message: str | None = None,
    summarize: int = 20,
    print_tensor_name: bool = True,
    print_tensor_type: bool = True,
    print_tensor_shape: bool = True,
    print_tensor_lod: bool = True,
    print_phase: str = "both",
) -> Any:
    """`input`, which `fluid.Executor` prints after each run, with its gradient if it has one."""
    attrs = dict(locals())
    phases = ["FORWARD", "BACKWARD", "BOTH"]
    attrs["print_phase"] = arguments.choice(str(print_phase).upper(), "print_phase", phases)
    return append(LayerHelper("print"), "print", {"In": attrs.pop("input")}, attrs)


def py_func(
    func: Callable[..., Any],
    x: _Variables,
    out: _Variables,
    backward_func: Callable[..., Any] | None = None,
    skip_vars_in_backward_input: _Variables = None,
) -> Any:
    """Writes to `out` what a Python function gives for the values of `x`, and returns `out`.

    `backward_func` takes `x`, `out` and the gradients of `out`, less the variables to skip, and
    gives the gradient of each `x`. Without it, no gradient passes.
    """
    if not callable(func):
        arguments.refuse(f"func is {func!r}, expected a function", InvalidTypeError)
    xs, outs, skipped = (
        [arguments.variable(v, name) for v in ([] if given is None else as_list(given))]
        for name, given in [("x", x), ("out", out), ("to skip", skip_vars_in_backward_input)]
    )
    if foreign := {v.name for v in skipped} - {v.name for v in xs + outs}:
        arguments.refuse(
            f"skip_vars_in_backward_input has {min(foreign)}, which is not in x or out"
        )
    kept = [v.name not in {s.name for s in skipped} for v in xs + outs]

    def forward(values: Sequence[Any]) -> list[Any]:
        results = func(*values)
        return _one_for_each(outs, results, "func") if outs else [np.zeros(0)]

    def backward(values: list[Any], results: list[Any], grads: list[Any]) -> list[Any]:
        assert backward_func
        known = (value for value, keep in zip(values + results, kept, strict=True) if keep)
        return _one_for_each(xs, backward_func(*known, *grads), "backward_func")

    helper = LayerHelper("py_func")
    written = outs or [helper.create_variable_for_type_inference()]
    attrs = {"forward": hold(forward), "backward": backward_func and hold(backward)}
    helper.append_op("oc.py_func", {"X": xs}, {"Out": written}, attrs)
    return out


def _one_for_each(variables: Sequence[Variable], results: Any, function: str) -> list[Any]:
    values = list(results) if isinstance(results, list | tuple) else [results]
    if len(values) != len(variables):
        names = [variable.name for variable in variables]
        raise InvalidValueError(f"{function} gave {len(values)} values, expected those of {names}")
    return values
