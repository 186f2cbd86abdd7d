"""Runs trials, and keeps those whose loss or gradient is not finite, by their culprit."""

import dataclasses
import functools
import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np

from opcompiler.ir.errors import Error
from opcompiler.lowering.tracing.blame.culprits import Culprit, culprit
from opcompiler.testing.losses import examples
from opcompiler.testing.losses.inquiry import Inquiry, Run, Trial
from opcompiler.testing.report import Report
from opcompiler.testing.sequences import Arrays
from opcompiler.testing.subjects import Outcome

_MOST_EXAMPLES = 3
# After so many failures, more are only counted. With cuts, each takes a new trace to blame.
_MOST_BLAMED, _MOST_BLAMED_WITH_CUTS = 60, 3


@dataclasses.dataclass
class Finiteness:
    inquiry: Inquiry
    report: Report
    tried: int = 0
    failed: int = 0
    lines: list[str] = dataclasses.field(default_factory=list)
    # For each culprit, or None if it is an input: the first inputs on which it failed.
    _first: dict[Any, tuple[Culprit | None, Arrays]] = dataclasses.field(default_factory=dict)
    _is_fused: bool = False

    def run(self, trials: Iterable[Trial], keep: bool = True) -> int:
        """Returns how many ran. With `keep`, the finite ones are added to the inquiry's runs."""
        before = self.tried
        for trial in trials:
            if (outcome := self.outcome(trial)) and outcome.fault:
                self.blame(trial, outcome.fault)
            elif outcome and keep:
                self.inquiry.keep(Run(trial, outcome))
        return self.tried - before

    def outcome(self, trial: Trial) -> Outcome | None:
        """Runs a trial, without judging it. None if the loss refuses it."""
        try:
            outcome = self.inquiry.subject.differentiate(trial.inputs, self.inquiry.wrt)
        except Error as error:
            if trial.is_listed:
                self.report.notes.append(f"{trial.name} is refused: {str(error).splitlines()[0]}")
            return None
        self.tried += 1
        if trial.is_listed:
            self.report.checked.append(trial.name)
        return outcome

    def blame(self, trial: Trial, fault: str) -> None:
        subject, wrt = self.inquiry.subject, self.inquiry.wrt
        most = _MOST_BLAMED if self.inquiry.call.is_general else _MOST_BLAMED_WITH_CUTS
        if self.failed >= most and not (trial.is_listed or self._has_marks):
            self.failed += 1
            return
        found = culprit(call := subject.call(trial.inputs, wrt))
        if found is None and not subject.outcome(call.results(), wrt).fault:
            if not self._is_fused:
                self.report.notes.append(f"{trial.name}: {fault}, but only where XLA fuses ops")
            self._is_fused = True
            return
        if found is None and trial.inputs is not self.inquiry.feed and self._has_marks:
            return
        self.failed += 1
        key = found and (found.site, found.name)
        if trial.is_listed or key not in self._first:
            self.lines.append(f"  {trial.name}: {fault}, from {found or 'an input'}")
        self._first.setdefault(key, (found, trial.inputs))

    @functools.cached_property
    def _has_marks(self) -> bool:
        """Whether NaNs or infinities mark parts of the feed, which a trial may then uncover."""
        return not all(np.isfinite(x).all() for x in self.inquiry.feed.values())

    def summary(self) -> tuple[list[str], list[dict[str, Any]]]:
        """The lines of the failure, and a small feed for each of the first culprits."""
        lines, feeds = [f"{self.failed} of {self.tried} trials are not finite:", *self.lines], []
        culprits = [(found, inputs) for found, inputs in self._first.values() if found]
        for found, inputs in culprits[:_MOST_EXAMPLES]:
            lines += ["", str(found), *found.advice()]
            small = self._shrunk(found, inputs)
            feeds.append(self.inquiry.subject.keywords(small))
            if text := examples.written(self.inquiry, small):
                lines += ["an input that fails:", textwrap.indent(text, "    ")]
        return lines, feeds

    def _shrunk(self, found: Culprit, inputs: Arrays) -> Arrays:
        def fails(inputs: Arrays) -> bool:
            subject, wrt = self.inquiry.subject, self.inquiry.wrt
            try:
                again = culprit(subject.call(inputs, wrt))
            except Error:
                return False
            return again is not None and (again.site[1:], str(again)) == (
                found.site[1:],
                str(found),
            )

        return examples.shrunk(self.inquiry, inputs, fails)
