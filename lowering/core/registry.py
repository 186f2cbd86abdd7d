"""One function defines an op: its slots, attributes and defaults are read off its signature."""

import dataclasses
import functools
import inspect
import typing
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

import jax

from opcompiler.ir.dtypes import DType, is_complex, is_floating, is_inexact
from opcompiler.ir.errors import (
    Error,
    InvalidTypeError,
    InvalidValueError,
    UnsupportedOpError,
    suggestion,
)
from opcompiler.ir.program import AFTER, POSITIONAL, Operator, Slots, built_at, with_nested
from opcompiler.lowering.core import attributes
from opcompiler.lowering.values.ragged import Ragged
from opcompiler.lowering.values.sparse import Lookup, OnRows

F = TypeVar("F", bound=Callable[..., Any])


@dataclasses.dataclass(frozen=True)
class Kind:
    """The dtypes that an input slot accepts."""

    name: str
    accepts: Callable[[DType], bool]


Array: TypeAlias = jax.Array
Float: TypeAlias = Annotated[Array, Kind("floating-point", is_floating)]
Complex: TypeAlias = Annotated[Array, Kind("complex", is_complex)]
Inexact: TypeAlias = Annotated[Array, Kind("floating-point or complex", is_inexact)]
Flag: TypeAlias = Annotated[Array, Kind("bool", lambda t: t == "bool")]
Index: TypeAlias = Annotated[Array, Kind("int32 or int64", lambda t: t in ("int32", "int64"))]
Number: TypeAlias = Annotated[Array, Kind("numeric", lambda t: t != "bool")]
RaggedFloat: TypeAlias = Annotated[Ragged, Kind("floating-point", is_floating)]

Values: TypeAlias = dict[str, Array]
Gradient: TypeAlias = Callable[[Operator, Values, Values, Values], Values]
"""From an op, its inputs, its outputs and their cotangents, to the cotangents of its inputs."""

GRADIENTS = "gradients"
"""The one op without a function: the interpreter differentiates the ops before it."""

GRADIENT_ATTRIBUTES: dict[str, Callable[[Operator], Gradient | None]] = {}
"""Attributes by which any op may ask for another gradient, each with the function that finds it."""

RANDOM_KEY = "rng"
"""A lowering with a keyword parameter of this name is handed a fresh JAX key."""

VERSION = "paddle_version"
"""The attribute that asks for what an op meant in a release of Paddle other than 2.6."""

Version: TypeAlias = Literal["1.8", "2.0", "2.6", "3.3"]


@dataclasses.dataclass(frozen=True)
class Input:
    slot: str
    default: Any
    many: bool
    kind: Kind | None
    takes_ragged: bool  # If not, the op is applied to the rows of a ragged input.
    takes_dense: bool

    @property
    def optional(self) -> bool:
        return self.default is not inspect.Parameter.empty


@dataclasses.dataclass(frozen=True, eq=False)
class Dialect:
    """The ops of one framework, and what they have in common."""

    title: str
    prefix: str = ""  # Starts the type of each op.
    inputs: Sequence[str] | None = ()  # The usual slots. None names them after the parameters.
    outputs: Sequence[str] = ()
    ignores: Sequence[str] = ()  # Attributes that any of its ops accepts, to no effect.
    scratch: Collection[str] = ()  # Output slots that are left out unless something reads them.

    def op(
        self,
        *names: str,
        inputs: Sequence[str] | None = None,
        outputs: Sequence[str] | None = None,
        ignores: Iterable[str] = (),
        replace: bool = False,
        **traits: Any,
    ) -> Callable[[F], F]:
        """Defines an op, under each of `names`, by a JAX function. `traits` are OpDef's fields."""

        def register(function: F) -> F:
            slots = self.inputs if inputs is None else inputs
            if slots is None:
                slots = [p.name for p in _parameters(function) if p.kind is not p.KEYWORD_ONLY]
            for op_type in (self.prefix + name for name in names):
                if op_type == GRADIENTS or (op_type in _OPS and not replace):
                    raise InvalidValueError(
                        f"op {op_type!r} exists; pass replace=True to redefine it"
                    )
                fields = _read(op_type, function, slots) | traits
                fields["outputs"] = tuple(outputs or self.outputs)
                _define(OpDef(op_type, self, ignores={*self.ignores, *ignores}, **fields))
            return function

        return register


