"""The inputs on which losses are known to break, alone and together."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from opcompiler.lowering.core.context import HostArray
from opcompiler.testing.losses.inquiry import Inquiry, Trial
from opcompiler.testing.losses.pairs import SURE, pair_of, wrong_answers
from opcompiler.testing.losses.roles import LARGE, LOGITS, PROBABILITIES, WEIGHTS, Role
from opcompiler.testing.sequences import Arrays

# For each kind, the values to fill an input with. Two take turns, in both orders.
_EXTREMES: Mapping[str, Mapping[str, Sequence[float]]] = {
    LOGITS: {
        "1e4": [LARGE],
        "-1e4": [-LARGE],
        "±1e4": [LARGE, -LARGE],
        "∓1e4": [-LARGE, LARGE],
        "0": [0],
    },
    PROBABILITIES: {"0": [0], "1": [1], "0 and 1": [0, 1], "1 and 0": [1, 0]},
    WEIGHTS: {"0": [0]},
}
_MOST_COMBINATIONS = 600
_DRAWS = 6
LARGEST = 2**22  # Elements in an input, of which the structured trials hold a dozen copies.
RANDOM = "random values"


def extremes(inquiry: Inquiry) -> Iterator[Trial]:
    """Each input at the extremes of its kind."""
    for name, role in inquiry.roles.items():
        for text, x in _extremes(role).items():
            yield Trial(f"{text} in {name}", inquiry.feed | {name: x}, is_listed=True)


def structured(inquiry: Inquiry) -> Iterator[Trial]:
    """The rest, from the plainest to the most contrived, as far as the size of the loss allows."""
    states = {name: _states(role) for name, role in inquiry.roles.items()}
    changes = itertools.chain(
        _matches(inquiry, inquiry.feed, ""),
        _answers(inquiry),
        ((f"{text} in {name}", {name: x}) for name in states for text, x in states[name].items()),
        _random(inquiry),
        _together({k: _extremes(role) | states[k] for k, role in inquiry.roles.items()}),
    )
    for text, changed in itertools.islice(
        changes, min(max(inquiry.affordable, 20), _MOST_COMBINATIONS)
    ):
        yield Trial(text, inquiry.feed | changed)


def _extremes(role: Role) -> dict[str, HostArray]:
    if role.is_fixed:
        return {}
    checkerboard = np.indices(role.given.shape, np.int32).sum(axis=0)
    return {
        f"{role.kind} of {text}": role.fit(np.take(values, checkerboard, mode="wrap"))
        for text, values in _EXTREMES.get(role.kind, {}).items()
    }


def _states(role: Role) -> dict[str, HostArray]:
    x, states = role.given.astype(np.float64), dict[str, HostArray]()
    if role.is_fixed:
        return {}
    low, high = role.bounds or (x.min(), x.max())
    if role.bounds and not role.kind:
        states |= {f"{number:g}": np.array(number) for number in (np.clip(0, low, high), low, high)}
    if role.is_discrete and role.kind != WEIGHTS and role.class_axis is None:
        states |= {f"only {number:g}": np.array(number) for number in (x.min(), x.max())}
    if role.moves and x.any():
        states["large values"] = x * (high / abs(x).max())
    if role.moves and x.ndim > 1:
        for axis in {1, x.ndim - 1}:
            first = np.indices(x.shape)[axis] == 0
            states[f"one class along axis {axis}"] = np.where(first, high, low)
    if x.ndim and len(x) > 1:
        row = np.arange(len(x)).reshape(-1, *[1] * (x.ndim - 1))
        if role.kind != WEIGHTS:
            states["one class" if role.is_discrete else "duplicate rows"] = x[:1]
        if role.is_discrete and role.kind != WEIGHTS:
            other = next((y for y in x if (y != x[0]).any()), x[0])
            states["a class with one member"] = np.where(row == 0, x[0], other)
        if role.bounds and low <= 0 and (role.moves or role.kind == WEIGHTS):
            states["a first row of 0"] = np.where(row == 0, 0, x)
        if role.moves and x.ndim > 1:
            states["parallel rows"] = x[:1] / (1 + row / 3)
            states["opposite rows"] = x[:1] * (-1) ** row if low < 0 else x
    fitted = {text: role.fit(y) for text, y in states.items()}
    return {text: y for text, y in fitted.items() if not np.array_equal(y, role.given)}


def _matches(inquiry: Inquiry, inputs: Arrays, suffix: str) -> Iterator[tuple[str, Arrays]]:
    """Each input equal, and then parallel, to another of its shape."""
    roles = inquiry.roles
    names = [name for name in roles if not roles[name].is_fixed and roles[name].kind != WEIGHTS]
    for a, b in itertools.permutations(names, 2):
        if np.squeeze(inputs[a]).shape != np.squeeze(inputs[b]).shape or not roles[a].takes(
            inputs[b]
        ):
            continue
        y = inputs[b].reshape(inputs[a].shape).astype(np.float64)
        yield f"{a} equal to {b}{suffix}", inputs | {a: roles[a].fit(y)}
        if roles[a].moves and y.ndim > 1:
            yield f"{a} parallel to {b}{suffix}", inputs | {a: roles[a].fit(0.7 * y)}
            yield f"{a} opposite to {b}{suffix}", inputs | {a: roles[a].fit(-y)}


def _answers(inquiry: Inquiry) -> Iterator[tuple[str, Arrays]]:
    if pair := pair_of(inquiry):
        wrong = wrong_answers(pair)[:1] if pair.classifies else []
        for text, shares in [("right", pair.shares), *(("wrong", x) for x in wrong)]:
            for sure in (SURE, LARGE):
                for x in pair.readings(inquiry, shares, sure):
                    yield (
                        f"{pair.prediction} sure and {text} about {pair.target}",
                        {pair.prediction: x},
                    )


def _random(inquiry: Inquiry) -> Iterator[tuple[str, Arrays]]:
    rng = np.random.default_rng(0)
    for number in range(_DRAWS):
        yield RANDOM, (drawn := inquiry.draw(rng, spread=1 + number % 3))
        if number < 2:  # Whether a cosine rounds to more than 1 is a matter of luck.
            yield from _matches(inquiry, drawn, ", at random values")


def _together(states: Mapping[str, Mapping[str, HostArray]]) -> Iterator[tuple[str, Arrays]]:
    zeros = {k: x for k, own in states.items() for x in own.values() if not x.any()}
    if len(zeros) > 1:
        yield f"0 in {' and '.join(zeros)}", zeros
    pairs = [
        (f"{one} in {a}, with {other} in {b}", {a: x, b: y})
        for a, b in itertools.combinations(states, 2)
        for (one, x), (other, y) in itertools.product(states[a].items(), states[b].items())
    ]
    yield from (pairs[number] for number in np.random.default_rng(0).permutation(len(pairs)))
