"""The text of what XLA is given, of what it makes of it, and of Triton kernels."""

import re
import textwrap
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import jax

from opcompiler.lowering.backends import cards
from opcompiler.lowering.backends.triton.choosing import Record
from opcompiler.lowering.backends.triton.generator import HEADER
from opcompiler.lowering.core.jax_versions import embedded_constants
from opcompiler.lowering.runtime import inspection
from opcompiler.lowering.runtime.boundary import entry_point
from opcompiler.lowering.runtime.feeds import Feed
from opcompiler.lowering.runtime.inspection import Traced, platform_of, types_of
from opcompiler.lowering.runtime.runner import Runner
from opcompiler.lowering.runtime.stage import Stages
from opcompiler.lowering.runtime.state import State
from opcompiler.lowering.runtime.text import reports, sources, stable
from opcompiler.lowering.runtime.text.listing import Line, Listing, lines_of
from opcompiler.lowering.tracing import jaxprs

Stage: TypeAlias = Literal["stablehlo", "hlo", "optimized", "triton"]

_LOCATION = re.compile(r"^(#loc\d*) = loc\((\"[^\"\n]*\")?.*\n?", re.MULTILINE)
# A parameter's location may have references nested in it, as in loc("x"(callsite(#loc1 at #loc2))).
_USE = re.compile(r'\bloc\(("[^"\n]*")?((?:[^()\n]|\((?:[^()\n]|\([^()\n]*\))*\))*)\)')
_STACK_TABLES = re.compile(r"^FileNames\n.*?^StackFrames\n.*?\n\n+", re.MULTILINE | re.DOTALL)


def text(
    runner: Runner, feed: Feed, state: State, form: Stage, platform: str | None, *, is_stable: bool
) -> str:
    """That of a whole run."""
    if form == "triton":
        source = triton_text(runner, feed, state)
        return _joined(sources.of_triton(source)) if is_stable else source
    record: Record = []
    has_summary = form == "optimized" and cards.stood_for(runner.options.device)
    recorder = Stages(runner.plan, runner.options, record) if has_summary else None
    stages = inspection.trace(runner, feed, state, stages=recorder)
    if is_stable:
        texts = [_joined(listing(stages, form, platform))]
    else:
        texts = [module(stage, form, platform) for stage in stages]
    if has_summary:
        texts.append(reports.for_target(stages, record))
    return "\n".join(texts)


def _joined(lines: Listing) -> str:
    return "".join(f"{line}\n" for line in lines_of(lines))


def triton_text(runner: Runner, feed: Feed, state: State) -> str:
    """A list of the kernels that a run has for a GPU as comments, and then the source of each."""
    options = runner.options.for_platform("gpu")
    if not cards.stood_for(options.device):  # Nothing is built, so Triton need not be there.
        options = options._replace(kernels="xla")
    record = inspection.choices(runner, feed, state, options)
    shown = [reports.shown(decision, options.device) for decision in record]
    lines = []
    for (choice, *_), (_, about) in zip(record, shown, strict=True):
        text = f"{choice.kernel}: {about}"
        if choice.ops:
            text += f"; for {', '.join(choice.ops)}"
        lines += textwrap.wrap(text, 100, initial_indent="# ", subsequent_indent="#     ")
    bodies = dict.fromkeys(kernel.functions for kernel, _ in shown if kernel)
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
    types = types_of(stage.arguments[1:])
    platforms = (platform or platform_of(stage.stages.options.device),)
    with embedded_constants():
        lowered = jax.jit(program).trace(*types).lower(lowering_platforms=platforms)
    source: str = lowered.as_text(form, debug_info=True)
    return _with_inline_names(source) if form == "stablehlo" else without_stacks(source)


def listing(stages: Sequence[Traced], form: Stage, platform: str | None = None) -> Listing:
    """The stages of a run with stable names, and without locations."""
    lines: list[Line] = []
    for stage in stages:
        lines += [*([Line([""])] if lines else []), *stable.listing(module(stage, form, platform))]
    return lines


def _with_inline_names(source: str) -> str:
    """Puts each instruction's name on its own line, in place of a reference into a table."""
    names = {key: name or "unknown" for key, name in _LOCATION.findall(source)}

    def inline(match: re.Match[str]) -> str:
        return (
            f"loc({match[1] or names.get(match[2], 'unknown')})" if "#loc" in match[2] else match[0]
        )

    return _USE.sub(inline, _LOCATION.sub("", source)).rstrip() + "\n"


def without_stacks(source: str) -> str:
    """Drops the Python stacks, which lead into the compiler and not into the user's program."""
    return re.sub(r" ?stack_frame_id=\d+", "", _STACK_TABLES.sub("", source)).rstrip() + "\n"
