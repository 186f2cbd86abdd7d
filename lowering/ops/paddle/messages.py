"""Message passing on a graph. Edge i goes from the row Src_index[i] to the row Dst_index[i]."""

from typing import Any, Literal, TypeAlias

import jax.numpy as jnp
from jax import core

from opcompiler.lowering.core.checks import (
    Size,
    checked_indices,
    is_symbolic,
    require_broadcast,
    require_min_rank,
    require_same_dtype,
    require_shape,
    require_size,
)
from opcompiler.lowering.core.registry import Array, Index, Number
from opcompiler.lowering.ops.dialects import PADDLE
from opcompiler.lowering.ops.maths import segments
from opcompiler.lowering.ops.paddle.conventions import Ints, integer

Reduction: TypeAlias = Literal["SUM", "MEAN", "MAX", "MIN"]
Message: TypeAlias = Literal["ADD", "MUL"]


def _ends(indices: Array, nodes: Size, name: str) -> Array:
    require_shape(indices, [None, 1][: max(indices.ndim, 1)], name)
    return checked_indices(indices.ravel(), nodes, name)


def _sent(x: Array, indices: Array, name: str) -> Array:
    require_min_rank(x, 1, "the tensor of nodes")
    return jnp.take(x, _ends(indices, x.shape[0], name), 0, mode="clip")


def _combined(a: Array, b: Array, how: Message) -> Array:
    """Two tensors with a row for each edge. Their rows broadcast."""
    require_same_dtype(a, b)
    require_min_rank(b, 1, "Y")
    require_size(b.shape[0], a.shape[0], "the number of edges")
    require_broadcast(a.shape[1:], b.shape[1:])
    rank = max(a.ndim, b.ndim)
    a, b = (jnp.expand_dims(x, range(1, 1 + rank - x.ndim)) for x in (a, b))
    return a + b if how == "ADD" else a * b


def _rows(x: Array, attribute: Ints, tensor: Array | None) -> Size:
    size = integer(attribute[0] if attribute else 0, tensor, "Out_size")
    if is_symbolic(size):
        return core.max_dim(size, 0)
    return size if size > 0 else x.shape[0]


def _received(messages: Array, targets: Array, rows: Size, how: Reduction) -> tuple[Array, Array]:
    targets = _ends(targets, rows, "Dst_index")
    require_size(targets.size, messages.shape[0], "the number of elements of Dst_index")
    name: Any = how.lower()
    counts = segments.sizes(targets, rows, in_order=False).astype(jnp.int32)
    return segments.reduce(messages, targets, rows, name, in_order=False), counts


_EDGES = ["Src_index", "Dst_index", "Out_size"]


@PADDLE.op("graph_send_recv", inputs=["X", *_EDGES], outputs=["Out", "Dst_count"])
def graph_send_recv(
    x: Number,
    sources: Index,
    targets: Index,
    size: Index | None = None,
    *,
    reduce_op: Reduction = "SUM",
    pool_type: Reduction | None = None,
    out_size: Ints = (0,),
) -> tuple[Array, Array]:
    """`send_u_recv`: reduces the rows of X that edges bring to each node, to 0 if there are none.

    Out has `out_size` rows, or if that is not positive as many as X. Ties each get the whole
    gradient. `pool_type` is the name that `reduce_op` had before Paddle 2.4.
    """
    messages = _sent(x, sources, "Src_index")
    return _received(messages, targets, _rows(x, out_size, size), pool_type or reduce_op)


@PADDLE.op("graph_send_ue_recv", inputs=["X", "Y", *_EDGES], outputs=["Out", "Dst_count"])
def graph_send_ue_recv(
    x: Number,
    y: Number,
    sources: Index,
    targets: Index,
    size: Index | None = None,
    *,
    message_op: Message = "ADD",
    reduce_op: Reduction = "SUM",
    out_size: Ints = (0,),
) -> tuple[Array, Array]:
    """`send_ue_recv`: as `graph_send_recv`, with each edge's row of Y added or multiplied in."""
    messages = _combined(_sent(x, sources, "Src_index"), y, message_op)
    return _received(messages, targets, _rows(x, out_size, size), reduce_op)


@PADDLE.op("graph_send_uv", inputs=["x", "y", "src_index", "dst_index"], outputs=["out"])
def graph_send_uv(
    x: Number, y: Number, sources: Index, targets: Index, *, message_op: Message = "ADD"
) -> Array:
    """`send_uv`: for each edge, the sum or product of its source in x and its target in y."""
    return _combined(_sent(x, sources, "src_index"), _sent(y, targets, "dst_index"), message_op)
