"""One run of a program, set up as an Executor would, but on a copy of the state."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax

from opcompiler.compiler import Compiled
from opcompiler.feeds import Feed, fed_names
from opcompiler.framework import Names, Program
from opcompiler.ir.errors import Error, InvalidTypeError, RunError
from opcompiler.ir.passes import sinks
from opcompiler.lowering import hlo
from opcompiler.lowering.call import first_line
from opcompiler.lowering.executable import Arguments, Executable
from opcompiler.lowering.triton.choosing import Mode
from opcompiler.model import Model
from opcompiler.profiling.catalogue import Catalogue
from opcompiler.scope import Scope


class Subject:
    """What is explored or profiled. Use it inside `running`."""

    def __init__(
        self,
        program: Program | Model,
        feed: Feed | None,
        fetch_list: Names | None,
        scope: Scope | None = None,
        tuned: bool = True,
        kernels: Mode = "auto",
    ) -> None:
        if isinstance(program, Model):
            fetch_list = program.fetch_names if fetch_list is None else fetch_list
            program = program.program
        if not isinstance(program, Program):
            raise InvalidTypeError(f"expected a Program or a Model, got {type(program).__name__}")
        if fetch_list is None:
            fetch_list = sinks(op for op in program.global_block().ops if not op.training_only)
        self.catalogue = Catalogue(program)
        self.compiled = compiled = Compiled(
            self.catalogue.program, fetch_list, scope, tuned, kernels
        )
        self._feed = {} if feed is None else feed
        self.plan = compiled._executable(fed_names(self._feed)).plan
        self.tuned_for, self.chooser = compiled._tuned_for, compiled._chooser
        self.device = self.chooser.device
        self.executable = Executable(self.plan, self.tuned_for, self.device, self.chooser)

    def require_state(self) -> None:
        self.compiled._scope._require(self.plan)

    def arguments(self) -> Arguments:
        """Those of the first stage, on the device. Zeros stand in where only a type is known."""
        position, *arrays = self.compiled._stand_ins(self.executable, self._feed)
        values, carried = jax.device_put(jax.tree.map(hlo.concrete, arrays), self.device)
        return spare((position, values, carried))


def spare(arguments: Arguments) -> Arguments:
    """The arguments, with a copy of the state that a stage may use up."""
    position, values, carried = arguments
    copied: Any = jax.block_until_ready(jax.tree.map(lambda x: x.copy(), carried))
    return position, values, copied


@contextlib.contextmanager
def running() -> Iterator[None]:
    """Enables 64-bit types, and restates XLA's failures."""
    try:
        with jax.enable_x64(True):
            yield
    except RuntimeError as error:
        if isinstance(error, Error):
            raise
        raise RunError(f"XLA could not run the program: {first_line(error)}") from error
