"""Traces a stage once with varying sizes, and makes of that the code for a bound."""

import collections
import functools
import itertools
import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax

from opcompiler.ir.errors import Error
from opcompiler.ir.program import built_at, with_nested
from opcompiler.lowering.core.call import label
from opcompiler.lowering.core.registry import Values
from opcompiler.lowering.core.sizes import Size, Tape, Varying, in_text, symbols_of
from opcompiler.lowering.runtime import bounds, collector
from opcompiler.lowering.runtime.bounds import SIZES, Bound, Call, Sizes
from opcompiler.lowering.runtime.stage import Arguments, Position, Result, Stages
from opcompiler.lowering.tracing import jaxprs, work
from opcompiler.lowering.tracing.padding import MixesRowsError, NoRuleError, Padder

# Rough rates, from the OCR models and a Transformer on two cores. They decide only when to compile.
_WORK_A_SECOND = {"cpu": 1.6e10}
_WORK_A_SECOND_ELSEWHERE = 1e12
_SECONDS_TO_COMPILE, _SECONDS_FOR_AN_EQUATION = 0.03, 0.0012
_SECONDS_TO_COPY = 1e-9  # For the host to pad or trim an element.
_SLOW_ROW = 0.004  # Seconds. From here on, a launch for each row costs next to nothing.

_REACH = 96  # How far from a wanted room to look for one that passes the guards.
_STRIDES = 128, 256, 512  # Beyond that, the multiples that a deep network may need.
_MOST = np.iinfo(np.int32).max


class NeedsExactSizesError(Exception):
    """No size can vary. The message says why."""


