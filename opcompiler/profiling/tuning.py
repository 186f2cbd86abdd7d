"""Tunes a program's Triton kernels on the card that is here, and says what was found."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from opcompiler.building.program import Program
from opcompiler.building.variable import Names
from opcompiler.lowering.runtime.feeds import Feed
from opcompiler.lowering.runtime.options import Options
from opcompiler.lowering.runtime.tuning import trials, tuner
from opcompiler.lowering.runtime.tuning.tuner import Trial
from opcompiler.models.model import Model
from opcompiler.profiling.subject import Subject
from opcompiler.profiling.tables import columns, ms, printable
from opcompiler.running.places import device_of
from opcompiler.running.scope import Scope


@dataclasses.dataclass(frozen=True)
class Tuning:
    """What `tune` returns. It prints as a table."""

    device: str
    trials: tuple[Trial, ...]
    seconds: float | None  # Of the whole run, if any kernel was faster on its own.
    xla_seconds: float | None
    path: Path

    def __str__(self) -> str:
        def row(x: Trial) -> list[str]:
            times = ["", "", ""]
            if x.seconds and x.xla_seconds:
                times = [ms(x.xla_seconds), ms(x.seconds), f"{x.xla_seconds / x.seconds:.2f}x"]
            return [*times, x.kernel, x.configuration, "wins" if x.wins else x.fault]

        kernels, won = len({x.kernel for x in self.trials}), sum(x.wins for x in self.trials)
        if not kernels:
            return "No part of this program has a Triton kernel."
        rows = list(map(row, self.trials))
        lines = [
            *columns("XLA,ms Triton,ms speed", "kernel configuration verdict", rows, len(rows)),
            "",
        ]
        if self.seconds and self.xla_seconds:
            lines.append(
                f"The whole run takes {ms(self.seconds)} ms with the fastest kernels, and "
                f"{ms(self.xla_seconds)} ms with XLA alone."
            )
        lines.append(f"Winners on {self.device}: {won} of {kernels}. Recorded in {self.path}")
        return printable(lines[1:])


def tune(
    program: Program | Model,
    feed: Feed | None = None,
    fetch_list: Names | None = None,
    *,
    scope: Scope | None = None,
    place: Any = None,
) -> Tuning:
    """Finds the Triton kernels of a run that are right and beat XLA on this card, and records them.

    From then on, `kernels="auto"` uses those, in this process and in later ones. Each kernel is
    tried in a child process. `place` is as for an Executor. The scope is left as it was.
    """
    subject = Subject(program, feed, fetch_list, scope, Options.on(device_of(place), kernels="xla"))
    found = run(subject)
    (program.program if isinstance(program, Model) else program)._cache().clear()
    return found


def run(subject: Subject, now: Callable[[str], None] = lambda doing: None) -> Tuning:
    subject.require_state()
    found = tuner.tune(subject.runner, subject.feed, subject.state, now, trials.clock)
    return Tuning(subject.device.device_kind, *found)
