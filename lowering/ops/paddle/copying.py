"""Ops that only pass a value on."""

from opcompiler.lowering.core.registry import Array
from opcompiler.lowering.ops.dialects import PADDLE

_PRINTING = [
    "first_n",
    "is_forward",
    "message",
    "print_phase",
    "print_tensor_layout",
    "print_tensor_lod",
    "print_tensor_name",
    "print_tensor_shape",
    "print_tensor_type",
    "summarize",
]


@PADDLE.op("share_data", inputs=["X"], outputs=["Out"])
def share_data(x: Array) -> Array:
    """X."""
    return x


@PADDLE.op("memcpy", inputs=["X"], outputs=["Out"], ignores=["dst_place_type"])
def memcpy(x: Array) -> Array:
    """X. A program runs on one device, so nothing moves."""
    return x


@PADDLE.op("print", inputs=["In"], outputs=["Out"], ignores=_PRINTING)
def pass_on(x: Array) -> Array:
    """The input. Only `fluid.Executor` prints it, after the run."""
    return x
