"""Runs a program of many initializers without compiling each of them.

XLA takes a tenth of a second over each random fill, which then runs once. Here a constant is made
by NumPy, and random numbers are cut from the start of a longer draw, whose code many fills share.
The ops that are left run as a plan of their own. The values are those that the whole plan gives.
"""

import dataclasses
import functools
import math
import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from opcompiler.ir.dtypes import DType, Shape
from opcompiler.ir.errors import Error
from opcompiler.ir.program import Operator
from opcompiler.lowering.core import context, keys, registry
from opcompiler.lowering.core.call import call, explain
from opcompiler.lowering.core.context import HostArray
from opcompiler.lowering.core.fills import Sampler
from opcompiler.lowering.core.host import on_the_host
from opcompiler.lowering.core.keys import RANDOM_STATE
from opcompiler.lowering.planning.plan import Plan
from opcompiler.lowering.runtime import transfers
from opcompiler.lowering.runtime.boundary import entry_point
from opcompiler.lowering.runtime.compilation_cache import FIRST_RUN, Compilation
from opcompiler.lowering.runtime.feeds import Feed
from opcompiler.lowering.runtime.options import Options
from opcompiler.lowering.runtime.runner import Caller, Runner
from opcompiler.lowering.runtime.state import State

_FEWEST = 100  # Fills, of which a random one counts for ten. XLA compiles fewer in about a second.
_LARGEST = 1 << 22  # Elements. A larger fill is left to XLA, which makes each shard in its place.
_WORTH_A_COMPILE = 1 << 23  # As many numbers as can be drawn in the time that a compile takes.
_SHORTEST_DRAW = 1 << 12
_SHORTEST_ROW = 16

_ANYONE = Caller()


def make_runner(plan: Plan, options: Options) -> Runner:
    """A StartupRunner if the plan is given nothing and has many fills, and else a plain one."""
    is_plain = plan.fed or plan.feeds or plan.state or plan.watch or options.check_numerics
    if is_plain or options.device.platform != "cpu":
        return Runner(plan, options)
    count = sum(10 if registry.draws_random_numbers(op) else 1 for op in _candidates(plan))
    return Runner(plan, options) if count < _FEWEST else StartupRunner(plan, options)


def _candidates(plan: Plan) -> list[Operator]:
    """The fills that no op reads. XLA would fuse one into its reader, and round differently."""
    read = {name for op in plan.ops for name in op.input_arg_names}
    alone = (
        op for op in plan.ops if not op.input_arg_names and read.isdisjoint(op.output_arg_names)
    )
    return [op for op in alone if registry.definition(op).fills]


class _Constant(NamedTuple):
    shape: Shape
    value: HostArray


class _Draw(NamedTuple):
    shape: Shape
    sampler: Sampler
    dtype: DType
    scalars: tuple[Any, ...]
    key: jax.Array | None  # That of the op's own seed, if it has one.

    @property
    def literals(self) -> tuple[float | None, ...]:
        """The scalars that are compiled in, with None for each that is an argument.

        A zero always is, since XLA drops a sum with it, which would change -0.
        """
        values = tuple(map(float, self.scalars))
        if all(x == 0 or _is_ordinary(x) for x in values):
            return tuple(None if x else x for x in values)
        return values

    @property
    def kind(self) -> Hashable:
        """Draws of one kind can share their code."""
        return self.sampler, self.dtype, self.literals

    @property
    def depends_on_shape(self) -> bool:
        """Whether the last bit of some elements would depend on how this shape is compiled.

        XLA rearranges the arithmetic of a single number. And given a constant key, LLVM works out
        the elements of an unrolled loop while it compiles, without fused multiply-adds. It keeps
        the outermost loop if the rows are long.
        """
        row = math.prod([size for size in self.shape if size != 1][1:])
        return math.prod(self.shape) == 1 or (self.key is not None and row < _SHORTEST_ROW)


def _is_ordinary(x: float) -> bool:
    """Whether XLA computes alike with `x` as an argument and as a constant.

    Only one of the two is flushed to zero. And only one is rounded to float32 on its way to 16
    bits, which matters if that makes a tie.
    """
    if not 1e-30 < abs(x) < 1e30:
        return False
    rounded = np.float32(x)
    return float(rounded) == x or bool(rounded.view(np.uint32) & 0xFFF)


