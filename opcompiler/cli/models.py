"""The commands that run, print and cut a model."""

import enum
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from opcompiler import demo as demonstration
from opcompiler.cli import array_files
from opcompiler.cli.feeding import read_feed, read_ranges, with_zeros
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
from opcompiler.ir.dtypes import FREE, format_type
from opcompiler.ir.program import Operator, Variable
from opcompiler.ir.text import declaration
from opcompiler.lowering.runtime import disk_cache
from opcompiler.lowering.values.lod import LoDTensor
from opcompiler.models.model import load, save
from opcompiler.models.stripping import strip_unused
from opcompiler.running.compiled import compile
from opcompiler.tf import write_graph


class Stage(enum.StrEnum):
    stablehlo = "stablehlo"
    hlo = "hlo"
    optimized = "optimized"
    triton = "triton"


def demo(
    output: Annotated[Path, typer.Option("--output", "-o", help="The HLO.")] = Path("demo.hlo"),
    json: Json = False,
) -> None:
    """Build a model with LayerHelper, train it on the diabetes table, and write its HLO."""
    with progress("Training"):
        result = demonstration.run()
    files.write_atomically(output, result.hlo.encode())
    facts = {
        "steps": demonstration.STEPS,
        "training_rows": result.training_rows,
        "held_out_rows": demonstration.HELD_OUT,
        "model_error": result.model_error,
        "constant_error": result.constant_error,
        "output": output,
    }
    text = (
        f"Trained for {demonstration.STEPS} steps on {result.training_rows} rows of the diabetes "
        "table (Efron, Hastie, Johnstone and Tibshirani, 2004).\n"
        f"Root mean squared error on {demonstration.HELD_OUT} held-out rows:\n"
        f"  model     {result.model_error:.1f}\n"
        f"  constant  {result.constant_error:.1f}\n"
        f"Wrote the training step's StableHLO to {output}"
    )
    report(json, facts, text)


def run(
    model: ModelPath,
    weights: Weights = None,
    signature: Signature = None,
    tags: Tags = None,
    feed: Feeds = None,
    shape: Shapes = None,
    lengths: Lengths = None,
    fetch: Fetches = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="An .npz to write.")] = None,
    json: Json = False,
) -> None:
    """Run a saved model, and print its results or write them to a file."""
    with progress("Loading") as now:
        loaded = load(model, weights, signature=signature, tags=tags)
        names = fetch or loaded.fetch_names
        now("Compiling and running")
        results = dict(
            zip(names, loaded.run(read_feed(loaded, feed, shape, lengths), names), strict=True)
        )
    facts, lines = [], []
    for name, value in results.items():
        facts.append({"name": name, "dtype": value.dtype, "shape": value.shape})
        lines.append(f"{name}: {format_type(value.dtype, value.shape)}")
        if isinstance(value, LoDTensor):
            facts[-1]["lengths"] = levels = value.recursive_sequence_lengths()
            lines[-1] += f" in sequences of {' / '.join(_some(level) for level in levels)}"
        if output is None:
            facts[-1]["value"] = np.asarray(value)
            lines.append(np.array2string(np.asarray(value), threshold=200))
    if output is not None:
        array_files.write(output, results)
    report(json, {"results": facts, "output": output}, "\n".join(lines))


def _some(numbers: list[int]) -> str:
    return ", ".join(map(str, numbers[:20])) + (
        f" and {len(numbers) - 20} more" if numbers[20:] else ""
    )


def prepare(
    model: ModelPath,
    shape: Annotated[
        list[str],
        typer.Option(help="NAME=1:6,3,48,320:1280:8, with FIRST:LAST[:STEP] for a range."),
    ],
    weights: Weights = None,
    signature: Signature = None,
    tags: Tags = None,
    fetch: Fetches = None,
    json: Json = False,
) -> None:
    """Compile a saved model for ranges of sizes, into the cache that later processes read."""
    ranges = read_ranges(shape)
    disk_cache.required_folder()
    with progress("Loading") as now:
        loaded = load(model, weights, signature=signature, tags=tags)
        now("Compiling")
        loaded.prepare(ranges, fetch or None)
    done = loaded.executor.compilations
    lines = (
        f"{'Found' if x.from_disk else 'Compiled'} in {x.seconds:.1f} s: {x.bound or 'one shape'}"
        for x in done
    )
    report(
        json, {"compilations": [x._asdict() | {"bound": x.bound} for x in done]}, "\n".join(lines)
    )


