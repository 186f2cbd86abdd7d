"""One function defines an op: its slots, attributes and defaults are read off its signature."""

import dataclasses
import functools
import inspect
import typing
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

import jax

from opcompiler.ir.dtypes import DType, is_floating
from opcompiler.ir.errors import (
    Error,
    InvalidTypeError,
    InvalidValueError,
    UnsupportedOpError,
    suggestion,
)
from opcompiler.ir.program import AFTER, POSITIONAL, Operator, Slots, with_nested
from opcompiler.lowering import attributes
from opcompiler.lowering.ragged import Ragged

F = TypeVar("F", bound=Callable[..., Any])


@dataclasses.dataclass(frozen=True)
class Kind:
    """The dtypes that an input slot accepts."""

    name: str
    accepts: Callable[[DType], bool]


Array: TypeAlias = jax.Array
Float: TypeAlias = Annotated[Array, Kind("floating-point", is_floating)]
Flag: TypeAlias = Annotated[Array, Kind("bool", lambda t: t == "bool")]
Index: TypeAlias = Annotated[Array, Kind("int32 or int64", lambda t: t in ("int32", "int64"))]
Number: TypeAlias = Annotated[Array, Kind("numeric", lambda t: t != "bool")]
RaggedFloat: TypeAlias = Annotated[Ragged, Kind("floating-point", is_floating)]

Values: TypeAlias = dict[str, Array]
Gradient: TypeAlias = Callable[[Operator, Values, Values, Values], Values]
"""From an op, its inputs, its outputs and their cotangents, to the cotangents of its inputs."""

GRADIENTS = "gradients"
"""The one op without a function: the interpreter differentiates the ops before it."""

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
    takes_ragged: bool  # If not, `rowwise` applies the op to a ragged input's rows.
    takes_dense: bool

    @property
    def optional(self) -> bool:
        return self.default is not inspect.Parameter.empty


@dataclasses.dataclass(frozen=True, eq=False)
class OpDef:
    type: str
    function: Callable[..., Any]
    inputs: tuple[Input, ...]
    outputs: tuple[str, ...]
    attrs: Mapping[str, inspect.Parameter]
    ignores: frozenset[str]
    is_random: bool
    gradient: Gradient | None = None  # Replaces the one that JAX would derive.
    on_host: bool = False
    calls_users_code: bool = False  # True of a built-in op that is handed a user's function.
    keeps_sparse: Callable[[Mapping[str, Any]], bool] = lambda attrs: False  # See `sparse.apply`.
    versions: Mapping[Any, "OpDef"] = dataclasses.field(default_factory=dict)  # That differ.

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

    def accepts(self, name: str, value: object) -> bool:
        """Whether the op may have an attribute that its function does not take."""
        return name in self.ignores or name == VERSION or attributes.has_no_effect(name, value)

    def bind(self, op: Operator) -> dict[str, Any]:
        """Checks `op` against this definition, and returns the function's keyword arguments."""
        op = self.named(op)
        _check_slots("input", op.inputs, [spec.slot for spec in self.inputs])
        _check_slots("output", op.outputs, self.outputs)
        for spec in self.inputs:
            count = len(op.inputs.get(spec.slot, ()))
            if not count and not spec.optional:
                raise InvalidValueError(f"input {spec.slot} is required")
            if count > 1 and not spec.many:
                raise InvalidValueError(f"input {spec.slot} takes one variable, got {count}")
        if not op.output_arg_names:
            raise InvalidValueError(f"no output is given; the outputs are {list(self.outputs)}")

        bound = {}
        for name, value in op.attrs.items():
            if name in self.attrs:
                bound[name] = _converted(name, value, self.attrs[name].annotation)
            elif name == VERSION:
                _converted(name, value, Version)
            elif not self.accepts(name, value):
                hint = suggestion(name, self.attrs)
                raise InvalidValueError(
                    f"unknown attribute {name!r}{hint}; the attributes are {list(self.attrs)}"
                )
        for name, parameter in self.attrs.items():
            if name not in bound and parameter.default is parameter.empty:
                raise InvalidValueError(f"attribute {name} is required")
        return bound


