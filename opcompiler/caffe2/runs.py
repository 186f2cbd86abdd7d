"""Runs a net on the blobs in a scope, and leaves there every blob that it writes.

For a small net, handing back each blob takes longer than computing it. So one that has run many
times on inputs of the same shapes is compiled again, to hand back all its blobs in one array.
"""

import collections
from typing import Any

import jax

from opcompiler.building.program import Program
from opcompiler.formats.netdef_ops import UNSET
from opcompiler.ir.dtypes import Shape
from opcompiler.ir.passes import sources
from opcompiler.ir.program import Operator
from opcompiler.lowering.ops.oc.packing import as_record
from opcompiler.lowering.runtime.compilation_cache import MOST_KEPT
from opcompiler.lowering.runtime.state import MOST_ON_HOST
from opcompiler.lowering.values.tensor_array import Unset
from opcompiler.running.executor import Executor
from opcompiler.running.scope import Scope

RUNS_BEFORE_PACKING = 1000
"""By then, the time that packing would have saved is of the order of a compile's."""

_PACKED = "@blobs"


class Runs:
    """What is kept between the runs of a net, until its program changes."""

    def __init__(self, program: Program) -> None:
        block = program.global_block()
        self.read = {name: op.type for name, op in sources(block.ops).items()}  # With its reader.
        self._fed = [name for name in self.read if not block.vars[name].persistable]
        # A blob that only one branch of an If writes keeps its value, if it has one.
        self._fed += [name for op in block.ops if op.type == UNSET for name in op.output_arg_names]
        written = dict.fromkeys(name for op in block.ops for name in op.output_arg_names)
        self._written = tuple(name for name in written if not block.vars[name].persistable)
        # For the shapes of the inputs, how many runs have left only small blobs.
        self._small_runs: collections.Counter[tuple[Shape, ...]] = collections.Counter()
        self._packing: Program | None = None

    def run(self, program: Program, executor: Executor, scope: Scope) -> None:
        state = scope._state
        with state.lock:  # The blobs are written back after the run, as part of the same step.
            state.settle(executor._options.placement)
            feed = state.as_feed(self._fed)
            shapes = tuple([x.shape for x in feed.values()])
            if self._small_runs[shapes] >= RUNS_BEFORE_PACKING:
                (packed,) = executor.run(self._with_packing(program), feed, [_PACKED], scope=scope)
                state.deposit(self._written, as_record(packed, self._written))
                return
            results = executor.run(program, feed, self._written, scope=scope, return_numpy=False)
            blobs = zip(self._written, results, strict=True)
            state.store({name: x for name, x in blobs if not isinstance(x, Unset)})
        if _are_small(results):
            if len(self._small_runs) > MOST_KEPT:
                self._small_runs.clear()
            self._small_runs[shapes] += 1

    def _with_packing(self, program: Program) -> Program:
        if self._packing is None:
            block = (packing := program.clone()).global_block()
            block.create_var(_PACKED)
            block.append(Operator("oc.pack", {"X": self._written}, {"Out": (_PACKED,)}, {}))
            self._packing = packing
        self._packing.random_seed = program.random_seed
        return self._packing


def runs_of(program: Program) -> Runs:
    cache = program._cache()
    if Runs not in cache:
        cache[Runs] = Runs(program)
    runs: Runs = cache[Runs]
    return runs


def _are_small(blobs: list[Any]) -> bool:
    are_arrays = all(isinstance(x, jax.Array) for x in blobs)
    return are_arrays and 0 < sum(x.nbytes for x in blobs) <= MOST_ON_HOST
