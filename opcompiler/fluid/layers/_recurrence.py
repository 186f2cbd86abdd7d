"""StaticRNN and DynamicRNN, whose `with` blocks become the bodies of scans."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from opcompiler import layers
from opcompiler.building import control_flow, unique_name
from opcompiler.building.marks import new_operator
from opcompiler.building.validation import check_type
from opcompiler.building.variable import Variable
from opcompiler.building.versions import as_fluid
from opcompiler.ir.dtypes import FREE, DTypeLike, Shape
from opcompiler.ir.errors import InvalidValueError
from opcompiler.ir.program import Operator
from opcompiler.layers._base import emit
from opcompiler.layers._callbacks import refuse, type_of
from opcompiler.layers._nesting import (
    Recording,
    append_with_bodies,
    current_block,
    recording,
    undone_on_error,
)
from opcompiler.lowering.core.inference import Type

__all__ = ["DynamicRNN", "StaticRNN"]


class _Recurrence:
    """Gathers what a step takes and gives. Each dict is keyed by names inside the step."""

    def __init__(self, name: str | None = None) -> None:
        self._name = name or "rnn"
        self._body: Recording | None = None
        self._inputs: dict[str, str] = {}
        self._memories: dict[str, str] = {}
        self._updates: dict[str, str] = {}
        self._outputs: dict[str, Type] = {}
        self._parameters: dict[Variable, str] = {}  # For what a user holds, what it is a copy of.
        self._results: list[Variable] | None = None

    def update_memory(self, mem: Variable, var: Variable) -> None:
        """Makes `var` the value of `mem` in the next step."""
        self._inside("update_memory", mem, var)
        if self._parameters.get(mem) not in self._memories:
            self._refuse(f"update_memory: {mem.name} is not one of its memories")
        self._updates[self._parameters[mem]] = var.name

    @as_fluid
    def output(self, *outputs: Variable) -> None:
        """Adds results, which gather these values from every step."""
        self._inside("output", *outputs)
        for x in outputs:
            self._outputs[layers.assign(x).name] = type_of(x, "output")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """After the block, its one result, or a list of them."""
        if not self._results:
            self._refuse("it has results only after a block that calls output")
        assert self._results
        return self._results[0] if len(self._results) == 1 else list(self._results)

    @contextlib.contextmanager
    def _recording(self) -> Iterator[None]:
        if self._body is not None:
            self._refuse("its block has been entered before")
        with undone_on_error():
            with recording(repeats=True) as self._body:
                yield
                if not self._inputs:
                    self._refuse("its block never calls step_input")
                if stale := self._memories.keys() - self._updates.keys():
                    self._refuse(f"the memory from {self._memories[min(stale)]} is never updated")
                attrs = self._attributes(current_block().ops[self._body.start :])
            self._results = self._append(self._body, attrs)

    def _attributes(self, ops: Sequence[Operator]) -> dict[str, Any]:
        return {}

    def _append(self, body: Recording, attrs: Mapping[str, Any]) -> list[Variable]:
        raise NotImplementedError

    def _step(self, body: Recording) -> control_flow.Part:
        updates = (self._updates[name] for name in self._memories)
        return control_flow.Part(body.ops, [*self._outputs, *updates, *body.writes])

    def _inside(self, method: str, *given: Variable) -> Recording:
        if self._body is None or self._results is not None:
            self._refuse(f"{method} belongs inside its block")
        assert self._body
        for x in given:
            check_type(x, "an argument", Variable, f"{type(self).__name__}.{method}")
            if x._value is not None:
                self._refuse("it needs a program; in eager mode, use a loop of Python's")
        return self._body

    def _parameter(self, slot: dict[str, str], x: Variable, rows: Shape, drop: int) -> Variable:
        """What stands for `x` in a step, where `rows` replace its first `drop` sizes."""
        assert self._body
        self._body.hoist(x)
        dtype, shape = type_of(x, type(self).__name__)
        inner = self._declared(Type(dtype, None if shape is None else (*rows, *shape[drop:])))
        self._body.parameters.add(inner.name)
        slot[inner.name] = x.name
        copy = layers.assign(inner)  # So that its `stop_gradient` holds, as for any op's result.
        self._parameters[copy] = inner.name
        return copy

    def _declared(self, like: Type) -> Variable:
        block = current_block()
        name = unique_name.generate(f"{self._name}.value", block.vars)
        return block.create_var(name, like.shape, like.dtype)

    def _refuse(self, cause: str) -> None:
        refuse(InvalidValueError, f"{type(self).__name__}: {cause}")


class StaticRNN(_Recurrence):
    """`with rnn.step():` repeats the ops inside it along the first axis of its step inputs."""

    def step(self) -> contextlib.AbstractContextManager[None]:
        """The ops that are appended inside it are one step."""
        return self._recording()

    @as_fluid
    def step_input(self, x: Variable) -> Variable:
        """The row of `x` for this step."""
        self._inside("step_input", x)
        return self._parameter(self._inputs, x, (), 1)

    @as_fluid
    def memory(
        self,
        init: Variable | None = None,
        shape: Sequence[int] | None = None,
        batch_ref: Variable | None = None,
        init_value: float = 0.0,
        init_batch_dim_idx: int = 0,
        ref_batch_dim_idx: int = 1,
    ) -> Variable:
        """What the last step gave to `update_memory`. At first it is `init`, or a constant.

        That has its batch size from `batch_ref`, where a step input stands for all of its steps.
        """
        if init is None:
            if shape is None or batch_ref is None:
                self._refuse("a memory needs init, or else shape and batch_ref")
            assert batch_ref is not None
            self._inside("memory", batch_ref)
            whole = self._inputs.get(self._parameters.get(batch_ref, ""), batch_ref.name)
            attrs = {"shape": shape, "value": float(init_value), "dtype": batch_ref.dtype}
            attrs |= {"input_dim_idx": ref_batch_dim_idx, "output_dim_idx": init_batch_dim_idx}
            init = emit("fill_constant_batch_size_like", {"Input": whole}, attrs)
        self._inside("memory", init)
        return self._parameter(self._memories, init, (), 0)

    def step_output(self, o: Variable) -> None:
        """Adds a result, which stacks this value from every step."""
        self.output(o)

    @as_fluid
    def _append(self, body: Recording, attrs: Mapping[str, Any]) -> list[Variable]:
        block = current_block()
        steps = max((block._type(x).shape or (FREE,))[0] for x in self._inputs.values())
        results = [
            self._declared(Type(dtype, None if shape is None else (steps, *shape)))
            for dtype, shape in self._outputs.values()
        ]
        self._last = [self._declared(block._type(x)) for x in self._memories.values()]
        given = {"X": self._inputs, "Memories": self._memories | {x: x for x in body.writes}}
        outputs = {
            "Out": [x.name for x in results],
            "Last": [*(x.name for x in self._last), *body.writes],
        }
        op = control_flow.scan(new_operator("oc.scan"), given, self._step(body), outputs)
        append_with_bodies(op, [body])
        return results


class DynamicRNN(_Recurrence):
    """`with rnn.block():` repeats the ops inside it along each sequence of its step inputs."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self._static: dict[str, str] = {}
        self._starts: list[str] = []
        self._level = 0

    def block(self) -> contextlib.AbstractContextManager[None]:
        """The ops that are appended inside it are one step."""
        return self._recording()

    @as_fluid
    def step_input(self, x: Variable, level: int = 0) -> Variable:
        """An entry of each sequence of `x`. The first call's `level` holds for all."""
        self._inside("step_input", x)
        if not self._inputs:
            self._level = level
        return self._parameter(self._inputs, x, (FREE,), 1)

    @as_fluid
    def static_input(self, x: Variable) -> Variable:
        """All of `x`, which has a sequence or a row for each sequence of the step inputs."""
        self._inside("static_input", x)
        return self._parameter(self._static, x, (FREE,), 1)

    @as_fluid
    def memory(
        self,
        init: Variable | None = None,
        shape: Sequence[int] | None = None,
        value: float = 0.0,
        need_reorder: bool = False,
        dtype: DTypeLike = "float32",
    ) -> Variable:
        """What the last step gave to `update_memory`. At first it is `init`, or rows of `value`.

        Without `need_reorder`, the first row of `init` goes to the longest sequence, and so on.
        """
        start = "by_sequence" if need_reorder else "by_rank"
        if init is None:
            self._inside("memory")
            if shape is None:
                self._refuse("a memory needs init or shape")
            init, start = layers.fill_constant([1, *(shape or ())], dtype, value), "shared"
        self._inside("memory", init)
        memory = self._parameter(self._memories, init, (FREE,), 1)
        self._starts.append(start)
        return memory

    def update_memory(self, ex_mem: Variable, new_mem: Variable) -> None:
        """Makes `new_mem` the value of `ex_mem` in the next step."""
        super().update_memory(ex_mem, new_mem)

    def _attributes(self, ops: Sequence[Operator]) -> dict[str, Any]:
        step = control_flow.Part(ops, [*self._outputs, *self._updates.values()])
        batches = [*self._inputs, *self._memories, *self._static]
        mixes = control_flow.mixes_rows(step, batches, current_block().vars)
        return {"starts": tuple(self._starts), "level": self._level, "mixes_sequences": mixes}

    @as_fluid
    def _append(self, body: Recording, attrs: Mapping[str, Any]) -> list[Variable]:
        results = [
            self._declared(Type(dtype, None if shape is None else (FREE, *shape[1:])))
            for dtype, shape in self._outputs.values()
        ]
        state = {name: name for name in body.writes}
        given = {"X": self._inputs, "Memories": self._memories}
        given |= {"State": state, "Static": self._static}
        place = dataclasses.replace(new_operator("oc.ragged_scan"), attrs=attrs)
        outputs = {"Out": [x.name for x in results], "StateOut": list(state)}
        append_with_bodies(control_flow.scan(place, given, self._step(body), outputs), [body])
        return results
