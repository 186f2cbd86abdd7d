"""Conditionals and loops. They compile whole if no shape changes, and else run from the host."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from opcompiler.lowering.core import context
from opcompiler.lowering.core.checks import UndecidedError, require, scalar
from opcompiler.lowering.core.registry import Array, Flag
from opcompiler.lowering.ops.dialects import OC
from opcompiler.lowering.ops.oc.bodies import (
    FIRST_ROOM,
    GROWTH,
    Bodies,
    Host,
    attempt,
    passed,
    unwatched,
    with_room,
)
from opcompiler.lowering.ops.oc.counting import count_turns
from opcompiler.lowering.tracing.progress import Progress
from opcompiler.lowering.values.tensor_array import (
    ArrayFullError,
    TensorArray,
    Unset,
    matched,
    same_types,
)

_MOST_UNROLLED = 256  # Turns. After that many, the host runs the rest of the loop.


@OC.op("unset", outputs=["Out"])
def unset() -> Unset:
    """No value yet. It becomes zeros if a branch or a turn that is compiled may write it."""
    if context.types_only():
        raise UndecidedError("a variable with no value has no shape")
    return Unset()


@OC.op("stop_gradient", inputs=["X"], outputs=["Out"])
def stop_gradient(x: Array) -> Array:
    """X, through which no gradient passes. In a body, it stands for a variable's flag."""
    return lax.stop_gradient(x)


@OC.op("cond", inputs=["Pred", "X"], outputs=["Out"], ignores=["types"])
def cond(pred: Flag, xs: Sequence[Any] = (), *, rng: Array) -> list[Any]:
    """Applies the body `then` to X if Pred holds, and else the body `otherwise`."""
    bodies, choice = Bodies(), scalar(pred, "Pred")
    here = bodies.here
    if here.resumes and not here.differentiated:  # The host has run the branch.
        return bodies.from_the_host(rng, Host.cond, choice, xs)
    if (known := bodies.fold(pred)) is None:
        if (results := _either(bodies, choice, xs, rng)) is not None:
            return results
        if not here.differentiated:
            return bodies.from_the_host(rng, Host.cond, choice, xs)
        known = context.static_value(choice)
    # After a cut, the whole branch would be traced again. The host goes on from where it is.
    cut = here.differentiated or here.options.placement is None
    results = bodies.inline("then" if known else "otherwise", xs, rng, cut=cut)
    return bodies.from_the_host(rng, Host.cond, choice, xs) if results is None else list(results)


def _either(bodies: Bodies, choice: Array, xs: Sequence[Any], rng: Array) -> list[Any] | None:
    """Both branches under `lax.cond`, if they need no host and give the same types."""
    branches = [bodies.function(name, xs) for name in ("otherwise", "then")]
    traced = [outcome for branch in branches if (outcome := attempt(branch, [], rng))]
    if len(traced) < 2 or len(traced[0][0]) != len(traced[1][0]):
        return None

    def run(side: int) -> tuple[list[Any], list[Any]]:
        results, own = branches[side]([], rng)
        outcomes = [own.outcomes if i == side else passed(x) for i, (_, x) in enumerate(traced)]
        return list(map(matched, results, traced[1 - side][0])), outcomes

    otherwise, then = (functools.partial(run, side) for side in (0, 1))
    if not same_types(jax.eval_shape(otherwise), jax.eval_shape(then)):
        return None
    results, outcomes = lax.cond(choice, then, otherwise)
    for (_, progress), given in zip(traced, outcomes, strict=True):
        bodies.report(progress, given)
    return list(results)


@OC.op("while", inputs=["X", "Captured"], outputs=["Out"], ignores=["types"])
def while_loop(xs: Sequence[Any], captured: Sequence[Any] = (), *, rng: Array) -> list[Any]:
    """Replaces X by the body `turn` of it while the body `test` holds. Both also get Captured."""
    bodies, values = Bodies(), list(xs)
    captured = [x.packed() if _grows(x) else x for x in unwatched(captured)]
    loop, differentiated = _Loop(bodies, captured), bodies.here.differentiated
    # The loop is unrolled until its types stop changing, which often takes one turn. If they never
    # do, it is unrolled while its test is known at compile time, and then runs from the host. A
    # differentiated loop is unrolled to its end, because `jax.vjp` cannot follow the host.
    for number in itertools.count():
        own, test, turn = (jax.random.fold_in(rng, 3 * number + k) for k in range(3))
        if number < 2 and (results := loop.whole(values, own)) is not None:
            return results
        cut = differentiated or number == 0
        if (tested := bodies.inline("test", [*values, *captured], test, cut=cut)) is None:
            break
        flag = scalar(tested[0], "the test")
        if (go := bodies.fold(tested[0])) is None and not cut:
            break
        # A later stage may fold less, so each turn takes its question even if it needs no answer.
        asked: Any = flag if go is None else go.astype(flag.dtype).reshape(())
        if not bodies.here.read(asked):
            return values
        if number == _MOST_UNROLLED and not differentiated:
            break
        if (after := bodies.inline("turn", [*values, *captured], turn, cut=differentiated)) is None:
            break
        values = after
    return bodies.from_the_host(own, Host.loop, values, captured)


