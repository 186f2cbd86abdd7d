"""Finds the line of the user's code that is building a program."""

import functools
import linecache
import os
import sys
import sysconfig
from collections.abc import Sequence
from types import CodeType, FrameType
from typing import NamedTuple

_LIBRARIES = ("<frozen ", *{sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})

CALLED_FROM = ", called from "


class Place(NamedTuple):
    file: str  # Without its folder, or a notebook cell such as `In[3]`.
    line: int
    text: Sequence[str]  # All the lines of the file.


class Origin(str):
    """Names some lines, as `net.py:8, called from main.py:3`, and holds their files' text.

    Only the names are saved, so an origin that is read from a file is a plain string.
    """

    places: Sequence[Place] = ()

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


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
        places = [_place(frame)]
    else:
        places = [_place(frame), _place(caller)]
    origin = Origin(CALLED_FROM.join(f"{x.file}:{x.line}" for x in places))
    origin.places = places
    return origin


def _is_ours(frame: FrameType) -> bool:
    module = str(frame.f_globals.get("__name__"))
    return module.startswith("opcompiler.") and not module.startswith("opcompiler.demo")


def _place(frame: FrameType) -> Place:
    path = frame.f_code.co_filename
    return Place(_cell(path) or os.path.basename(path), frame.f_lineno, _text(path, frame.f_code))


def _cell(path: str) -> str:
    """IPython's name for the cell that it ran under this made-up path, if there is one."""
    try:
        return str(sys.modules["IPython"].get_ipython().compile.format_code_name(path)[1])
    except (KeyError, AttributeError, TypeError):
        return ""


@functools.lru_cache(maxsize=1024)
def _text(path: str, code: CodeType) -> Sequence[str]:
    """The file as it was when `code` first built something. An edit counts once it is reloaded."""
    linecache.checkcache(path)
    return linecache.getlines(path)
