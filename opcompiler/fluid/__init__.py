"""Paddle 1's names, so that `import opcompiler.fluid as fluid` runs a script written for it."""

import contextlib as _contextlib

from opcompiler import initializer as _initializer
from opcompiler.building import unique_name as _unique_name
from opcompiler.building.backward import append_backward, gradients
from opcompiler.building.block import Block
from opcompiler.building.defaults import data as _data
from opcompiler.building.defaults import (
    default_main_program,
    default_startup_program,
    program_guard,
)
from opcompiler.building.layer_helper import LayerHelper as _LayerHelperBase
from opcompiler.building.layer_helper import ParamAttr
from opcompiler.building.marks import name_scope
from opcompiler.building.program import Program
from opcompiler.building.validation import check_dtype as _check_dtype
from opcompiler.building.validation import check_type, check_variable_and_dtype
from opcompiler.building.variable import VarDesc, Variable
from opcompiler.building.versions import as_fluid as _as_fluid
from opcompiler.fluid import (
    _datasets,
    _decorators,
    _description,
    _wrappers,
    clip,
    compiler,
    evaluator,
    executor,
    io,
    layer_helper,
    layers,
    metrics,
    nets,
    optimizer,
    profiler,
    reader,
)
from opcompiler.fluid._datasets import DatasetFactory
from opcompiler.fluid._devices import cpu_places, cuda_places, is_compiled_with_cuda
from opcompiler.fluid._devices import get_cuda_device_count as _get_cuda_device_count
from opcompiler.fluid._environment import memory_usage as _memory_usage
from opcompiler.fluid._environment import require_version
from opcompiler.fluid._feeder import create_random_int_lodtensor
from opcompiler.fluid._modules import explaining as _explaining
from opcompiler.fluid._modules import module as _module
from opcompiler.fluid._modules import public as _public
from opcompiler.fluid.compiler import BuildStrategy, CompiledProgram, ExecutionStrategy
from opcompiler.fluid.executor import Executor, ParallelExecutor, memory_optimize
from opcompiler.fluid.io import load, load_program_state, save, set_program_state
from opcompiler.fluid.layers import _cells, _sequences, _stacks, _table
from opcompiler.fluid.reader import DataFeeder
from opcompiler.ir.dtypes import DTypeLike as _DTypeLike
from opcompiler.ir.dtypes import as_dtype as _as_dtype
from opcompiler.ir.errors import Error as _Error
from opcompiler.ir.program import Operator
from opcompiler.lowering.values.lod import LoDTensor, create_lod_tensor
from opcompiler.optimizer.regularizers import L1Decay as _L1Decay
from opcompiler.optimizer.regularizers import L2Decay as _L2Decay
from opcompiler.running.eager import in_dygraph_mode
from opcompiler.running.places import CPUPlace, CUDAPlace
from opcompiler.running.scope import Scope, global_scope, scope_guard

data = _as_fluid(_data)
embedding = _as_fluid(
    _sequences.embedding_by("lookup_table_v2", "The row of a learnt table for each id.")
)
one_hot = _as_fluid(_table.OTHERS["one_hot"])
LayerHelper = layer_helper.LayerHelper
Tensor = LoDTensor


def _convert_dtype(dtype: _DTypeLike) -> str:
    return _as_dtype(dtype).name


def _get_var(name: str, program: Program | None = None) -> Variable:
    return (program or default_main_program()).global_block().var(name)


class _Parameters(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Variable) and instance.is_parameter


_INITIALIZERS = ("Bilinear", "Constant", "MSRA", "Normal", "TruncatedNormal", "Uniform", "Xavier")
_RECURRENT = _cells.BasicGRUUnit, _cells.BasicLSTMUnit, _stacks.basic_gru, _stacks.basic_lstm
_CONTRIBUTED = _public(
    layers, "correlation multiclass_nms2 partial_concat partial_sum rank_attention shuffle_batch"
)

