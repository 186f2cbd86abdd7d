"""The options that commands share."""

import enum
from pathlib import Path
from typing import Annotated

import typer

from opcompiler.lowering.backends.cards import CARDS


class KernelMode(enum.StrEnum):
    auto = "auto"
    triton = "triton"
    xla = "xla"


ModelPath = Annotated[
    Path, typer.Argument(help="Our own file, or a model of Paddle, Caffe2 or TensorFlow.")
]
Weights = Annotated[
    Path | None, typer.Option(help="The .pdiparams, init net or checkpoint, if not beside it.")
]
Signature = Annotated[
    str | None, typer.Option(help="Of a SavedModel; by default that for serving.")
]
Tags = Annotated[str | None, typer.Option(help="TAG,TAG: those of one of a SavedModel's graphs.")]
Feeds = Annotated[
    list[str] | None, typer.Option("--feed", help="NAME=FILE.npy or .wav, or FILE.npz.")
]
Shapes = Annotated[
    list[str] | None, typer.Option("--shape", help="NAME=1,3,48,192: feed zeros of that shape.")
]
Lengths = Annotated[
    list[str] | None,
    typer.Option(help="NAME=6,11,1: the sequences of a ragged input. A / comes between levels."),
]
Fetches = Annotated[
    list[str] | None, typer.Option("--fetch", help="A variable; by default the model's outputs.")
]
Target = Annotated[
    str | None, typer.Option(help=f"A card to compile for, without it: {', '.join(CARDS)}.")
]
Kernels = Annotated[KernelMode, typer.Option(help="Which Triton kernels to use.")]
Plain = Annotated[bool, typer.Option("--plain", help="Take the untuned lowering.")]
Json = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]