class _State(NamedTuple):
    go: Array
    values: list[Any]
    turns: Array
    outcomes: Any  # Of the checks in the test, and of those in the turn.


@dataclasses.dataclass
class _Loop:
    """A loop whose carried types do not change, under `lax.while_loop` or `lax.scan`."""

    bodies: Bodies
    captured: Sequence[Any]

    def __post_init__(self) -> None:
        self.test, self.turn = (self.bodies.function(x, self.captured) for x in ("test", "turn"))

    def whole(self, values: list[Any], key: Array) -> list[Any] | None:
        """The values after the loop, or None if it cannot be compiled as one."""
        # Tensor arrays that grow get a fixed capacity here, unless an outer loop has given one.
        watches = any(_grows(x) and not x.watched for x in values)
        room = FIRST_ROOM
        if (start := self._steady(with_room(values, room) if watches else values, key)) is None:
            return None
        advance = functools.partial(self._advance, key=key)
        turns, last = count_turns(advance, start, self.bodies.fold) or (None, None)
        if not watches:
            if turns is None and self.bodies.here.differentiated:
                turns = context.static_value(self._run(start, key, None)[0].turns).item()
            return self._reported(*self._run(start, key, turns))

        counts = {i: x.count for i, x in enumerate(last or start) if _grows(x) and x.watched}
        if turns is not None and all(count is not None for count in counts.values()):
            start = with_room(start, int(max(counts.values(), default=0)))
            results = self._reported(*self._run(start, key, turns))
            return [x.trimmed(int(counts[i])) if i in counts else x for i, x in enumerate(results)]
        room = max(room, turns or 0)
        while (fitted := self._if_it_fits(with_room(start, room), key, turns)) is None:
            room *= GROWTH
        return unwatched(fitted)

    def _steady(self, values: list[Any], key: Array) -> list[Any] | None:
        """The values in a form whose types a turn leaves as they are, if there is one."""
        if (first := attempt(self.turn, values, key)) is None:
            return None
        require(
            len(first[0]) == len(values), "its body gives another number of values than it takes"
        )
        start = list(map(matched, values, first[0]))
        if not (attempt(self.test, start, key) and attempt(self.turn, start, key)):
            return None
        return start if same_types(start, jax.eval_shape(self._advance, start, key)[1]) else None

    def _advance(self, values: list[Any], key: Array) -> tuple[Array, list[Any]]:
        go = scalar(self.test(values, key)[0][0], "the test")
        return go, list(map(matched, self.turn(values, key)[0], values))

    def _if_it_fits(self, start: list[Any], key: Array, turns: int | None) -> list[Any] | None:
        """The values after the loop, unless an array runs out of room. The program is cut here."""
        if self._steady(start, key) is None:
            return self.bodies.from_the_host(key, Host.loop, start, self.captured)
        final, parts = self._run(start, key, turns)
        flags = [
            outcome[0]
            for part, outcomes in zip(parts, final.outcomes, strict=True)
            for check, outcome in zip(part.checks, outcomes, strict=True)
            if check.kind is ArrayFullError
        ]
        fits = jnp.array([1, *flags]).all()
        if not self.bodies.here.differentiated:
            final = context.on_host(lambda fits, final: final if fits else None, fits, final)
            return None if final is None else self._reported(final, parts)
        # The backward pass needs `lax.scan`, and so the number of turns at compile time.
        turns = context.static_value(jnp.where(fits, final.turns, -1)).item()
        return None if turns < 0 else self._reported(*self._run(start, key, turns))

    def _run(
        self, start: list[Any], key: Array, turns: int | None
    ) -> tuple[_State, list[Progress]]:
        """Takes that many turns, or as many as the test asks for. A failed check is the last."""
        parts = [body.eval_shape(start, key)[1] for body in (self.test, self.turn)]

        def judged(values: list[Any], count: Array, failures: Any) -> _State:
            (go,), progress = self.test(values, jax.random.fold_in(key, 2 * count))
            outcomes = progress.outcomes, failures
            held = [outcome[0] != 0 for outcome in jax.tree.leaves(outcomes)]
            return _State(jnp.stack([scalar(go, "the test"), *held]).all(), values, count, outcomes)

        def step(state: _State) -> _State:
            values, progress = self.turn(state.values, jax.random.fold_in(key, 2 * state.turns + 1))
            values = list(map(matched, values, state.values))
            return judged(values, state.turns + 1, progress.outcomes)

        def counted(state: _State, _: None) -> tuple[_State, None]:
            after = step(state)
            first = functools.partial(jnp.where, state.go)
            outcomes = jax.tree.map(first, after.outcomes, state.outcomes)
            return after._replace(go=state.go & after.go, outcomes=outcomes), None

        initial = judged(start, jnp.zeros((), jnp.int32), passed(parts[1]))
        if turns is None:
            return lax.while_loop(lambda state: state.go, step, initial), parts
        return lax.scan(counted, initial, length=turns)[0], parts

    def _reported(self, final: _State, parts: Sequence[Progress]) -> list[Any]:
        for part, outcomes in zip(parts, final.outcomes, strict=True):
            self.bodies.report(part, outcomes)
        return list(final.values)


def _grows(value: Any) -> bool:
    return isinstance(value, TensorArray) and value.grows