average = _module("average", metrics.WeightedAverage)
backward = _module("backward", append_backward, gradients)
_AMP = _wrappers.decorate, _wrappers.AutoMixedPrecisionLists
contrib = _module(
    "contrib",
    _module(
        "contrib.layers",
        _module("contrib.layers.rnn_impl", *_RECURRENT),
        *_RECURRENT,
        **_CONTRIBUTED,
    ),
    *_RECURRENT,
    _module(
        "contrib.mixed_precision",
        *_AMP,
        *(_module(f"contrib.mixed_precision.{x}", *_AMP) for x in ("decorator", "fp16_lists")),
    ),
    _module("contrib.memory_usage_calc", _memory_usage),
    _module("contrib.reader", _decorators.distributed_batch_reader),
    _memory_usage,
)
core = _module(
    "core",
    *(CPUPlace, CUDAPlace, LoDTensor, Scope, VarDesc, reader.EOFException),
    *(is_compiled_with_cuda, _get_cuda_device_count, _description.save_op_compatible_info),
    EnforceNotMet=_Error,
)
vars(layers).update(core=core, Variable=Variable)  # Paddle's own imports, which scripts lean on.
dataset = _module("dataset", DatasetFactory)
data_feeder = _module(
    "data_feeder",
    DataFeeder,
    _check_dtype,
    check_type,
    check_variable_and_dtype,
    convert_dtype=_convert_dtype,
)
framework = _module(
    "framework",
    *(Block, Operator, Program, Variable, default_main_program, default_startup_program),
    *(cpu_places, cuda_places, in_dygraph_mode, name_scope, program_guard),
    *(core, is_compiled_with_cuda, require_version, _get_var),
    Parameter=_Parameters("Parameter", (), {"__doc__": "For `isinstance` of a Variable."}),
    convert_np_dtype_to_dtype_=_as_dtype,
    _in_legacy_dygraph=in_dygraph_mode,
    _non_static_mode=in_dygraph_mode,
)
incubate = _module(
    "incubate",
    _module(
        "incubate.data_generator",
        _datasets.MultiSlotDataGenerator,
        MultiSlotStringDataGenerator=_datasets.MultiSlotDataGenerator,
    ),
)
initializer = _module(
    "initializer",
    **{name: getattr(_initializer, name) for name in _initializer.__all__},
    **{f"{name}Initializer": getattr(_initializer, name) for name in _INITIALIZERS},
)
layer_helper_base = _module("layer_helper_base", LayerHelperBase=_LayerHelperBase)
lod_tensor = _module("lod_tensor", create_lod_tensor, create_random_int_lodtensor)
parallel_executor = _module("parallel_executor", ParallelExecutor, BuildStrategy, ExecutionStrategy)
param_attr = _module("param_attr", ParamAttr)
regularizer = _module(
    "regularizer", _L1Decay, _L2Decay, L1DecayRegularizer=_L1Decay, L2DecayRegularizer=_L2Decay
)
unique_name = _module("unique_name", _unique_name.generate, _unique_name.guard)
wrapped_decorator = _module(
    "wrapped_decorator", signature_safe_contextmanager=_contextlib.contextmanager
)

__all__ = [
    "BuildStrategy",
    "CPUPlace",
    "CUDAPlace",
    "CompiledProgram",
    "DataFeeder",
    "DatasetFactory",
    "ExecutionStrategy",
    "Executor",
    "LoDTensor",
    "ParallelExecutor",
    "ParamAttr",
    "Program",
    "Scope",
    "Tensor",
    "Variable",
    "append_backward",
    "average",
    "backward",
    "clip",
    "compiler",
    "contrib",
    "core",
    "cpu_places",
    "create_lod_tensor",
    "create_random_int_lodtensor",
    "cuda_places",
    "data",
    "data_feeder",
    "default_main_program",
    "default_startup_program",
    "embedding",
    "evaluator",
    "executor",
    "framework",
    "global_scope",
    "gradients",
    "in_dygraph_mode",
    "incubate",
    "initializer",
    "io",
    "is_compiled_with_cuda",
    "layer_helper",
    "layers",
    "load",
    "load_program_state",
    "lod_tensor",
    "memory_optimize",
    "metrics",
    "name_scope",
    "nets",
    "one_hot",
    "optimizer",
    "parallel_executor",
    "param_attr",
    "profiler",
    "program_guard",
    "reader",
    "regularizer",
    "require_version",
    "save",
    "scope_guard",
    "set_program_state",
    "unique_name",
    "wrapped_decorator",
]
__getattr__ = _explaining(__name__)
