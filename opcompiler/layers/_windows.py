"""The sizes, strides and padding of the layers that slide a window."""

import numbers
from collections.abc import Sequence
from typing import Any, TypeAlias

from opcompiler.building import arguments
from opcompiler.building.variable import Variable
from opcompiler.layers._base import op

Ints: TypeAlias = int | Sequence[int]
Padding: TypeAlias = Ints | str | Sequence[Sequence[int]]


def per_axis(value: Any, rank: int, name: str) -> list[int]:
    """One number for each spatial axis, from a list of them or from one for all."""
    values = list(value) if isinstance(value, list | tuple) else [value] * rank
    if len(values) != rank or not all(isinstance(n, numbers.Integral) for n in values):
        arguments.refuse(f"{name} is {value!r}, expected a whole number or {rank} of them")
    return values


def padding_attrs(padding: Any, rank: int, layout: str) -> dict[str, Any]:
    """From "SAME" or "VALID", a number for each axis or each side, or a pair for every axis."""
    if isinstance(padding, str):
        algorithm = arguments.choice(padding.upper(), "padding", ["SAME", "VALID"])
        return {"padding_algorithm": algorithm, "paddings": [0] * rank}
    if not isinstance(padding, list | tuple) or len(padding) == rank:
        return {"paddings": per_axis(padding, rank, "padding")}
    if len(padding) == rank + 2 and all(isinstance(pair, list | tuple) for pair in padding):
        batch, *pairs = padding
        if any(batch) or any(pairs.pop(0 if layout[1] == "C" else -1)):
            arguments.refuse(f"padding is {padding}, expected none on the batch and channel axes")
        padding = [size for pair in pairs for size in pair]
    return {"paddings": per_axis(padding, 2 * rank, "padding")}


def pool(op_type: str, rank: int, given: dict[str, Any]) -> Variable:
    """Appends the pooling that a layer's arguments describe."""
    if given["pool_size"] == -1 and not given["global_pooling"]:
        arguments.refuse(f"{op_type} needs pool_size or global_pooling")
    pooled: Variable = op(
        op_type,
        {"X": given["input"]},
        given["name"],
        pooling_type=given["pool_type"],
        ksize=[1] * rank if given["global_pooling"] else per_axis(given["pool_size"], rank, "size"),
        strides=per_axis(given["pool_stride"], rank, "pool_stride"),
        **padding_attrs(given["pool_padding"], rank, given["data_format"]),
        **{key: given[key] for key in ("global_pooling", "ceil_mode", "exclusive", "data_format")},
    )
    return pooled
