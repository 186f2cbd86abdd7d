"""Paddle 1.8's layers. Those of `opcompiler.layers` are here too, and take the same calls."""

import importlib
import inspect
import pkgutil
import sys

from opcompiler import layers as _layers
from opcompiler.building.versions import as_fluid
from opcompiler.fluid._modules import explaining
from opcompiler.fluid.layers import _table, _training
from opcompiler.layers import control_flow as _control_flow

# A file's `__all__` lists its layers, which replace shared ones. `__init__.pyi` lists the outcome.
_FILES = [importlib.import_module(f"{__name__}.{x.name}") for x in pkgutil.iter_modules(__path__)]
_MODULES = [_layers, _control_flow, *(x for x in _FILES if "__all__" in vars(x))]
_LAYERS = _table.LAYERS | {name: getattr(x, name) for x in _MODULES for name in x.__all__}
_LAYERS = {name: x if isinstance(x, type) else as_fluid(x) for name, x in _LAYERS.items()}
for _layer in filter(inspect.isfunction, _LAYERS.values()):
    _layer.__module__ = __name__  # PaddleDetection finds a layer again by its module and name.
globals().update(_LAYERS, _decay_step_counter=as_fluid(_training._decay_step_counter))
__all__ = sorted(_LAYERS)
__getattr__ = explaining(__name__)

# Scripts also import layers from the files in which Paddle defines them.
for _file in (
    *("control_flow", "detection", "io", "learning_rate_scheduler", "loss"),
    *("metric_op", "nn", "ops", "sequence_lod", "tensor"),
):
    globals()[_file] = sys.modules[f"{__name__}.{_file}"] = sys.modules[__name__]
sys.modules[f"{__name__}.rnn"] = sys.modules[__name__]  # As an attribute, `rnn` is the layer.
