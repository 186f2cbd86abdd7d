"""The text of what XLA is given, and of what it makes of it."""

import re
from typing import Any, Literal, TypeAlias

import jax

from opcompiler.lowering import jaxprs
from opcompiler.lowering.executable import Arguments, Executable

Stage: TypeAlias = Literal["stablehlo", "hlo", "optimized"]

_LOCATION = re.compile(r"^(#loc\d*) = loc\((\"[^\"\n]*\")?.*\n?", re.MULTILINE)
_STACK_TABLES = re.compile(r"^FileNames\n.*?^StackFrames\n.*?\n\n+", re.MULTILINE | re.DOTALL)


def text(executable: Executable, arguments: Arguments, stage: Stage) -> str:
    """The text of each module that a run compiles: one, plus one for each cut."""
    modules = []
    following: Arguments | None = arguments
    while following:
        traced = executable.stage.trace(*following)
        modules.append(_module(traced, following, stage))
        _, effects = traced.out_info
        if effects and effects.question:  # Only the data can tell how the next module looks.
            _, effects = executable.stage(following[0], *jax.tree.map(_concrete, following[1:]))
        following = executable.next_arguments(following, effects)
    return "\n".join(modules)


def _concrete(x: Any) -> Any:
    return jax.numpy.zeros(x.shape, x.dtype) if isinstance(x, jax.ShapeDtypeStruct) else x


def _module(traced: Any, arguments: Arguments, stage: Stage) -> str:
    if stage == "optimized":
        return _without_stacks(traced.lower().compile().as_text())

    # jax.numpy wraps much of its work in functions that many ops share. Laid flat, each
    # instruction belongs to one op.
    def program(values: Any, carried: Any) -> list[Any]:
        return jaxprs.evaluate(traced.jaxpr, jax.tree.leaves((values, carried)))

    lowered = jax.jit(program).lower(*arguments[1:])
    source: str = lowered.as_text(stage, debug_info=True)
    return _with_inline_names(source) if stage == "stablehlo" else _without_stacks(source)


def _with_inline_names(source: str) -> str:
    """Puts each instruction's name on its own line, in place of a reference into a table."""
    names = {key: name or "unknown" for key, name in _LOCATION.findall(source)}
    body = _LOCATION.sub("", source)
    return re.sub(r"(?<=loc\()#loc\d*", lambda match: names[match[0]], body).rstrip() + "\n"


def _without_stacks(source: str) -> str:
    """Drops the Python stacks, which lead into the compiler and not into the user's program."""
    return re.sub(r" ?stack_frame_id=\d+", "", _STACK_TABLES.sub("", source)).rstrip() + "\n"
