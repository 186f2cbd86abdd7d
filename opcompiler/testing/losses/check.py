"""`check_loss`: what it is asked, the order of its parts, and its verdict."""

import itertools
import os
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from opcompiler.building import arguments
from opcompiler.building.variable import Names, names_of
from opcompiler.ir.errors import InvalidTypeError, InvalidValueError
from opcompiler.lowering.core.precision import kept
from opcompiler.lowering.runtime.feeds import Feed
from opcompiler.lowering.tracing.blame.graph import is_float
from opcompiler.running.scope import Scope
from opcompiler.testing.gradients import differentiated
from opcompiler.testing.guesses import likely_learners
from opcompiler.testing.losses import learning, trials
from opcompiler.testing.losses.batches import Batch
from opcompiler.testing.losses.broadcasts import accidental_broadcasts
from opcompiler.testing.losses.finiteness import Finiteness
from opcompiler.testing.losses.inquiry import HALVES, Inquiry, Remark, Trial
from opcompiler.testing.losses.masks import leaking_masks
from opcompiler.testing.losses.precision import Precision
from opcompiler.testing.losses.properties import PROPERTIES
from opcompiler.testing.losses.reference import Reference
from opcompiler.testing.losses.roles import KINDS, PROBABILITIES, WEIGHTS, Bounds, roles_of
from opcompiler.testing.losses.search import Search
from opcompiler.testing.losses.signs import wrong_sign
from opcompiler.testing.losses.squashing import misplaced_softmax
from opcompiler.testing.report import LossWarning, Report
from opcompiler.testing.subjects import Loss, Subject, subject_of

_MEANINGS: Mapping[str, Callable[[Inquiry], Iterator[str]]] = {
    "broadcast": accidental_broadcasts,
    "softmax": misplaced_softmax,
    "gradient": learning.lost_gradients,
    "rules": learning.wrong_rules,
    "sign": wrong_sign,
    "masks": leaking_masks,
}
_PARTS = [*KINDS, "structured", "search", "empty", *HALVES, "size", "accuracy", *_MEANINGS]


def check_loss(
    loss: Loss,
    feed: Feed,
    *,
    logits: Names | None = None,
    probabilities: Names | None = None,
    weights: Names | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    wrt: Names | None = None,
    reference: Callable[..., Any] | None = None,
    properties: Collection[str] = (),
    strict: bool = False,
    skip: Collection[str] = (),
    scope: Scope | None = None,
) -> Report:
    """Searches for inputs that break a loss, and tests that it means what losses usually do.

    `loss` is a Variable, or a JAX function that takes `**feed`. The three roles and `ranges` say
    what values inputs may take, and `wrt` which inputs learn; what is not said is guessed. It
    raises AssertionError if the loss or a gradient is not finite for allowed inputs, differs from
    `reference`, or lacks one of the `properties`. What is only suspicious is a note in the report
    and a warning under pytest, or with `strict` a failure too. `skip` names parts to leave out.
    """
    __tracebackhide__ = True
    skip = _choices(skip, "skip", _PARTS)
    properties = _choices(properties, "properties", PROPERTIES)
    if reference is not None and not callable(reference):
        raise InvalidTypeError(f"reference is {type(reference).__name__}, expected a function")
    kinds = zip(KINDS, (logits, probabilities, weights), strict=True)
    roles = [(name, kind) for kind, names in kinds for name in names_of(names)]
    bounds = _ranges(ranges)
    subject = subject_of(loss, feed, scope, [*dict(roles), *bounds, *names_of(wrt)])
    check = _Check(_inquiry(subject, roles, bounds, wrt, skip), skip)
    unread = (name for name, _ in roles if not subject.members(name))
    check.suspect("gradient", (f"the loss does not depend on {name}" for name in unread))
    with kept(), np.errstate(over="ignore"):  # JAX rounds constants to float16 with NumPy.
        check.run(reference, properties)
        if check.finiteness.failed or check.failures or (strict and check.suspicions):
            raise check.error()
    if "PYTEST_CURRENT_TEST" in os.environ:
        for text in check.suspicions:
            warnings.warn(text, LossWarning, stacklevel=2)
    check.report.notes[:0] = check.suspicions
    return check.report


