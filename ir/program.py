"""A Program holds Blocks, and a Block holds named Variables and the Operators between them."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, Generic, Literal, Self, TypeAlias, TypeVar

import numpy as np

from opcompiler.ir.dtypes import DType, Shape, as_dtype, fits, format_type
from opcompiler.ir.errors import InvalidTypeError, InvalidValueError, suggestion

Attribute: TypeAlias = bool | int | float | str | tuple["Attribute", ...]
Slots: TypeAlias = Mapping[str, tuple[str, ...]]

POSITIONAL = "_"
"""The one slot of an op whose framework lists inputs and outputs in order, without names."""

AFTER = "@after"
"""An input slot of variables that must be computed before the op, which does not read them."""

DEEPEST = 32
"""How far bodies may nest."""


@dataclasses.dataclass(eq=False, repr=False)
class Variable:
    """A named tensor. A `shape` or `dtype` of None is not known until the program runs."""

    block: Block[Any]
    name: str
    shape: Shape | None = None
    dtype: DType | None = None
    is_data: bool = False  # Its value is fed.
    persistable: bool = False  # Its value lives in a scope, from run to run.
    is_parameter: bool = False
    stop_gradient: bool = False
    learning_rate: float = 1.0  # A parameter's multiple of the optimizer's rate.
    origin: str = ""  # Where the user's code declared it.
    lod_level: int = 0  # How deeply an input is declared to nest sequences.

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if name != "stop_gradient":  # Gradient ops keep their own copy of that flag.
            self.block.version += 1

    def admits(self, value: Any) -> bool:
        """Whether a stored array has the declared type. Paddle has used [] and [1] for a scalar."""
        shape = self.shape if {value.shape, self.shape} <= {(), (1,)} else value.shape
        return (self.dtype is None or value.dtype == self.dtype) and fits(shape or (), self.shape)

    def __repr__(self) -> str:
        return f"{self.name}: {format_type(self.dtype, self.shape)}"


@dataclasses.dataclass(frozen=True, eq=False)
class Operator:
    """One application of an op. Each slot holds the names of one or more variables."""

    type: str
    inputs: Slots
    outputs: Slots
    attrs: Mapping[str, Attribute]
    scope: str = ""  # The name scopes around it, joined by slashes.
    training_only: bool = False  # Left out of a clone for testing.
    origin: str = ""  # Where the user's code built it.
    idx: int = 0  # Its position in its block.
    bodies: Mapping[str, Body] = dataclasses.field(default_factory=dict)  # Of a branch or a loop.

    def __post_init__(self) -> None:
        """Makes its mappings read-only, since code that is compiled from an op cannot change."""
        for field in ("inputs", "outputs", "attrs", "bodies"):
            if type(mapping := getattr(self, field)) is not MappingProxyType:
                object.__setattr__(self, field, MappingProxyType(dict(mapping)))

    @property
    def input_arg_names(self) -> list[str]:
        return [name for names in self.inputs.values() for name in names]

    @property
    def output_arg_names(self) -> list[str]:
        return [name for names in self.outputs.values() for name in names]

    def input(self, slot: str) -> list[str]:
        return list(self.inputs.get(slot, ()))

    def output(self, slot: str) -> list[str]:
        return list(self.outputs.get(slot, ()))

    @property
    def input_names(self) -> list[str]:
        return list(self.inputs)

    @property
    def output_names(self) -> list[str]:
        return list(self.outputs)

    @property
    def attr_names(self) -> list[str]:
        return list(self.attrs)

    def has_attr(self, name: str) -> bool:
        return name in self.attrs

    def all_attrs(self) -> dict[str, Any]:
        return {name: self.attr(name) for name in self.attrs}

    def attr(self, name: str) -> Any:
        """An attribute as it was given, with a list where one was given."""
        if name not in self.attrs:
            raise InvalidValueError(f"{self.type} was given no attribute {name!r}")
        value = self.attrs[name]
        return list(value) if isinstance(value, tuple) else value


@dataclasses.dataclass(frozen=True, eq=False)
class Body:
    """A function that an op calls. Its names are its own, and it reads only its parameters."""

    parameters: tuple[str, ...]
    ops: tuple[Operator, ...]
    results: tuple[str, ...]


def built_at(op: Operator) -> str:
    """Ends a message about an op with the line that built it, if that is known."""
    return f", built at {op.origin}" if op.origin else ""


def with_nested(ops: Iterable[Operator]) -> Iterator[Operator]:
    """The ops, each followed by those in its bodies."""
    for op in ops:
        yield op
        for body in op.bodies.values():
            yield from with_nested(body.ops)


def as_attribute(value: object) -> Attribute:
    """Converts a value to the plain, hashable data that an Operator holds."""
    if isinstance(value, enum.Enum):
        value = value.value
    if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in "biuf":
        return tuple(value.tolist())  # At once, as an initial value can have millions.
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple | range):
        return tuple(map(as_attribute, value))
    if isinstance(value, np.dtype | type):
        return as_dtype(value).name
    raise InvalidTypeError(f"expected numbers, text, a dtype or a list of those, got {value!r}")


V = TypeVar("V", bound=Variable)


class Block(Generic[V]):
    """Variables, and the ops that read and write them in order. An op may overwrite a variable."""

    def __init__(self, program: Program[Any], variable_class: type[V]) -> None:
        self.program = program
        self.vars: dict[str, V] = {}
        self.ops: list[Operator] = []
        self.version = 0  # Grows with every change, so that compiled code can tell it is stale.
        self._variable_class = variable_class

    def declare(self, name: str, **fields: Any) -> V:
        """Adds a variable under a name that is not yet taken."""
        if not isinstance(name, str) or not name:
            raise InvalidTypeError(f"a variable's name is non-empty text, got {name!r}")
        if name in self.vars:
            raise InvalidValueError(f"the program already has the variable {self.vars[name]!r}")
        variable = self.vars[name] = self._variable_class(self, name, **fields)
        return variable

    def append(self, op: Operator) -> Operator:
        """Adds an op as it is, checking only that its variables exist."""
        for name in op.input_arg_names + op.output_arg_names:
            self.var(name)
        op = dataclasses.replace(op, idx=len(self.ops))
        self.ops.append(op)
        self.version += 1
        return op

    def has_var(self, name: str) -> bool:
        return name in self.vars

    def var(self, name: str) -> V:
        """The variable of that name. As in TensorFlow, "x:0" is another name for "x"."""
        if name not in self.vars:
            if (short := str(name).removesuffix(":0")) in self.vars:
                return self.vars[short]
            hint = suggestion(str(name), self.vars)
            raise InvalidValueError(f"the program has no variable {name!r}{hint}")
        return self.vars[name]

    def all_parameters(self) -> list[V]:
        """The variables that an optimizer learns, frozen ones too."""
        return [variable for variable in self.vars.values() if variable.is_parameter]


B = TypeVar("B", bound=Block[Any])


class Program(Generic[B]):
    """Blocks of ops, of which the first is the one that runs.

    A subclass chooses its kind of Block, and so of Variable, by overriding `_new_block`.
    """

    def __init__(self) -> None:
        self.blocks: list[B] = [self._new_block()]
        self.random_seed = 0  # Zero leaves the seed to the scope.
        # Who declared the temporaries' types. Frameworks leave wrong ones in their files.
        self.typed_by: Literal["inference", "text", "file"] = "inference"

    def _new_block(self) -> Any:
        return Block(self, Variable)

    def global_block(self) -> B:
        """The block that runs."""
        return self.blocks[0]

    def list_vars(self) -> Iterator[Any]:
        return (variable for block in self.blocks for variable in block.vars.values())

    def all_parameters(self) -> list[Any]:
        """The variables that an optimizer learns, frozen ones too."""
        return self.global_block().all_parameters()

    def with_ops(self, ops: Iterable[Operator], dropped: Iterable[str] = ()) -> Self:
        """A copy that runs `ops` in place of this program's, less the `dropped` variables."""
        copy, dropped = type(self)(), set(dropped)
        copy.random_seed, copy.typed_by = self.random_seed, self.typed_by
        block = copy.global_block()
        fields = [field.name for field in dataclasses.fields(Variable) if field.name != "block"]
        for name, variable in self.global_block().vars.items():
            if name not in dropped:
                block.declare(**{field: getattr(variable, field) for field in fields})
        for op in ops:
            block.append(op)
        return copy
