"""The commands that show what has changed: between two programs or runs, and from pass to pass."""

import enum
import functools
from pathlib import Path
from typing import Annotated

import typer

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
from opcompiler.cli.output import progress, report, report_changes
from opcompiler.debug import first_difference
from opcompiler.explorer import passes as history
from opcompiler.explorer.comparison import Diff, is_only_for
from opcompiler.ir import files
from opcompiler.ir.errors import require_one_of
from opcompiler.lowering.runtime.options import Options
from opcompiler.models.model import load
from opcompiler.running.dumps import is_dump

_other = functools.partial(typer.Option, rich_help_panel="Where the second model differs")
_of_dumps = functools.partial(typer.Option, min=0, rich_help_panel="For dumps")
_Several = list[str] | None


class Stage(enum.StrEnum):
    program = "program"
    stablehlo = "stablehlo"
    hlo = "hlo"
    optimized = "optimized"
    triton = "triton"


def diff(
    first: Annotated[Path, typer.Argument(help="A saved model, or a dump's folder.")],
    second: Annotated[
        Path, typer.Argument(help="Another or the same; for a dump, an .npz of tensors too.")
    ],
    weights: Weights = None,
    signature: Signature = None,
    tags: Tags = None,
    feed: Feeds = None,
    shape: Shapes = None,
    lengths: Lengths = None,
    fetch: Fetches = None,
    stage: Annotated[Stage, typer.Option(help="How far to compile.")] = Stage.stablehlo,
    plain: Plain = False,
    kernels: Kernels = KernelMode.auto,
    target: Target = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A page to write, with both side by side.")
    ] = None,
    other_weights: Annotated[Path | None, _other()] = None,
    other_feed: Annotated[_Several, _other()] = None,
    other_shape: Annotated[_Several, _other()] = None,
    other_lengths: Annotated[_Several, _other()] = None,
    other_fetch: Annotated[_Several, _other()] = None,
    other_plain: Annotated[bool, _other("--other-plain")] = False,
    other_kernels: Annotated[KernelMode | None, _other()] = None,
    other_target: Annotated[str | None, _other()] = None,
    rtol: Annotated[float, _of_dumps(help="The relative tolerance.")] = 1e-3,
    atol: Annotated[float, _of_dumps(help="The absolute tolerance.")] = 1e-4,
    json: Json = False,
) -> None:
    """Compare the code of two models, or the tensors of two dumps. Exit with 1 if they differ."""
    if is_dump(first) or is_dump(second) or ".npz" in (first.suffix, second.suffix):
        with progress("Comparing"):
            difference = first_difference(first, second, rtol=rtol, atol=atol)
        text = str(difference or "The tensors that both runs have agree.")
        report(json, {"difference": difference}, text)
        raise typer.Exit(bool(difference))

    with progress("Loading") as now:
        a = load(first, weights, signature=signature, tags=tags)
        other_weights = other_weights or (weights if first == second else None)
        b = load(second, other_weights, signature=signature, tags=tags)
        only_b = functools.partial(is_only_for, b.program, a.program)
        only_a = functools.partial(is_only_for, a.program, b.program)
        given = [read_feed(x, feed, shape, lengths, y) for x, y in [(a, only_b), (b, only_a)]]
        given[1] |= read_feed(b, other_feed, other_shape, other_lengths)
        options = Options.on(tuned=not plain, kernels=kernels.value).for_target(target)
        others = Options.on(
            tuned=not (plain or other_plain), kernels=(other_kernels or kernels).value
        )
        subjects = [
            subject_of(a, given[0], fetch, options),
            subject_of(
                b, given[1], other_fetch or fetch, others.for_target(other_target or target)
            ),
        ]
        now("Compiling")
        found = Diff(subjects, [str(first), str(second)], stage.value)
        if output is not None:
            files.write_atomically(output, found.html.encode())
        text = str(found)
    names = "fusions", "library_calls", "flops", "peak_memory"
    totals = {name: getattr(found, name)._asdict() for name in names}
    report_changes(json, {"stage": stage, "text": found.text, **totals, "output": output}, text)
    raise typer.Exit(bool(found))


def passes(
    model: ModelPath,
    weights: Weights = None,
    signature: Signature = None,
    tags: Tags = None,
    feed: Feeds = None,
    shape: Shapes = None,
    lengths: Lengths = None,
    fetch: Fetches = None,
    after: Annotated[
        str | None, typer.Option(metavar="PASS", help="Print the whole program after this pass.")
    ] = None,
    only: Annotated[
        str | None, typer.Option(metavar="PASS", help="Print what this pass alone has changed.")
    ] = None,
    plain: Plain = False,
    kernels: Kernels = KernelMode.auto,
    target: Target = None,
    json: Json = False,
) -> None:
    """Print what each of the compiler's own passes changes in a saved model."""
    if wanted := after or only:
        require_one_of(wanted, history.NAMES, "the pass")
    with progress("Loading") as now:
        loaded = load(model, weights, signature=signature, tags=tags)
        options = Options.on(tuned=not plain, kernels=kernels.value).for_target(target)
        subject = subject_of(loaded, read_feed(loaded, feed, shape, lengths), fetch, options)
        now("Tracing")
        every = history.steps(subject)
        steps = [next(x for x in every if x.name == wanted)] if wanted else list(every)
    facts = [
        {"name": x.name, "about": x.about, "added": x.changes.added, "removed": x.changes.removed}
        | {"diff": "\n".join(x.changes.unified()), "text": "\n".join(x.changes.after)}
        for x in steps
    ]
    if after:
        report(json, {"passes": facts}, "\n".join(steps[0].changes.after))
    else:
        report_changes(json, {"passes": facts}, "\n\n".join(map(str, steps)))