class StartupRunner(Runner):
    """Makes the fills itself when it is run. What inspects it still sees the whole plan."""

    def __init__(self, plan: Plan, options: Options) -> None:
        super().__init__(plan, options)
        self._has_run = False

    @entry_point
    def run(
        self, feed: Feed, state: State, caller: Caller = _ANYONE, numpy: bool = True
    ) -> list[Any]:
        plan, placement, start = self.plan, self.options.placement, time.perf_counter()
        with state.lock:
            state.move(placement)
            state.start_run(plan, caller.seed())
            before = state.snapshot([RANDOM_STATE] if plan.is_random else [])
            with on_the_host():
                stored, fetched = self._make(before.get(RANDOM_STATE))
            results = dict(zip(fetched, transfers.fetched([*fetched.values()], numpy), strict=True))
            after = State(before, placement)
            if (rest := self._rest).plan.steps:
                others = rest.run(feed, after, _Unseeded(caller), numpy)
                results.update(zip(rest.plan.fetches, others, strict=True))
            elif not self._has_run:
                seconds = time.perf_counter() - start
                caller.report(0, Compilation(FIRST_RUN, seconds, from_disk=False))
            self._has_run = True
            state.store(after.arrays | stored)
        return [results[name] for name in plan.fetches]

    def _make(self, random_state: jax.Array | None) -> tuple[registry.Values, registry.Values]:
        """The state and the fetches that the fills give, in their places."""
        variable_of = {value: name for name, value in self.plan.updates.items()}
        wanted, stored, fetched, key = set(self.plan.fetches), {}, {}, None

        def placed(name: str, x: HostArray) -> jax.Array:
            return transfers.place(name, transfers.private(x, x.dtype), self.options.placement)

        if random_state is not None:
            key, following = _advance(np.asarray(transfers.gathered(random_state)))
            stored[RANDOM_STATE] = placed(RANDOM_STATE, np.asarray(following))
        for op, x in _values(self._fills, key):
            (name,) = op.output_arg_names
            if name in variable_of:
                stored[variable_of[name]] = placed(variable_of[name], x)
            if name in wanted:
                fetched[name] = placed("", x)
        return stored, fetched

    @functools.cached_property
    def _fills(self) -> dict[Operator, _Constant | _Draw]:
        rng, result = keys.placeholder(), jax.device_put(np.zeros(()))
        found = ((op, _fill_of(op, rng, result)) for op in _candidates(self.plan))
        return {op: fill for op, fill in found if fill and math.prod(fill.shape) <= _LARGEST}

    @functools.cached_property
    def _rest(self) -> Runner:
        plan, made = self.plan, {name for op in self._fills for name in op.output_arg_names}
        rest = dataclasses.replace(
            plan,
            steps=[step for step in plan.steps if step not in self._fills],
            fetches=[name for name in plan.fetches if name not in made],
            updates={name: value for name, value in plan.updates.items() if value not in made},
        )
        return Runner(rest, self.options)


class _Unseeded(Caller):
    """A caller whose seed has been applied already."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller

    def report(self, step: int, compilation: Compilation) -> None:
        self._caller.report(step, compilation)


def _fill_of(op: Operator, rng: jax.Array, result: jax.Array) -> _Constant | _Draw | None:
    """What an op asks for, if it returns just that. `rng` and `result` are placeholders."""
    asked: list[_Constant | _Draw] = []

    def filled(_: object, value: Any, shape: Shape) -> jax.Array:
        asked.append(_Constant(tuple(shape), np.asarray(value)))
        return result

    def drawn(
        _: object, sampler: Sampler, key: jax.Array, shape: Shape, dtype: DType, *scalars: Any
    ) -> jax.Array:
        scalars = tuple(np.asarray(x) if isinstance(x, jax.Array) else x for x in scalars)
        draw = _Draw(tuple(shape), sampler, dtype, scalars, None if key is rng else key)
        if not draw.depends_on_shape:
            asked.append(draw)
        return result

    try:
        with context.replacing({"filled": filled, "drawn": drawn}):
            (output,) = call(op, {}, context.Context(np.asarray, lambda: rng)).values()
    except Error:  # If the op is at fault, it says so when it is compiled.
        return None
    return asked[0] if asked and output is result else None


def _values(
    fills: Mapping[Operator, _Constant | _Draw], key: Any
) -> Iterator[tuple[Operator, HostArray]]:
    """What each fill gives in a run that has `key`."""
    kinds: dict[Hashable, list[tuple[Operator, _Draw]]] = {}
    for op, fill in fills.items():
        if isinstance(fill, _Draw):
            kinds.setdefault(fill.kind, []).append((op, fill))
        else:
            yield op, np.broadcast_to(fill.value, fill.shape)
    for draws in kinds.values():
        draws.sort(key=lambda pair: -math.prod(pair[1].shape))
        sizes = [math.prod(draw.shape) for _, draw in draws]
        for (op, draw), size, length in zip(draws, sizes, _lengths(sizes), strict=True):
            own = keys.numbered(key, op.idx) if draw.key is None else draw.key
            try:
                flat = _code(draw.sampler, draw.dtype, draw.literals, length)(own, *draw.scalars)
            except (TypeError, ValueError) as error:
                raise explain(error, op, {}) from error
            yield op, np.asarray(flat)[:size].reshape(draw.shape)


def _lengths(sizes: list[int]) -> Iterator[int]:
    """How many numbers to draw for each of some falling sizes. A new length costs a compile."""
    length = 0
    for position, size in enumerate(sizes):
        fitting = max(1 << (size - 1).bit_length(), _SHORTEST_DRAW)
        if not length or (length - fitting) * (len(sizes) - position) > _WORTH_A_COMPILE:
            length = fitting
        yield length


@functools.lru_cache(maxsize=64)
def _code(
    sampler: Sampler, dtype: DType, literals: tuple[float | None, ...], length: int
) -> Callable[..., jax.Array]:
    def fill(key: jax.Array, *scalars: Any) -> jax.Array:
        given = (x if fixed is None else fixed for x, fixed in zip(scalars, literals, strict=True))
        return sampler(key, (length,), dtype, *given)

    return jax.jit(fill)


_advance = jax.jit(keys.advance)
