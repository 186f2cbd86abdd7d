"""The commands that show what a model compiles to, and where its time goes."""

import os
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from opcompiler import explorer, profiling
from opcompiler.cli.feeding import read_feed, subject_of
from opcompiler.cli.options import (
    Feeds,
    Fetches,
    Json,
    KernelMode,
    Kernels,
    Lengths,
    ModelPath,
    Plain,
    Shapes,
    Signature,
    Tags,
    Target,
    Weights,
)
from opcompiler.cli.output import progress, report
from opcompiler.ir import files
from opcompiler.ir.dtypes import is_floating
from opcompiler.lowering.runtime.options import Options
from opcompiler.models.model import load
from opcompiler.profiling import tuning
from opcompiler.profiling.sources import Sources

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
    lengths: Lengths = None,
    fetch: Fetches = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The page.")] = Path("page.html"),
    profile: Annotated[bool, typer.Option("--profile", help="Measure times too.")] = False,
    plain: Plain = False,
    target: Target = None,
    kernels: Kernels = KernelMode.auto,
    source: SourceFiles = None,
    json: Json = False,
) -> None:
    """Write one page with a saved model's ops, HLO, kernels, graph and costs side by side."""
    with progress("Loading") as now:
        loaded = load(model, weights, signature=signature, tags=tags)
        options = Options.on(tuned=not plain, kernels=kernels.value).for_target(target)
        subject = subject_of(loaded, read_feed(loaded, feed, shape, lengths), fetch, options)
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
    lengths: Lengths = None,
    fetch: Fetches = None,
    repeats: Annotated[int, typer.Option(help="How many runs to measure.")] = profiling.REPEATS,
    top: Annotated[int, typer.Option(min=0, help="How many rows to print.")] = 15,
    source: SourceFiles = None,
    json: Json = False,
) -> None:
    """Measure the time of each fusion of a saved model, and attribute it to ops."""
    with progress("Loading") as now:
        loaded = load(model, weights, signature=signature, tags=tags)
        subject = subject_of(loaded, read_feed(loaded, feed, shape, lengths), fetch)
        now("Compiling and measuring")
        measured = profiling.measure(subject, repeats, _sources(model, source))
    report(json, measured, measured.table(top))


def tune(
    model: ModelPath,
    weights: Weights = None,
    signature: Signature = None,
    tags: Tags = None,
    feed: Feeds = None,
    shape: Shapes = None,
    lengths: Lengths = None,
    fetch: Fetches = None,
    json: Json = False,
) -> None:
    """Check and time a saved model's Triton kernels on this card, and record those that win."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The child needs room too.
    with progress("Loading") as now:
        loaded = load(model, weights, signature=signature, tags=tags)
        subject = subject_of(
            loaded, read_feed(loaded, feed, shape, lengths), fetch, Options.on(kernels="xla")
        )
        subject.feed = {name: _noise_for_zeros(x) for name, x in subject.feed.items()}
        found = tuning.run(subject, now)
    report(json, found, str(found))


def _noise_for_zeros(x: Any) -> Any:
    """Work on zeros takes another time than work on data."""
    if isinstance(x, np.ndarray) and is_floating(x.dtype) and x.size > 1 and not any(x.strides):
        return np.asarray(np.random.default_rng(0).standard_normal(x.shape, np.float32), x.dtype)
    return x


def _sources(model: Path, given: SourceFiles) -> Sources:
    return Sources(given or model.parent.glob("*.py"))
