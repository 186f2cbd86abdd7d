"""The prediction and its target, and what a perfect prediction would be."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from opcompiler.lowering.core.context import HostArray
from opcompiler.lowering.tracing.blame.graph import is_float
from opcompiler.testing.guesses import is_binary
from opcompiler.testing.losses.inquiry import Inquiry
from opcompiler.testing.losses.roles import PROBABILITIES

SURE = 12.0  # A logit whose probability is all but 1, and not yet rounded to it.


class Pair(NamedTuple):
    prediction: str
    target: str
    shares: HostArray  # The target in the prediction's shape. Class numbers become one-hot rows.
    class_axis: int | None

    @property
    def classifies(self) -> bool:
        return is_binary(self.shares) and bool(self.shares.any())

    def readings(
        self, inquiry: Inquiry, shares: HostArray, sure: float = SURE
    ) -> Iterator[HostArray]:
        """The predictions that might stand for `shares`: the same numbers, or their logits."""
        role = inquiry.roles[self.prediction]
        low, high = role.bounds or (role.given.min(), role.given.max())
        if low <= shares.min() <= shares.max() <= high if role.bounds else role.takes(shares):
            yield role.fit(shares)
        if low < 0 < high and role.kind != PROBABILITIES and 0 <= shares.min() <= shares.max() <= 1:
            with np.errstate(divide="ignore"):
                of_a_softmax, of_a_sigmoid = np.log(shares), np.log(shares) - np.log1p(-shares)
            yield role.fit(np.clip(of_a_sigmoid, -sure, sure))
            if self.class_axis is not None and not is_binary(shares):
                yield role.fit(np.maximum(of_a_softmax, -sure))


def pair_of(inquiry: Inquiry) -> Pair | None:
    """None unless there is one of each. Of two inputs that both learn, the second is the target."""
    learners = [name for name in inquiry.wrt if name in inquiry.batch]
    names = [*learners, *inquiry.targets]
    if len(names) != 2 or not learners or inquiry.roles[names[0]].is_fixed:
        return None
    x, y = (inquiry.feed[name] for name in names)
    if not (x.size and np.isfinite(y).all()) or inquiry.enters_a_model(names[0]):
        return None
    if np.squeeze(x).shape == np.squeeze(y).shape:
        axis = inquiry.roles[names[1]].class_axis if x.shape == y.shape else None
        return Pair(names[0], names[1], y.astype(np.float64).reshape(x.shape), axis)
    if is_float(y):
        return None
    if y.max() >= x.shape[-1]:  # They are identities, of the rows of an embedding.
        y = np.unique(y, return_inverse=True)[1].reshape(y.shape) if x.ndim == 2 else y
    for axis in (x.ndim - 1, 1)[: x.ndim - 1]:
        rest = x.shape[:axis] + x.shape[axis + 1 :]
        if y.shape in (rest, (*rest[:axis], 1, *rest[axis:])) and y.max() < x.shape[axis]:
            hits = y.reshape(rest)[..., None] == np.arange(x.shape[axis])
            return Pair(names[0], names[1], np.moveaxis(hits, -1, axis).astype(np.float64), axis)
    return None


def wrong_answers(pair: Pair) -> list[HostArray]:
    """For a target of 0s and 1s: others, in which all or part of it is wrong."""
    shares, axis = pair.shares, pair.class_axis
    if axis is not None:
        return [np.roll(shares, 1, axis)]
    answers = [1 - shares, np.zeros(shares.shape), np.ones(shares.shape)]
    return [x for x in answers if (x != shares).any()]
