"""What rounding does to a loss: in its own dtypes, at a realistic size, and in half precision."""

import math
from collections.abc import Iterator

import numpy as np

from opcompiler.ir.dtypes import as_dtype
from opcompiler.ir.errors import Error
from opcompiler.lowering.tracing.blame.graph import Call, Graph, is_float
from opcompiler.testing.losses.inquiry import Inquiry, Remark, Trial, distance, norm, total
from opcompiler.testing.losses.pairs import pair_of
from opcompiler.testing.losses.roles import PROBABILITIES
from opcompiler.testing.rewriting import values_in_float64
from opcompiler.testing.sequences import Arrays, in_dtype
from opcompiler.testing.subjects import Outcome

_TOLERANCE, _OF_GRADIENTS = 0.03, 0.25  # A bfloat16 sum of a few terms is within 1%.
_REAL_ROWS, _REAL_ELEMENTS = 2**18, 2**22  # A batch of tokens, and one of images.
_PRODUCTS = ("reduce_prod", "cumprod")


class Precision:
    def __init__(self, inquiry: Inquiry) -> None:
        self._inquiry = inquiry

    def in_dtype(self, dtype: str) -> Trial:
        return Trial(dtype, in_dtype(self._inquiry.feed, dtype), is_listed=True)

    def excuse(self, dtype: str, outcome: Outcome) -> str | None:
        """Why a result that is not finite in a dtype says nothing against the formula, if so."""
        inquiry = self._inquiry
        if dtype in inquiry.halves:
            return None
        if np.isfinite(outcome.value).all():
            return "only the gradient is lost"
        for x in map(np.asarray, filter(is_float, inquiry.graph.constants.values())):
            with np.errstate(over="ignore"):
                rounded = x.astype(as_dtype(dtype))
            if (unfit := np.isfinite(x) & (x != 0) & ((rounded == 0) | np.isinf(rounded))).any():
                return f"the constant {x[unfit][0]:g} does not fit"
        return None

    def in_other_dtype(self, dtype: str) -> Iterator[Remark]:
        inquiry = self._inquiry
        value = inquiry.subject.call(self.in_dtype(dtype).inputs).results()[0]
        if distance(value, inquiry.base.value) > _TOLERANCE * inquiry.scale:
            yield Remark(
                f"in {dtype}, which it does not use, the loss would be "
                f"{value.sum(dtype=np.float64):.4g} in place of {total(inquiry.base):.4g}"
            )

    def large_trials(self) -> Iterator[Trial]:
        """The feed repeated to a realistic size, if anything could overflow there."""
        inquiry = self._inquiry
        if not (inquiry.halves or any(x.name in _PRODUCTS for x in inquiry.graph.all_nodes())):
            return
        ways = {"examples": self._more_examples, "pixels": self._more_pixels}
        for what, repeated in ways.items():
            try:
                twice = repeated(2)
                growth = _largest(inquiry.subject.call(twice).graph) if twice else 0
            except Error:
                continue
            if growth:
                power = max(round(math.log2(growth / (start := _largest(inquiry.graph)))), 1)
                times = int((_REAL_ELEMENTS / start) ** (1 / power))
                if (times := min(times, _REAL_ROWS // inquiry.batch.size)) > 1:
                    yield Trial(f"{times} times as many {what}", repeated(times), is_listed=True)

    def inaccuracies(self, large: list[Trial]) -> Iterator[str]:
        """Against the same equations in float64."""
        for trial in [Trial("the feed", self._inquiry.feed), *self._close_trials(), *large]:
            if text := self._inaccuracy(trial):
                yield text
                return

    def _inaccuracy(self, trial: Trial) -> str | None:
        inquiry, subject = self._inquiry, self._inquiry.subject
        wrt = inquiry.wrt if inquiry.halves and trial.inputs is inquiry.feed else ()
        try:
            call = subject.call(trial.inputs, wrt)
        except Error:
            return None
        own, exact = subject.outcome(call.results(), wrt), inquiry.exact(trial.inputs, wrt)
        if exact.fault:
            return None
        dtype = " and ".join(inquiry.halves) or own.value.dtype
        floor = inquiry.scale if trial.inputs is inquiry.feed else inquiry.scale / 10
        if not distance(own.value, exact.value) <= _TOLERANCE * max(norm(exact.value), floor):
            found = f"the loss is {total(own):.4g} in {dtype}, and {total(exact):.4g} in float64"
        elif name := _spoilt(own, exact):
            share = distance(own.gradients[name], exact.gradients[name]) / norm(
                exact.gradients[name]
            )
            found = f"the gradient of {name} in {dtype} is {share:.0%} off that in float64"
        else:
            return None
        return f"on {trial.name}, {found}{_where_it_starts(call)}"

    def _close_trials(self) -> Iterator[Trial]:
        """Values that nearly cancel. They are exact in half precision, so no cast is blamed."""
        inquiry = self._inquiry
        if not inquiry.halves:
            return
        narrow = {}
        for name, role in inquiry.roles.items():
            if role.moves and role.class_axis is None and not role.are_boxes:
                x = role.given.astype(np.float64)
                centre = 0.8 if role.kind == PROBABILITIES else x.mean()
                narrow[name] = role.fit(centre + (x - x.mean()) / 16)
        changes = {"values that are close together": narrow}
        if (pair := pair_of(inquiry)) and pair.classifies:
            for x in pair.readings(inquiry, pair.shares * 0.98 + 0.01):
                changes["a good prediction"] = {pair.prediction: x}
        for text, changed in changes.items():
            half = as_dtype(inquiry.halves[0])
            yield Trial(
                text, inquiry.feed | {k: x.astype(half).astype(x.dtype) for k, x in changed.items()}
            )

    def _more_examples(self, times: int) -> Arrays:
        batch, feed = self._inquiry.batch, self._inquiry.feed
        return batch.take(feed, np.tile(np.arange(batch.size), times)) if batch.size else {}

    def _more_pixels(self, times: int) -> Arrays:
        """Nothing, unless the inputs are images. Those of probabilities may be flat."""
        inquiry, pair, axes = self._inquiry, pair_of(self._inquiry), {}
        roles = {name: inquiry.roles[name] for name in inquiry.batch.names}
        for name, role in roles.items():
            classes = pair.class_axis if pair and name == pair.prediction else role.class_axis
            if others := [axis for axis in range(1, role.given.ndim) if axis != classes]:
                axes[name] = others[-1]
        least = 2 if any(x.kind == PROBABILITIES for x in roles.values()) else 3
        if inquiry.batch.is_ragged or all(roles[name].given.ndim < least for name in axes):
            return {}
        feed = inquiry.feed
        return feed | {
            name: np.concatenate([feed[name]] * times, axis) for name, axis in axes.items()
        }


def _largest(graph: Graph) -> int:
    return max(1, *(math.prod(getattr(x, "shape", ())) for x in graph.types))


def _spoilt(own: Outcome, exact: Outcome) -> str | None:
    """An input whose gradient is far off. One of about 0 is all rounding, and is left."""
    largest = max(map(norm, exact.gradients.values()), default=0)
    for name, x in exact.gradients.items():
        if norm(x) > 1e-2 * largest and distance(own.gradients[name], x) > _OF_GRADIENTS * norm(x):
            return name
    return None


def _where_it_starts(call: Call) -> str:
    graph, own = call.graph, call.values()
    exact = values_in_float64(graph, call.arguments)
    for node in graph.behind(graph.outputs):
        for value in (x for x in node.outputs if is_float(graph.types[x])):
            wanted = np.asarray(exact[value])
            if np.isfinite(wanted).all() and not distance(own[value], wanted) <= _TOLERANCE * norm(
                wanted
            ):
                return f"; the error starts in {node}"
    return ""
