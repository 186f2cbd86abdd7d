"""`opcompiler python`, which runs a script written for Paddle."""

import os
import runpy
import sys
import traceback
from types import TracebackType
from typing import Annotated

import typer

from opcompiler import paddle
from opcompiler.ir.errors import InvalidValueError, MissingFileError

PASSING_ON = {"ignore_unknown_options": True, "allow_interspersed_args": False}
_INTERRUPTED = 130


def python(
    command: Annotated[
        list[str],
        typer.Argument(metavar="[-u] (SCRIPT | -m MODULE) [ARGS]...", show_default=False),
    ],
) -> None:
    """Runs a Python script in which `import paddle` gives opcompiler."""
    if command[0] == "-u":
        command = command[1:]
        sys.stdout.reconfigure(write_through=True, line_buffering=True)  # type: ignore[union-attr]
    is_module = command[:1] == ["-m"]
    argv = command[is_module:]
    if not argv or argv[0].startswith("-"):
        raise InvalidValueError(f"expected a script, or -m and a module, got {command}")
    if not (is_module or os.path.exists(argv[0])):
        raise MissingFileError(f"there is no script {argv[0]}")

    paddle.install()
    sys.argv = argv
    sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.realpath(argv[0]))
    try:
        if is_module:
            runpy.run_module(argv[0], run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(argv[0], run_name="__main__")
    except (Exception, KeyboardInterrupt) as error:  # As Python would, and not as a command does.
        traceback.print_exception(error.with_traceback(_from_the_script(error.__traceback__)))
        sys.exit(1 if isinstance(error, Exception) else _INTERRUPTED)


def _from_the_script(frames: TracebackType | None) -> TracebackType | None:
    while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
        frames = frames.tb_next
    return frames