@dataclasses.dataclass(frozen=True, eq=False)
class OpDef:
    """All that the compiler knows of an op. No pass knows an op by its name, or by its file."""

    type: str
    dialect: Dialect
    function: Callable[..., Any]
    inputs: tuple[Input, ...]
    outputs: tuple[str, ...]
    attrs: Mapping[str, inspect.Parameter]
    ignores: Collection[str]
    is_random: bool
    gradient: Gradient | None = None  # Replaces the one that JAX would derive.
    on_host: bool = False  # Its function runs in NumPy, between two stages.
    calls_users_code: bool = False  # Its code may depend on anything, so is not cached on disk.
    convolves: bool = False  # A program with such an op gets the CPU's passes for images.
    only_writes_arrays: bool = False  # It passes on a tensor array, and learns nothing from it.
    takes_joined: bool = False  # It takes a tensor array in the form `Joined` too.
    fills: bool = False  # It may return `filled` or `drawn`, for which no shape is compiled.
    lookup: Lookup | None = None  # If it reads rows of a table, whose gradient can be sparse.
    on_rows: OnRows | None = None  # If it can work on just the rows of a sparse gradient.
    versions: Mapping[Any, "OpDef"] = dataclasses.field(default_factory=dict)  # Those that differ.

    def named(self, op: Operator) -> Operator:
        """The op with just this definition's slots, among which positional variables are shared."""
        if POSITIONAL not in op.inputs and POSITIONAL not in op.outputs and AFTER not in op.inputs:
            return op
        inputs = {slot: names for slot, names in op.inputs.items() if slot != AFTER}
        slots = [spec.slot for spec in self.inputs]
        several = next((spec.slot for spec in self.inputs if spec.many), None)
        inputs |= _share("input", inputs.pop(POSITIONAL, ()), slots, several)
        outputs = dict(op.outputs)
        outputs |= _share("output", outputs.pop(POSITIONAL, ()), self.outputs, self.outputs[-1])
        return dataclasses.replace(op, inputs=inputs, outputs=outputs)

    def bind(self, op: Operator) -> dict[str, Any]:
        """Checks `op` against this definition, and returns the function's keyword arguments."""
        bound: dict[str, Any] = {}
        for fault in self.faults(op, bound):
            raise fault
        return bound

    def faults(self, op: Operator, bound: dict[str, Any]) -> Iterator[Error]:
        """All that is wrong with the op's slots and attributes. Good attributes go in `bound`."""
        op = self.named(op)
        yield from _unknown_slots("input", op.inputs, [spec.slot for spec in self.inputs])
        yield from _unknown_slots("output", op.outputs, self.outputs)
        for spec in self.inputs:
            count = len(op.inputs.get(spec.slot, ()))
            if not count and not spec.optional:
                yield InvalidValueError(f"input {spec.slot} is required")
            if count > 1 and not spec.many:
                yield InvalidValueError(f"input {spec.slot} takes one variable, got {count}")
        if not op.output_arg_names:
            yield InvalidValueError(f"no output is given; the outputs are {list(self.outputs)}")

        for name, value in op.attrs.items():
            try:
                if name in self.attrs:
                    bound[name] = attributes.convert(value, self.attrs[name].annotation)
                elif name == VERSION:
                    attributes.convert(value, Version)
                elif not self._ignores(name, value):
                    hint = suggestion(name, self.attrs)
                    yield InvalidValueError(
                        f"unknown attribute {name!r}{hint}; the attributes are {list(self.attrs)}"
                    )
            except Error as error:
                yield type(error)(f"attribute {name}: {error}")
        for name, parameter in self.attrs.items():
            if name not in op.attrs and parameter.default is parameter.empty:
                yield InvalidValueError(f"attribute {name} is required")

    def gradient_for(self, op: Operator) -> Gradient | None:
        """The rule that replaces JAX's own gradient of `op`, if there is one."""
        asked = (find(op) for name, find in GRADIENT_ATTRIBUTES.items() if name in op.attrs)
        return self.gradient or next(asked, None)

    def _ignores(self, name: str, value: object) -> bool:
        is_known = name in self.ignores or name in GRADIENT_ATTRIBUTES
        return is_known or attributes.has_no_effect(name, value)


def _share(side: str, names: tuple[str, ...], slots: Sequence[str], several: str | None) -> Slots:
    """One name for each slot in turn, and any that are left over for the slot `several`."""
    extra, shared = max(len(names) - len(slots), 0), {}
    if extra and several is None:
        raise InvalidValueError(f"it takes up to {len(slots)} {side}s, got {len(names)}")
    for slot in slots[: len(names)]:
        count = 1 + extra * (slot == several)
        shared[slot], names = names[:count], names[count:]
    return shared


def _unknown_slots(side: str, given: Slots, known: Collection[str]) -> Iterator[Error]:
    for slot, names in given.items():
        if names and slot not in known:
            hint = suggestion(slot, known)
            yield InvalidValueError(f"unknown {side} {slot!r}{hint}; the {side}s are {list(known)}")


_OPS: dict[str, OpDef] = {}
revision = 0
"""Grows when an op or its gradient is replaced, so that compiled code can tell it is stale."""


def _define(definition: OpDef) -> None:
    global revision
    revision += definition.type in _OPS
    _OPS[definition.type] = definition


