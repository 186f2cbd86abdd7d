"""The primitives whose value or slope stops being finite at the edge of a domain."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from opcompiler.lowering.tracing.blame.graph import Node, is_float


class Edge(NamedTuple):
    margin: Callable[..., Any]  # How far each element of the operands is from the edge.
    cure: str


def _room_to_grow(x: Any) -> Any:
    return float(np.log(float(jnp.finfo(x.dtype).max))) - x


_LOG = (
    "work on logits, with log_softmax, log_sigmoid or logsumexp, or add an epsilon inside the log"
)
_ROOT = "add an epsilon inside the root, and clamp at 0 whatever rounding can make negative"
_QUOTIENT = "add an epsilon to the divisor, or divide by maximum(count, 1)"
_EXP = "subtract the maximum first, or use softplus, logsumexp or log_softmax"
_ARC = "clip the argument to [-1 + epsilon, 1 - epsilon]"
_POWER = "keep the base above an epsilon: a power below 1 has an infinite slope at 0"

_ROWS = {
    "log log2 lgamma digamma": Edge(lambda x: x, _LOG),
    "log1p": Edge(lambda x: 1 + x, _LOG),
    "sqrt rsqrt": Edge(lambda x: x, _ROOT),
    "cbrt": Edge(abs, _POWER),
    "pow": Edge(lambda x, power: x, _POWER),
    "div": Edge(lambda x, y: abs(y), _QUOTIENT),
    "integer_pow": Edge(abs, _QUOTIENT),
    "atan2": Edge(lambda y, x: abs(y) + abs(x), "add an epsilon to the second argument"),
    "acos asin atanh erf_inv": Edge(lambda x: 1 - abs(x), _ARC),
    "acosh": Edge(lambda x: x - 1, "keep the argument above 1 + epsilon"),
    "exp expm1": Edge(_room_to_grow, _EXP),
    "cosh sinh": Edge(lambda x: _room_to_grow(abs(x)), _EXP),
}
_EDGES: Mapping[str, Edge] = {name: row for names, row in _ROWS.items() for name in names.split()}


def edge_of(node: Node) -> Edge | None:
    if node.name == "integer_pow" and node.eqn.params["y"] >= 0:
        return None
    return _EDGES.get(node.name) if node.inputs and is_float(node.eqn.invars[0].aval) else None