def _converted(name: str, value: object, annotation: Any) -> object:
    try:
        return attributes.convert(value, annotation)
    except Error as error:
        raise type(error)(f"attribute {name}: {error}") from None


def _share(side: str, names: tuple[str, ...], slots: Sequence[str], several: str | None) -> Slots:
    """One name for each slot in turn, and any that are left over for the slot `several`."""
    extra, shared = max(len(names) - len(slots), 0), {}
    if extra and several is None:
        raise InvalidValueError(f"it takes up to {len(slots)} {side}s, got {len(names)}")
    for slot in slots[: len(names)]:
        count = 1 + extra * (slot == several)
        shared[slot], names = names[:count], names[count:]
    return shared


def _check_slots(side: str, given: Slots, known: Collection[str]) -> None:
    for slot, names in given.items():
        if names and slot not in known:
            hint = suggestion(slot, known)
            raise InvalidValueError(f"unknown {side} {slot!r}{hint}; the {side}s are {list(known)}")


_OPS: dict[str, OpDef] = {}
_BUILT_IN: set[OpDef] = set()
revision = 0
"""Grows when an op or its gradient is replaced, so that compiled code can tell it is stale."""


def register_op(
    type: str,
    *,
    inputs: Sequence[str] = (),
    outputs: Sequence[str],
    ignores: Iterable[str] = (),
    replace: bool = False,
) -> Callable[[F], F]:
    """Defines an op by a JAX function.

    The function takes an argument for each of `inputs`, in order, and returns a result for each of
    `outputs`. An input with a default is optional, and one annotated as a list takes several
    variables. The remaining parameters are the op's attributes. `ignores` names attributes that
    are accepted and have no effect. A name that is taken is an error, unless `replace` is set.
    """
    if isinstance(inputs, str) or isinstance(outputs, str) or not outputs:
        raise InvalidTypeError(f"op {type!r}: inputs and outputs are lists of slot names")

    def register(function: F) -> F:
        global revision
        if type == GRADIENTS or (type in _OPS and not replace):
            raise InvalidValueError(f"op {type!r} exists; pass replace=True to redefine it")
        fields = _read(type, function, inputs)
        revision += type in _OPS
        _OPS[type] = OpDef(type, **fields, outputs=tuple(outputs), ignores=frozenset(ignores))
        return function

    return register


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


def amend(op_type: str, **fields: Any) -> None:
    """Changes part of an op's definition, in every version."""
    global revision
    usual = definition(Operator(op_type, {}, {}, {}))
    versions = {k: dataclasses.replace(other, **fields) for k, other in usual.versions.items()}
    _OPS[op_type] = dataclasses.replace(usual, **fields, versions=versions)
    revision += 1


def seal() -> None:
    """Takes the definitions so far to be the compiler's own."""
    _BUILT_IN.update(x for usual in _OPS.values() for x in (usual, *usual.versions.values()))


def is_built_in(op: Operator) -> bool:
    return op.type == GRADIENTS or definition(op) in _BUILT_IN


def calls_users_code(op: Operator) -> bool:
    return not is_built_in(op) or (op.type != GRADIENTS and definition(op).calls_users_code)


def _read(op_type: str, function: Callable[..., Any], slots: Sequence[str]) -> dict[str, Any]:
    """The fields of a definition that a function's signature gives."""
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
        lines = [
            f"  {name}{suggestion(name, _OPS)}" + f", built at {op.origin}" * bool(op.origin)
            for name, op in missing.items()
        ]
        heading = "unknown op:" if len(missing) == 1 else f"{len(missing)} unknown ops:"
        advice = "Define one in JAX with @opcompiler.register_op, or with register_numpy_op."
        raise UnsupportedOpError("\n".join([heading, *lines, advice]), missing)


def definition(op: Operator) -> OpDef:
    if op.type == GRADIENTS:
        raise InvalidValueError(f"a {GRADIENTS} op is made by opcompiler.gradients")
    require_registered([op])
    usual = _OPS[op.type]
    return usual.versions.get(op.attrs.get(VERSION), usual)
