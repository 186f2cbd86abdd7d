"""What a fluid program does besides giving its fetches: `Print`, and calls of `py_func`."""

import collections
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from opcompiler.building.program import Program
from opcompiler.ir.program import Operator, built_at, with_nested
from opcompiler.lowering.values.lod import LoDTensor


class Effects:
    """A run leaves out what no fetch needs, so it also fetches `names`, and then calls `show`."""

    def __init__(self, program: Program) -> None:
        block = program.global_block()
        self._printed: dict[str, tuple[Operator, str]] = {}  # With the name to show.
        self._counts = collections.Counter[str]()
        for op in (op for op in block.ops if op.type == "print"):
            (name,), (out,) = op.input("In"), op.output("Out")
            phase = op.attrs.get("print_phase", "BOTH")
            if phase != "BACKWARD":
                self._printed[out] = op, name
            if phase != "FORWARD" and block.has_var(grad := block.var(out).grad_name):
                self._printed[grad] = op, block.var(name).grad_name
        called = (op.output_arg_names[0] for op in block.ops if op.type == "oc.py_func")
        self.names = (*self._printed, *called)
        for op in set(with_nested(block.ops)).difference(block.ops):
            if op.type == "print":
                warnings.warn(f"Print is silent in a branch or loop{built_at(op)}", stacklevel=2)

    def show(self, values: Mapping[str, Any]) -> None:
        for key, (op, name) in self._printed.items():
            self._counts[key] += 1
            first_n: Any = op.attrs.get("first_n", -1)
            if first_n <= 0 or self._counts[key] <= first_n:
                print(_described(values[key], name, op.attrs), flush=True)


def _described(value: Any, name: str, attrs: Mapping[str, Any]) -> str:
    array, most = np.asarray(value), attrs.get("summarize", -1)
    facts = {
        "lod": value.lod() if isinstance(value, LoDTensor) else None,
        "shape": list(array.shape),
        "type": array.dtype.name,
    }
    shown = {"message": attrs.get("message") or None}
    shown |= {key: fact for key, fact in facts.items() if attrs.get(f"print_tensor_{key}", True)}
    shown["data"] = f"[{' '.join(map(str, array.ravel()[: None if most < 0 else most]))}]"
    heading = [f"Variable: {name}"] if attrs.get("print_tensor_name", True) else []
    return "\n".join(heading + [f"  - {key}: {x}" for key, x in shown.items() if x is not None])
