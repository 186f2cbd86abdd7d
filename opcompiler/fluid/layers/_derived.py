"""Makes a layer from a row of the table, and from what the registry knows of its op.

A row is a signature, then what cannot be told from it:

    name(arguments): op_type target=argument target=literal -> Result Result

The op has the layer's name unless one is given, and the result is its first output. An argument
goes to the slot or attribute of its name, in any case and without underscores; failing that, the
first one goes to the first slot. One with both a slot and an attribute goes where its value fits.
`name` names the results, `act` is applied to the result, and `out` or `cond` receives it.
"""

import ast
import inspect
import re
from collections.abc import Iterator, Sequence
from typing import Any

from opcompiler import layers
from opcompiler.building import arguments
from opcompiler.building.layer_helper import LayerHelper
from opcompiler.building.variable import Variable
from opcompiler.fluid.layers._building import Layer
from opcompiler.ir.dtypes import FREE
from opcompiler.ir.errors import InvalidTypeError
from opcompiler.layers._base import append
from opcompiler.lowering.core import registry

_ROW = re.compile(r"(\w+)(\(.*\))(?:: ([a-z]\w*(?![\w=]))?(.*?)(?:-> (.*))?)?")
_NOT_FOR_THE_OP = ("name", "act", "out", "cond")


def derive(table: str) -> Iterator[tuple[str, Layer]]:
    """The layers in `table`, where an indented line goes on from the one before."""
    for row in re.sub(r"\n +", " ", table).splitlines():
        if match := _ROW.fullmatch(row):
            name, parameters, op_type, pairs, results = match.groups("")
            if definition := registry.registered().get(op_type or name):
                given = dict(pair.split("=") for pair in pairs.split())
                yield name, _layer(name, _signature(parameters), definition, given, results.split())


def _signature(text: str) -> inspect.Signature:
    call: Any = ast.parse(f"layer{text}", mode="eval").body
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    required = [inspect.Parameter(node.id, kind) for node in call.args]
    optional = [
        inspect.Parameter(node.arg, kind, default=ast.literal_eval(node.value))
        for node in call.keywords
    ]
    return inspect.Signature(required + optional)


def _targets(
    parameters: Sequence[str], definition: registry.OpDef, given: dict[str, str]
) -> dict[str, list[str]]:
    """For each argument, the slots and attributes that it may go to."""
    slots = [spec.slot for spec in definition.inputs]
    free = [target for target in (*slots, *definition.attrs) if target not in given]
    targets = {}
    for name in parameters:
        spelling = name.replace("_", "").lower()
        alike = [target for target in free if target.replace("_", "").lower() == spelling]
        found = alike + [target for target, source in given.items() if source == name]
        targets[name] = found or (slots[:1] if name == parameters[0] else []) or [name]
    return targets


def _layer(
    name: str,
    signature: inspect.Signature,
    definition: registry.OpDef,
    given: dict[str, str],
    results: Sequence[str],
) -> Layer:
    parameters = [x for x in signature.parameters if x not in _NOT_FOR_THE_OP]
    targets = _targets(parameters, definition, given)
    fixed = {k: ast.literal_eval(source) for k, source in given.items() if source not in targets}
    takes_many = {spec.slot: spec.many for spec in definition.inputs}

    def layer(*args: Any, **kwargs: Any) -> Any:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            arguments.refuse(f"{name}{signature}: {error}", InvalidTypeError)
        bound.apply_defaults()
        values, inputs, attrs = bound.arguments, {}, dict(fixed)
        for parameter, places in targets.items():
            slots = {takes_many[place]: place for place in places if place in takes_many}
            attr = next((place for place in places if place not in takes_many), None)
            value = values[parameter]
            if attr is None or (slots and isinstance(value, Variable)):
                inputs[slots[min(slots)]] = value
            elif True in slots and _holds_variables(value):
                inputs[slots[True]] = [as_size(size) for size in value]
                attrs[attr] = [FREE if isinstance(size, Variable) else size for size in value]
            else:
                attrs[attr] = value
        helper = LayerHelper(name, name=values.get("name"), act=values.get("act"))
        written = {definition.outputs[0]: values.get("out", values.get("cond"))}
        result = append(helper, definition.type, inputs, attrs, results, **written)
        return helper.append_activation(result)

    layer.__name__ = layer.__qualname__ = name
    layer.__doc__ = f"Appends the op `{definition.type}`. {inspect.getdoc(definition.function)}"
    vars(layer)["__signature__"] = signature
    return layer


def _holds_variables(value: object) -> bool:
    return isinstance(value, list | tuple) and any(isinstance(x, Variable) for x in value)


def as_size(size: int | Variable) -> Variable:
    return size if isinstance(size, Variable) else layers.fill_constant([1], "int32", size)
