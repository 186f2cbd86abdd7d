"""The names that static programs reach through `paddle.static`."""

from opcompiler.backward import append_backward, gradients
from opcompiler.executor import Executor
from opcompiler.framework import (
    Program,
    data,
    default_main_program,
    default_startup_program,
    program_guard,
)

__all__ = [
    "Executor",
    "Program",
    "append_backward",
    "data",
    "default_main_program",
    "default_startup_program",
    "gradients",
    "program_guard",
]
