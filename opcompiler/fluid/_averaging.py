"""Averages of the parameters over the steps, which stand in for them during evaluation."""

import abc
import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from opcompiler import layers
from opcompiler.building import arguments
from opcompiler.building.defaults import default_main_program, program_guard
from opcompiler.building.marks import name_scope, training_only
from opcompiler.building.program import Program
from opcompiler.building.variable import Variable
from opcompiler.optimizer.state import new_state, set_if

_Borrow = Callable[[Variable], Variable]


class _Average(abc.ABC):
    """`apply_program` puts the averages in the parameters, and `restore_program` undoes that."""

    def __init__(self) -> None:
        every = default_main_program().all_parameters()
        self._parameters: list[Variable] = [x for x in every if x.do_model_average is not False]
        self.apply_program, self.restore_program = Program(), Program()

    @abc.abstractmethod
    def _average(self, parameter: Variable, borrow: _Borrow) -> Variable:
        """Builds it in `apply_program`, into which `borrow` brings the main program's state."""

    def _build_programs(self) -> None:
        applying, restoring = self.apply_program.global_block(), self.restore_program.global_block()
        for parameter in self._parameters:
            for block in applying, restoring:
                own = block._clone_variable(parameter)
                kept = block.create_var(f"{own.name}@KEPT", own.shape, own.dtype, persistable=True)
                with program_guard(block.program):
                    if block is applying:
                        layers.assign(own, kept)
                        layers.assign(self._average(parameter, block._clone_variable), own)
                    else:
                        layers.assign(kept, own)

    @contextlib.contextmanager
    def apply(self, executor: Any, need_restore: bool = True) -> Iterator[None]:
        """Inside the block, the parameters in the global scope hold their averages."""
        executor.run(self.apply_program)
        try:
            yield
        finally:
            if need_restore:
                self.restore(executor)

    def restore(self, executor: Any) -> None:
        """Gives the parameters back the values that they had before `apply`."""
        executor.run(self.restore_program)


class ExponentialMovingAverage(_Average):
    """Keeps the share `decay` of each average at each step, and corrects for its start at zero.

    With the Variable `thres_steps`, that share is at most (1 + thres_steps) / (10 + thres_steps).
    """

    def __init__(
        self, decay: float = 0.999, thres_steps: Variable | None = None, name: str | None = None
    ) -> None:
        super().__init__()
        most = arguments.number(decay, "decay", "[0, 1]")
        self._decay = layers.create_global_var(
            [1], most, "float32", name="scheduled_ema_decay_rate"
        )
        with training_only():
            if thres_steps is not None:
                steps = layers.reshape(arguments.tensor(thres_steps, "thres_steps", "float32"), [1])
                layers.assign(layers.clip((steps + 1) / (steps + 10), 0, most), self._decay)
        self._steps = layers.create_global_var([1], 0, "int64", name="@EMA_STEP_COUNTER@")
        self._averages = {
            x: new_state(f"{name or ''}{x.name}_ema", x.shape or (), x.dtype)
            for x in self._parameters
        }
        self._build_programs()

    def update(self) -> None:
        """Appends the ops that follow the parameters. Call it after `minimize`."""
        with name_scope("moving_average"), training_only():
            layers.inplace_add(self._steps, 1)
            for parameter, average in self._averages.items():
                decay = _like(self._decay, parameter)
                layers.assign(average * decay + parameter * (1 - decay), average)

    def _average(self, parameter: Variable, borrow: _Borrow) -> Variable:
        steps = borrow(self._steps).astype("float32")
        share = layers.where(steps > 0, 1 - borrow(self._decay) ** steps, layers.ones_like(steps))
        corrected: Variable = borrow(self._averages[parameter]) / _like(share, parameter)
        return corrected


class ModelAverage(_Average):
    """The mean over the last whole window of steps and the one under way. Make it after `minimize`.

    A window ends at the share `average_window_rate` of all steps so far, within the two bounds.
    """

    _FLUSH = 16384  # A sum is moved into another this often, which keeps it accurate.

    def __init__(
        self,
        average_window_rate: float,
        min_average_window: int = 10000,
        max_average_window: int = 10000,
        regularization: object = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._rate = arguments.number(average_window_rate, "average_window_rate", "[0, inf)")
        self._least = arguments.count(min_average_window, "min_average_window", 0)
        self._most = arguments.count(max_average_window, "max_average_window", self._least)
        with name_scope("move_average"), training_only():
            self._state = {x: self._accumulate(x) for x in self._parameters}
        self._build_programs()

    def _accumulate(self, x: Variable) -> list[Variable]:
        """Returns the three sums, and the counts of this window and of the last."""
        sums = [new_state(f"{x.name}_sum_{n}", x.shape or (), x.dtype) for n in (1, 2, 3)]
        names = "num_accumulates", "old_num_accumulates", "num_updates"
        count, before, steps = (new_state(f"{x.name}_{name}", [1], "int64") for name in names)
        for total, term in (sums[0], x), (count, 1), (steps, 1):
            layers.assign(total + term, total)
        nothing = layers.zeros_like(x)
        set_if(steps % self._FLUSH == 0, {sums[1]: sums[1] + sums[0], sums[0]: nothing})
        window = (steps.astype("float32") * self._rate).astype("int64")
        anew = {sums[2]: sums[0] + sums[1], sums[0]: nothing, sums[1]: nothing}
        ends = count >= layers.clip(window, self._least, self._most)
        set_if(ends, anew | {before: count, count: count * 0})
        return [*sums, count, before]

    def _average(self, parameter: Variable, borrow: _Borrow) -> Variable:
        first, second, third, count, before = map(borrow, self._state[parameter])
        mean: Variable = (first + second + third) / _like(count + before, parameter)
        return mean


def _like(number: Variable, parameter: Variable) -> Variable:
    return layers.reshape(number, []).astype(parameter.dtype or "float32")
