"""Finds the line of the user's code that is building a program."""

import os
import sys
import sysconfig
from types import FrameType

_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def user_line() -> str:
    """The innermost line outside this package, and the user's line that called it, if any.

    The second matters because the first is often inside a layer function used in many places.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame and _is_ours(frame):
        frame = frame.f_back
    if frame is None:
        return ""
    caller = frame.f_back
    if caller is None or _is_ours(caller) or caller.f_code.co_filename.startswith(_LIBRARIES):
        return _place(frame)
    return f"{_place(frame)}, called from {_place(caller)}"


def _is_ours(frame: FrameType) -> bool:
    module = str(frame.f_globals.get("__name__"))
    return module.startswith("opcompiler.") and not module.startswith("opcompiler.demo")


def _place(frame: FrameType) -> str:
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
