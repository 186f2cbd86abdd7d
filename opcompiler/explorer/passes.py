"""The program after each of the compiler's own passes, and what each has changed."""

import copy
import dataclasses
import inspect
from collections.abc import Iterator

from opcompiler.explorer.graph import Facts
from opcompiler.lowering.backends import pipeline as backends
from opcompiler.lowering.planning import pipeline as planning
from opcompiler.lowering.runtime import inspection
from opcompiler.lowering.runtime.text import hlo
from opcompiler.lowering.runtime.text.changes import Changes
from opcompiler.lowering.runtime.text.listing import Listing, lines_of
from opcompiler.profiling.subject import Subject

NAMES = [
    "program",
    *(x.__name__ for x in planning.PASSES),
    "trace",
    *(x.name for x in backends.PASSES),
]


@dataclasses.dataclass(frozen=True)
class Step:
    """`program` and `trace` each start a form of the program, so all their lines are their own."""

    name: str
    about: str
    changes: Changes

    @property
    def is_a_start(self) -> bool:
        return self.name in ("program", "trace")

    def __str__(self) -> str:
        added, removed = self.changes.added, self.changes.removed
        size = f"+{added} -{removed} lines" if added or removed else "no change"
        size = f"{len(self.changes.after)} lines" if self.is_a_start else size
        return "\n".join([f"# {self.name}: {size}", f"# {self.about}", *self.changes.unified()])

    def facts(self) -> Facts:
        changes = self.changes
        kinds = {"+": {"change": "added"}, "-": {"change": "removed"}, " ": {}}
        rows = [
            {"text": x, "heading": True} if x[0] == "@" else {"text": x[1:], **kinds[x[0]]}
            for x in changes.unified()
        ]
        found: Facts = {"name": self.name, "about": self.about, "diff": rows}
        found |= {"added": changes.added, "removed": changes.removed}
        return found | ({"lines": changes.after} if rows or self.is_a_start else {})


def steps(subject: Subject) -> Iterator[Step]:
    """One for each of NAMES. Nothing is traced until the passes on plans have been taken."""
    plan = planning.first_plan(
        subject.catalogue.program.global_block(), subject.feed, subject.fetches
    )
    lines = str(plan).splitlines()
    yield Step("program", "Every op as it was built.", Changes.between(lines, lines))
    for rewrite in planning.PASSES:
        plan = rewrite(plan)
        before, lines = lines, str(plan).splitlines()
        yield Step(rewrite.__name__, _about(rewrite), Changes.between(before, lines))

    applied = subject.runner.stages.passes
    listing = _lowered(subject, 0)
    unchanged = Changes.between(lines := lines_of(listing), lines)
    yield Step("trace", "Every op as its lowering, in StableHLO.", unchanged)
    for kind in backends.PASSES:
        changes = unchanged
        if count := next((i for i, x in enumerate(applied, 1) if isinstance(x, kind)), 0):
            earlier, listing = listing, _lowered(subject, count)
            changes = Changes.of_listings(earlier, listing)
            unchanged = Changes.between(changes.after, changes.after)
        yield Step(kind.name, _about(kind), changes)


def _lowered(subject: Subject, passes: int) -> Listing:
    """The run, with only so many of the passes that apply to it."""
    stages = copy.copy(subject.runner.stages)
    stages.passes = stages.passes[:passes]
    traced = inspection.trace(subject.runner, subject.feed, subject.state, stages=stages)
    return hlo.listing(traced, "stablehlo")


def _about(rewrite: object) -> str:
    return " ".join((inspect.getdoc(rewrite) or "").split("\n\n")[0].split())
