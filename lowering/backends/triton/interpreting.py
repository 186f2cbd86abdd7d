"""Runs kernels on the host, in Triton's interpreter."""

import functools
import math
import threading
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from opcompiler.lowering.backends.triton import building
from opcompiler.lowering.backends.triton.kernel import Kernel
from opcompiler.lowering.core.context import HostArray

_interpreting = threading.Lock()  # The interpreter patches Triton's modules while it runs.


def interpret(kernel: Kernel, *inputs: Any) -> list[HostArray]:
    """Outputs start out full of ones, so that a missed element shows."""
    outputs = [np.ones(shape, dtype) for shape, dtype in kernel.outputs]
    given = (np.require(x, y.dtype, "C") for x, y in zip(inputs, kernel.inputs, strict=True))
    run(kernel, [*given, *outputs])
    return outputs


def run(kernel: Kernel, arrays: Sequence[HostArray]) -> None:
    import triton.language as tl

    def pointer(x: HostArray) -> Any:
        kind = tl.pointer_type(building.triton_type(x.dtype))
        return _tensor(np.array([x.ctypes.data], np.uint64), kind)

    function = building.function(kernel.code, kernel.name)
    with _interpreting, np.errstate(all="ignore"):
        if "libdevice" in function.fn.__globals__:
            function.fn.__globals__["libdevice"] = _libdevice_in_numpy()
        function[(kernel.programs,)](*map(pointer, arrays), **dict(kernel.constants))


def _tensor(data: HostArray, kind: Any) -> Any:
    import triton.language as tl
    from triton.runtime.interpreter import TensorHandle

    return tl.tensor(TensorHandle(data, kind.scalar), kind)


@functools.cache
def _libdevice_in_numpy() -> Any:
    """The interpreter has no libdevice."""
    import triton.language as tl

    def lifted(maths: Any, *operands: Any) -> Any:
        given = (x.handle.data if isinstance(x, tl.tensor) else np.float32(x) for x in operands)
        data = np.asarray(maths(*given), np.float32)
        scalar = not any(getattr(x, "shape", ()) for x in operands)
        return _tensor(data, tl.float32 if scalar else tl.block_type(tl.float32, list(data.shape)))

    names = "acos asin atan cos cosh expm1 log1p pow sin sinh tan tanh"
    table = {name: getattr(np, name) for name in names.split()} | {"erfc": np.vectorize(math.erfc)}
    return types.SimpleNamespace(**{k: functools.partial(lifted, x) for k, x in table.items()})
