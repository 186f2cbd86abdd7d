"""Nested lists, tuples and dicts of Variables, as cells and decoders take them."""

from collections.abc import Callable, Sequence
from typing import Any

import jax

from opcompiler.building import arguments
from opcompiler.ir.errors import InvalidTypeError


def is_sequence(seq: object) -> bool:
    """Whether something is a list, a tuple or a dict, and so holds other values."""
    return isinstance(seq, list | tuple | dict)


def _flattened(nest: Any) -> tuple[list[Any], Any]:
    return jax.tree.flatten(nest, lambda x: not is_sequence(x))


def flatten(nest: Any) -> list[Any]:
    """The values in a structure. Those of a dict are in the order of their keys."""
    return _flattened(nest)[0]


def pack_sequence_as(structure: Any, flat_sequence: Sequence[Any]) -> Any:
    """The inverse of `flatten`."""
    leaves, tree = _flattened(structure)
    if len(leaves) != len(flat_sequence):
        arguments.refuse(f"the structure has {len(leaves)} values, got {len(flat_sequence)}")
    return jax.tree.unflatten(tree, flat_sequence)


def map_structure(func: Callable[..., Any], *structure: Any) -> Any:
    """`func` of the values at each position of some structures, in the form of the first."""
    entries = zip(*map(flatten, structure), strict=False)
    return pack_sequence_as(structure[0], [func(*values) for values in entries])


def assert_same_structure(nest1: Any, nest2: Any, check_types: bool = True) -> None:
    """Raises unless the two nest alike. Without `check_types`, a list may stand for a tuple."""

    def outline(x: Any) -> Any:
        members = [x[key] for key in sorted(x)] if isinstance(x, dict) else x
        return list(map(outline, members)) if is_sequence(x) else None

    trees = [_flattened(nest)[1] for nest in (nest1, nest2)]
    if outline(nest1) != outline(nest2):
        arguments.refuse(f"the structures differ: {trees[0]} and {trees[1]}")
    if check_types and trees[0] != trees[1]:
        arguments.refuse(f"the types differ: {trees[0]} and {trees[1]}", InvalidTypeError)


def convert_to_list(value: Any, n: int, name: str, dtype: type = int) -> list[Any]:
    """An argument that is one number or `n` of them, as a list."""
    values = list(value) if isinstance(value, list | tuple) else [value] * n
    if len(values) != n or not all(isinstance(x, dtype | int) for x in values):
        arguments.refuse(f"{name} is {value!r}, expected one {dtype.__name__} or {n} of them")
    return values
