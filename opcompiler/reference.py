"""Describes the registered ops in words, from their definitions."""

import inspect
import typing
from typing import Any

import numpy as np

from opcompiler.lowering.registry import Input, OpDef


def summary(definition: OpDef) -> str:
    """The first paragraph of the op's docstring, on one line."""
    return " ".join((inspect.getdoc(definition.function) or "").split("\n\n")[0].split())


def describe(definition: OpDef) -> str:
    lines = [
        definition.type,
        "",
        inspect.getdoc(definition.function) or "",
        "",
        f"Inputs:     {', '.join(map(_slot, definition.inputs)) or 'none'}",
        f"Outputs:    {', '.join(definition.outputs)}",
        f"Attributes: {'' if definition.attrs else 'none'}".rstrip(),
        *(f"  {_attribute(parameter)}" for parameter in definition.attrs.values()),
    ]
    if definition.ignores:
        lines.append(f"No effect:  {', '.join(sorted(definition.ignores))}")
    return "\n".join(lines)


def _slot(spec: Input) -> str:
    notes = ["a list"] * spec.many + ["optional"] * spec.optional
    notes += [spec.kind.name] if spec.kind else []
    return f"{spec.slot} ({', '.join(notes)})" if notes else spec.slot


def _attribute(parameter: inspect.Parameter) -> str:
    default: Any = parameter.default
    default = list(default) if isinstance(default, tuple) else default
    default = default.name if isinstance(default, np.dtype) else default
    text = parameter.name + (" (required)" if default is parameter.empty else f" = {default!r}")
    if typing.get_origin(parameter.annotation) is typing.Literal:
        text += f", one of {list(typing.get_args(parameter.annotation))}"
    return text
