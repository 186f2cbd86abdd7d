"""Modules that only regroup names, and what any module here says about a name that it lacks."""

import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from opcompiler.ir.errors import Error, suggestion
from opcompiler.lowering.core import registry

_INSTEAD = {
    "dygraph enable_dygraph disable_static to_tensor VarBase Layer jit no_grad hapi Model": (
        "there is no dygraph here; build a Program, or save the model with paddle.jit.save in "
        "Paddle and open it with oc.load"
    ),
    "DistributeTranspiler DistributeTranspilerConfig transpiler distributed fleet": (
        "there are no parameter servers or fleet here; train in one process with "
        "CompiledProgram.with_data_parallel, or give oc.Executor a mesh"
    ),
    "dataset vision text download": (
        "no data is downloaded here; get the files yourself, and write a reader of their samples"
    ),
    "IfElse": "use cond, or where(condition, x, y) to choose row by row",
    "load_op_library": "define the op with oc.register_op",
    "AnalysisConfig create_paddle_predictor inference": "open the model with oc.load, and run it",
    "slim": "quantise or prune the model in Paddle, and open what it saves with oc.load",
    "Dpsgd DpsgdOptimizer DGCMomentumOptimizer PipelineOptimizer": (
        "use oc.optimizer.Optax with optax's transformation"
    ),
}
_HOMES = (".fluid.layers", ".fluid.nets", ".fluid", ".losses", ".optimizer", ".metrics", "")


class MissingNameError(Error, AttributeError):
    """A module of Paddle's has no such name here."""


class MissingImportError(Error, ModuleNotFoundError):
    """The same, in an import, where Python would drop the message of an AttributeError."""


def explaining(module: str) -> Callable[[str], Any]:
    """A `__getattr__` for `module`, which says what to use in place of a missing name."""

    def refuse(name: str) -> Any:
        if name == "__path__":  # Python asks a finder only for a name that a package lacks.
            return []
        advice = "" if name.startswith("__") else _advice(module, name)
        raise MissingNameError(f"module {module!r} has no attribute {name!r}{advice}")

    return refuse


class Members:
    """A finder for imports, which gives each module under `packages` as its parent's attribute."""

    def __init__(self, *packages: str) -> None:
        self._prefixes = tuple(f"{package}." for package in packages)

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if not name.startswith(self._prefixes):
            return None
        parent, _, member = name.rpartition(".")
        try:
            found = getattr(sys.modules[parent], member)
        except AttributeError as error:
            raise MissingImportError(str(error)) from None
        if not isinstance(found, ModuleType):
            raise MissingImportError(f"{name} is no module; write `from {parent} import {member}`")
        return importlib.machinery.ModuleSpec(name, _Existing(found))  # type: ignore[arg-type]


class _Existing:
    """Loads a module that exists, and leaves its own name and spec as they are."""

    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, blank: ModuleType) -> None:
        sys.modules[blank.__name__] = self._module


sys.meta_path.append(Members("opcompiler.fluid", "opcompiler.paddle"))  # After those for files.


def _advice(module: str, name: str) -> str:
    for names, instead in _INSTEAD.items():
        if name in names.split():
            return f"; {instead}"
    for home in _HOMES:
        if name in getattr(sys.modules.get(f"opcompiler{home}"), "__all__", ()):
            return f"; use opcompiler{home}.{name}"
    if name in registry.registered():
        return (
            f"; append the op with LayerHelper({name!r}).append_op, "
            f"whose slots `opcompiler ops {name}` shows"
        )
    close = suggestion(name, vars(sys.modules[module]).get("__all__", ()))
    if module.endswith("layers"):
        return f"{close}; a new op is defined with oc.register_op, and appended by a LayerHelper"
    return f"{close}; dir() lists the names that it has"


def module(path: str, /, *members: Any, within: str = "fluid", **renamed: Any) -> ModuleType:
    """Makes `opcompiler.fluid.<path>` a module of these names, which can also be imported."""
    name = f"opcompiler.{within}.{path}"
    made = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None))
    names = {member.__name__.rpartition(".")[2]: member for member in members} | renamed
    vars(made).update(names, __all__=sorted(names), __getattr__=explaining(name))
    sys.modules[name] = made
    return made


def public(source: ModuleType, names: str = "") -> dict[str, Any]:
    """A module's members by name: these, or else all that are public."""
    return {name: getattr(source, name) for name in names.split() or source.__all__}
