"""The `opcompiler` command."""

import enum
import io
import sys
import zipfile
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
import rich.console
import rich.table
import rich.text
import typer

from opcompiler import demo as demonstration
from opcompiler import reference
from opcompiler.compiler import compile
from opcompiler.ir import files
from opcompiler.ir.dtypes import FREE, as_shape, format_type, is_floating
from opcompiler.ir.errors import Error, InvalidValueError
from opcompiler.ir.program import Operator
from opcompiler.ir.text import declaration
from opcompiler.lowering import registry
from opcompiler.model import Model, load, save
from opcompiler.stripping import strip_unused
from opcompiler.tf import write_graph

_FLOAT32 = np.dtype("float32")  # For an input of no declared type, as all of Caffe2's are.

app = typer.Typer(
    help="Run and inspect static programs, compiled by XLA.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)

ModelPath = Annotated[
    Path, typer.Argument(help="Our own file, a .pdmodel, a NetDef or a GraphDef.")
]
Weights = Annotated[Path | None, typer.Option(help="The .pdiparams or init net, if not beside it.")]
Feeds = Annotated[
    list[str] | None, typer.Option("--feed", help="NAME=FILE.npy, or FILE.npz of named arrays.")
]
Shapes = Annotated[
    list[str] | None, typer.Option("--shape", help="NAME=1,3,48,192: feed zeros of that shape.")
]
Fetches = Annotated[
    list[str] | None, typer.Option("--fetch", help="A variable; by default the model's outputs.")
]


class Stage(enum.StrEnum):
    stablehlo = "stablehlo"
    hlo = "hlo"
    optimized = "optimized"
    triton = "triton"


@app.command()
def demo(
    output: Annotated[Path, typer.Option("--output", "-o", help="The HLO.")] = Path("demo.hlo"),
) -> None:
    """Build a model with LayerHelper, train it on the diabetes table, and write its HLO."""
    report = demonstration.run()
    files.write_atomically(output, report.hlo.encode())
    print(
        f"Trained for {demonstration.STEPS} steps on {report.training_rows} rows of the diabetes "
        "table (Efron, Hastie, Johnstone and Tibshirani, 2004).\n"
        f"Root mean squared error on {demonstration.HELD_OUT} held-out rows:\n"
        f"  model     {report.model_error:.1f}\n"
        f"  constant  {report.constant_error:.1f}\n"
        f"Wrote the training step's StableHLO to {output}"
    )


@app.command()
def run(
    model: ModelPath,
    weights: Weights = None,
    feed: Feeds = None,
    shape: Shapes = None,
    fetch: Fetches = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="An .npz to write.")] = None,
) -> None:
    """Run a saved model, and print its results or write them to a file."""
    loaded = load(model, weights)
    names = fetch or loaded.fetch_names
    results = dict(zip(names, loaded.run(_feed(loaded, feed, shape), names), strict=True))
    for name, value in results.items():
        print(f"{name}: {format_type(value.dtype, value.shape)}")
        if output is None:
            print(np.array2string(value, threshold=200))
    if output is not None:
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:  # np.savez reserves some names.
            for name, value in results.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, value)
        files.write_atomically(output, content.getvalue())


@app.command()
def show(model: ModelPath, weights: Weights = None) -> None:
    """Print a saved model's inputs, outputs and ops."""
    loaded = load(model, weights)
    block = loaded.program.global_block()
    for heading, names in (("inputs", loaded.feed_names), ("outputs", loaded.fetch_names)):
        print(f"# {heading}: {', '.join(declaration(block.var(name)) for name in names)}")
    print(loaded.program, end="")


@app.command()
def hlo(
    model: ModelPath,
    weights: Weights = None,
    feed: Feeds = None,
    shape: Shapes = None,
    fetch: Fetches = None,
    stage: Annotated[Stage, typer.Option(help="How far to compile.")] = Stage.stablehlo,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A file to write.")] = None,
) -> None:
    """Print a saved model's HLO, in which each instruction names its op."""
    loaded = load(model, weights)
    compiled = compile(loaded.program, fetch or loaded.fetch_names)
    given = _feed(loaded, feed, shape)
    for name in compiled.feed_names:
        variable = loaded.program.global_block().var(name)
        if variable.shape is not None and FREE not in variable.shape:
            given.setdefault(name, jax.ShapeDtypeStruct(variable.shape, variable.dtype))
        elif not given:
            raise InvalidValueError(f"{variable!r} has free sizes; give --shape {name}=SIZE,...")
    text = compiled.hlo(given, stage.value)
    if output is None:
        print(text, end="")
    else:
        files.write_atomically(output, text.encode())


