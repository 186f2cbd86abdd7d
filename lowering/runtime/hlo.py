"""The text of what XLA is given, of what it makes of it, and of Triton kernels."""

import re
import textwrap
from typing import Any, Literal, TypeAlias

import jax

from opcompiler.lowering.backends.triton.choosing import Record
from opcompiler.lowering.backends.triton.generator import HEADER
from opcompiler.lowering.runtime import reports
from opcompiler.lowering.runtime.boundary import entry_point
from opcompiler.lowering.runtime.inspection import Traced, platform_of, types_of
from opcompiler.lowering.tracing import jaxprs

Stage: TypeAlias = Literal["stablehlo", "hlo", "optimized", "triton"]

_LOCATION = re.compile(r"^(#loc\d*) = loc\((\"[^\"\n]*\")?.*\n?", re.MULTILINE)
_STACK_TABLES = re.compile(r"^FileNames\n.*?^StackFrames\n.*?\n\n+", re.MULTILINE | re.DOTALL)


def triton_text(record: Record, device: Any) -> str:
    """A list of the kernels as comments, and then the source of each."""
    shown = [reports.shown(decision, device) for decision in record]
    lines = []
    for (choice, *_), (_, about) in zip(record, shown, strict=True):
        text = f"{choice.kernel}: {about}"
        if choice.ops:
            text += f"; for {', '.join(choice.ops)}"
        lines += textwrap.wrap(text, 100, initial_indent="# ", subsequent_indent="#     ")
    sources = dict.fromkeys(kernel.source for kernel, _ in shown if kernel)
    bodies = [source[source.index("@triton.jit") :] for source in sources]
    heading = "\n".join(lines or ["# No part of this program has a Triton kernel."]) + "\n"
    return "\n\n".join([f"{heading}\n{HEADER}", *bodies]) if bodies else heading


@entry_point
def module(stage: Traced, form: Stage, platform: str | None = None) -> str:
    """The text of one stage of a run. Before it is optimized, it can be for any `platform`."""
    if form == "optimized":
        return without_stacks(stage.compiled.as_text())

    # jax.numpy wraps much of its work in functions that many ops share. Laid flat, each
    # instruction belongs to one op.
    def program(values: Any, carried: Any) -> list[Any]:
        return jaxprs.evaluate(stage.traced.jaxpr, jax.tree.leaves((values, carried)))

    # An argument that is on a device would bring in a mesh, which other compilers refuse.
    traced = jax.jit(program).trace(*types_of(stage.arguments[1:]))
    platform = platform or platform_of(stage.stages.options.device)
    source: str = traced.lower(lowering_platforms=(platform,)).as_text(form, debug_info=True)
    return _with_inline_names(source) if form == "stablehlo" else without_stacks(source)


def _with_inline_names(source: str) -> str:
    """Puts each instruction's name on its own line, in place of a reference into a table."""
    names = {key: name or "unknown" for key, name in _LOCATION.findall(source)}
    body = _LOCATION.sub("", source)
    return re.sub(r"(?<=loc\()#loc\d*", lambda match: names[match[0]], body).rstrip() + "\n"


def without_stacks(source: str) -> str:
    """Drops the Python stacks, which lead into the compiler and not into the user's program."""
    return re.sub(r" ?stack_frame_id=\d+", "", _STACK_TABLES.sub("", source)).rstrip() + "\n"
