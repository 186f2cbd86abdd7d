"""Makes `import paddle` give this package, in a Python like the one that Paddle 1 ran in."""

import collections
import collections.abc
import contextlib
import functools
import importlib
import inspect
import logging
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from opcompiler.fluid._modules import Members
from opcompiler.fluid.scalars import keep_shapes
from opcompiler.ir.errors import InvalidValueError

_ArgSpec = collections.namedtuple("_ArgSpec", "args varargs keywords defaults")


def _getargspec(function: Callable[..., Any]) -> _ArgSpec:
    return _ArgSpec(*inspect.getfullargspec(function)[:4])


# What Python 3.7 and NumPy 1.19 had under these names. Paddle 1 runs on nothing much newer.
_REMOVED: dict[Any, dict[str, Any]] = {
    np: {kind.__name__: kind for kind in (complex, float, int, object, str)}
    | {"unicode": str, "float_": np.float64, "string_": np.bytes_, "unicode_": np.str_}
    | {"Inf": np.inf, "infty": np.inf, "NINF": -np.inf, "NaN": np.nan, "NAN": np.nan}
    | {"product": np.prod, "alltrue": np.all, "round_": np.round, "asscalar": lambda x: x.item()}
    | {"int0": np.intp, "mat": np.asmatrix, "trapz": np.trapezoid},
    collections: {
        k: getattr(collections.abc, k) for k in collections.abc.__all__ if k != "ByteString"
    },
    inspect: {"getargspec": _getargspec},
    time: {"clock": time.process_time},
}


def _restore_in_optional_packages() -> None:
    """Pillow 10 dropped `ANTIALIAS`, and PyYAML 6 the default loader."""
    with contextlib.suppress(ImportError):
        image = importlib.import_module("PIL.Image")
        vars(image).setdefault("ANTIALIAS", image.LANCZOS)
    with contextlib.suppress(ImportError):
        yaml = importlib.import_module("yaml")
        for name in "load", "load_all":
            setattr(yaml, name, _with_loader(getattr(yaml, name), yaml.FullLoader))


def _with_loader(load: Callable[..., Any], usual: type) -> Callable[..., Any]:
    return functools.wraps(load)(lambda stream, Loader=None: load(stream, Loader or usual))


def install() -> None:
    """Makes `import paddle` give opcompiler, in this process only. Call it before that import.

    It also adapts the process to code of that age: it restores names such as `np.float` and
    `collections.Iterable`, and has `np.array` keep a fetched loss usable as a number.
    """
    ours = sys.modules[str(__package__)]
    if sys.modules.get("paddle") is ours:
        return
    if "paddle" in sys.modules:
        raise InvalidValueError(
            "this process has already imported the real paddle; restart it, and call "
            "opcompiler.paddle.install() first"
        )
    fluid = {k: x for k, x in sys.modules.items() if k.startswith("opcompiler.fluid")}
    sys.modules.update(
        {k.replace("opcompiler", "paddle"): x for k, x in fluid.items()}, paddle=ours
    )
    sys.meta_path.insert(0, Members("paddle"))  # Ahead of the one that would read our files again.
    for module, names in _REMOVED.items():
        vars(module).update(names | vars(module))
    _restore_in_optional_packages()
    keep_shapes()
    if not (log := logging.getLogger("jax")).level:  # Scripts set the root logger to DEBUG.
        log.setLevel(logging.WARNING)
