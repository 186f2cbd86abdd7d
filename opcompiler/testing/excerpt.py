"""The part of a program that a check looks at, which it can run again in other dtypes."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

import numpy as np

from opcompiler.building import unique_name
from opcompiler.building.block import Block
from opcompiler.building.program import Program
from opcompiler.building.variable import Variable
from opcompiler.ir.dtypes import DType, is_floating
from opcompiler.ir.passes import map_bodies
from opcompiler.ir.program import Operator
from opcompiler.lowering.core import registry
from opcompiler.lowering.core.context import HostArray
from opcompiler.lowering.core.keys import RANDOM_STATE
from opcompiler.lowering.core.registry import GRADIENTS
from opcompiler.lowering.planning.pipeline import make_plan
from opcompiler.lowering.planning.plan import Backward, Step
from opcompiler.lowering.runtime import feeds, inspection, stored
from opcompiler.lowering.runtime.boundary import entry_point
from opcompiler.lowering.runtime.options import Options
from opcompiler.lowering.runtime.runner import Runner
from opcompiler.lowering.runtime.state import State
from opcompiler.lowering.tracing.blame.graph import Call
from opcompiler.running.compiled import Compiled, compile
from opcompiler.running.scope import Scope, scope_of
from opcompiler.testing import sequences
from opcompiler.testing.sequences import Arrays


@dataclasses.dataclass(frozen=True)
class Excerpt:
    """Each name stands for one value, and state is an input like any other. Nothing is stored."""

    ops: Sequence[Operator]
    inputs: Arrays
    outputs: Sequence[str]
    stopped: Collection[str] = ()  # The values whose variable has stop_gradient set.
    stored: Collection[str] = ()  # The inputs that came from the scope.
    statistics: Collection[str] = ()  # Those of them that are not parameters.

    @classmethod
    def of(cls, targets: Sequence[Variable], feed: feeds.Feed, scope: Scope | None) -> Self:
        block = targets[0].block
        flagged = {name for name, variable in block.vars.items() if variable.stop_gradient}
        names = [target.name for target in targets]
        plan = make_plan(block, feeds.fed_names(feed), names, update_state=False, detach=True)
        scope = scope_of(block.program, scope)
        stored.require(plan, state := scope._snapshot(plan.state))
        gather = entry_point(feeds.gather)
        inputs = gather(plan, feed, Options.on().pure(), borrow=True) | state
        barriers = _barriers(plan.steps)
        ops = [
            dataclasses.replace(op, attrs={"stopped": barriers[op]}) if op in barriers else op
            for op in sorted(set(plan.ops), key=lambda op: op.idx)
        ]
        arrays = sequences.apart({name: inputs[name] for name in block.vars if name in inputs})
        stopped = {*plan.detached, *flagged.intersection(inputs)}
        statistics = [name for name in plan.state if not block.vars[name].is_parameter]
        return cls(ops, arrays, plan.fetches, stopped, plan.state, statistics)

    @property
    def floats(self) -> list[str]:
        return [name for name, x in self.inputs.items() if is_floating(x.dtype)]

    @property
    def differentiable(self) -> list[str]:
        """The inputs that take a gradient. Data does not by default."""
        return [name for name in self.floats if name not in {*self.stopped, *self.statistics}]

    def with_inputs(self, inputs: Arrays) -> Self:
        return dataclasses.replace(self, inputs=self.inputs | inputs)

    def in_dtype(self, dtype: DType) -> Self:
        return self.with_inputs(sequences.in_dtype(self.inputs, dtype))

    def build(self, *, float64: bool = False) -> Program:
        """A program of these ops for these inputs, in which constants follow the inputs' dtype.

        With `float64`, so do casts, and whatever an op returns.
        """
        program = Program()
        block = program.global_block()
        for name, x in self.inputs.items():
            levels = len(sequences.levels(self.inputs, name))
            block.create_var(name, x.shape, x.dtype, is_data=True, lod_level=levels)
        for name in (name for op in self.ops for name in op.output_arg_names):
            block.create_var(name)
        varying = set(self.floats)
        with unique_name.guard():
            for op in self.ops:
                if op.type == GRADIENTS:
                    for name, grad in zip(op.input("Inputs"), op.output("Grads"), strict=True):
                        like = block.vars[name]
                        block.vars[grad].shape, block.vars[grad].dtype = like.shape, like.dtype
                    block.append(op)
                else:
                    _append_retyped(block, _widened(op) if float64 else op, varying, float64)
                if not varying.isdisjoint(op.input_arg_names):
                    varying.update(n for n in op.output_arg_names if _float(block, n) is not None)
        return program

    def values(self, program: Program, names: Sequence[str] | None = None) -> Arrays:
        """The inputs, and what `program` computes for `names`: by default, everything."""
        if names is None:
            names = [name for op in self.ops for name in op.output_arg_names]
        results = _fetches(compile(program, names, scope=Scope()), self.inputs)
        return self.inputs | sequences.apart(dict(zip(names, results, strict=True)))


def evaluate(compiled: Compiled, feed: Mapping[str, Any]) -> list[HostArray]:
    """The fetches, from the code that an Executor runs, or of a ragged one its rows."""
    return list(map(np.asarray, _fetches(compiled, feed)))


def call_of(compiled: Compiled, feed: Mapping[str, Any]) -> Call:
    """The jaxpr of what `evaluate` runs."""
    return inspection.whole(*_runner_and_feed(compiled, feed), fixed_seed())


def fixed_seed() -> State:
    """With it, random ops always draw the same numbers."""
    return State({RANDOM_STATE: np.ones(2, np.uint32)})


def _fetches(compiled: Compiled, feed: Mapping[str, Any]) -> list[Any]:
    runner, needed = _runner_and_feed(compiled, feed)
    return runner.run(needed, fixed_seed())


def _runner_and_feed(compiled: Compiled, feed: Mapping[str, Any]) -> tuple[Runner, feeds.Feed]:
    needed = {name: sequences.joined(feed, name) for name in compiled.feed_names}
    return compiled._runner(needed, compiled._options), needed


def _barriers(steps: Sequence[Step]) -> dict[Operator, tuple[str, ...]]:
    found: dict[Operator, tuple[str, ...]] = {}
    for step in steps:
        if isinstance(step, Backward):
            found |= {step.op: tuple(step.stopped), **_barriers(step.forward)}
    return found


def _float(block: Block, name: str) -> DType | None:
    dtype = block.vars[name].dtype
    return dtype if dtype is not None and is_floating(dtype) else None


def _widened(op: Operator) -> Operator:
    """The op, with float64 in every attribute that names a floating-point dtype."""
    op, definition = map_bodies(op, _widened), registry.definition(op)
    attrs = {name: x.default for name, x in definition.attrs.items()} | definition.bind(op)
    floats = [name for name, x in attrs.items() if isinstance(x, np.dtype) and is_floating(x)]
    return dataclasses.replace(op, attrs={**op.attrs, **dict.fromkeys(floats, "float64")})


def _append_retyped(block: Block, op: Operator, varying: Collection[str], float64: bool) -> None:
    """Appends `op`, with its floating-point inputs cast to the widest of those that vary."""
    dtypes = {n: dtype for n in op.input_arg_names if (dtype := _float(block, n)) is not None}
    candidates = [dtype for name, dtype in dtypes.items() if name in varying]
    widest = max(candidates, key=lambda dtype: dtype.itemsize, default=None)
    casts = {
        name: block.vars[name].astype(widest).name
        for name, dtype in dtypes.items()
        if widest is not None and dtype != widest
    }
    inputs = {slot: tuple(casts.get(n, n) for n in names) for slot, names in op.inputs.items()}
    block._add(dataclasses.replace(op, inputs=inputs))
    for name in op.output_arg_names * float64:
        if (dtype := _float(block, name)) is not None and dtype != "float64":
            block.append_op("cast", {"X": name}, {"Out": name}, {"out_dtype": "float64"})