def register_version(op_type: str, *versions: Version) -> Callable[[F], F]:
    """Defines what an op means in `versions`, by a function with the op's slots and attributes.

    That may be the op's own function, which is then told the version in `paddle_version`.
    """

    def register(function: F) -> F:
        usual = _OPS[op_type]
        fields = _read(op_type, function, [spec.slot for spec in usual.inputs])
        every, is_told = dict(usual.versions), VERSION in inspect.signature(function).parameters
        for version in versions:
            if is_told:
                told = functools.partial(function, **{VERSION: version})
                fields["function"] = functools.update_wrapper(told, function)
            every[version] = dataclasses.replace(usual, **fields, versions={})
        _OPS[op_type] = dataclasses.replace(usual, versions=every)
        return function

    return register


def as_of(op: Operator, version: Version) -> Operator:
    """The op with its meaning in `version`, unless it already names one."""
    if op.type not in _OPS or version not in _OPS[op.type].versions:
        return op
    return dataclasses.replace(op, attrs={**op.attrs, VERSION: op.attrs.get(VERSION, version)})


def replace_gradient(op_type: str, gradient: Gradient) -> None:
    """Gives an op a user's gradient, in every version."""
    usual = definition(Operator(op_type, {}, {}, {}))
    changed = functools.partial(dataclasses.replace, gradient=gradient, calls_users_code=True)
    _define(changed(usual, versions={k: changed(other) for k, other in usual.versions.items()}))


def _read(op_type: str, function: Callable[..., Any], slots: Sequence[str]) -> dict[str, Any]:
    """The fields of a definition that a function's signature gives."""
    function = attributes.ungrouped(function)
    parameters = _parameters(function)
    positional, keywords = parameters[: len(slots)], parameters[len(slots) :]
    if len(positional) < len(slots) or any(p.kind is p.KEYWORD_ONLY for p in positional):
        raise InvalidTypeError(
            f"op {op_type!r}: its function needs a positional parameter for each of {list(slots)}"
        )
    attrs = {parameter.name: parameter for parameter in keywords if parameter.name != VERSION}
    is_random = attrs.pop(RANDOM_KEY, None) is not None
    inputs = tuple(map(_input, slots, positional))
    return {"function": function, "inputs": inputs, "attrs": attrs, "is_random": is_random}


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        signature = inspect.signature(function, eval_str=True)
    except NameError:  # A postponed annotation names something local, and stays unchecked.
        signature = inspect.signature(function)
    parameters = signature.parameters.values()
    return [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def _input(slot: str, parameter: inspect.Parameter) -> Input:
    parts = [parameter.annotation]
    for part in parts:  # Grows to hold every piece of the annotation.
        parts += typing.get_args(part)
    many = any((typing.get_origin(part) or part) in (list, Sequence) for part in parts)
    kind = next((part for part in parts if isinstance(part, Kind)), None)
    ragged, dense = (any(part is wanted for part in parts) for wanted in (Ragged, Array))
    return Input(slot, parameter.default, many, kind, ragged, dense or not ragged)


def registered() -> Mapping[str, OpDef]:
    return _OPS


def require_registered(ops: Iterable[Operator]) -> None:
    """Raises one error that lists every op without a lowering."""
    missing: dict[str, Operator] = {}
    for op in with_nested(ops):
        if op.type not in _OPS and op.type != GRADIENTS:
            missing.setdefault(op.type, op)
    if missing:
        lines = [f"  {name}{_near_name(op)}{built_at(op)}" for name, op in missing.items()]
        heading = "unknown op:" if len(missing) == 1 else f"{len(missing)} unknown ops:"
        advice = "Define one in JAX with @opcompiler.register_op, or with register_numpy_op."
        raise UnsupportedOpError("\n".join([heading, *lines, advice]), missing)


def _near_name(op: Operator) -> str:
    """A file's op is no misspelling. Its origin is plain text, and a line of code's is more."""
    is_saved = op.origin and type(op.origin) is str
    return "" if is_saved else suggestion(op.type, _OPS)


def definition(op: Operator) -> OpDef:
    if op.type == GRADIENTS:
        raise InvalidValueError(f"a {GRADIENTS} op is made by opcompiler.gradients")
    if op.bodies or op.type not in _OPS:
        require_registered([op])
    usual = _OPS[op.type]
    return usual.versions.get(op.attrs.get(VERSION), usual)


def definitions(ops: Iterable[Operator]) -> Iterator[OpDef]:
    """Those of the ops and of the ops in their bodies. A gradient op has none."""
    return (definition(op) for op in with_nested(ops) if op.type != GRADIENTS)


def runs_on_host(op: Operator) -> bool:
    return any(x.on_host for x in definitions([op]))


def draws_random_numbers(op: Operator) -> bool:
    if op.bodies:
        return any(draws_random_numbers(x) for body in op.bodies.values() for x in body.ops)
    return op.type != GRADIENTS and definition(op).is_random and not in_test_mode(op)


def in_test_mode(op: Operator) -> bool:
    """Paddle sets `is_test` on many ops. It means nothing to one that has no such mode."""
    known = _OPS.get(op.type)
    return bool(op.attrs.get("is_test")) and (known is None or "is_test" in known.attrs)
