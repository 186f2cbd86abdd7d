"""One page that shows what each op of a program became. It needs no network."""

import os
from pathlib import Path

from opcompiler.building.program import Program
from opcompiler.building.variable import Names
from opcompiler.explorer import graph, run
from opcompiler.explorer.page import Page
from opcompiler.ir import files
from opcompiler.ir.errors import Error, InvalidTypeError, InvalidValueError
from opcompiler.ir.passes import single_assignment, sinks
from opcompiler.lowering.backends import cards
from opcompiler.lowering.backends.base import Kernels
from opcompiler.lowering.planning.pipeline import make_plan
from opcompiler.lowering.runtime.feeds import Feed
from opcompiler.lowering.runtime.options import Options
from opcompiler.models.model import Model
from opcompiler.profiling import REPEATS
from opcompiler.profiling.catalogue import Catalogue
from opcompiler.profiling.sources import Sources
from opcompiler.profiling.subject import Subject
from opcompiler.running.scope import Scope


def explore(
    program: Program | Model,
    feed: Feed | None = None,
    fetch_list: Names | None = None,
    *,
    path: str | os.PathLike[str] | None = None,
    profile: bool = False,
    scope: Scope | None = None,
    tuned: bool = True,
    kernels: Kernels = "auto",
    target: str | None = None,
) -> Page:
    """Compiles a run, and returns the page that shows it, which is also written to `path`.

    With `profile`, it has measured times too. `target` is a card to compile for, as in
    `Compiled.hlo`. The scope is left as it was.
    """
    if not isinstance(path, str | os.PathLike | None):
        raise InvalidTypeError(f"path is a file's name, got {type(path).__name__}")
    options = Options.on(tuned=tuned, kernels=kernels).for_target(target)
    subject = Subject(program, feed, fetch_list, scope, options)
    page = page_of(subject, "Program", Sources(), profile)
    if path is not None:
        files.write_atomically(Path(path), page.html.encode())
    return page


def page_of(subject: Subject, title: str, sources: Sources, profile: bool) -> Page:
    if profile and cards.stood_for(subject.device):
        raise InvalidValueError("code for a target cannot be run, so it has no profile")
    if profile:
        subject.require_state()
    facts = run.describe(subject, sources, REPEATS if profile else 0)
    return Page(facts | {"title": title}, height=800)


def drawing(program: Program) -> Page:
    """The graph of a program with its declared types. Nothing is traced or compiled."""
    catalogue = Catalogue(program)
    block = catalogue.program.global_block()
    given = [name for name, x in block.vars.items() if x.is_data or x.persistable]
    ops = single_assignment(block.ops, given).ops
    try:
        engines = graph.engines(make_plan(block, (), sinks(block.ops)))
    except Error:  # A program that cannot run can still be drawn.
        engines = {}
    described = graph.describe(catalogue, ops, {}, engines, Sources())
    return Page({"title": "Program", "ops": list(described.values())}, height=480)


Program._draw = lambda program: drawing(program)._repr_html_()
