"""Finds the files that belong together in a SavedModel or a checkpoint."""

import re
from pathlib import Path, PureWindowsPath

from opcompiler.formats.graphdef import schema
from opcompiler.formats.schema import first_field, parse
from opcompiler.ir.errors import InvalidValueError, MissingFileError

_PART = re.compile(r"(.+)\.(meta|index|data-\d{5}-of-\d{5})")
_STEP = re.compile(r"(.*)-(\d+)\.index")
_SIZE = rb"[\x80-\xff]{0,4}[\x00-\x7f]"
# What describes a graph starts with a list of ops, the first of which starts with its name.
_META_GRAPH = re.compile(rb"\x0a%b\x12%b\x0a%b\x0a[\x01-\x7f][A-Z_]" % ((_SIZE,) * 3))
# The version, and then a graph, whose seven fields may come in any order.
_SAVED_MODEL = re.compile(rb"\x08\x01\x12%b[\x0a\x12\x1a\x22\x2a\x32\x3a]" % _SIZE)
SAVED_MODEL_NAMES = ("saved_model.pb", "saved_model.pbtxt")


def is_saved_model(head: bytes) -> bool:
    is_text = first_field(head) in schema.SavedModel.DESCRIPTOR.fields_by_name
    return is_text or bool(_SAVED_MODEL.match(head))


def is_meta_graph(head: bytes) -> bool:
    return bool(_META_GRAPH.match(head)) or first_field(head) in ("meta_info_def", "graph_def")


def saved_model_in(folder: Path) -> Path | None:
    return next((folder / name for name in SAVED_MODEL_NAMES if (folder / name).is_file()), None)


def variables_of(saved_model: Path) -> Path:
    return saved_model.parent / "variables" / "variables.index"


def index_for(path: Path) -> Path | None:
    """The index that a checkpoint's folder, its prefix or any of its files stands for.

    None if the path is none of those. The index itself may be missing.
    """
    if _with(path, ".index").is_file() or _with(path, ".meta").is_file():
        return _with(path, ".index")
    if path.is_dir():
        saved = saved_model_in(path)
        return variables_of(saved) if saved and variables_of(saved).is_file() else _latest(path)
    if path.name == "checkpoint" and path.is_file():
        return _latest(path.parent)
    if path.is_file() and (part := _PART.fullmatch(path.name)):
        return path.with_name(f"{part[1]}.index")
    return None


def graph_for(index: Path) -> Path | None:
    """The file with the graph for some values. Checkpoints without their own may share one."""
    if index.parent.name == "variables" and (saved := saved_model_in(index.parent.parent)):
        return saved
    if (own := index.with_suffix(".meta")).is_file():
        return own
    graphs = list(index.parent.glob("*.meta"))
    return graphs[0] if len(graphs) == 1 else None


def values_for(graph: Path) -> Path:
    """The index for a graph: its own, or else the latest of those that share it."""
    if (own := graph.with_suffix(".index")).is_file():
        return own
    latest = _latest(graph.parent)
    return latest if latest and graph_for(latest) == graph else own


def _with(prefix: Path, suffix: str) -> Path:
    return Path(f"{prefix}{suffix}")


def _latest(folder: Path) -> Path | None:
    """The checkpoint that the folder's record names, its only one, or that of the last step."""
    if (record := folder / "checkpoint").is_file() and _is_record(record):
        # The path is as it was on the machine that wrote it.
        named = parse(schema.CheckpointState, record).model_checkpoint_path
        for prefix in (folder / PureWindowsPath(named).name, folder / named):
            if _with(prefix, ".index").is_file() or _with(prefix, ".meta").is_file():
                return _with(prefix, ".index")
    indexes = sorted(x for x in folder.glob("*.index") if _has_company(x))
    if len(indexes) < 2:
        return next(iter(indexes), None)
    steps = [match for x in indexes if (match := _STEP.fullmatch(x.name))]
    if len(steps) < len(indexes) or len({match[1] for match in steps}) > 1:
        names = ", ".join(x.stem for x in indexes)
        raise InvalidValueError(
            f"{folder}: the folder has several checkpoints; pass one of {names}"
        )
    return folder / max(steps, key=lambda match: int(match[2]))[0]


def _is_record(path: Path) -> bool:
    with path.open("rb") as file:
        return first_field(file.read(256)) == "model_checkpoint_path"


def _has_company(index: Path) -> bool:
    """Other programs have files named `.index` too."""
    parts = (_PART.fullmatch(x.name) for x in index.parent.iterdir() if x != index)
    return any(part and part[1] == index.stem for part in parts)


def require_index(path: Path) -> Path:
    if (index := index_for(path)) is None:
        raise MissingFileError(f"{path}: there is no checkpoint of TensorFlow's here")
    return index


def require_graph(index: Path) -> Path:
    if (graph := graph_for(index)) is None:
        raise MissingFileError(
            f"{index.with_suffix('.meta')}: this graph is missing, and a checkpoint's other files "
            "hold only values; load a SavedModel, a .meta or a GraphDef with them as its weights"
        )
    return graph
