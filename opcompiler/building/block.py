"""A block as users build it: ops are checked and typed as they are appended."""

from __future__ import annotations

import collections
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import opcompiler.lowering.ops  # noqa: F401 - registers the ops
from opcompiler.building import unique_name, versions
from opcompiler.building.marks import new_operator
from opcompiler.building.origin import user_line
from opcompiler.building.variable import Names, Variable, names_of
from opcompiler.ir import program as ir
from opcompiler.ir.dtypes import DType, DTypeLike, VarType, as_dtype, as_shape
from opcompiler.ir.errors import Error, InvalidTypeError, InvalidValueError
from opcompiler.lowering.core import registry
from opcompiler.lowering.core.call import explain
from opcompiler.lowering.core.inference import Type, infer

if TYPE_CHECKING:
    from opcompiler.building.program import Program


_NARROW_FLOATS = set(map(as_dtype, ["bfloat16", "float16", "float32"]))


class Mark(NamedTuple):
    """How much a block held at some moment."""

    ops: int
    vars: int
    history: int


class Block(ir.Block[Variable]):
    """Variables and the ops between them."""

    program: Program
    idx = 0  # A program has one block, as ops hold their own bodies.

    def __init__(self, program: Program) -> None:
        super().__init__(program, Variable)
        # A fed or stored variable keeps its declared type even if an op overwrites it with another.
        self._overwritten: dict[str, Type] = {}
        self._writes = collections.Counter[str]()  # How many ops write each variable.
        self._first: dict[str, int] = {}  # The position of the first op that mentions each.
        self._appended: list[ir.Operator] = []  # What `ops` is, unless someone has edited it.
        self._history: list[tuple[str, Type, Type | None]] = []  # What `_retype` has replaced.

    def declare(self, name: str, **fields: Any) -> Variable:
        return _follows_the_builder(super().declare(name, **fields))

    def append(self, op: ir.Operator) -> ir.Operator:
        op = super().append(op)
        self._writes.update(op.output_arg_names)
        for name in op.input_arg_names + op.output_arg_names:
            self._first.setdefault(name, op.idx)
        self._appended.append(op)
        return op

    def create_var(
        self,
        name: str | None = None,
        shape: Iterable[int | None] | None = None,
        dtype: DTypeLike | None = None,
        *,
        persistable: bool = False,
        stop_gradient: bool = False,
        is_data: bool = False,
        type: VarType = VarType.LOD_TENSOR,
        lod_level: int = 0,
    ) -> Variable:
        """Declares a variable, or returns the one of that name if its type agrees."""
        if type != VarType.LOD_TENSOR:
            raise InvalidValueError(f"{name}: a variable's type is LOD_TENSOR, got {type!r}")
        shape = None if shape is None else as_shape(shape)
        dtype = None if dtype is None else as_dtype(dtype)
        if name not in self.vars:
            return self.declare(
                unique_name.generate("tmp", self.vars) if name is None else name,
                shape=shape,
                dtype=dtype,
                persistable=persistable,
                stop_gradient=stop_gradient,
                is_data=is_data,
                lod_level=int(lod_level or 0),
                origin=user_line() if is_data or persistable else "",
            )
        existing = self.vars[name]
        for field, asked in (("shape", shape), ("dtype", dtype)):
            declared = getattr(existing, field)
            if asked is not None and declared is not None and asked != declared:
                raise InvalidValueError(
                    f"the program already has {existing!r}, which is declared again with the "
                    f"{field} {asked} at {user_line()}"
                )
        existing.persistable |= persistable
        return existing

    def append_op(
        self,
        type: str,
        inputs: Mapping[str, Names | None] | None = None,
        outputs: Mapping[str, Names | None] | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> ir.Operator:
        """Checks an op, appends it, and sets the types of its outputs. None means left out."""
        op = new_operator(type)
        registry.definition(op)
        parts: dict[str, Any] = {}
        try:
            parts["outputs"] = self._slots("output", outputs)
            parts["inputs"] = self._slots("input", inputs)
            parts["attrs"] = _attributes(attrs or {})
        except Error as error:
            raise explain(error, dataclasses.replace(op, **parts), self.vars) from None
        op = registry.as_of(dataclasses.replace(op, **parts), versions.current())
        declared = {name: self._type(name).dtype for name in op.output_arg_names}
        narrow = not any(self._type(name).dtype == "float64" for name in op.input_arg_names)
        op = self._add(op)
        # With 64-bit types on, np.sqrt(2) or jnp.zeros(3) in a user's op makes its result float64.
        if narrow and not any("dtype" in name for name in registry.definition(op).attrs):
            for name, dtype in declared.items():
                if self._type(name).dtype == "float64" and dtype in _NARROW_FLOATS:
                    self.append_op("cast", {"X": name}, {"Out": name}, {"out_dtype": dtype})
        return op

    def _clone_variable(self, var: Variable, force_persistable: bool = True) -> Variable:
        """Declares another program's variable here too. As state, the two are one in a scope."""
        stored, fields = force_persistable or var.persistable, (var.name, var.shape, var.dtype)
        return self.create_var(
            *fields, persistable=stored, is_data=var.is_data, lod_level=var.lod_level
        )

    def create_parameter(
        self,
        name: str,
        shape: Iterable[int],
        dtype: DTypeLike,
        *,
        initializer: Callable[[Variable, Block], object] | None = None,
        trainable: bool = True,
    ) -> Variable:
        """Declares a parameter. As in Paddle, `initializer` appends its op to this very block."""
        parameter = self.create_var(name, shape, dtype, persistable=True)
        parameter.is_parameter, parameter.trainable = True, trainable
        if initializer is not None:
            initializer(parameter, self)
        return parameter

    def _var_recursive(self, name: str) -> Variable:
        return self.var(name)

    def iter_parameters(self) -> Iterator[Variable]:
        return iter(self.all_parameters())

    def _add(self, op: ir.Operator) -> ir.Operator:
        inferred = infer(op, {name: self._type(name) for name in op.input_arg_names})
        for name in op.output_arg_names:
            variable = _follows_the_builder(self.vars[name])
            if name in inferred or _keeps_its_type(variable):
                self._retype(name, inferred.get(name) or Type(variable.dtype, None))
        return self.append(op)

    def _retype(self, name: str, written: Type) -> None:
        variable = self.vars[name]
        before = Type(variable.dtype, variable.shape), self._overwritten.get(name)
        self._history.append((name, *before))
        if _keeps_its_type(variable):
            self._overwritten[name] = written
        else:
            variable.dtype, variable.shape = written

    def _ops_from(self, names: Iterable[str]) -> list[ir.Operator]:
        """The last ops, among which are all that mention `names`."""
        if self._appended != self.ops:
            return self.ops
        return self.ops[min(self._first.get(name, len(self.ops)) for name in names) :]

    def _mark(self) -> Mark:
        return Mark(len(self.ops), len(self.vars), len(self._history))

    def _declared_since(self, mark: Mark) -> list[str]:
        return list(itertools.islice(reversed(self.vars), max(len(self.vars) - mark.vars, 0)))

    def _rewind(self, mark: Mark, dropped: Iterable[str]) -> None:
        """Removes the ops since `mark`, what they did to older variables' types, and `dropped`."""
        newer = set(self._declared_since(mark))
        for op in self.ops[mark.ops :]:
            self._writes.subtract(op.output_arg_names)
            for name in op.input_arg_names + op.output_arg_names:
                if self._first.get(name) == op.idx:
                    del self._first[name]
        for name, declared, overwritten in reversed(self._history[mark.history :]):
            self._overwritten.pop(name, None)
            if overwritten:
                self._overwritten[name] = overwritten
            if name in self.vars and name not in newer:
                self.vars[name].dtype, self.vars[name].shape = declared
        if len(self._appended) == len(self.ops):
            del self._appended[mark.ops :]
        del self.ops[mark.ops :], self._history[mark.history :]
        for name in dropped:
            del self.vars[name]
        self.version += 1

    def _type(self, name: str) -> Type:
        return self._overwritten.get(name) or Type(self.vars[name].dtype, self.vars[name].shape)

    def _slots(self, side: str, given: Mapping[str, Names | None] | None) -> ir.Slots:
        if not isinstance(given, Mapping | None):
            raise InvalidTypeError(f"{side}s is a dict from slots to Variables, got {given!r}")
        slots = {}
        for slot, members in (given or {}).items():
            try:
                if names := tuple(self.var(name).name for name in names_of(members)):
                    slots[str(slot)] = names
            except Error as error:
                raise type(error)(f"{side} {slot}: {error}") from None
        return slots

    def emit(
        self,
        op_type: str,
        inputs: Mapping[str, Names | None],
        attrs: Mapping[str, Any] | None = None,
        *,
        dtype: DType | None = None,
        out: Variable | None = None,
        prefix: str | None = None,
    ) -> Variable:
        """Appends an op, and returns its first output: `out`, or else a new variable.

        `dtype`, by default the first input's, stands until the op's inputs have known types.
        """
        known = registry.registered().get(op_type) or registry.definition(new_operator(op_type))
        slot = known.outputs[0]
        if out is not None:
            self.append_op(op_type, inputs, {slot: out}, attrs)
            return out
        if dtype is None:
            dtype = next((x.dtype for x in inputs.values() if isinstance(x, Variable)), None)
        out = self.create_var(unique_name.generate(prefix or op_type, self.vars), dtype=dtype)
        try:
            self.append_op(op_type, inputs, {slot: out}, attrs)
        except Error:
            del self.vars[out.name]
            raise
        return out


def _keeps_its_type(variable: Variable) -> bool:
    return (variable.is_data or variable.persistable) and variable.shape is not None


def _follows_the_builder(variable: Variable) -> Variable:
    if versions.current() != versions.USUAL:
        variable._version = versions.current()
    return variable


def _attributes(given: Mapping[str, Any]) -> dict[str, ir.Attribute]:
    attrs = {}
    for name, value in given.items():
        try:
            if value is not None:
                attrs[str(name)] = ir.as_attribute(value)
        except Error as error:
            raise type(error)(f"attribute {name}: {error}") from None
    return attrs
