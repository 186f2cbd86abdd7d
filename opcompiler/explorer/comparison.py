"""What differs between two runs: their code at any stage, and its fusions, FLOPs and memory."""

import functools
import os
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

from opcompiler.building.program import Program
from opcompiler.building.validation import check_type
from opcompiler.building.variable import Names
from opcompiler.explorer.costs import of_run
from opcompiler.explorer.graph import Facts
from opcompiler.explorer.page import Page
from opcompiler.ir import files
from opcompiler.ir.errors import InvalidValueError, require_one_of
from opcompiler.lowering.backends.base import Kernels
from opcompiler.lowering.runtime.feeds import Feed, fed_names
from opcompiler.lowering.runtime.options import Options
from opcompiler.lowering.runtime.text import hlo, sources
from opcompiler.lowering.runtime.text.changes import Changes
from opcompiler.lowering.runtime.text.listing import Listing
from opcompiler.lowering.runtime.text.reports import Totals, in_bytes
from opcompiler.models.model import Model
from opcompiler.profiling.subject import Subject
from opcompiler.running.compiled import Compiled
from opcompiler.running.scope import Scope

Stage: TypeAlias = Literal["program", "stablehlo", "hlo", "optimized", "triton"]
Runnable: TypeAlias = Program | Model | Compiled


class Change(NamedTuple):
    before: int
    after: int


class _Side:
    def __init__(self, subject: Subject) -> None:
        self.subject, self.traced = subject, subject.trace()
        self.totals = Totals.of(self.traced)
        self.flops = sum(x.flops for x in of_run(self.traced, subject.catalogue).values())

    def listing(self, stage: Stage) -> Listing:
        subject = self.subject
        if stage == "program":
            return sources.of_plan(subject.plan)
        if stage == "triton":
            return sources.of_triton(hlo.triton_text(subject.runner, subject.feed, subject.state))
        return hlo.listing(self.traced, stage)


class Diff:
    """What `diff` returns. It prints as a unified diff and totals, and is true if the code differs.

    A notebook shows it as its page.
    """

    def __init__(self, subjects: Sequence[Subject], names: Sequence[str], stage: Stage) -> None:
        require_one_of(stage, typing.get_args(Stage), "stage")
        self._names, self._stage = names, stage
        self._sides = before, after = list(map(_Side, subjects))
        self._changes = functools.cache(
            lambda stage: Changes.of_listings(before.listing(stage), after.listing(stage))
        )
        self.fusions = Change(*(x.totals.fusions.total() for x in self._sides))
        self.library_calls = Change(*(x.totals.library_calls.total() for x in self._sides))
        self.flops = Change(before.flops, after.flops)
        self.peak_memory = Change(*(sum(x.totals.memory.values()) for x in self._sides))

    @property
    def text(self) -> str:
        """The unified diff alone. It is empty if the code is the same."""
        if not self:
            return ""
        lines = [f"--- {self._names[0]}", f"+++ {self._names[1]}"]
        return "".join(f"{x}\n" for x in [*lines, *self._changes(self._stage).unified()])

    @property
    def html(self) -> str:
        """A page with the two side by side, at each stage."""
        return self._page.html

    def __bool__(self) -> bool:
        changes = self._changes(self._stage)
        return bool(changes.added or changes.removed)

    def __str__(self) -> str:
        lines = [self.text or f"No line differs at the stage {self._stage}.\n"]
        for name, (before, after), unit in self._totals():
            show = in_bytes if unit else "{:,}".format
            change = f" -> {show(after)} ({'+' if after > before else ''}{show(after - before)})"
            lines.append(f"{name}: {show(before)}{' (the same)' if before == after else change}")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self._page._repr_html_()

    def _totals(self) -> list[tuple[str, Change, str]]:
        calls = [("Library calls", self.library_calls, "")] if any(self.library_calls) else []
        memory = "Peak memory", self.peak_memory, "bytes"
        return [("Fusions", self.fusions, ""), *calls, ("FLOPs", self.flops, ""), memory]

    @functools.cached_property
    def _page(self) -> Page:
        def rows(stage: Stage) -> list[Any]:
            changes = self._changes(stage)
            return [
                [_cell(changes.before, left), _cell(changes.after, right), differs]
                for left, right, differs in changes.side_by_side()
            ]

        stages = [x for x in typing.get_args(Stage) if x != "hlo" or x == self._stage]
        comparison: Facts = {
            "names": self._names,
            "first": self._stage,
            "stages": [{"name": stage, "rows": rows(stage)} for stage in stages],
            "totals": [
                {"name": name, **change._asdict(), "unit": unit}
                for name, change, unit in self._totals()
            ],
        }
        return Page({"title": " and ".join(self._names), "comparison": comparison}, height=600)


def _cell(lines: Sequence[str], index: int | None) -> Any:
    return None if index is None else [index + 1, lines[index]]


def diff(
    before: Runnable,
    after: Runnable,
    feed: Feed | None = None,
    fetch_list: Names | None = None,
    *,
    stage: Stage = "stablehlo",
    other: Mapping[str, Any] | None = None,
    path: str | os.PathLike[str] | None = None,
    scope: Scope | None = None,
    tuned: bool = True,
    kernels: Kernels = "auto",
    target: str | None = None,
) -> Diff:
    """Compares the code of two programs, or of one under two shapes or sets of options.

    Each is a Program, a Model or what `compile` returns, which brings its own fetches, scope and
    options. `stage` is "program" or one of `Compiled.hlo`'s. `other` has what is different for
    `after`: any of `feed`, `fetch_list`, `scope`, `tuned`, `kernels` and `target`. With `path`, a
    page with the two side by side is written there.
    """
    check_type(path, "path", (str, os.PathLike, type(None)), "diff")
    check_type(other := {} if other is None else other, "other", Mapping, "diff")
    first: dict[str, Any] = {"feed": feed, "fetch_list": fetch_list, "scope": scope}
    first |= {"tuned": tuned, "kernels": kernels, "target": target}
    for key in other:
        require_one_of(key, first, "a key of other")
    programs = [_program_of(before), _program_of(after)]
    subjects = [
        _subject(before, programs[1], **first),
        _subject(after, programs[0], **{**first, **other}),
    ]
    found = Diff(subjects, ["before", "after"], stage)
    if path is not None:
        files.write_atomically(Path(path), found.html.encode())
    return found


def is_only_for(other: Program, program: Program, name: str) -> bool:
    """Whether an input that is given for both programs belongs to the other alone."""
    return not _has(program, name) and _has(other, name)


def _has(program: Program, name: str) -> bool:
    try:
        program.global_block().var(name)
    except InvalidValueError:
        return False
    return True


def _program_of(given: Runnable) -> Program:
    check_type(given, "each side", (Program, Model, Compiled), "diff")
    if isinstance(given, Compiled):
        return given._program
    return given.program if isinstance(given, Model) else given


def _subject(
    given: Runnable,
    other: Program,
    feed: Feed | None,
    fetch_list: Names | None,
    scope: Scope | None,
    tuned: bool,
    kernels: Kernels,
    target: str | None,
) -> Subject:
    program, options = _program_of(given), Options.on(tuned=tuned, kernels=kernels)
    if isinstance(given, Compiled):
        fetch_list = given._fetches if fetch_list is None else fetch_list
        scope, options = given._scope if scope is None else scope, given._options
        given = program
    feed = {} if feed is None else feed
    own = {x: feed[x] for x in fed_names(feed) if not is_only_for(other, program, x)}
    return Subject(given, own, fetch_list, scope, options.for_target(target))
