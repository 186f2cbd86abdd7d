"""The run of a program that is explored or profiled."""

from collections.abc import Callable

from opcompiler.building.program import Program
from opcompiler.building.variable import Names, names_of
from opcompiler.ir.errors import InvalidTypeError
from opcompiler.ir.passes import sinks
from opcompiler.lowering.runtime import inspection, stored
from opcompiler.lowering.runtime.feeds import Feed
from opcompiler.lowering.runtime.inspection import Traced
from opcompiler.lowering.runtime.options import Options
from opcompiler.models.model import Model
from opcompiler.profiling.catalogue import Catalogue
from opcompiler.running.executor import runner_for
from opcompiler.running.scope import Scope, scope_of


class Subject:
    """It has the runner that an Executor would use, and a copy of the state."""

    def __init__(
        self,
        program: Program | Model,
        feed: Feed | None,
        fetch_list: Names | None,
        scope: Scope | None = None,
        options: Options | None = None,
    ) -> None:
        if isinstance(program, Model):
            fetch_list = program.fetch_names if fetch_list is None else fetch_list
            program = program.program
        if not isinstance(program, Program):
            raise InvalidTypeError(f"expected a Program or a Model, got {type(program).__name__}")
        if fetch_list is None:
            fetch_list = sinks(op for op in program.global_block().ops if not op.training_only)
        self.catalogue = Catalogue(program)
        self.feed, self.state = {} if feed is None else feed, scope_of(program, scope)._state.copy()
        options = options or Options.on()
        self.fetches = names_of(fetch_list)
        self.runner = runner_for(self.catalogue.program, self.feed, self.fetches, options)
        self.plan, self.device = self.runner.plan, options.device

    def require_state(self) -> None:
        stored.require(self.plan, self.state.arrays)

    def trace(self, each: Callable[[Traced], None] = lambda stage: None) -> list[Traced]:
        return inspection.trace(self.runner, self.feed, self.state, each)