class Template:
    """A stage's jaxpr for the sizes `example`, and for all others that pass its guards.

    `groups` gives, for each size that is to vary, the first of those that are to equal it.
    """

    def __init__(
        self,
        stages: Stages,
        arguments: Arguments,
        call: Call,
        example: Sizes,
        groups: Mapping[int, int],
    ) -> None:
        self._stages, self._axes, self.groups = stages, call.axes, groups
        self._own = {name for name, _, _ in call.axes}
        try:
            self._record(arguments, Tape(example))
        except Error:
            self._record(arguments, Tape(example, merges=True))

        fetches, _, effects = self._types
        self._results = [x.shape for x in jax.tree.leaves((fetches, effects))]
        if in_text(str(jax.tree.structure((fetches, effects and (effects.live, effects.asked))))):
            raise NeedsExactSizesError("a value's structure depends on the sizes")
        pruned = jaxprs.pruned(self._jaxpr)
        names = (k for k in sorted(arguments.values) for _ in jax.tree.leaves(arguments.values[k]))
        given = list(enumerate(zip(names, self._jaxpr.in_avals, strict=False)))
        read = [
            (name, x.shape)
            for i, (name, x) in given
            if name in self._own and i not in pruned.unread
        ]
        self._unread = sorted(self._own - {name for name, _ in read})
        # The rows of a ragged value are padded even if only its offsets are read.
        passed = self._own.difference(self._unread)
        self._padded = [n for _, (name, x) in given if name in passed for n in x.shape]
        self._estimate(pruned.jaxpr, [*(shape for _, shape in read), *self._results])
        self._mixed: set[int] = set()  # Symbols whose rows interact.
        self._held: set[int] = set()

    def _record(self, arguments: Arguments, tape: Tape) -> None:
        self._tape, groups = tape, self.groups
        sizes = [tape.symbol(groups[i]) if i in groups else n for i, n in enumerate(tape.given)]
        for number, size in enumerate(sizes):
            if groups.get(number) != number:
                tape.tie(number, size)
        self._symbols = {number: tape.symbol(number) for number in groups.values()}
        left, own = iter(sizes), {name: arguments.values[name] for name in self._own}
        types = bounds.resized(own, left, lambda x, shape: jax.ShapeDtypeStruct(shape, x.dtype))
        stage = functools.partial(
            self._stages.interpret, bounds.with_sizes(arguments.position, left)
        )
        trace = jax.make_jaxpr(stage, return_shape=True)
        with collector.paused():
            self._jaxpr, self._types = trace(arguments.values | types, arguments.carried)

    def _estimate(self, jaxpr: Any, copied: Sequence[Sequence[Size]]) -> None:
        """The time of a compile, and of a run in which the host copies arrays of some shapes."""
        rate = _WORK_A_SECOND.get(self._stages.options.device.platform, _WORK_A_SECOND_ELSEWHERE)
        terms = [(size, weight / rate) for size, weight in work.total(jaxpr)]
        self.price = _SECONDS_TO_COMPILE + _SECONDS_FOR_AN_EQUATION * len(terms)
        terms += [(math.prod(x), _SECONDS_TO_COPY) for x in copied if any(map(symbols_of, x))]
        weights: dict[int, float] = collections.defaultdict(float)
        for size, seconds in terms:
            weights[self._tape.number_of(size)] += seconds
        self._work = list(weights.items())

    def serves(self, sizes: Sequence[int]) -> bool:
        formula = self._tape.formula
        return formula.holds(formula.terms(sizes))

    def seconds(self, sizes: Sequence[int]) -> float:
        """An estimate for a run of these sizes."""
        terms = self._tape.formula.terms(sizes)
        return sum(terms[term] * weight for term, weight in self._work)

    def trace(
        self, arguments: Arguments, sizes: Sizes, wanted: Sequence[int], is_stated: bool
    ) -> tuple[Bound, Any]:
        """A bound that serves `sizes` and is near `wanted`, and its code as JAX has traced it."""
        while True:
            varying = self._varying(sizes)
            rooms, self._held = self._rooms(sizes, wanted, varying), self._symbols.keys() - varying
            row = self._row(rooms, varying)
            try:
                return self._trace(arguments, rooms, varying, row, is_stated)
            except MixesRowsError:
                assert row is not None
                self._mixed.add(row)
            except NoRuleError as error:
                for number, symbol in self._symbols.items():  # Also those that they are tied to.
                    if any(self._tape.follows(x, {number}) for x in error.symbols):
                        self._tape.hold(symbol, sizes[number], error.scope)
                if not error.symbols:
                    raise

    def remark(self, varied: Collection[int]) -> str:
        """Why the last bound serves only one value of a size that has `varied`, if it does."""
        held = {self.groups[i] for i in varied if i in self.groups} & self._held
        return self._reason(held) if held else ""

    def _reason(self, symbols: Collection[int]) -> str:
        """Names the op that has held one of the symbols to one value."""
        holders = self._tape.holders
        ops = {label(op): op for op in with_nested(self._stages.plan.ops)}
        for scope in sorted(holders, key=lambda scope: holders[scope].isdisjoint(symbols)):
            names = (name for name in ops if re.search(rf"{re.escape(name)}\b", scope))
            if name := max(names, key=scope.rfind, default=None):
                return f"{ops[name].type} needs exact sizes{built_at(ops[name])}"
        return "the program needs exact sizes"

    def _moved(self, sizes: Sequence[int], changes: Mapping[int, int]) -> Sizes | None:
        """The sizes with some changed, and those tied to them too, if that passes the guards."""
        moved, formula = [changes.get(i, n) for i, n in enumerate(sizes)], self._tape.formula
        for _ in range(1 + len(self._symbols)):
            terms, before = formula.terms(moved), moved
            moved = [terms[self._tape.ties.get(number, number)] for number in range(len(moved))]
            if moved == before:
                return tuple(moved) if formula.holds(terms) else None
        return None

    def _varying(self, sizes: Sizes) -> set[int]:
        """The symbols that the guards let take another value."""
        varying: set[int] = set()
        for number in self._symbols.keys() - self._tape.ties.keys():
            steps = (sign * step for step in (*range(1, _REACH), *_STRIDES) for sign in (1, -1))
            others = (self._moved(sizes, {number: sizes[number] + step}) for step in steps)
            if other := next(filter(None, others), None):
                varying.update(i for i in self._symbols if other[i] != sizes[i])
        if not varying:
            raise NeedsExactSizesError(self._reason(self._symbols))
        # A size that follows another in steps may not have moved yet.
        return {i for i in self._symbols if self._tape.follows(i, varying)}

    def _rooms(self, sizes: Sizes, wanted: Sequence[int], varying: Collection[int]) -> Sizes:
        rooms = sizes
        for number in sorted(set(varying) - self._tape.ties.keys()):
            low, goal = sizes[number], max(wanted[number], sizes[number])
            above = range(goal, goal + _REACH)
            strided = (goal + (low - goal) % stride for stride in _STRIDES)
            nearby = itertools.chain(above[::8], above, strided, range(goal, low, -1)[:_REACH])
            halfway = (low + (goal - low >> k) for k in range(1, (goal - low).bit_length()))
            tried = (self._moved(rooms, {number: n}) for n in itertools.chain(nearby, halfway))
            rooms = next((x for x in tried if x and min(np.subtract(x, sizes)) >= 0), rooms)
        return rooms

    def _row(self, rooms: Sizes, varying: Collection[int]) -> int | None:
        """A symbol for the batch, if it may pay to run one row at a time."""
        fetches, carried, effects = self._types
        placement = self._stages.options.placement
        if carried or effects or getattr(placement, "platform", None) != "cpu":
            return None
        size, *others = (
            x.shape[0] if type(x) is jax.ShapeDtypeStruct and x.ndim else 0
            for x in fetches or [None]
        )
        if not isinstance(size, Varying) or any(other is not size for other in others):
            return None
        if size.number not in varying or size.number in self._mixed | self._tape.ties.keys():
            return None
        one, two = (self._moved(rooms, {size.number: count}) for count in (1, 2))
        if one is None or two is None or self.seconds(one) < _SLOW_ROW:
            return None
        changed = [number for number, n in enumerate(one) if n != two[number]]
        are_rows = all(self.groups.get(i) == size.number and self._is_first(i) for i in changed)
        return size.number if are_rows else None

    def _is_first(self, number: int) -> bool:
        return number < len(self._axes) and self._axes[number][2] == 0

    def _trace(
        self,
        arguments: Arguments,
        rooms: Sizes,
        varying: set[int],
        row: int | None,
        is_stated: bool,
    ) -> tuple[Bound, Any]:
        tape, rows = self._tape, [i for i, first in self.groups.items() if first == row]
        rooms = tuple(1 if number in rows else n for number, n in enumerate(rooms))
        passed: list[int] = []
        axes: dict[int, int] = {}
        room_for_sizes = len(tape.given) + 2 * len(tape.steps)  # Rules work out a few more.

        def stage(position: Position, values: Values, carried: Values) -> Result:
            values = values | {name: own[name] for name in self._unread}
            given = values.pop(SIZES)

            def count(size: Size) -> jax.Array:
                if size.number not in passed:
                    passed.append(size.number)
                return lax.index_in_dim(given, passed.index(size.number), keepdims=False)

            apart = None if row is None else self._symbols[row]
            padder = Padder(dict(enumerate(rooms)), varying, count, apart)
            results = padder.evaluate(self._jaxpr, jax.tree.leaves((values, carried)))
            axes.update({n.number: padder.room(n) for n in self._padded if padder.varies(n)})
            axes.update(padder.axes)
            result: Result = jax.tree.unflatten(jax.tree.structure(self._types), results)
            return result

        own = {name: arguments.values[name] for name in self._own}
        values = arguments.values | bounds.resized(own, iter(rooms), self._stages.type_of)
        values = {name: x for name, x in values.items() if name not in self._unread}
        values[SIZES] = np.zeros(room_for_sizes, np.int32)  # type: ignore[assignment]
        traced = self._stages.trace(arguments._replace(values=values), stage)

        results = [list(map(tape.number_of, shape)) for shape in self._results]
        padded = [[a for a, n in enumerate(x) if varying & symbols_of(n)] for x in self._results]
        zero, formula = tape.number_of(0), tape.formula
        formula = formula.requiring(len(rooms), {i: rooms[i] for i in self._held})
        masks = bool(passed)
        limits = list((dict.fromkeys(passed, _MOST) | axes).items())
        passed += [zero] * (room_for_sizes - len(passed))
        bound = Bound(
            rooms,
            formula,
            limits,
            passed,
            results,
            padded,
            self._unread,
            self._work,
            self.price,
            rows,
            is_stated,
            masks=masks,
        )
        return bound, traced