@app.command()
def strip(
    model: ModelPath,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A GraphDef (.pb, .pbtxt), or else our own file.")
    ],
    weights: Weights = None,
    input: Annotated[
        list[str] | None, typer.Option(metavar="NAME[=DTYPE]", help="A variable to make an input.")
    ] = None,
    fetch: Fetches = None,
) -> None:
    """Cut a saved model at new inputs, and keep only what its outputs need."""
    loaded = load(model, weights)
    pairs = [text.partition("=")[::2] for text in input or ()]
    dtypes = {name: dtype for name, dtype in pairs if dtype}
    stripped = strip_unused(
        loaded, [name for name, _ in pairs], fetch or loaded.fetch_names, dtypes
    )
    if output.suffix in (".pb", ".pbtxt"):
        write_graph(stripped, output.parent, output.name, as_text=output.suffix == ".pbtxt")
    else:
        save(stripped, output)
    kept, before = (len(x.program.global_block().ops) for x in (stripped, loaded))
    print(
        f"Kept {kept} of {before} ops, with the inputs {', '.join(stripped.feed_names) or 'none'}"
    )


@app.command()
def ops(name: Annotated[str | None, typer.Argument(help="An op to describe.")] = None) -> None:
    """List the ops, or describe one."""
    if name is not None:
        print(reference.describe(registry.definition(Operator(name, {}, {}, {}))))
        return
    table = rich.table.Table(box=None, show_header=False, pad_edge=False)
    table.add_column(no_wrap=True, style="bold")
    for op_type, definition in sorted(registry.registered().items()):
        table.add_row(op_type, rich.text.Text(reference.summary(definition)))
    rich.console.Console().print(table)


def _feed(model: Model, feeds: list[str] | None, shapes: list[str] | None) -> dict[str, Any]:
    block = model.program.global_block()
    arrays: dict[str, Any] = {}
    for spec in feeds or ():
        name, _, path = ("", "", spec) if Path(spec).is_file() else spec.rpartition("=")
        arrays |= _read_arrays(Path(path), [name] if name else model.feed_names)
    for name, array in arrays.items():
        # NumPy saves float64 and int64 by default, whatever the model was built with.
        dtype = block.var(name).dtype or (_FLOAT32 if array.dtype.kind == "f" else None)
        if dtype is not None and array.dtype.kind in "biuf":
            with np.errstate(all="ignore"):
                converted = array.astype(dtype)
            if is_floating(dtype) or np.array_equal(converted, array):
                arrays[name] = converted
    for spec in shapes or ():
        name, _, sizes = spec.rpartition("=")
        if not name or not all(size.strip().isdecimal() for size in sizes.split(",") if sizes):
            raise InvalidValueError(f"--shape takes NAME=SIZE,SIZE,... and got {spec!r}")
        zeros = np.zeros((), block.var(name).dtype or _FLOAT32)
        arrays[name] = np.broadcast_to(zeros, as_shape(int(n) for n in sizes.split(",") if n))
    return arrays


def _read_arrays(path: Path, names: list[str]) -> dict[str, Any]:
    """The arrays of an .npz, or the one array of an .npy under the only one of `names`."""
    with files.about(path):
        try:  # Mapping the file checks its size against its header.
            content = np.load(path, mmap_mode="r")
            if not isinstance(content, np.ndarray):
                with content:
                    return dict(content)
        except (ValueError, EOFError, MemoryError, zipfile.BadZipFile):
            raise InvalidValueError("this is not a whole .npy or .npz file of numbers") from None
        if len(names) != 1:
            raise InvalidValueError(f"say which of {names} it is for, as --feed NAME={path}")
        return {names[0]: np.array(content)}


def main() -> None:
    try:
        app()
    except Error as error:
        sys.exit(f"error: {error}")
