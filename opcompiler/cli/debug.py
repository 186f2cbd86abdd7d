"""The commands that dump a run's tensors, and compare two runs."""

from pathlib import Path
from typing import Annotated

import typer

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
)
from opcompiler.cli.output import progress, report
from opcompiler.debug import Dump, first_difference, has_inf_or_nan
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
    fetch: Fetches = None,
    watch: Annotated[
        list[str] | None, typer.Option(help="A variable, with * and ? if you like; by default all.")
    ] = None,
    plain: Annotated[bool, typer.Option("--plain", help="Take the untuned lowering.")] = False,
    cpu: Annotated[
        bool, typer.Option("--cpu", help="Run on the CPU, not the best device.")
    ] = False,
    json: Json = False,
) -> None:
    """Run a saved model, write its tensors to a folder, and say where a NaN or Inf starts."""
    with progress("Loading") as now:
        loaded = load(model, weights, signature=signature, tags=tags)
        given, names = read_feed(loaded, feed, shape), fetch or loaded.fetch_names
        now("Compiling and running")
        executor = Executor(CPUPlace() if cpu else None, tuned=not plain)
        executor.run(loaded.program, given, names, dump_to=output, watch=watch or None)
        now("Looking for NaNs and infinities")
        written = Dump(output)
        first = next(iter(written.find(has_inf_or_nan, first_n=1)), None)
    verdict = f"The first NaN or infinity is in {first}" if first else "All are finite."
    facts = {"output": output, "tensors": written.records, "first_not_finite": first}
    report(json, facts, f"Wrote {len(written)} tensors to {output}\n{verdict}")


def diff(
    dump: Annotated[Path, typer.Argument(help="A dump's folder.")],
    other: Annotated[Path, typer.Argument(help="Another, or an .npz of named tensors.")],
    rtol: Annotated[float, typer.Option(min=0, help="The relative tolerance.")] = 1e-3,
    atol: Annotated[float, typer.Option(min=0, help="The absolute tolerance.")] = 1e-4,
    json: Json = False,
) -> None:
    """Name the first op at which two runs differ, and exit with 1 if there is one."""
    with progress("Comparing"):
        found = first_difference(dump, other, rtol=rtol, atol=atol)
    report(json, {"difference": found}, str(found or "The tensors that both runs have agree."))
    raise typer.Exit(bool(found))
