"""A program as users hold it: they clone, prune, print and parse it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Protocol, Self

from opcompiler.building.block import Block
from opcompiler.building.marks import training_only
from opcompiler.building.variable import Names, names_of
from opcompiler.ir import passes, text
from opcompiler.ir import program as ir
from opcompiler.lowering.core import registry
from opcompiler.lowering.planning.pipeline import first_plan
from opcompiler.lowering.planning.types import misdeclared


class Home(Protocol):
    """Where a loaded program keeps its state. Its copies share it."""

    scope: Any

    def initialize(self, name: str, ops: Sequence[ir.Operator]) -> None:
        """Gives a new variable the value that `ops` write, unless it has one."""


class Program(ir.Program[Block]):
    """A list of ops over named variables. `print` shows it, an op a line."""

    _draw: ClassVar[Callable[[Program], str]]  # The explorer supplies it, for notebooks.
    _describe: ClassVar[Callable[[Program], Any]]  # And fluid supplies this.

    def __init__(self) -> None:
        super().__init__()
        self._home: Home | None = None
        self._startup: Program | None = None  # The one that gives its state first values.
        self._lineage = object()  # Shared with its copies.
        self._loaders: tuple[Any, ...] = ()  # fluid's, which feed it once they are started.
        self._compiled: tuple[object, object, dict[Any, Any]] = None, None, {}

    def _new_block(self) -> Block:
        return Block(self)

    def _cache(self) -> dict[Any, Any]:
        """Room for compiled code, which is emptied when the program or an op changes."""
        block = self.blocks[0]
        known, ops, cache = self._compiled
        if ops != block.ops:  # Anyone may edit that list.
            block.version += 1
        if known != (version := (block.version, len(block.vars), registry.revision)):
            self._compiled = version, list(block.ops), (cache := {})
        return cache

    def current_block(self) -> Block:
        return self.global_block()

    def block(self, index: int) -> Block:
        """The block of that index. There is only block 0."""
        return self.blocks[index]

    @property
    def num_blocks(self) -> int:
        """Always 1, as ops hold their own bodies."""
        return len(self.blocks)

    @property
    def desc(self) -> Any:
        """As in Paddle 1, `desc.serialize_to_string()` gives the contents of a `.pdmodel` file."""
        return type(self)._describe(self)

    def to_string(self, throw_on_error: bool = True, with_details: bool = False) -> str:
        return str(self)

    def with_ops(self, ops: Iterable[ir.Operator], dropped: Iterable[str] = ()) -> Self:
        copy = super().with_ops(ops, dropped)
        copy._home, copy._startup = self._home, self._startup
        copy._lineage, copy._loaders = self._lineage, self._loaders
        for name, variable in copy.global_block().vars.items():  # With what layers noted on them.
            vars(variable).update(vars(self.global_block().vars[name]) | vars(variable))
        return copy

    def _optimized_guard(self, param_and_grads: object) -> AbstractContextManager[None]:
        """As in Paddle 1, a clone for testing leaves out the ops that are built inside."""
        return training_only()

    def _lr_schedule_guard(self, is_with_opt: bool = False) -> AbstractContextManager[None]:
        """The same, for a learning rate."""
        return training_only()

    def clone(self, for_test: bool = False) -> Self:
        """A copy. One for testing has no gradients or updates from them, and has `is_test` set."""
        if not for_test:
            return self.with_ops(self.global_block().ops)
        forward = passes.without_training(self)
        return forward.with_ops(map(_in_test_mode, forward.global_block().ops))

    def __deepcopy__(self, memo: object) -> Self:
        return self.clone()

    def prune(self, targets: Names) -> Self:
        """A copy with only the ops and variables that `targets` depend on."""
        return passes.prune(self, [self.global_block().var(n).name for n in names_of(targets)])

    _prune = prune  # As scripts for Paddle 1 call it.

    @classmethod
    def parse(cls, source: str) -> Self:
        """Reads the text that `str(program)` gives. A run checks the types that it declares."""
        program = text.from_text(source, cls)
        program.typed_by = "text"
        return program

    def __str__(self) -> str:
        """It has the true type of a temporary that a file misdeclares, so that it parses back."""
        shown = self
        if self.typed_by == "file":
            block = (shown := self.clone()).global_block()
            for name, (dtype, shape) in misdeclared(first_plan(block, (), ())).items():
                block.vars[name].dtype, block.vars[name].shape = dtype, shape
        return text.to_text(shown)

    def _repr_html_(self) -> str:
        return self._draw()


def _in_test_mode(op: ir.Operator) -> ir.Operator:
    op = passes.map_bodies(op, _in_test_mode)
    definition = registry.registered().get(op.type)
    if "is_test" in (op.attrs if definition is None else definition.attrs):
        return dataclasses.replace(op, attrs={**op.attrs, "is_test": True})
    return op
