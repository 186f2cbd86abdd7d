"""Python functions that ops refer to. An attribute is plain data, so it holds a handle."""

import secrets
from collections.abc import Callable
from typing import Any

from opcompiler.ir.errors import InvalidValueError

_functions: dict[str, Callable[..., Any]] = {}


def hold(function: Callable[..., Any]) -> str:
    """Returns a handle. No other process gives out the same one."""
    handle = secrets.token_hex(8)
    _functions[handle] = function
    return handle


def held(handle: str, otherwise: str) -> Callable[..., Any]:
    """The function, or the refusal `otherwise` if another process built the op."""
    if handle not in _functions:
        raise InvalidValueError(otherwise)
    return _functions[handle]
