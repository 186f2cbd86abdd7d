"""Whether the loss prefers the right answer to a wrong one. Most sign errors show that way."""

from collections.abc import Iterator

import numpy as np

from opcompiler.lowering.core.context import HostArray
from opcompiler.lowering.tracing.primitives import Kind
from opcompiler.testing.guesses import says
from opcompiler.testing.losses import forms
from opcompiler.testing.losses.inquiry import Inquiry, total
from opcompiler.testing.losses.pairs import Pair, pair_of, wrong_answers
from opcompiler.testing.losses.roles import WEIGHTS
from opcompiler.testing.sequences import Arrays

_SHIFTS = (Kind.SLICE, Kind.SPLIT, Kind.PAD, Kind.CONCATENATE)
_TRIPLET = ("a anc anchor", "p pos positive", "n neg negative")


def wrong_sign(inquiry: Inquiry) -> Iterator[str]:
    judge = _Judge(inquiry)
    yield from judge.of_a_triplet()
    pair = pair_of(inquiry)
    # A small distance and a low rank are good, so those go against their targets.
    if pair is None or says(pair.prediction, "dist distance") or says(pair.target, "rank time"):
        return
    named, name = inquiry.call.named, pair.prediction
    both = [named[x] for x in pair[:2] if x in named]
    if pair.classifies and forms.are_shifted(inquiry.graph, both, _SHIFTS):
        return  # A position may be held against another's target, as it is for the next token.
    readings = range(len(list(pair.readings(inquiry, pair.shares))))
    is_beaten = judge.prefers_a_wrong_class if pair.classifies else judge.prefers_wrong_values
    if readings and all(is_beaten(pair, reading) for reading in readings):
        yield (
            f"the loss is lower when {name} is wrong about {pair.target} than when it is nearer to "
            "right; look for a sign, or for two terms that have changed places"
        )


class _Judge:
    """Compares losses with every weight 1. A `reading` counts among those of the pair."""

    def __init__(self, inquiry: Inquiry) -> None:
        self._inquiry, self._rng = inquiry, np.random.default_rng(0)
        roles = inquiry.roles.items()
        self._ones = {k: np.ones_like(x.given) for k, x in roles if x.kind == WEIGHTS}
        self._margin = 1e-3 * inquiry.scale

    def prefers_a_wrong_class(self, pair: Pair, reading: int) -> bool:
        def loss(shares: HostArray) -> float:
            readings = list(pair.readings(self._inquiry, shares))
            return (
                self._loss({pair.prediction: readings[reading]}) if readings[reading:] else np.nan
            )

        right, (wrong, *partly) = pair.shares, wrong_answers(pair)
        mixed = [np.roll(right, 1, 0), self._rng.permutation(right)]
        bar = loss(right) - self._margin
        if any(loss(x) < bar for x in [wrong, *partly, *mixed]):
            return True
        # Nor may being sure and wrong beat having no opinion, unless classes have no fixed place.
        unsure = np.full(right.shape, 0.5 if pair.class_axis is None else right.mean())
        tells_them_apart = abs(
            loss(unsure + (wrong - right) / 4) - loss(unsure + (right - wrong) / 4)
        )
        return tells_them_apart > self._margin and loss(wrong) < loss(unsure) - self._margin

    def prefers_wrong_values(self, pair: Pair, reading: int) -> bool:
        """A loss in other units, such as a log rate, is not least at the target.

        But it is not greatest there, and it prefers the same numbers in the target's order to them
        in the opposite order.
        """
        name, role = pair.prediction, self._inquiry.roles[pair.prediction]
        right = list(pair.readings(self._inquiry, pair.shares))[reading]
        bar = self._loss({name: right}) - self._margin
        # Two things that both learn may be meant to be unrelated. Opposites are then no better.
        both_learn = pair.target in self._inquiry.wrt and role.takes(-right) and right.min() < 0
        if both_learn and not self._loss({name: role.fit(-right)}) < bar:
            return False
        if right.ndim and self._loss({name: role.fit(_in_opposite_order(right))}) < bar:
            return True
        shifts = [role.draw(self._rng).astype(np.float64) - role.draw(self._rng) for _ in range(4)]
        others = (role.fit(right + side * x) for x in shifts for side in (1, -1))
        return role.moves and all(self._loss({name: x}) < bar for x in others)

    def of_a_triplet(self) -> Iterator[str]:
        feed, roles = self._inquiry.feed, self._inquiry.roles
        names = [[name for name in self._inquiry.batch.names if says(name, x)] for x in _TRIPLET]
        if any(len(x) != 1 for x in names) or len({feed[x].shape for (x,) in names}) != 1:
            return
        (anchor,), (positive,), (negative,) = names
        if any(roles[name].is_fixed for name in (positive, negative)):
            return
        near, far = feed[anchor].astype(feed[positive].dtype), feed[negative]
        right, wrong = (
            self._loss({positive: a, negative: b}) for a, b in [(near, far), (far, near)]
        )
        if wrong < right - self._margin:
            yield f"the loss is lower when {anchor} equals {negative} than {positive}"

    def _loss(self, changes: Arrays) -> float:
        outcome = self._inquiry.attempt(self._ones | changes)
        return total(outcome) if outcome else np.nan


def _in_opposite_order(x: HostArray) -> HostArray:
    """The greatest where the least was, along the last axis that has several."""
    axis = max((i for i, size in enumerate(x.shape) if size > 1), default=0)
    order, result = np.argsort(x, axis), np.empty_like(x)
    np.put_along_axis(result, order, np.flip(np.take_along_axis(x, order, axis), axis), axis)
    return result
