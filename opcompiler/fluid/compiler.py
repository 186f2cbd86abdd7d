"""Programs that run on several devices."""

import enum
from typing import Any, Self

from opcompiler.building import arguments
from opcompiler.building.program import Program
from opcompiler.building.validation import check_type
from opcompiler.fluid._devices import places_like
from opcompiler.fluid._modules import explaining
from opcompiler.running.places import Place

__all__ = ["BuildStrategy", "CompiledProgram", "ExecutionStrategy"]
__getattr__ = explaining(__name__)


class BuildStrategy:
    """Takes Paddle's switches for fusion and memory, which XLA decides for itself."""

    class ReduceStrategy(enum.Enum):
        AllReduce, Reduce = range(2)

    class GradientScaleStrategy(enum.Enum):
        CoeffNumDevice, One, Customized = range(3)

    gradient_scale_strategy = GradientScaleStrategy.CoeffNumDevice
    sync_batch_norm, num_trainers, trainer_id = False, 1, 0


class ExecutionStrategy:
    """Takes Paddle's switches for threads, which XLA decides for itself."""

    num_threads = 0


class CompiledProgram:
    """Stands for the program, since an Executor compiles whatever it runs."""

    def __init__(self, program_or_graph: Program, build_strategy: object = None) -> None:
        check_type(program_or_graph, "program_or_graph", Program, "CompiledProgram")
        self._program, self._is_data_parallel = program_or_graph, False
        self._strategy: Any = build_strategy or BuildStrategy()
        self._places: list[Place] | None = None

    def with_data_parallel(
        self,
        loss_name: str | None = None,
        build_strategy: object = None,
        exec_strategy: object = None,
        share_vars_from: object = None,
        places: object = None,
    ) -> Self:
        """Has each of `places` take a part of each batch, and the step their mean gradient."""
        self._is_data_parallel, self._strategy = True, build_strategy or self._strategy
        if places is not None:
            self._places = list(places) if isinstance(places, list | tuple) else [places]  # type: ignore[list-item]
        elif isinstance(share_vars_from, CompiledProgram):
            self._places = share_vars_from._places
        return self

    def _places_beside(self, place: object) -> list[Place]:
        """Its places, under an Executor for `place`."""
        if self._places is None:  # Paddle too reads the environment once.
            self._places = places_like(place)
        return self._places

    def _divides_gradients(self) -> bool:
        """Whether the step takes the mean of several devices' gradients, and not their sum."""
        scaling, kinds = self._strategy.gradient_scale_strategy, BuildStrategy.GradientScaleStrategy
        if scaling is kinds.Customized:
            arguments.refuse("gradient_scale_strategy is Customized; scale the loss instead")
        if self._strategy.sync_batch_norm:
            arguments.refuse(
                "sync_batch_norm is set; run the Program itself on an Executor with a mesh, "
                "which takes the moments of the whole batch"
            )
        return scaling is kinds.CoeffNumDevice
