"""The ways to run an op's bodies: as JAX functions, written out in place, or from the host."""

import contextlib
import dataclasses
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from opcompiler.ir.dtypes import is_floating
from opcompiler.ir.errors import Error
from opcompiler.ir.program import Body
from opcompiler.lowering.core import context, registry
from opcompiler.lowering.core.checks import require, scalar
from opcompiler.lowering.core.context import HostArray
from opcompiler.lowering.core.keys import RANDOM_STATE
from opcompiler.lowering.planning.pipeline import plan_of_body
from opcompiler.lowering.runtime.options import Options
from opcompiler.lowering.runtime.runner import Runner
from opcompiler.lowering.runtime.state import State
from opcompiler.lowering.tracing.interpreter import Interpreter
from opcompiler.lowering.tracing.progress import Progress
from opcompiler.lowering.values.ragged import Ragged
from opcompiler.lowering.values.tensor_array import (
    ArrayFullError,
    Joined,
    Journal,
    TensorArray,
    with_writes,
)

Outcome: TypeAlias = tuple[list[Any], Progress]

FIRST_ROOM, GROWTH = 16, 4
"""The elements that a growing array has room for, and the factor by which that rises."""

_runners: weakref.WeakKeyDictionary[Body, dict[Any, Runner]] = weakref.WeakKeyDictionary()


