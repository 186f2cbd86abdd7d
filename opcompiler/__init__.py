"""An op-level compiler: static programs of layer-helper ops, lowered to JAX and XLA."""

import sys as _sys

from opcompiler import _checkout  # noqa: F401 - first, as it finds the other folders

# isort: split
from opcompiler import (
    caffe2,
    debug,
    fluid,
    initializer,
    layers,
    losses,
    metrics,
    optimizer,
    paddle,
    static,
    testing,
    tf,
    unique_name,
)
from opcompiler.building.backward import append_backward, gradients
from opcompiler.building.block import Block
from opcompiler.building.custom_gradient import register_gradient
from opcompiler.building.defaults import (
    data,
    default_main_program,
    default_startup_program,
    program_guard,
)
from opcompiler.building.layer_helper import LayerHelper, ParamAttr
from opcompiler.building.marks import name_scope
from opcompiler.building.program import Program
from opcompiler.building.validation import check_type, check_variable_and_dtype
from opcompiler.building.variable import VarDesc, Variable
from opcompiler.explorer import explore
from opcompiler.explorer.comparison import diff
from opcompiler.gradient_stats import GradientStats
from opcompiler.ir.dtypes import as_dtype as _as_dtype
from opcompiler.ir.errors import Error, UnsupportedOpError
from opcompiler.ir.program import Operator
from opcompiler.layers import bmm, histogram
from opcompiler.lowering.backends.cards import skip_library_check as _skip_library_check
from opcompiler.lowering.core.context import static_value
from opcompiler.lowering.ops.user_defined import register_numpy_op, register_op
from opcompiler.lowering.values.lod import LoDTensor, create_lod_tensor
from opcompiler.models.model import Model, load, restore, save
from opcompiler.models.stripping import strip_unused
from opcompiler.profiling import profile
from opcompiler.profiling.tuning import tune
from opcompiler.running.compiled import Compiled, compile
from opcompiler.running.eager import disable_static, enable_static, in_dygraph_mode, to_tensor
from opcompiler.running.executor import Executor
from opcompiler.running.places import CPUPlace, CUDAPlace, TPUPlace
from opcompiler.running.scope import Scope, global_scope, scope_guard, seed

_skip_library_check()

bfloat16, float16, float32, float64 = map(_as_dtype, ["bfloat16", "float16", "float32", "float64"])
int32, int64 = map(_as_dtype, ["int32", "int64"])

# Older layers ask the same question under these names.
_in_legacy_dygraph = _non_static_mode = in_dygraph_mode

# Pickles from earlier releases name this module for LoDTensor.
_sys.modules[f"{__name__}.lod"] = _sys.modules[LoDTensor.__module__]

__all__ = [
    "Block",
    "CPUPlace",
    "CUDAPlace",
    "Compiled",
    "Error",
    "Executor",
    "GradientStats",
    "LayerHelper",
    "LoDTensor",
    "Model",
    "Operator",
    "ParamAttr",
    "Program",
    "Scope",
    "TPUPlace",
    "UnsupportedOpError",
    "VarDesc",
    "Variable",
    "append_backward",
    "bfloat16",
    "bmm",
    "caffe2",
    "check_type",
    "check_variable_and_dtype",
    "compile",
    "create_lod_tensor",
    "data",
    "debug",
    "default_main_program",
    "default_startup_program",
    "diff",
    "disable_static",
    "enable_static",
    "explore",
    "float16",
    "float32",
    "float64",
    "fluid",
    "global_scope",
    "gradients",
    "histogram",
    "in_dygraph_mode",
    "initializer",
    "int32",
    "int64",
    "layers",
    "load",
    "losses",
    "metrics",
    "name_scope",
    "optimizer",
    "paddle",
    "profile",
    "program_guard",
    "register_gradient",
    "register_numpy_op",
    "register_op",
    "restore",
    "save",
    "scope_guard",
    "seed",
    "static",
    "static_value",
    "strip_unused",
    "testing",
    "tf",
    "to_tensor",
    "tune",
    "unique_name",
]
