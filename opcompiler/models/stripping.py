"""Cutting a program, of any dialect, down to the part between some inputs and outputs."""

from collections.abc import Mapping
from typing import TypeVar, cast

from opcompiler.building.program import Program
from opcompiler.building.validation import check_type
from opcompiler.building.variable import Names, names_of
from opcompiler.ir import passes
from opcompiler.ir.archive import Archive
from opcompiler.ir.dtypes import DTypeLike, as_dtype
from opcompiler.ir.errors import InvalidValueError
from opcompiler.ir.program import POSITIONAL
from opcompiler.models.model import Model

T = TypeVar("T", bound=Program | Model)


def strip_unused(
    source: T, inputs: Names, outputs: Names, dtypes: Mapping[str, DTypeLike] | None = None
) -> T:
    """A copy of a program or a model in which `inputs` are fed, with only what `outputs` need.

    `dtypes` sets the types of inputs by name. Ops that are cut away need not be known.
    """
    check_type(source, "source", (Program, Model), "strip_unused")
    program = source.program if isinstance(source, Model) else cast(Program, source)
    old = program.global_block()
    fed, fetched = ([old.var(name).name for name in names_of(x)] for x in (inputs, outputs))
    if not fetched:
        raise InvalidValueError("strip_unused: outputs is empty")
    stripped = passes.strip(program, fed, fetched)
    block = stripped.global_block()
    if unused := [name for name in fed if name not in block.vars]:
        raise InvalidValueError(f"strip_unused: the outputs do not depend on the input {unused[0]}")
    # Caffe2 and TensorFlow fix no shapes, so the one that a value happened to have does not bind.
    for op in old.ops:
        for name in set(fed).intersection(op.output(POSITIONAL)):
            block.vars[name].shape = None
    for name, dtype in (dtypes or {}).items():
        block.var(name).dtype, stripped.typed_by = as_dtype(dtype), "file"
    if not isinstance(source, Model):
        return cast(T, stripped)
    stored = (name for name, variable in block.vars.items() if variable.persistable)
    state = source.scope._on_host(stored)
    feeds = list(dict.fromkeys([*fed, *(name for name in source.feed_names if name in block.vars)]))
    return cast(T, Model(Archive(stripped, state, feeds, fetched)))
