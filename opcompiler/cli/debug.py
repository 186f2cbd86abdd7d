"""The command that dumps a run's tensors."""

from pathlib import Path
from typing import Annotated

import typer

from opcompiler.cli.feeding import read_feed
from opcompiler.cli.options import (
    Feeds,
    Fetches,
    Json,
    Lengths,
    ModelPath,
    Plain,
    Shapes,
    Signature,
    Tags,
    Weights,
)
from opcompiler.cli.output import progress, report
from opcompiler.debug import Dump, has_inf_or_nan
from opcompiler.models.model import load
from opcompiler.running.executor import Executor
from opcompiler.running.places import CPUPlace


def dump(
    model: ModelPath,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write.")],
    weights: Weights = None,
    signature: Signature = None,
    tags: Tags = None,
    feed: Feeds = None,
    shape: Shapes = None,
    lengths: Lengths = None,
    fetch: Fetches = None,
    watch: Annotated[
        list[str] | None, typer.Option(help="A variable, with * and ? if you like; by default all.")
    ] = None,
    plain: Plain = False,
    cpu: Annotated[
        bool, typer.Option("--cpu", help="Run on the CPU, not the best device.")
    ] = False,
    json: Json = False,
) -> None:
    """Run a saved model, write its tensors to a folder, and say where a NaN or Inf starts."""
    with progress("Loading") as now:
        loaded = load(model, weights, signature=signature, tags=tags)
        given, names = read_feed(loaded, feed, shape, lengths), fetch or loaded.fetch_names
        now("Compiling and running")
        executor = Executor(CPUPlace() if cpu else None, tuned=not plain)
        executor.run(loaded.program, given, names, dump_to=output, watch=watch or None)
        now("Looking for NaNs and infinities")
        written = Dump(output)
        first = next(iter(written.find(has_inf_or_nan, first_n=1)), None)
    verdict = f"The first NaN or infinity is in {first}" if first else "All are finite."
    facts = {"output": output, "tensors": written.records, "first_not_finite": first}
    report(json, facts, f"Wrote {len(written)} tensors to {output}\n{verdict}")
