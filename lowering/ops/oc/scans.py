"""Recurrences: a body that is applied to each step of some inputs, and carries memories along.

They compile to one `lax.scan`. A body that needs the host, or that changes the type of a memory, is
written out step by step.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from opcompiler.lowering.core.checks import require, require_min_rank, require_size
from opcompiler.lowering.core.context import check, static_value
from opcompiler.lowering.core.registry import Array
from opcompiler.lowering.ops.dialects import OC
from opcompiler.lowering.ops.maths.sequences import pick, positions
from opcompiler.lowering.ops.oc.bodies import Bodies, attempt, passed
from opcompiler.lowering.values.ragged import Ragged, exact, rows_of
from opcompiler.lowering.values.tensor_array import matched, same_types

Start: TypeAlias = Literal["by_sequence", "by_rank", "shared"]
_Results: TypeAlias = tuple[list[Any], list[Any]]  # The outputs, and the last memories.


@OC.op("scan", inputs=["X", "Memories", "Captured"], outputs=["Out", "Last"])
def scan(
    xs: Sequence[Any], memories: Sequence[Any] = (), captured: Sequence[Any] = (), *, rng: Array
) -> _Results:
    """Applies the body `step` to each row of every X, with Memories and Captured.

    The body gives a row of each Out, and then the next Memories. Last are those after all steps.
    """
    bodies, rows = Bodies(), [rows_of(exact(x, static_value)) for x in xs]
    memories, captured = ([exact(x, static_value) for x in part] for part in (memories, captured))
    for x in rows:
        require_min_rank(x, 1, "X")
        require_size(x.shape[0], rows[0].shape[0], "the number of steps of an input")
    if (results := _whole(bodies, rows, memories, captured, rng)) is not None:
        return results

    require(rows[0].shape[0], "it has no steps to tell the shapes of its outputs from")
    steps = []
    for number in range(rows[0].shape[0]):
        given = [*(x[number] for x in rows), *memories, *captured]
        outputs, memories = _step(bodies, given, len(memories), jax.random.fold_in(rng, number))
        steps.append([rows_of(x) for x in outputs])
    return [jnp.stack(parts) for parts in zip(*steps, strict=True)], list(memories)


def _divided(results: Sequence[Any], memories: int) -> _Results:
    count = len(results) - memories
    require(count >= 0, "its body gives fewer values than there are memories")
    return list(results[:count]), list(results[count:])


def _step(bodies: Bodies, given: Sequence[Any], memories: int, key: Array) -> _Results:
    results = bodies.inline("step", given, key, cut=True)
    return _divided([exact(x, static_value) for x in results], memories)


def _whole(
    bodies: Bodies,
    xs: Sequence[Array],
    memories: Sequence[Any],
    captured: Sequence[Any],
    rng: Array,
    keep: Callable[[Array, Array, Array], Array] | None = None,
) -> _Results | None:
    """The results of a `lax.scan`, or None if the steps cannot be compiled as one.

    `keep` gives the next memory from the number of the step, the body's result and the last memory.
    """
    body = bodies.function("step", captured)
    types = [jax.ShapeDtypeStruct(x.shape[1:], x.dtype) for x in xs]
    if (traced := attempt(body, [*types, *memories], rng)) is None:
        return None
    (outputs, after), progress = _divided(traced[0], len(memories)), traced[1]
    start = list(map(matched, memories, after))
    if not same_types(start, after) or any(isinstance(x, Ragged) for x in outputs):
        return None

    def step(carry: Any, given: Any) -> tuple[Any, list[Any]]:
        (before, outcomes), (number, rows) = carry, given
        results, own = body([*rows, *before], jax.random.fold_in(rng, number))
        outputs, after = _divided(results, len(before))
        if keep:
            after = list(map(functools.partial(keep, number), after, before))
        pairs = zip(own.outcomes, outcomes, strict=True)  # The first failure is the one to report.
        return (after, tuple(jnp.where(old[0] != 0, new, old) for new, old in pairs)), outputs

    numbers = jnp.arange(xs[0].shape[0], dtype=jnp.int32)
    (last, outcomes), stacked = lax.scan(step, (start, passed(progress)), (numbers, xs))
    bodies.report(progress, outcomes)
    return stacked, last


@OC.op(
    "ragged_scan",
    inputs=["X", "Memories", "State", "Static", "Captured"],
    outputs=["Out", "StateOut"],
)
def ragged_scan(
    xs: Sequence[Any],
    memories: Sequence[Any] = (),
    state: Sequence[Any] = (),
    static: Sequence[Any] = (),
    captured: Sequence[Any] = (),
    *,
    rng: Array,
    starts: Sequence[Start] = (),
    level: int = 0,
    mixes_sequences: bool = False,
) -> _Results:
    """Applies the body `step` to the first entries of the sequences of X, then the second, ...

    The body takes all five inputs, and gives the entries of Out, the next Memories and the next
    State. It sees the entries of Memories and Static for the sequences that have not ended, longest
    first. `starts` says of each memory whether it is given in the order of the sequences, or
    already in that order, or as one row for all. Unless `mixes_sequences` is set, the body is taken
    to treat each sequence apart, and may see ended ones too.
    """
    xs, memories, static, captured = (
        [exact(x, static_value) for x in part] for part in (xs, memories, static, captured)
    )
    require(len(starts) == len(memories), "starts needs an entry for each memory")
    for x in xs:
        require(
            isinstance(x, Ragged) and 0 <= level < len(x.lod),
            f"a step input has no sequences at level {level}; feed one from create_lod_tensor",
        )
        require_size(x.lod[level].size, xs[0].lod[level].size, "the number of offsets of an input")
        check(x.lod[level] == xs[0].lod[level], "the step inputs have different lengths")
    count = xs[0].lod[level].size - 1
    memories = [
        jnp.broadcast_to(x, (count, *x.shape[1:])) if start == "shared" else x
        for x, start in zip(memories, starts, strict=True)
    ]
    for x in (*memories, *static):
        require_min_rank(rows_of(x), 1, "a memory or a static input")
        entries = x.lod[0].size - 1 if isinstance(x, Ragged) else x.shape[0]
        require_size(entries, count, "the number of entries of a memory or a static input")

    bodies = Bodies()
    nested = any(len(x.lod) > level + 1 for x in xs) or any(type(x) is Ragged for x in memories)
    if not (mixes_sequences or state or nested) and xs[0].shape[0]:
        outputs = _together(bodies, xs, memories, starts, [*static, *captured], rng)
        if outputs is not None:
            return outputs, []
    return _shrinking(bodies, xs, memories, starts, state, static, captured, rng, level)


def _together(
    bodies: Bodies,
    xs: Sequence[Ragged],
    memories: Sequence[Array],
    starts: Sequence[Start],
    captured: Sequence[Any],
    rng: Array,
) -> list[Ragged] | None:
    """The outputs, with every sequence in every step. None if that cannot be compiled as one.

    A sequence that has ended repeats its last step, which is known to pass the body's checks.
    """
    first, lengths = xs[0], xs[0].lengths
    count, steps = lengths.shape[0], static_value(lengths.max()).item()
    if "by_rank" in starts:
        places = jnp.arange(count, dtype=jnp.int32)
        ranks = places.at[lax.sort_key_val(-lengths, places)[1]].set(places)
        pairs = zip(memories, starts, strict=True)
        memories = [pick(x, ranks) if start == "by_rank" else x for x, start in pairs]
    reached = jnp.minimum(jnp.arange(steps, dtype=jnp.int32)[:, None], lengths - 1)
    rows = [pick(x.rows, jnp.maximum(first.starts + reached, 0)) for x in xs]

    def keep(number: Array, new: Array, old: Array) -> Array:
        return jnp.where(jnp.expand_dims(number + 1 < lengths, range(1, new.ndim)), new, old)

    results = _whole(bodies, rows, memories, captured, rng, keep)
    if results is None or any(x.shape[1:2] != (count,) for x in results[0]):
        return None
    return [
        Ragged(x.at[positions(first), first.owners].get(mode="clip"), first.lod) for x in results[0]
    ]


class _Batch(NamedTuple):
    """Rows whose offsets are known. Its entries are its outermost sequences, or else its rows."""

    rows: Array
    lod: Sequence[Sequence[int]]

    @classmethod
    def of(cls, x: Ragged | Array) -> Self:
        lod = x.lod if isinstance(x, Ragged) else ()
        return cls(rows_of(x), [[int(n) for n in static_value(offsets)] for offsets in lod])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        levels = zip(*(part.lod for part in parts), strict=True)
        lod = [_offsets(n for offsets in level for n in np.diff(offsets)) for level in levels]
        return cls(jnp.concatenate([part.rows for part in parts]), lod)

    @property
    def entries(self) -> int:
        return len(self.lod[0]) - 1 if self.lod else int(self.rows.shape[0])

    @property
    def value(self) -> Ragged | Array:
        lod = tuple(jnp.array(offsets, jnp.int32) for offsets in self.lod)
        return Ragged(self.rows, lod) if lod else self.rows

    def below(self, levels: int) -> Self:
        return self._replace(lod=self.lod[levels:])

    def take(self, entries: Iterable[int]) -> Self:
        lod = []
        for offsets in self.lod:
            spans = [range(offsets[i], offsets[i + 1]) for i in entries]
            lod.append(_offsets(map(len, spans)))
            entries = list(itertools.chain(*spans))
        return type(self)(self.rows[np.array(list(entries), np.int32)], lod)


def _offsets(lengths: Iterable[int]) -> list[int]:
    return list(itertools.accumulate(map(int, lengths), initial=0))


def _shrinking(
    bodies: Bodies,
    xs: Sequence[Ragged],
    memories: Sequence[Any],
    starts: Sequence[Start],
    state: Sequence[Any],
    static: Sequence[Any],
    captured: Sequence[Any],
    rng: Array,
    level: int,
) -> _Results:
    """Writes out each step for just the sequences that reach it. It serves one set of lengths."""
    inputs, fixed = ([_Batch.of(x) for x in part] for part in (xs, static))
    offsets = inputs[0].lod[level]
    lengths = np.diff(offsets)
    require(lengths.any(), "every sequence is empty")
    order = np.argsort(-lengths, kind="stable").tolist()
    kept = [
        x if start == "by_rank" else x.take(order)
        for x, start in zip(map(_Batch.of, memories), starts, strict=True)
    ]
    steps, places = [], list[int]()
    for number in range(lengths.max()):
        live = [i for i in order if lengths[i] > number]
        here = [offsets[i] + number for i in live]
        parts = [x.below(level + 1).take(here) for x in inputs]
        parts += [x.take(range(len(live))) for x in kept]
        given = [*(x.value for x in parts), *state, *(x.take(live).value for x in fixed), *captured]
        key = jax.random.fold_in(rng, number)
        outputs, carried = _step(bodies, given, len(kept) + len(state), key)
        kept, state = list(map(_Batch.of, carried[: len(kept)])), carried[len(kept) :]
        steps.append(list(map(_Batch.of, outputs)))
        for x in (*steps[-1], *kept):
            require_size(x.entries, len(live), "the number of entries of an output or a memory")
        places += here
    joined = (_Batch.joined(parts).take(np.argsort(places)) for parts in zip(*steps, strict=True))
    above = inputs[0].lod[: level + 1]
    return [x._replace(lod=[*above, *x.lod]).value for x in joined], list(state)
