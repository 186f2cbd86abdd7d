"""Caffe2's way to build a program: `net.Op(inputs, outputs, **arguments)` over named blobs."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self, TypeAlias

from numpy.typing import NDArray

from opcompiler.building import backward, control_flow, marks, unique_name
from opcompiler.building.program import Program
from opcompiler.building.variable import Variable
from opcompiler.formats import netdef_ops
from opcompiler.ir.errors import Error, InvalidTypeError, InvalidValueError, suggestion
from opcompiler.ir.program import Operator
from opcompiler.lowering.core import registry
from opcompiler.lowering.core.call import explain
from opcompiler.lowering.ops.caffe2.conventions import DataType

__all__ = ["BlobReference", "DataType", "NameScope", "Net", "ScopedBlobReference"]


class BlobReference(str):
    """The full name of a blob. It is a `str`, so it serves wherever a variable's name does.

    `blob.Op(more_inputs, outputs)` adds an op that reads it to the net that it came from.
    """

    _net: Net | None

    def __new__(cls, name: str, net: Net | None = None) -> Self:
        if not isinstance(name, str) or not name:
            raise InvalidTypeError(f"a blob's name is non-empty text, got {name!r}")
        blob = super().__new__(cls, name)
        blob._net = net
        return blob

    def __add__(self, suffix: str) -> BlobReference:
        return BlobReference(str(self) + suffix, self._net)

    def __radd__(self, prefix: str) -> BlobReference:
        return BlobReference(prefix + str(self), self._net)

    def __repr__(self) -> str:
        return f"BlobReference({str(self)!r})"

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        _require_op_name(self, op_type)

        def add_op(inputs: Blobs = (), outputs: Blobs | int | None = None, **args: Any) -> Any:
            if self._net is None:
                raise InvalidValueError(f"{self} belongs to no net; call net.{op_type} instead")
            return self._net._add_op(op_type, [self, *self._net._blobs(inputs)], outputs, **args)

        return add_op


Blob: TypeAlias = str | Variable
Blobs: TypeAlias = Blob | Sequence[Blob]

_prefix = contextvars.ContextVar("blob_prefix", default="")


@contextlib.contextmanager
def NameScope(prefix: str) -> Iterator[None]:
    """Inside the block, a blob that a net is given as plain text is `prefix/name`."""
    token = _prefix.set(_prefix.get() + f"{prefix}/" * bool(prefix))
    try:
        with marks.name_scope(prefix) if prefix else contextlib.nullcontext():
            yield
    finally:
        _prefix.reset(token)


def ScopedBlobReference(name: str, net: Net | None = None) -> BlobReference:
    """The blob that `name` means under the current `NameScope`."""
    return _prefix.get() + BlobReference(name, net)


class Net:
    """Builds `program`. Each op `caffe2.Foo` is the method `Foo(inputs, outputs, **arguments)`.

    `outputs` is a blob, a list of them, or a number of blobs to make up; by default one.
    """

    def __init__(self, name: str = "net") -> None:
        if not isinstance(name, str) or not name:
            raise InvalidTypeError(f"a net's name is non-empty text, got {name!r}")
        # Made-up blobs carry the net's name, and nets share a workspace, so no two have one name.
        self._name = unique_name.generate(f"net {name}").removeprefix("net ").removesuffix("_0")
        self.program = Program()
        self.external_outputs: list[BlobReference] = []
        self._reserved: set[str] = set()
        self._counters: dict[str, Iterator[int]] = {}
        # What the workspace does on the host before each run. Each returns blobs to feed.
        self._preludes: list[Callable[[], Mapping[str, NDArray[Any]]]] = []

    def Name(self) -> str:
        """The name by which `RunNet` finds it."""
        return self._name

    def Proto(self) -> Program:
        """The net's program, which `If` takes where Caffe2 takes a NetDef."""
        return self.program

    def __str__(self) -> str:
        return self._name

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        _require_op_name(self, op_type)
        return functools.partial(self._add_op, op_type)

    def var(self, blob: str) -> Variable:
        """The Variable of a blob, for `oc.gradients`, `minimize` and `oc.layers`."""
        return self.program.global_block().var(blob)

    def BlobIsDefined(self, blob: str) -> bool:
        """Whether the net has an input or a result of that name."""
        return self.program.global_block().has_var(blob)

    def NextBlob(self, prefix: str = "unnamed") -> BlobReference:
        """A blob that is new to this net: `prefix`, or else `prefix_auto_0` and so on."""
        name = str(BlobReference(prefix))
        while name in self._reserved or self.BlobIsDefined(name):
            name = f"{prefix}_auto_{next(self._counters.setdefault(prefix, itertools.count()))}"
        self._reserved.add(name)
        return BlobReference(name, self)

    def NextScopedBlob(self, prefix: str = "unnamed") -> BlobReference:
        """`NextBlob`, under the current `NameScope`."""
        return self.NextBlob(ScopedBlobReference(prefix))

    def AddExternalInput(self, *inputs: str) -> Any:
        """Declares blobs that are fed, and returns them. Reading a new blob declares it too."""
        blobs = [BlobReference(name, self) for name in inputs]
        for blob in blobs:
            self.program.global_block().create_var(str(blob), is_data=True)
        return blobs[0] if len(blobs) == 1 else blobs

    def AddExternalOutput(self, *outputs: str) -> None:
        """Lists blobs in `external_outputs`, which serves as a `fetch_list`."""
        blobs = [BlobReference(name, self) for name in outputs]
        for blob in blobs:
            if not self.BlobIsDefined(blob):
                hint = suggestion(blob, self.program.global_block().vars)
                raise InvalidValueError(f"the net {self} has no blob {str(blob)!r}{hint}")
        self.external_outputs += blobs

    def AddGradientOperators(self, ys: Sequence[str]) -> dict[BlobReference, BlobReference]:
        """Differentiates one loss, and maps each blob that it depends on to its gradient."""
        if not isinstance(ys, list | tuple) or len(ys) != 1:
            raise InvalidValueError(
                f"AddGradientOperators takes a list of one loss, got {ys!r}; "
                "for several, or for cotangents, use opcompiler.gradients"
            )
        pairs = backward.append_backward(self.var(ys[0]), list(self.program.global_block().vars))
        return {BlobReference(x.name, self): BlobReference(dx.name, self) for x, dx in pairs}

    def _blobs(self, given: Blobs) -> list[BlobReference]:
        blobs = []
        for blob in given if isinstance(given, list | tuple) else [given]:
            if isinstance(blob, Variable):
                blobs.append(BlobReference(blob.name, self))
            elif isinstance(blob, BlobReference):
                blobs.append(BlobReference(blob, self))
            elif isinstance(blob, str):
                blobs.append(ScopedBlobReference(blob, self))
            else:
                raise InvalidTypeError(f"expected a blob or its name, got {type(blob).__name__}")
        return blobs

    def _add_op(
        self, op_type: str, /, inputs: Blobs = (), outputs: Blobs | int | None = None, **args: Any
    ) -> Any:
        op = marks.new_operator(netdef_ops.PREFIX + op_type)
        if op_type != "If":
            registry.definition(op)
        try:
            if outputs is None or isinstance(outputs, int):
                count = 1 if outputs is None else outputs
                outputs = [self.NextScopedBlob(f"{self}/{op_type}") for _ in range(count)]
            read, written = self._blobs(inputs), self._blobs(outputs)
            if op_type == "If":
                ops = self._conditional(op, read, args)
            else:
                ops = [netdef_ops.complete(op, read, written, args)]
        except Error as error:
            raise explain(error, op, {}) from None
        for op in ops:
            self._append(op)
        return written[0] if len(written) == 1 else tuple(written)

    def _conditional(
        self, place: Operator, inputs: Sequence[str], args: Mapping[str, Any]
    ) -> list[Operator]:
        """The ops of an If. Its nets share the workspace, so it writes every blob that they do."""
        args = {name: value for name, value in args.items() if value is not None}
        netdef_ops.check_if(inputs, args)
        block, branches = self.program.global_block(), []
        for name in netdef_ops.BRANCHES:
            given = args.get(name, Program())
            program = given.program if isinstance(given, Net) else given
            if not isinstance(program, Program):
                raise InvalidTypeError(f"{name} must be a Net, got {type(given).__name__}")
            branches.append(program.global_block())
        for variable in (x for branch in branches for x in branch.vars.values()):
            if variable.persistable and not block.has_var(variable.name):
                block._clone_variable(variable).is_parameter = variable.is_parameter
        # A blob that is new to a branch may have a value here.
        then, otherwise = ([op for op in x.ops if op.type != netdef_ops.UNSET] for x in branches)
        if not (outputs := control_flow.written(then + otherwise)):
            return []
        op = control_flow.conditional_in_place(place, str(inputs[0]), then, otherwise, outputs)
        return [*netdef_ops.unset_ops([op], block.vars), op]

    def _append(self, op: Operator) -> None:
        block = self.program.global_block()
        new = [name for name in op.input_arg_names + op.output_arg_names if name not in block.vars]
        # An overwritten blob has a type for each of its values, so it keeps none unless declared.
        retyped = [
            variable
            for name in op.output_arg_names
            if (variable := block.vars.get(name)) is not None
            and not (variable.shape is not None and (variable.is_data or variable.persistable))
        ]
        for name in dict.fromkeys(new):
            block.create_var(name, is_data=name in op.input_arg_names)
        try:
            block._add(op)
        except Error:
            for name in set(new):
                del block.vars[name]
            raise
        for variable in retyped:
            variable.dtype = variable.shape = None


def _require_op_name(owner: object, name: str) -> None:
    """Keeps Python's and NumPy's probes for special methods from being taken for ops."""
    if not name[:1].isupper() and netdef_ops.PREFIX + name not in registry.registered():
        raise AttributeError(f"a {type(owner).__name__} has no attribute or op {name!r}")
