"""Where an equation of a jaxpr comes from: an op of a program, and lines of the user's code."""

import contextlib
import dataclasses
import inspect
import linecache
import os
import re
import sys
import traceback
from collections.abc import Sequence
from types import CodeType
from typing import Any, NamedTuple

import jax
from jax.extend.core import JaxprEqn

from opcompiler.ir.program import Operator
from opcompiler.lowering.planning.passes import NOT_STORED
from opcompiler.lowering.tracing.hooks import Hook

# In a clone, the package's folders lie side by side.
_PACKAGES = ("jax", "opcompiler", "opcompiler.lowering")
_FOLDERS = [folder for name in _PACKAGES for folder in sys.modules[name].__path__]
_NOT_USERS = (*(os.path.join(folder, "") for folder in _FOLDERS), contextlib.__file__)
_MARK = re.compile(r"@op(\d+)")


class Frame(NamedTuple):
    code: CodeType
    instruction: int  # It tells apart the calls on one line.

    @property
    def line(self) -> int:
        return next((n for _, end, n in self.code.co_lines() if self.instruction < end and n), 0)

    def __str__(self) -> str:
        return f"{os.path.basename(self.code.co_filename)}:{self.line}"


class Site(NamedTuple):
    """The equations of one call in the user's code share a site, as do those of their gradient."""

    op: Operator | None = None  # The innermost.
    frames: tuple[Frame, ...] = ()  # Innermost first. A built-in op has none.

    def place(self, name: str) -> str:
        """As `sqrt at loss.py:8, called from loss.py:20`, for the primitive `name` in user code."""
        lines = list(dict.fromkeys(map(str, self.frames)))
        return f"{name} at {', called from '.join(lines[:2])}" if lines else name

    def describe(self, name: str) -> str:
        if self.op is None:
            return self.place(name)
        return f"{self.place(name)} in {describe(self.op)}" if self.frames else describe(self.op)

    @property
    def text(self) -> str:
        """The user's line, if its file is at hand."""
        if self.frames:
            return linecache.getline(self.frames[0].code.co_filename, self.frames[0].line).strip()
        places = getattr(self.op and self.op.origin, "places", ())
        return "".join(places[0].text[places[0].line - 1 :][:1]).strip() if places else ""


class Sites:
    """Reads the sites of a jaxpr that has just been traced. `ops` are those that `Marks` listed."""

    def __init__(self, ops: Sequence[Operator] = ()) -> None:
        self._ops = ops
        # A traceback goes on into the code that asked for the trace, which is still running.
        self._callers = {frame.f_code for frame, _ in traceback.walk_stack(inspect.currentframe())}

    def of(self, eqn: JaxprEqn, outer: Site) -> Site:
        """The site of an equation in a body that is called from `outer`."""
        marks = _MARK.findall(str(eqn.source_info.name_stack)) if self._ops else ()
        recorded: Any = eqn.source_info.traceback
        frames = map(Frame, *recorded.raw_frames()) if recorded else ()
        own = (x for x in frames if x.code not in self._callers and is_users(x.code.co_filename))
        return Site(self._ops[int(marks[-1])] if marks else outer.op, (*own, *outer.frames))


@dataclasses.dataclass(frozen=True)
class Marks(Hook):
    """Names each op's equations after its place in `ops`. Two bodies' ops can share a label."""

    ops: list[Operator] = dataclasses.field(default_factory=list)

    def around(self, op: Operator) -> contextlib.AbstractContextManager[Any]:
        self.ops.append(op)
        return jax.named_scope(f"@op{len(self.ops) - 1}")


def is_users(file: str | None) -> bool:
    """Whether a source file is neither JAX's nor ours."""
    return file is not None and not file.startswith(_NOT_USERS)


def describe(op: Operator) -> str:
    place = f", built at {op.origin}" if op.origin else ""
    name = min(op.output_arg_names, key=lambda name: name.endswith(NOT_STORED))
    return f"{op.type} (writing {name}{place})"
