"""Conditionals and loops. They compile whole if shapes hold still, and the host steers if not."""

import dataclasses
import itertools
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from opcompiler.ir.errors import Error, InvalidValueError
from opcompiler.ir.program import Body, Program
from opcompiler.lowering import context, registry
from opcompiler.lowering.call import explain
from opcompiler.lowering.checks import require, scalar
from opcompiler.lowering.executable import Executable
from opcompiler.lowering.interpreter import Progress
from opcompiler.lowering.plan import RANDOM_STATE, make_plan
from opcompiler.lowering.registry import Array, Flag, register_op
from opcompiler.lowering.tensor_array import TensorArray

_Outcome = tuple[list[Any], Progress]
_executables: weakref.WeakKeyDictionary[Body, dict[Any, Executable]] = weakref.WeakKeyDictionary()


@register_op("oc.cond", inputs=["Pred", "X"], outputs=["Out"], ignores=["types"])
def cond(pred: Flag, xs: Sequence[Any] = (), *, rng: Array) -> list[Any]:
    """Applies the body `then` to X if Pred holds, and else the body `otherwise`."""
    here, choice = context.current.get(), scalar(pred, "Pred")
    if (known := here.fold(pred)) is None:
        branches = [jax.jit(_function(here, name, xs)) for name in ("otherwise", "then")]
        traced = [_attempt(branch, [], rng) for branch in branches]
        if all(traced) and _same_types(*(outcome[0] for outcome in traced if outcome)):
            progress = [outcome[1] for outcome in traced if outcome]

            def run(side: int) -> tuple[list[Any], list[Any]]:
                results, own = branches[side]([], rng)
                outcomes = [
                    own.outcomes if i == side else _passed(x) for i, x in enumerate(progress)
                ]
                return results, outcomes

            results, outcomes = lax.cond(choice, lambda: run(1), lambda: run(0))
            for part, given in zip(progress, outcomes, strict=True):
                _report(here, part, given)
            return list(results)
        if not here.differentiated:
            return _from_the_host(here, rng, _Host.cond, choice, xs)
        known = context.static_value(choice)

    return _inline(here, "then" if known else "otherwise", [], xs, rng)


@register_op("oc.while", inputs=["X", "Captured"], outputs=["Out"], ignores=["types"])
def while_loop(xs: Sequence[Any], captured: Sequence[Any] = (), *, rng: Array) -> list[Any]:
    """Replaces X by the body `turn` of it while the body `test` holds. Both also get Captured."""
    here, start = context.current.get(), list(xs)
    test, turn = (jax.jit(_function(here, name, captured)) for name in ("test", "turn"))
    if first := _attempt(turn, start, rng):
        require(
            len(first[0]) == len(start), "its body gives another number of values than it takes"
        )
        start = list(map(_settled, start, first[0]))
    tested, turned = _attempt(test, start, rng), first and _attempt(turn, start, rng)
    if not (tested and turned and _same_types(start, turned[0])):
        if here.differentiated:
            return _unrolled(here, list(xs), captured, rng)
        return _from_the_host(here, rng, _Host.loop, xs, captured)

    def judged(values: list[Any], count: Array, failures: Any) -> tuple[Any, ...]:
        (go,), progress = test(values, jax.random.fold_in(rng, 2 * count))
        outcomes = progress.outcomes, failures
        passed = [outcome[0] != 0 for outcome in jax.tree.leaves(outcomes)]
        return jnp.stack([scalar(go, "the test"), *passed]).all(), values, count, outcomes

    def step(state: Any) -> tuple[Any, ...]:
        _, values, count, _ = state
        values, progress = turn(values, jax.random.fold_in(rng, 2 * count + 1))
        return judged(values, count + 1, progress.outcomes)

    initial = judged(start, jnp.zeros((), jnp.int32), _passed(turned[1]))
    final = lax.while_loop(lambda state: state[0], step, initial)
    if here.differentiated:  # Going backwards needs a record of each turn, and so their number.
        turns = context.static_value(final[2]).item()
        final, _ = lax.scan(lambda state, _: (step(state), None), initial, length=turns)
    for outcome, given in zip((tested, turned), final[3], strict=True):
        _report(here, outcome[1], given)
    return list(final[1])


def _executable(body: Body, tuned_for: str | None) -> Executable:
    cache, key = _executables.setdefault(body, {}), (registry.revision, tuned_for)
    if key not in cache:
        block = Program[Any]().global_block()
        names = [name for op in body.ops for name in op.input_arg_names + op.output_arg_names]
        for name in dict.fromkeys([*body.parameters, *names, *body.results]):
            block.declare(name, is_data=name in body.parameters)
        for op in body.ops:
            block.append(op)
        plan = make_plan(block, body.parameters, body.results)
        if unknown := plan.feeds.keys() - set(body.parameters):
            raise InvalidValueError(f"its body reads {min(unknown)}, which is not a parameter")
        cache[key] = Executable(plan, tuned_for)
    return cache[key]


