"""Reads a Caffe2 net, `predict_net.pb`, with its weights in `init_net.pb`."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opcompiler.ir.errors import Error
from opcompiler.ir.program import POSITIONAL, Attribute, Operator, as_attribute
from opcompiler.lowering import registry

PREFIX = "caffe2."
_PLACEMENT = {"engine", "device_option", "name"}


def complete(
    op: Operator, inputs: Sequence[str], outputs: Sequence[str], args: Mapping[str, Any]
) -> Operator:
    """Gives an op its blobs and Caffe2's arguments, less those that say where and how it runs."""
    attrs: dict[str, Attribute] = {}
    for name, value in args.items():
        if value is not None and name not in _PLACEMENT:
            try:
                attrs[name] = as_attribute(_plain(value))
            except Error as error:
                raise type(error)(f"argument {name}: {error}") from None
    definition = registry.registered().get(op.type)
    if definition is not None and "num_outputs" in definition.attrs:
        attrs["num_outputs"] = len(outputs)
    read, written = (
        {POSITIONAL: tuple(map(str, side))} if side else {} for side in (inputs, outputs)
    )
    return dataclasses.replace(op, inputs=read, outputs=written, attrs=attrs)


def _plain(value: object) -> object:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, str):  # Perhaps a blob reference.
        return str(value)
    return value.ravel() if isinstance(value, np.ndarray) and value.ndim > 1 else value
