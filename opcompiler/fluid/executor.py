"""Running a program with Paddle 1's arguments."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from opcompiler.building.defaults import default_main_program
from opcompiler.building.program import Program
from opcompiler.building.variable import Names, names_of
from opcompiler.fluid import _replicas, profiler
from opcompiler.fluid._datasets import Dataset
from opcompiler.fluid._devices import cpu_places, cuda_places, mesh_of
from opcompiler.fluid._feeding import admitted, feeds_for
from opcompiler.fluid._modules import explaining
from opcompiler.fluid._printing import Effects
from opcompiler.fluid.compiler import CompiledProgram
from opcompiler.fluid.scalars import as_fetched
from opcompiler.ir.errors import InvalidTypeError, InvalidValueError
from opcompiler.ir.passes import without_training
from opcompiler.lowering.runtime.feeds import Feed
from opcompiler.running import executor
from opcompiler.running.places import Place
from opcompiler.running.scope import Scope, global_scope, scope_guard, scope_of

__all__ = ["Executor", "Scope", "global_scope", "scope_guard"]
__getattr__ = explaining(__name__)


class Executor(executor.Executor):
    """`opcompiler.Executor`, with Paddle 1's arguments."""

    def run(
        self,
        program: Program | CompiledProgram | None = None,
        feed: Feed | Sequence[Feed] | None = None,
        fetch_list: Names | None = None,
        feed_var_name: str = "feed",
        fetch_var_name: str = "fetch",
        scope: Scope | None = None,
        return_numpy: bool = True,
        use_program_cache: bool = False,
        return_merged: bool = True,
        use_prune: bool = False,
        **watching: Any,
    ) -> list[Any]:
        """Returns the values of `fetch_list`, and updates the state in the scope."""
        if use_prune:
            raise InvalidValueError(
                "use_prune must keep its default; to leave out ops, run program.prune(targets) "
                "or program.clone(for_test=True)"
            )
        compiled = program if isinstance(program, CompiledProgram) else None
        parallel = compiled if compiled and compiled._is_data_parallel else None
        places = parallel._places_beside(self.place) if parallel else ()
        program = _plain(program)
        feeds = feeds_for(program, feed, len(places))
        if len(feeds) > 1 and not parallel:
            raise InvalidTypeError(
                f"feed is a list for {len(feeds)} devices; run a CompiledProgram with_data_parallel"
            )
        cache, names = program._cache(), names_of(fetch_list)
        effects = cache.get(Effects) or cache.setdefault(Effects, Effects(program))
        fetched, (wide, feeds) = names + effects.names, admitted(program, feeds)

        run = executor.Executor.run
        with profiler.timing(wide, feeds[0], fetched, scope):
            if parallel and len(feeds) > 1:
                runner = _on_a_mesh(tuple(places)) or self
                parts = _replicas.step(
                    functools.partial(run, runner, **watching),
                    *(wide, feeds, fetched, scope_of(program, scope)),
                    divide=parallel._divides_gradients(),
                )
            else:
                options = {"scope": scope, "return_numpy": return_numpy, **watching}
                parts = [[value] for value in run(self, wide, feeds[0], fetched, **options)]
        for values in zip(*parts[len(names) :], strict=True):
            effects.show(dict(zip(effects.names, values, strict=True)))
        if parallel and not return_merged:
            return parts[: len(names)]
        return [
            _replicas.merged(values) if len(values) > 1 else as_fetched(values[0], name, program)
            for name, values in zip(names, parts, strict=False)
        ]

    def train_from_dataset(
        self,
        program: Program | CompiledProgram | None = None,
        dataset: Dataset | None = None,
        scope: Scope | None = None,
        thread: int = 0,
        debug: bool = False,
        fetch_list: Names | None = None,
        fetch_info: Sequence[str] | None = None,
        print_period: int = 100,
    ) -> None:
        """Runs each batch of the dataset in turn, and prints the fetches every `print_period`."""
        if not isinstance(dataset, Dataset):
            raise InvalidTypeError(f"dataset is {dataset!r}, expected one from DatasetFactory")
        labels = fetch_info or names_of(fetch_list)
        for number, feed in enumerate(dataset._feeds(), 1):
            values = self.run(_plain(program), feed, fetch_list, scope=scope)
            if values and number % print_period == 0:
                print("\t".join(f"{k}: {x}" for k, x in zip(labels, values, strict=False)))

    def infer_from_dataset(
        self, program: Program | CompiledProgram | None = None, *args: Any, **kwargs: Any
    ) -> None:
        """As `train_from_dataset`, without the gradients and updates."""
        self.train_from_dataset(without_training(_plain(program)), *args, **kwargs)

    def close(self) -> None:
        """Does nothing, as an Executor holds no resources."""


class ParallelExecutor:
    """Runs one program `with_data_parallel`, on `cuda_places()` or `cpu_places()`."""

    def __init__(
        self,
        use_cuda: bool,
        loss_name: str | None = None,
        main_program: Program | None = None,
        share_vars_from: "ParallelExecutor | None" = None,
        exec_strategy: object = None,
        build_strategy: object = None,
        num_trainers: int = 1,
        trainer_id: int = 0,
        scope: Scope | None = None,
    ) -> None:
        if num_trainers != 1:
            raise InvalidValueError(f"num_trainers is {num_trainers}; there is only this process")
        places = cuda_places() if use_cuda else cpu_places()
        compiled = CompiledProgram(_plain(main_program), build_strategy)
        self._program = compiled.with_data_parallel(loss_name, places=places)
        self._executor, self.device_count = Executor(places[0]), len(places)
        self._scope: Scope = scope_of(compiled._program, scope)

    def run(
        self,
        fetch_list: Names | None,
        feed: Feed | Sequence[Feed] | None = None,
        feed_dict: Feed | None = None,
        return_numpy: bool = True,
    ) -> list[Any]:
        """Returns each of `fetch_list`, with the devices' values end to end."""
        given = feed_dict if feed is None else feed
        options: dict[str, Any] = {"scope": self._scope, "return_numpy": return_numpy}
        return self._executor.run(self._program, given, fetch_list, **options)

    def drop_local_exe_scopes(self) -> None:
        """Does nothing, as temporaries do not outlive a run."""


def _plain(program: Program | CompiledProgram | None) -> Program:
    if isinstance(program, CompiledProgram):
        return program._program
    if not isinstance(program, Program | None):
        raise InvalidTypeError(f"expected a Program to run, got {type(program).__name__}")
    return default_main_program() if program is None else program


@functools.cache
def _on_a_mesh(places: tuple[Place, ...]) -> executor.Executor | None:
    return None if (mesh := mesh_of(places)) is None else executor.Executor(mesh=mesh)


def _fetch_var(name: str, scope: Scope | None = None, return_numpy: bool = True) -> Any:
    """A stored value, as an array or as the tensor that can also `set` it."""
    if (stored := (global_scope() if scope is None else scope).find_var(name)) is None:
        raise InvalidValueError(f"the scope has no {name!r}; run the startup program first")
    return np.array(stored) if return_numpy else stored


def memory_optimize(input_program: Program, *args: object, **kwargs: object) -> None:
    """Does nothing, as in Paddle 1.8. XLA plans the memory of every program."""
