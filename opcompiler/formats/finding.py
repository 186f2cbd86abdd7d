"""Finds the model that a file, a folder or a prefix stands for, and tells its format."""

import enum
from pathlib import Path
from typing import NamedTuple

from opcompiler.formats import netdef
from opcompiler.formats.graphdef import locating, schema
from opcompiler.formats.graphdef import reader as graphdef
from opcompiler.formats.graphdef.bundle import LFS_POINTER, NOT_PULLED, check_format
from opcompiler.formats.paddle import pdiparams, pdmodel, pdparams, pir
from opcompiler.formats.paddle.weights import head_of
from opcompiler.ir import archive, files
from opcompiler.ir.errors import InvalidValueError, MissingFileError

# One model is often saved in both forms of a pair, and then the first is read.
_TWINS = {".json": ".pdmodel", ".pbtxt": ".pb"}
# Files that lie beside models, and may start as one does.
_COMPANION_SUFFIXES = {".yml", ".yaml", ".txt", ".md", ".cfg", ".log", ".safetensors"}
_COMPANION_WORDS = ("init", "startup")
_FOREIGN = {
    LFS_POINTER: NOT_PULLED,
    b"\x89HDF": "is HDF5, as Keras writes; export the model as a SavedModel",
    b"PK\x03\x04": "is a zip archive, and not a model of opcompiler, Paddle, Caffe2 or TensorFlow",
}


class Format(enum.Enum):
    PDMODEL = enum.auto()
    PIR = enum.auto()
    OURS = enum.auto()
    SAVED_MODEL = enum.auto()
    META_GRAPH = enum.auto()
    GRAPHDEF = enum.auto()
    NETDEF = enum.auto()


_TESTS = {
    Format.PDMODEL: pdmodel.is_pdmodel,
    Format.PIR: pir.is_pir,
    Format.OURS: archive.is_archive,
    Format.SAVED_MODEL: locating.is_saved_model,
    Format.META_GRAPH: locating.is_meta_graph,
    Format.GRAPHDEF: graphdef.is_graphdef,
    Format.NETDEF: netdef.is_netdef,
}
MESSAGES = {
    Format.SAVED_MODEL: schema.SavedModel,
    Format.META_GRAPH: schema.MetaGraphDef,
    Format.GRAPHDEF: schema.GraphDef,
}
"""TensorFlow's formats, each with the message that its file holds."""


class Found(NamedTuple):
    program: Path
    format: Format
    checkpoint: Path | None = None  # The index of TensorFlow's, if the path has chosen one.


def find(path: Path) -> Found:
    """The file that holds the program, and its format."""
    path, index = file_for(path), None
    with files.about(path):
        is_folder = path.is_dir()
    if is_folder:
        path = locating.saved_model_in(path) or _only_model(path)
    if path.suffix != ".meta" and not (path.is_file() and _format(head_of(path))):
        index = locating.index_for(path)
    path = locating.require_graph(index) if index else path
    head = head_of(path)
    found = _format(head)
    if path.suffix == ".meta" and head.startswith(b"\n") and found in (None, Format.NETDEF):
        found = Format.META_GRAPH  # One that starts with a version looks like a named NetDef.
    if found:
        return Found(path, found, index)
    check_format(Path(f"{path}.index"))
    if pdiparams.is_pdiparams(head) or pdparams.is_pdparams(head):
        cause = "holds weights and no program; load the program, with this as its weights"
    else:
        cause = "is not a model of opcompiler, Paddle, Caffe2 or TensorFlow" if head else "is empty"
        cause = next((text for start, text in _FOREIGN.items() if head.startswith(start)), cause)
    raise InvalidValueError(f"{path}: the file {cause}")


def file_for(prefix: Path) -> Path:
    """The file of which `prefix` is the name without its suffix, or else the path itself."""
    with files.about(prefix):
        names = (
            Path(f"{prefix}{suffix}") for suffix in ("", ".pdmodel", ".json", ".index", ".meta")
        )
        return next((x for x in names if x.is_file() and _counts(x, prefix)), prefix)


def _counts(path: Path, prefix: Path) -> bool:
    """A folder outranks a `.json` of its name that is no program."""
    return not prefix.is_dir() or _format(head_of(path)) is not None


def _format(head: bytes) -> Format | None:
    return next((found for found, test in _TESTS.items() if test(head)), None)


def _only_model(folder: Path) -> Path:
    with files.about(folder):
        entries = sorted(x for x in folder.iterdir() if not x.name.startswith("."))
    models = [x for x in entries if x.is_file() and _format(head_of(x))]
    models = [x for x in models if x.suffix not in _TWINS or _twin(x) not in models]
    models = [x for x in models if not _is_companion(x)] or models
    if all(x.suffix == ".meta" or _format(head_of(x)) is Format.GRAPHDEF for x in models):
        # Training leaves a graph beside each checkpoint, and often a bare GraphDef too.
        index = locating.index_for(folder)
        if index and (locating.graph_for(index) or len(models) != 1):
            return index if index.is_file() else index.with_suffix(".meta")
    # A damaged program is not told by its content, and its own refusal says more.
    models = models or [
        x for x in entries if x.name == "__model__" or x.suffix in (".pdmodel", ".meta")
    ]
    if not models:
        inner = [x.name for x in entries if x.is_dir()]
        hint = f"; pass one of its folders, such as {inner[0]}" if inner else ""
        raise MissingFileError(f"{folder}: there is no model in this folder{hint}")
    if len(models) > 1:
        names = ", ".join(x.name for x in models)
        raise InvalidValueError(f"{folder}: the folder has several models; pass one of {names}")
    return models[0]


def _twin(path: Path) -> Path:
    return path.with_suffix(_TWINS[path.suffix])


def _is_companion(path: Path) -> bool:
    words = path.stem.replace("-", "_").replace(".", "_").split("_")
    return path.suffix in _COMPANION_SUFFIXES or any(word in words for word in _COMPANION_WORDS)
