"""What `import paddle` gives under `opcompiler python`, or after `install()`."""

import functools as _functools

from opcompiler import fluid
from opcompiler import initializer as _initializer
from opcompiler import optimizer as _optimizer
from opcompiler import static as _static
from opcompiler.fluid import CPUPlace, CUDAPlace, ParamAttr, is_compiled_with_cuda, reader
from opcompiler.fluid import Variable as Tensor
from opcompiler.fluid._modules import explaining as _explaining
from opcompiler.fluid._modules import module as _fluid_module
from opcompiler.fluid._modules import public as _public
from opcompiler.fluid.reader import batch
from opcompiler.layers import create_parameter
from opcompiler.optimizer import regularizers as _regularizers
from opcompiler.paddle import _networks, compat, tensor
from opcompiler.paddle._installing import install
from opcompiler.running.eager import enable_static
from opcompiler.running.eager import in_dygraph_mode as in_dynamic_mode
from opcompiler.running.scope import seed

__version__ = "1.8.5"
_module = _functools.partial(_fluid_module, within="paddle")


class _L1Decay(_regularizers.L1Decay):
    def __init__(self, coeff: float = 0.0) -> None:
        super().__init__(coeff)


class _L2Decay(_regularizers.L2Decay):
    def __init__(self, coeff: float = 0.0) -> None:
        super().__init__(coeff)


_OF_FLUID = """
BuildStrategy CompiledProgram ExecutionStrategy Executor ParallelExecutor Variable cpu_places
cuda_places global_scope name_scope scope_guard
"""
_OF_LAYERS = "Print accuracy auc create_global_var create_parameter py_func"

nn = _module(
    "nn",
    _module("nn.functional", **_networks.FUNCTIONAL),
    _module("nn.initializer", _initializer.Assign, _initializer.Constant),
    **_public(_optimizer, "ClipGradByGlobalNorm ClipGradByNorm ClipGradByValue"),
)
optimizer = _module("optimizer", **_public(_optimizer, "SGD Momentum Adagrad Adam AdamW"))
regularizer = _module("regularizer", L1Decay=_L1Decay, L2Decay=_L2Decay)
static = _module(
    "static",
    _module("static.nn", **_networks.STATIC),
    fluid.optimizer.ExponentialMovingAverage,
    **_public(_static) | _public(fluid, _OF_FLUID) | _public(fluid.layers, _OF_LAYERS),
)
utils = _module("utils", fluid.require_version, fluid.unique_name)
version = _module("version", full_version=__version__, major="1", minor="8", patch="5", rc="0")

globals().update(_public(tensor))
__all__ = [
    "CPUPlace",
    "CUDAPlace",
    "ParamAttr",
    "Tensor",
    "batch",
    "compat",
    "create_parameter",
    "enable_static",
    "fluid",
    "in_dynamic_mode",
    "install",
    "is_compiled_with_cuda",
    "nn",
    "optimizer",
    "reader",
    "regularizer",
    "seed",
    "static",
    "tensor",
    "utils",
    "version",
]
__all__ += tensor.__all__
__getattr__ = _explaining(__name__)