def _function(
    here: context.Context, name: str, fixed: Sequence[Any], *, patient: bool = False
) -> Callable[[list[Any], Array], _Outcome]:
    """A body as a function of its first parameters and a key. `fixed` are its last ones.

    A `patient` one has the answers that the host gave when it paused before.
    """
    require(name in here.bodies, f"it has no body {name!r}")
    body = here.bodies[name]
    plan = _executable(body, here.tuned_for).plan

    def run(varying: list[Any], key: Array) -> _Outcome:
        count = len(varying) + len(fixed)
        require(count == len(body.parameters), f"its body {name} does not take {count} values")
        values = dict(zip(body.parameters, [*varying, *fixed], strict=True))
        constants = {k: values[k] for k in body.parameters[len(varying) :]}
        inner = here.nested(plan, values, constants, jax.random.fold_in(key, 0), patient)
        inner.run(plan.steps)
        results = [] if inner.progress.pause else [inner.values[x] for x in plan.fetches]
        return results, dataclasses.replace(inner.progress, values={})

    return run


def _inline(
    here: context.Context, name: str, varying: list[Any], fixed: Sequence[Any], key: Array
) -> list[Any]:
    """Applies a body as part of the enclosing program, whose cuts it shares."""
    results, progress = _function(here, name, fixed, patient=True)(varying, key)
    _report(here, progress, progress.outcomes)
    if progress.pause:
        raise context.Wait(progress.pause, progress.asked)
    return results


def _unrolled(
    here: context.Context, values: list[Any], captured: Sequence[Any], rng: Array
) -> list[Any]:
    """Writes out each turn, with a cut at each test. It is slow, but a gradient can follow it."""
    keys = (jax.random.fold_in(rng, number) for number in itertools.count())
    while context.static_value(
        scalar(_inline(here, "test", values, captured, next(keys))[0], "the test")
    ):
        values = _inline(here, "turn", values, captured, next(keys))
    return values


def _attempt(function: Any, varying: list[Any], key: Array) -> _Outcome | None:
    """The types that a body gives, unless it needs the host. One that fails may yet never run."""
    try:
        outcome: _Outcome = function.eval_shape(varying, key)
    except Error:
        return None
    return None if outcome[1].pause else outcome


def _same_types(*values: Any) -> bool:
    def described(value: Any) -> Any:
        leaves, structure = jax.tree.flatten(value)
        return structure, [(x.shape, x.dtype) for x in leaves]

    return all(described(value) == described(values[0]) for value in values)


def _settled(before: Any, after: Any) -> Any:
    """A tensor array learns the shape of its elements from the first write."""
    if isinstance(before, TensorArray) and before.is_blank and isinstance(after, TensorArray):
        return (
            jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), after)
            if not after.items
            else before
        )
    return before


def _passed(progress: Progress) -> tuple[Array, ...]:
    return tuple(jnp.ones(2, jnp.int64) for _ in progress.checks)


def _report(here: context.Context, progress: Progress, outcomes: Sequence[Array]) -> None:
    for (op, kind, message), outcome in zip(progress.checks, outcomes, strict=True):
        here.checks.append((explain(kind(message), op, {}), outcome))


def _from_the_host(
    here: context.Context, rng: Array, method: Callable[..., Any], *arguments: Any
) -> list[Any]:
    bodies, tuned_for = here.bodies, here.tuned_for  # The rest of `here` belongs to this trace.

    def steer(seed: Array, *arguments: Any) -> Any:
        return method(_Host(bodies, tuned_for, {RANDOM_STATE: seed}), *arguments)

    return list(context.on_host(steer, jax.random.key_data(rng), *arguments))


@dataclasses.dataclass
class _Host:
    """Steers in Python, with each body compiled for the shapes that it meets."""

    bodies: Mapping[str, Body]
    tuned_for: str | None
    state: dict[str, Array]

    def cond(self, pred: Array, xs: Sequence[Any]) -> list[Any]:
        return self._run("then" if pred else "otherwise", xs)

    def loop(self, values: Sequence[Any], captured: Sequence[Any]) -> Sequence[Any]:
        while scalar(self._run("test", [*values, *captured])[0], "the test"):
            values = self._run("turn", [*values, *captured])
        return values

    def _run(self, name: str, arguments: Sequence[Any]) -> list[Any]:
        executable = _executable(self.bodies[name], self.tuned_for)
        given = dict(zip(self.bodies[name].parameters, arguments, strict=True))
        needed = {name: given[name] for name in executable.plan.feeds}
        carried = {name: self.state[name] for name in executable.carried}
        results, effects = executable.run(needed, carried, self.state.update)
        if effects and (error := effects.failure()):
            raise error
        return results
