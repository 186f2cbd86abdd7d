"""Metrics whose totals are state of the program, which every run adds to."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opcompiler.building import unique_name
from opcompiler.building.defaults import program_guard
from opcompiler.building.initializer import Constant
from opcompiler.building.layer_helper import LayerHelper
from opcompiler.building.program import Program
from opcompiler.building.variable import Variable
from opcompiler.fluid import layers, metrics
from opcompiler.fluid._modules import explaining
from opcompiler.fluid.detection_map import DetectionMAP
from opcompiler.fluid.layers._decoding import chunk_eval, edit_distance

__all__ = ["ChunkEvaluator", "DetectionMAP", "EditDistance"]
__getattr__ = explaining(__name__)


class Evaluator:
    """`states` are the totals, and `metrics` are what to fetch for one batch."""

    def __init__(self, name: str, **kwargs: Any) -> None:
        self.helper = LayerHelper(name, **kwargs)
        self.states: list[Variable] = []
        self.metrics: list[Variable] = []

    def reset(self, executor: Any, reset_program: Program | None = None) -> None:
        """Sets the totals to zero."""
        program = reset_program or Program()
        with program_guard(program):
            for x in self._declared_in(program):
                layers.fill_constant([1], x.dtype or "float32", 0, out=x)
        executor.run(program)

    def _total(self, suffix: str, value: Variable) -> Variable:
        name = f"{unique_name.generate(self.helper.name)}_{suffix}"
        total = self.helper.create_variable(name, [1], value.dtype, persistable=True)
        self.helper.set_variable_initializer(total, Constant(0))
        layers.sums([total, value], out=total)
        self.states.append(total)
        return total

    def _declared_in(self, program: Program) -> list[Variable]:
        block = program.global_block()
        return [block.create_var(x.name, x.shape, x.dtype, persistable=True) for x in self.states]

    def _read(self, executor: Any, program: Program | None) -> list[Any]:
        program = program or Program()
        return [np.ravel(x) for x in executor.run(program, fetch_list=self._declared_in(program))]


class ChunkEvaluator(Evaluator):
    """Adds up what `chunk_eval` counts."""

    def __init__(
        self,
        input: Variable,
        label: Variable,
        chunk_scheme: str,
        num_chunk_types: int,
        excluded_chunk_types: Sequence[int] | None = None,
    ) -> None:
        super().__init__("chunk_eval")
        *self.metrics, guessed, true, right = chunk_eval(
            input, label, chunk_scheme, num_chunk_types, excluded_chunk_types
        )
        self.num_infer_chunks = self._total("num_infer_chunks", guessed)
        self.num_label_chunks = self._total("num_label_chunks", true)
        self.num_correct_chunks = self._total("num_correct_chunks", right)

    def eval(self, executor: Any, eval_program: Program | None = None) -> tuple[Any, ...]:
        """Precision, recall and F1 since the last `reset`."""
        totals = metrics.ChunkEvaluator()
        totals.update(*self._read(executor, eval_program))
        return tuple(np.array([x], np.float32) for x in totals.eval())


class EditDistance(Evaluator):
    """Adds up the normalized edit distances, and the sequences that have an error."""

    def __init__(
        self,
        input: Variable,
        label: Variable,
        ignored_tokens: Sequence[int] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__("edit_distance", **kwargs)
        distances, count = edit_distance(input, label, ignored_tokens=ignored_tokens)
        self.metrics = [layers.reduce_sum(x) for x in (distances, (distances > 0).astype("int64"))]
        self.total_distance = self._total("total_distance", self.metrics[0])
        self.seq_num = self._total("seq_num", count)
        self.instance_error = self._total("instance_error", self.metrics[1])

    def eval(self, executor: Any, eval_program: Program | None = None) -> tuple[Any, ...]:
        """The mean distance since the last `reset`, and the share of sequences with an error."""
        distance, count, wrong = self._read(executor, eval_program)
        return tuple((x / count).astype(np.float32) for x in (distance, wrong))
