"""Paddle 1's helpers for code that also ran on Python 2."""

from typing import Any

from opcompiler.fluid._modules import explaining

__all__ = ["get_exception_message", "to_bytes", "to_text"]
__getattr__ = explaining(__name__)


def to_text(obj: Any, encoding: str = "utf-8") -> Any:
    """Bytes as text, also inside a list or a set. Anything else is left as it is."""
    if isinstance(obj, list | set):
        return type(obj)(to_text(item, encoding) for item in obj)
    return obj.decode(encoding) if isinstance(obj, bytes) else obj


def to_bytes(obj: Any, encoding: str = "utf-8") -> Any:
    """The reverse of `to_text`."""
    if isinstance(obj, list | set):
        return type(obj)(to_bytes(item, encoding) for item in obj)
    return obj.encode(encoding) if isinstance(obj, str) else obj


def get_exception_message(exc: BaseException) -> str:
    """The exception as text."""
    return str(exc)