class Bodies:
    """The bodies of the op that is being lowered."""

    def __init__(self) -> None:
        self.here = context.current.get()
        self._known: dict[int, tuple[Array, HostArray]] = {}  # Results of `inline`, by identity.

    def fold(self, x: Any) -> HostArray | None:
        """The value of an input or of a result of `inline`, if shapes and constants tell it."""
        if isinstance(x, np.ndarray):
            return x
        return self._known[id(x)][1] if id(x) in self._known else self.here.fold(x)

    def function(self, name: str, fixed: Sequence[Any]) -> Any:
        """A body as a jitted function of its first parameters and a key. `fixed` are the rest."""

        def run(varying: list[Any], key: Array) -> Outcome:
            results, inner = self._interpret(name, varying, fixed, key, patient=False)
            return results, dataclasses.replace(inner.progress, values={})

        return jax.jit(run)

    def inline(self, name: str, arguments: Sequence[Any], key: Array, *, cut: bool) -> Any:
        """Applies a body as part of the enclosing program, and returns its results.

        If it needs the host, that program is `cut`, or else the answer is None.
        """
        results, inner = self._interpret(name, [], arguments, key, patient=cut)
        if inner.progress.pause and not cut:
            return None
        self.report(inner.progress, inner.progress.outcomes)
        if inner.progress.pause:
            raise context.Wait(inner.progress.pause, inner.progress.asked)
        for fetch, x in zip(inner.plan.fetches, results, strict=True):
            steers = isinstance(x, Array) and (x.shape in ((), (1,)) or not is_floating(x.dtype))
            if steers and (value := inner.folder.value(fetch, inner.values)) is not None:
                self._known[id(x)] = x, value
        return results

    def report(self, progress: Progress, outcomes: Sequence[Array]) -> None:
        """Adds a body's run-time checks to those of the op that it belongs to."""
        for check, outcome in zip(progress.checks, outcomes, strict=True):
            self.here.checks.append((check.error(), outcome))

    def from_the_host(self, rng: Array, method: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Cuts the program, and has a method of `Host` give the op's results."""
        bodies, options = self.here.bodies, self.here.options  # The context dies with the trace.

        def steer(seed: Array, *arguments: Any) -> Any:
            return method(Host(bodies, options, State({RANDOM_STATE: seed})), *arguments)

        return list(context.on_host(steer, jax.random.key_data(rng), *arguments))

    def _interpret(
        self, name: str, varying: list[Any], fixed: Sequence[Any], key: Array, *, patient: bool
    ) -> tuple[list[Any], Interpreter]:
        """Traces a body. A `patient` one may cut the program, and is given earlier answers."""
        require(name in self.here.bodies, f"it has no body {name!r}")
        body, count = self.here.bodies[name], len(varying) + len(fixed)
        require(count == len(body.parameters), f"its body {name} does not take {count} values")
        plan = _runner(body, self.here.options).plan
        values = dict(zip(body.parameters, [*varying, *fixed], strict=True))
        constants = {k: values[k] for k in body.parameters[len(varying) :]}
        inner = self.here.nested(plan, values, constants, jax.random.fold_in(key, 0), patient)
        inner.folder.outside = lambda k: self.fold(constants[k]) if k in constants else None
        inner.run(plan.steps)
        return [] if inner.progress.pause else [inner.values[x] for x in plan.fetches], inner


def attempt(function: Any, varying: list[Any], key: Array) -> Outcome | None:
    """The types that a body gives, or None if it needs the host or fails. It may never be run."""
    try:
        outcome: Outcome = function.eval_shape(varying, key)
    except Error:
        return None
    return None if outcome[1].pause else outcome


def passed(progress: Progress) -> tuple[Array, ...]:
    """Outcomes for the checks of a body that did not run."""
    return tuple(jnp.ones(2, jnp.int64) for _ in progress.checks)


def with_room(values: Sequence[Any], room: int) -> list[Any]:
    return [x.with_room(room, watched=True) if isinstance(x, TensorArray) else x for x in values]


def unwatched(values: Sequence[Any]) -> list[Any]:
    return [dataclasses.replace(x, watched=False) if _is_watched(x) else x for x in values]


def _is_ragged(value: Any) -> bool:
    return isinstance(value, Ragged)


def _is_watched(value: Any) -> bool:
    return isinstance(value, TensorArray) and value.watched


@dataclasses.dataclass
class Host:
    """Runs a conditional or a loop in Python, with each body compiled for each signature."""

    bodies: Mapping[str, Body]
    options: Options
    state: State

    def cond(self, pred: Array, xs: Sequence[Any]) -> list[Any]:
        return self._run("then" if pred else "otherwise", xs)

    def loop(self, values: Sequence[Any], captured: Sequence[Any]) -> Sequence[Any]:
        if any(map(_is_ragged, jax.tree.leaves(values, _is_ragged))):
            values, has_ended = self._on_journals(values, captured)
            if has_ended:
                return values
            values = [jax.device_get(x).divided() if type(x) is Joined else x for x in values]
        room, start = FIRST_ROOM, values
        journals: dict[int, list[Journal]] = {
            number: [] for number, x in enumerate(values) if self._only_writes(number, x)
        }
        while self._holds([*unwatched(values), *captured]):
            given = with_room(values, room)
            for number in journals:
                given[number] = Journal.of(start[number], number, is_read=False)
            try:
                values = self._run("turn", [*given, *captured])
            except ArrayFullError:
                room *= GROWTH
                continue
            for number, written in journals.items():
                written.append(values[number])
                values[number] = start[number]
        pairs = enumerate(unwatched(values))
        return [with_writes(x, journals[i]) if i in journals else x for i, x in pairs]

    def _on_journals(self, start: Sequence[Any], captured: Sequence[Any]) -> tuple[list[Any], bool]:
        """Takes turns while each reads only what the last one wrote, as in a beam search.

        Arrays of ragged elements cannot be stacked, so each turn would else be compiled anew.
        Returns the values that it gets to, and whether the loop has ended.
        """
        values, has_ended = list(start), False
        journals: dict[int, list[Journal]] = {
            number: [] for number, x in enumerate(start) if type(x) is TensorArray and x.grows
        }
        for number in journals:
            values[number] = Journal.of(start[number], number, is_read=True)
        with contextlib.suppress(Error):  # If the turn is at fault, it fails on whole arrays too.
            while not (has_ended := not self._holds([*values, *captured])):
                after = self._run("turn", [*values, *captured])
                places = {i: int(x.number) for i, x in enumerate(after) if type(x) is Journal}
                if places != {number: number for number in journals}:
                    break
                for number, written in journals.items():
                    written.append(after[number])
                    after[number] = after[number].continued()
                values = after
        for number, written in journals.items():
            values[number] = with_writes(start[number], written)
        return values, has_ended

    def _holds(self, arguments: Sequence[Any]) -> bool:
        return bool(scalar(self._run("test", arguments)[0], "the test"))

    def _only_writes(self, number: int, value: Any) -> bool:
        """Whether a carried value is a tensor array that each turn writes and nothing reads."""
        test, turn = (_runner(self.bodies[name], self.options).plan for name in ("test", "turn"))
        if type(value) is not TensorArray or self.bodies["test"].parameters[number] in test.feeds:
            return False
        name = self.bodies["turn"].parameters[number]
        readers = [op for op in turn.ops if name in op.input_arg_names]
        while len(readers) == 1 and name not in turn.fetches:
            if (
                readers[0].type == registry.GRADIENTS
                or not registry.definition(readers[0]).only_writes_arrays
            ):
                return False
            (name,) = readers[0].output_arg_names
            readers = [op for op in turn.ops if name in op.input_arg_names]
        return not readers and [i for i, x in enumerate(turn.fetches) if x == name] == [number]

    def _run(self, name: str, arguments: Sequence[Any]) -> list[Any]:
        runner = _runner(self.bodies[name], self.options)
        given = dict(zip(self.bodies[name].parameters, arguments, strict=True))
        return runner.execute({name: given[name] for name in runner.plan.feeds}, self.state)


def _runner(body: Body, options: Options) -> Runner:
    # Without bounds, the arguments stay on the device, and JAX's own cache is quicker.
    is_bounded = options.pads and isinstance(options.placement, jax.Device)
    options = options._replace(buckets=()) if is_bounded else options.pure()
    cache, key = _runners.setdefault(body, {}), (registry.revision, options)
    if key not in cache:
        cache[key] = Runner(plan_of_body(body), options, is_steered=True)
    return cache[key]
