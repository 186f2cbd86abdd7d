"""Finds the text of the lines that ops name as their origins."""

import linecache
import os
import re
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

_PLACE = re.compile(r"(.+):(\d{1,9})")


class Place(NamedTuple):
    file: str  # Without its folder.
    line: int


def places(origin: str) -> list[Place]:
    """The line that built an op, and the line that called that one."""
    matches = map(_PLACE.fullmatch, origin.split(", called from "))
    return [Place(match[1], int(match[2])) for match in matches if match]


class Sources:
    """Looks among the given files, or else among the code and notebook cells that Python has run.

    An origin holds no folder. Of several files with its name, the one that mentions this package
    is meant. If that does not settle it, there is no text rather than the wrong one.
    """

    def __init__(self, files: Iterable[Path] | None = None) -> None:
        self._paths: dict[str, set[str]] = {}
        self._lines: dict[str, list[str]] = {}
        for path in _loaded() if files is None else map(str, files):
            self._paths.setdefault(os.path.basename(path), set()).add(path)

    def lines(self, file: str) -> list[str]:
        if file not in self._lines:
            texts = {tuple(linecache.getlines(path)) for path in self._paths.get(file, ())} - {()}
            if len(texts) > 1:
                texts = {text for text in texts if any("opcompiler" in line for line in text)}
            self._lines[file] = [line.rstrip() for line in texts.pop()] if len(texts) == 1 else []
        return self._lines[file]

    def text(self, origin: str) -> str:
        """The first line in an origin, or nothing."""
        for file, line in places(origin)[:1]:
            return "".join(self.lines(file)[line - 1 : line]).strip()
        return ""


def _loaded() -> set[str]:
    """The files of the code that has run, but for this package's."""
    files = {frame.f_code.co_filename for frame, _ in traceback.walk_stack(None)}
    files.update(linecache.cache)
    for name, module in list(sys.modules.items()):
        if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str):
            (files.discard if name.partition(".")[0] == "opcompiler" else files.add)(file)
    return files
