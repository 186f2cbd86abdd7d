"""The commands that show what a model compiles to, and where its time goes."""

from pathlib import Path
from typing import Annotated

import typer

from opcompiler import explorer, profiling
from opcompiler.cli.options import (
    Feeds,
    Fetches,
    Json,
    ModelPath,
    Shapes,
    Signature,
    Tags,
    Weights,
    read_feed,
    with_zeros,
)
from opcompiler.cli.output import progress, report
from opcompiler.ir import files
from opcompiler.lowering.planning.pipeline import make_plan
from opcompiler.models.model import Model, load
from opcompiler.profiling.sources import Sources
from opcompiler.profiling.subject import Subject

SourceFiles = Annotated[
    list[Path] | None,
    typer.Option(
        "--source",
        exists=True,
        dir_okay=False,
        help="A file that built the model; by default the .py files beside it.",
    ),
]


def explore(
    model: ModelPath,
    weights: Weights = None,
    signature: Signature = None,
    tags: Tags = None,
    feed: Feeds = None,
    shape: Shapes = None,
    fetch: Fetches = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The page.")] = Path("page.html"),
    profile: Annotated[bool, typer.Option("--profile", help="Measure times too.")] = False,
    source: SourceFiles = None,
    json: Json = False,
) -> None:
    """Write one page with a saved model's ops, HLO, kernels, graph and costs side by side."""
    with progress("Loading") as now:
        loaded = load(model, weights, signature=signature, tags=tags)
        subject = _subject(loaded, feed, shape, fetch)
        now("Compiling and measuring" if profile else "Compiling")
        content = explorer.page_of(subject, model.name, _sources(model, source), profile).html
        files.write_atomically(output, content.encode())
    report(json, {"output": output}, f"Wrote {output}")


def profile(
    model: ModelPath,
    weights: Weights = None,
    signature: Signature = None,
    tags: Tags = None,
    feed: Feeds = None,
    shape: Shapes = None,
    fetch: Fetches = None,
    repeats: Annotated[int, typer.Option(help="How many runs to measure.")] = profiling.REPEATS,
    top: Annotated[int, typer.Option(min=0, help="How many rows to print.")] = 15,
    source: SourceFiles = None,
    json: Json = False,
) -> None:
    """Measure the time of each fusion of a saved model, and attribute it to ops."""
    with progress("Loading") as now:
        loaded = load(model, weights, signature=signature, tags=tags)
        subject = _subject(loaded, feed, shape, fetch)
        now("Compiling and measuring")
        measured = profiling.measure(subject, repeats, _sources(model, source))
    report(json, measured, measured.table(top))


def _subject(model: Model, feed: Feeds, shape: Shapes, fetch: Fetches) -> Subject:
    names, given = fetch or model.fetch_names, read_feed(model, feed, shape)
    needed = make_plan(model.program.global_block(), given, names).feeds
    return Subject(model, with_zeros(model, given, needed), names)


def _sources(model: Path, given: SourceFiles) -> Sources:
    return Sources(given or model.parent.glob("*.py"))