def show(
    model: ModelPath,
    weights: Weights = None,
    signature: Signature = None,
    tags: Tags = None,
    json: Json = False,
) -> None:
    """Print a saved model's inputs, outputs and ops."""
    with progress("Loading"):
        loaded = load(model, weights, signature=signature, tags=tags)
    block = loaded.program.global_block()
    ends = {"inputs": loaded.feed_names, "outputs": loaded.fetch_names}
    facts = {
        **ends,
        "variables": {name: _variable(variable) for name, variable in block.vars.items()},
        "ops": [_operator(op) for op in block.ops],
    }
    headings = (
        f"# {heading}: {', '.join(declaration(block.var(name)) for name in names)}\n"
        for heading, names in ends.items()
    )
    report(json, facts, "".join(headings) + str(loaded.program))


def _variable(variable: Variable) -> dict[str, Any]:
    shape = variable.shape and [None if size == FREE else size for size in variable.shape]
    return {"dtype": variable.dtype, "shape": shape, "persistable": variable.persistable}


def _operator(op: Operator) -> dict[str, Any]:
    fields = "type", "inputs", "outputs", "attrs", "scope", "origin"
    bodies = {
        name: {
            "parameters": body.parameters,
            "ops": [_operator(inner) for inner in body.ops],
            "results": body.results,
        }
        for name, body in op.bodies.items()
    }
    return {field: getattr(op, field) for field in fields} | {"bodies": bodies}


def hlo(
    context: typer.Context,
    model: ModelPath,
    weights: Weights = None,
    signature: Signature = None,
    tags: Tags = None,
    feed: Feeds = None,
    shape: Shapes = None,
    lengths: Lengths = None,
    fetch: Fetches = None,
    stage: Annotated[
        Stage, typer.Option(help="How far to compile. For a target, optimized is the default.")
    ] = Stage.stablehlo,
    platform: Annotated[
        str | None, typer.Option(help="cpu, cuda, rocm or tpu; by default the best that is here.")
    ] = None,
    target: Target = None,
    stable: Annotated[
        bool, typer.Option("--stable", help="Leave out locations, and give values stable names.")
    ] = False,
    plain: Plain = False,
    kernels: Kernels = KernelMode.auto,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A file to write.")] = None,
    json: Json = False,
) -> None:
    """Print a saved model's HLO, in which each instruction names its op."""
    if target and (source := context.get_parameter_source("stage")) and source.name == "DEFAULT":
        stage = Stage.optimized
    with progress("Loading") as now:
        loaded = load(model, weights, signature=signature, tags=tags)
        compiled = compile(
            loaded.program, fetch or loaded.fetch_names, tuned=not plain, kernels=kernels.value
        )
        given = with_zeros(loaded, read_feed(loaded, feed, shape, lengths), compiled.feed_names)
        now("Compiling")
        text = compiled.hlo(given, stage.value, platform=platform, target=target, stable=stable)
    if output is None:
        report(json, {"stage": stage, "text": text}, text)
    else:
        files.write_atomically(output, text.encode())
        report(json, {"stage": stage, "output": output}, "")


def strip(
    model: ModelPath,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A GraphDef (.pb, .pbtxt), or else our own file.")
    ],
    weights: Weights = None,
    signature: Signature = None,
    tags: Tags = None,
    input: Annotated[
        list[str] | None, typer.Option(metavar="NAME[=DTYPE]", help="A variable to make an input.")
    ] = None,
    fetch: Fetches = None,
    json: Json = False,
) -> None:
    """Cut a saved model at new inputs, and keep only what its outputs need."""
    with progress("Loading") as now:
        loaded = load(model, weights, signature=signature, tags=tags)
        pairs = [text.partition("=")[::2] for text in input or ()]
        dtypes = {name: dtype for name, dtype in pairs if dtype}
        stripped = strip_unused(
            loaded, [name for name, _ in pairs], fetch or loaded.fetch_names, dtypes
        )
        now("Writing")
        if output.suffix in (".pb", ".pbtxt"):
            write_graph(stripped, output.parent, output.name, as_text=output.suffix == ".pbtxt")
        else:
            save(stripped, output)
    kept, before = (len(x.program.global_block().ops) for x in (stripped, loaded))
    facts = {
        "ops_kept": kept,
        "ops_before": before,
        "inputs": stripped.feed_names,
        "output": output,
    }
    inputs = ", ".join(stripped.feed_names) or "none"
    report(json, facts, f"Kept {kept} of {before} ops, with the inputs {inputs}")
