"""The names that layer helpers reach through `paddle.fluid`."""

from opcompiler import initializer, layers
from opcompiler.executor import CPUPlace, CUDAPlace, Executor
from opcompiler.framework import (
    Program,
    data,
    default_main_program,
    default_startup_program,
    program_guard,
)
from opcompiler.layer_helper import ParamAttr

__all__ = [
    "CPUPlace",
    "CUDAPlace",
    "Executor",
    "ParamAttr",
    "Program",
    "data",
    "default_main_program",
    "default_startup_program",
    "initializer",
    "layers",
    "program_guard",
]
