"""What holds of many losses but not of all, and so is checked only if the caller asks."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from opcompiler.ir.errors import InvalidValueError
from opcompiler.lowering.core.context import HostArray
from opcompiler.testing.losses import examples
from opcompiler.testing.losses.inquiry import Inquiry, distance, norm, total
from opcompiler.testing.losses.pairs import pair_of
from opcompiler.testing.sequences import Arrays

_TOLERANCE = 1e-4


def _non_negative(inquiry: Inquiry) -> Iterator[str]:
    bar = -_TOLERANCE * inquiry.scale
    for trial in (x for x, outcome in inquiry.runs if outcome.value.min(initial=0) < bar):
        if (least := inquiry.exact(trial.inputs).value.min()) < bar:  # It is not only rounding.
            yield _with_example(inquiry, f"on {trial.name}, the loss is {least:.6g}", trial.inputs)


def _least_at_target(inquiry: Inquiry) -> Iterator[str]:
    pair = pair_of(inquiry)
    readings = list(pair.readings(inquiry, pair.shares, sure=30)) if pair else []
    if not (pair and readings):
        raise InvalidValueError(
            "least_at_target needs one batch of predictions, and one of targets or class "
            "numbers; name the prediction in wrt, its role, and any mask in weights"
        )
    name, feed, rng = pair.prediction, inquiry.feed, np.random.default_rng(0)

    def loss(x: HostArray) -> float:
        outcome = inquiry.attempt({name: x})
        return total(outcome) if outcome else np.inf

    role, right = inquiry.roles[name], min(readings, key=loss)
    if not (outcome := inquiry.attempt({name: right})):
        return  # That it is not finite there has been reported.
    slope = outcome.gradients[name].astype(np.float64)
    slope /= max(abs(slope).max(), 1e-30)
    others = [role.fit(right - step * slope) for step in (0.01, 0.1, 1)]
    others += [role.draw(rng) for _ in range(4)]
    others += [x.inputs[name] for x, _ in inquiry.runs if x.inputs[name] is not feed[name]]
    if loss(best := min(others, key=loss)) < total(outcome) - 10 * _TOLERANCE * inquiry.scale:
        there = f"{total(outcome):.6g} where {name} matches {pair.target}"
        text = f"the loss is {there}, and {loss(best):.6g} elsewhere"
        yield _with_example(inquiry, text, feed | {name: best})


def _independent_rows(inquiry: Inquiry) -> Iterator[str]:
    """Labels and weights stay, since a count of them may rightly scale every row."""
    size, feed = _several(inquiry, "independent_rows"), inquiry.feed
    learners = [name for name in inquiry.wrt if name in inquiry.batch]
    numbers = feed | {name: np.arange(len(feed[name])) for name in learners}
    drawn = inquiry.draw(np.random.default_rng(0), learners)
    for example in (0, size - 1):
        rows, changed = inquiry.batch.take(numbers, [example]), {}
        for name in learners:
            other = drawn[name] if inquiry.roles[name].moves else np.roll(feed[name], 1, 0)
            changed[name] = feed[name].copy()
            changed[name][rows[name]] = other[rows[name]]
        if outcome := inquiry.attempt(changed):
            for name in learners:
                both = (x.gradients[name] for x in (inquiry.base, outcome))
                before, after = (np.delete(x, rows[name], 0) for x in both)
                if distance(before, after) > 10 * _TOLERANCE * norm(before):
                    yield f"example {example} changes the gradient of {name} for the others"


def _order_invariant(inquiry: Inquiry) -> Iterator[str]:
    size, rng = _several(inquiry, "order_invariant"), np.random.default_rng(0)
    for order in (np.roll(np.arange(size), 1), np.arange(size)[::-1], rng.permutation(size)):
        if outcome := inquiry.attempt(inquiry.batch.take(inquiry.feed, order)):
            before, after = (np.sort(x.value.ravel()) for x in (inquiry.base, outcome))
            if distance(before, after) > _TOLERANCE * inquiry.scale:
                found = f"{total(outcome):.6g} in place of {total(inquiry.base):.6g}"
                yield f"with the examples in the order {order}, the loss is {found}"


def _several(inquiry: Inquiry, name: str) -> int:
    if inquiry.batch.size < 2:
        raise InvalidValueError(f"{name} needs a feed of at least two examples")
    return inquiry.batch.size


def _with_example(inquiry: Inquiry, text: str, inputs: Arrays) -> str:
    return "\n    ".join([text, *examples.written(inquiry, inputs).splitlines()])


PROPERTIES: Mapping[str, Callable[[Inquiry], Iterator[str]]] = {
    "non_negative": _non_negative,
    "least_at_target": _least_at_target,
    "independent_rows": _independent_rows,
    "order_invariant": _order_invariant,
}