class _Check:
    def __init__(self, inquiry: Inquiry, skip: Collection[str]) -> None:
        self._inquiry, self._skip = inquiry, skip
        self.report = Report()
        self.finiteness = Finiteness(inquiry, self.report)
        self.failures: list[str] = []
        self.suspicions: list[str] = []

    def suspect(self, part: str, findings: Iterable[str]) -> None:
        if part not in self._skip:
            self._file(part, findings, self.suspicions)

    def run(self, reference: Callable[..., Any] | None, properties: Collection[str]) -> None:
        inquiry = self._inquiry
        is_finite = inquiry.base.fault is None  # This raises if the feed itself is refused.
        self.finiteness.run([Trial("the feed as given", inquiry.feed, is_listed=True)])
        if not is_finite:
            return
        self._break()
        self._round()
        for part, findings in _MEANINGS.items():
            self.suspect(part, findings(inquiry))
        if reference is not None:
            self._file("reference", Reference(inquiry, reference).differences(), self.failures)
        for name in properties:
            self._file(name, itertools.islice(PROPERTIES[name](inquiry), 1), self.failures)

    def error(self) -> AssertionError:
        lines, feeds = self.finiteness.summary() if self.finiteness.failed else ([], [])
        # A failure may come from a wrong guess, so it says what they were.
        roles = self._inquiry.roles.items()
        guessed = [f"{x.kind} in {name}" for name, x in roles if x.kind and not x.is_named]
        notes = [*self.suspicions, *self.report.notes]
        if parts := list(dict.fromkeys(text.split(":")[0] for text in self.suspicions)):
            notes.append(f"if that is meant, pass skip={parts}")
        if guessed:
            notes.append(f"these roles were guessed: {', '.join(guessed)}")
        error = AssertionError(
            "\n\n".join("\n".join(x) for x in (lines, self.failures, notes) if x)
        )
        vars(error)["feeds"] = feeds
        return error

    def _file(self, part: str, findings: Iterable[str], under: list[str]) -> None:
        for text in findings:
            if isinstance(text, Remark):
                self.report.notes.append(str(text))
            else:
                under.append(f"{part}: {text}")
        if part not in self.report.checked:
            self.report.checked.append(part)

    def _break(self) -> None:
        inquiry, report = self._inquiry, self.report
        self.finiteness.run(trials.extremes(inquiry))
        if any(x.given.size > trials.LARGEST and not x.is_fixed for x in inquiry.roles.values()):
            report.notes.append("the feed is too large for the structured trials")
        elif "structured" not in self._skip:
            count = self.finiteness.run(trials.structured(inquiry))
            report.checked.append(f"{count} structured trials")
        if "search" not in self._skip:
            search = Search(inquiry)
            self.finiteness.run(search.trials(), keep=False)
            report.checked.append(f"a search of {len(search.nodes)} edges")
            if search.left_out:
                report.notes.append(f"the loss is too large to search {search.left_out} more edges")
        if "empty" not in self._skip:
            self._empty()

    def _empty(self) -> None:
        inquiry, notes = self._inquiry, self.report.notes
        if not inquiry.batch.is_free:
            notes.append("no input has a free first axis, so an empty batch was not tried")
            return
        trial = Trial("an empty batch", inquiry.batch.take(inquiry.feed, []), is_listed=True)
        if (outcome := self.finiteness.outcome(trial)) and outcome.fault:
            notes.append(f"on an empty batch {outcome.fault}, as a mean of nothing is")

    def _round(self) -> None:
        precision, finiteness = Precision(self._inquiry), self.finiteness
        # What breaks at a small size would only be found again.
        may_grow = not finiteness.failed and "size" not in self._skip
        for dtype in (x for x in HALVES if x not in self._skip):
            if (outcome := finiteness.outcome(trial := precision.in_dtype(dtype))) is None:
                continue
            if outcome.fault and (excuse := precision.excuse(dtype, outcome)):
                note = f"in {dtype}, which it does not use, {outcome.fault}; {excuse}"
                self.report.notes.append(note)
            elif outcome.fault:
                finiteness.blame(trial, outcome.fault)
            elif dtype not in self._inquiry.halves:
                self.suspect("accuracy", precision.in_other_dtype(dtype))
        large, before = list(precision.large_trials()) if may_grow else [], finiteness.failed
        finiteness.run(large, keep=False)
        sound = large if finiteness.failed == before else []
        self.suspect("accuracy", precision.inaccuracies(sound))


def _inquiry(
    subject: Subject,
    roles: Iterable[tuple[str, str]],
    ranges: Mapping[str, Bounds],
    wrt: Names | None,
    skip: Collection[str],
) -> Inquiry:
    named: dict[str, str] = {}
    for name, kind in [(x, kind) for key, kind in roles for x in subject.members(key)]:
        x = subject.inputs[name]
        if named.setdefault(name, kind) != kind:
            raise InvalidValueError(f"{name} is among both {named[name]} and {kind}")
        if kind not in (WEIGHTS, PROBABILITIES) and not is_float(x):
            raise InvalidValueError(f"{kind} holds {name}, which is {x.dtype} and not a float")
    asked = [] if wrt is None else differentiated(subject, wrt)
    fed = (x for x in subject.floats if x not in subject.stored and named.get(x) != WEIGHTS)
    learners = asked or subject.declared or likely_learners({x: subject.inputs[x] for x in fed})
    batch = Batch(subject, learners)
    bounds = {x: limits for name, limits in ranges.items() for x in subject.members(name)}
    every = roles_of(subject, named, bounds, learners, batch, skip)
    return Inquiry(subject, every, batch, learners, asked)


def _choices(given: Collection[str], name: str, options: Collection[str]) -> list[str]:
    members = [given] if isinstance(given, str) else given
    return [arguments.choice(x, name, options) for x in members]


def _ranges(given: Mapping[str, tuple[float, float]] | None) -> dict[str, Bounds]:
    if not isinstance(given, Mapping | None):
        raise InvalidTypeError(f"ranges is {type(given).__name__}, expected a dict")
    ranges = {}
    for key, ends in (given or {}).items():
        (name,) = names_of(key)
        if not isinstance(ends, tuple | list) or len(ends) != 2:
            raise InvalidValueError(f"the range of {name} is {ends!r}, expected (low, high)")
        low, high = (arguments.number(x, f"an end of the range of {name}") for x in ends)
        ranges[name] = low, high
    return ranges
