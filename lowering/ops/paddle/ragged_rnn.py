"""Recurrent layers over ragged batches, and their single steps. Inputs come already projected."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax

from opcompiler.lowering.core.checks import require, require_rank, require_same_dtype, require_shape
from opcompiler.lowering.core.registry import Array, Float, RaggedFloat
from opcompiler.lowering.ops.dialects import PADDLE
from opcompiler.lowering.ops.maths.arithmetic import constant
from opcompiler.lowering.ops.maths.kinks import with_gradient_of
from opcompiler.lowering.ops.maths.sequences import Spans, lined_up, recur
from opcompiler.lowering.values.ragged import Ragged, like

Activation: TypeAlias = Literal["identity", "sigmoid", "tanh", "relu"]
_Function: TypeAlias = Callable[[Array], Array]

_ACTIVATIONS: dict[str, _Function] = {
    "identity": lambda x: x,
    "sigmoid": jax.nn.sigmoid,
    "tanh": jnp.tanh,
    "relu": jax.nn.relu,
}
_IN_SEQUENCES: dict[str, _Function] = {  # The kernels of gru and lstm keep a gate from closing.
    **_ACTIVATIONS,
    "sigmoid": lambda x: jax.nn.sigmoid(with_gradient_of(x, jnp.clip(x, -40, 13))),
}


def _size(x: Array, weight: Array, gates: int) -> Any:
    """The width of the state."""
    require_same_dtype(x, weight)
    require_rank(weight, 2, "Weight")
    size = weight.shape[0]
    require_shape(weight, [size, gates * size], "Weight")
    require_shape(x, [None, gates * size], "Input")
    return size


def _biased(x: Array, bias: Array | None) -> Array:
    if bias is None:
        return x
    require_same_dtype(x, bias)
    require_shape(bias, [1, x.shape[1]], "Bias")
    return x + bias


def _initial(given: Ragged | Array | None, x: Ragged, size: int, name: str) -> Array:
    if given is None:
        return jnp.zeros((x.starts.shape[0], size), x.dtype)
    state = lined_up(given, x, name)
    require_same_dtype(x.rows, state)
    require_shape(state, [None, size], name)
    return state


def _gru_step(
    weight: Array, h: Array, x: Array, gate: _Function, activation: _Function, origin_mode: bool
) -> tuple[Array, Array, Array]:
    # In memory, all of the gates' weights come before the candidate's.
    size, flat = weight.shape[0], weight.ravel()
    of_gates, of_candidate = flat[: 2 * size**2], flat[2 * size**2 :]
    gates = gate(x[:, : 2 * size] + h @ of_gates.reshape(size, 2 * size))
    update, reset = gates[:, :size], gates[:, size:] * h
    candidate = activation(x[:, 2 * size :] + reset @ of_candidate.reshape(size, size))
    first, second = (h, candidate) if origin_mode else (candidate, h)
    return update * first + (1 - update) * second, jnp.hstack([gates, candidate]), reset


@PADDLE.op(
    "gru",
    inputs=["Input", "Weight", "Bias", "H0"],
    outputs=["Hidden", "BatchGate", "BatchResetHiddenPrev", "BatchHidden"],
)
def gru(
    x: RaggedFloat,
    weight: Float,
    bias: Float | None = None,
    h0: Ragged | Array | None = None,
    *,
    activation: Activation = "tanh",
    gate_activation: Activation = "sigmoid",
    is_reverse: bool = False,
    origin_mode: bool = False,
) -> tuple[Any, ...]:
    """A GRU over each sequence. A row of Input is the update gate, reset gate and candidate.

    The Batch outputs are Paddle's scratch space, and are empty.
    """
    size = _size(x.rows, weight, 3)
    functions = _IN_SEQUENCES[gate_activation], _IN_SEQUENCES[activation]

    def cell(weight: Array, h: Array, rows: Array, _: Array) -> Array:
        return _gru_step(weight, h, rows, *functions, origin_mode)[0]

    start, spans = _initial(h0, x, size, "H0"), Spans(x.starts, x.lengths)
    hidden = recur(cell, weight, start, _biased(x.rows, bias), spans, reverse=is_reverse)
    return like(x, hidden), *[jnp.zeros(0, x.dtype)] * 3


@PADDLE.op(
    "gru_unit",
    inputs=["Input", "HiddenPrev", "Weight", "Bias"],
    outputs=["Hidden", "Gate", "ResetHiddenPrev"],
)
def gru_unit(
    x: Float,
    h: Float,
    weight: Float,
    bias: Float | None = None,
    *,
    activation: Literal[0, 1, 2, 3] = 2,
    gate_activation: Literal[0, 1, 2, 3] = 1,
    origin_mode: bool = False,
) -> tuple[Array, Array, Array]:
    """One step of `gru`. The activations are numbered: identity, sigmoid, tanh, relu."""
    require_shape(h, [x.shape[0], _size(x, weight, 3)], "HiddenPrev")
    gate, candidate = (list(_ACTIVATIONS.values())[n] for n in (gate_activation, activation))
    return _gru_step(weight, h, _biased(x, bias), gate, candidate, origin_mode)


@PADDLE.op(
    "lstm",
    inputs=["Input", "Weight", "Bias", "H0", "C0"],
    outputs=["Hidden", "Cell", "BatchGate", "BatchCellPreAct"],
)
def lstm(
    x: RaggedFloat,
    weight: Float,
    bias: Float,
    h0: Ragged | Array | None = None,
    c0: Ragged | Array | None = None,
    *,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    gate_activation: Activation = "sigmoid",
    cell_activation: Activation = "tanh",
    candidate_activation: Activation = "tanh",
) -> tuple[Any, ...]:
    """An LSTM over each sequence. A row of Input is the candidate and the in, forget and out gates.

    With `use_peepholes`, Bias ends with the cell's weights in those three gates. The Batch outputs
    are Paddle's scratch space, and are empty. As in Paddle, no gradient comes back through Cell.
    """
    size = _size(x.rows, weight, 4)
    names = gate_activation, cell_activation, candidate_activation
    states = _lstm(x, size, weight, bias, (h0, c0), names, use_peepholes, is_reverse)
    return *states, *[jnp.zeros(0, x.dtype)] * 2


@PADDLE.op(
    "lstmp",
    inputs=["Input", "Weight", "ProjWeight", "Bias", "H0", "C0"],
    outputs=["Projection", "Cell", "BatchGate", "BatchCellPreAct", "BatchHidden"],
)
def lstmp(
    x: RaggedFloat,
    weight: Float,
    projection: Float,
    bias: Float,
    h0: Ragged | Array | None = None,
    c0: Ragged | Array | None = None,
    *,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    cell_clip: float = 0.0,
    proj_clip: float = 0.0,
    gate_activation: Activation = "sigmoid",
    cell_activation: Activation = "tanh",
    candidate_activation: Activation = "tanh",
    proj_activation: Activation = "tanh",
) -> tuple[Any, ...]:
    """As `lstm`, with a hidden state that is multiplied by ProjWeight. A clip of 0 is none.

    As in Paddle, any `proj_activation` but the identity stands for `cell_activation`.
    """
    require_same_dtype(x.rows, weight, projection)
    require_rank(projection, 2, "ProjWeight")
    size, width = projection.shape
    require_shape(weight, [width, 4 * size], "Weight")
    require_shape(x.rows, [None, 4 * size], "Input")
    activation = _ACTIVATIONS["identity" if proj_activation == "identity" else cell_activation]

    def projected(projection: Array, h: Array) -> Array:
        return _clipped(activation(h @ projection), proj_clip)

    names = gate_activation, cell_activation, candidate_activation
    last = jax.tree_util.Partial(projected, projection)
    states = _lstm(
        x, size, weight, bias, (h0, c0), names, use_peepholes, is_reverse, last, cell_clip
    )
    return *states, *[jnp.zeros(0, x.dtype)] * 3


def _clipped(x: Array, bound: float) -> Array:
    """With no gradient at the bounds, as well as beyond them."""
    if bound <= 0:
        return x
    return jnp.where(abs(x) >= bound, lax.stop_gradient(jnp.clip(x, -bound, bound)), x)


def _lstm(
    x: Ragged,
    size: int,
    weight: Array,
    bias: Array,
    initial: tuple[Ragged | Array | None, Ragged | Array | None],
    activations: Sequence[Activation],
    use_peepholes: bool,
    is_reverse: bool,
    project: _Function | None = None,  # A pytree, which holds its weights.
    cell_clip: float = 0.0,
) -> tuple[Ragged, Ragged]:
    """The hidden and the cell states."""
    (h0, c0), width = initial, weight.shape[0]
    require_shape(bias, [1, (7 if use_peepholes else 4) * size], "Bias")
    require(h0 is None or c0 is not None, "H0 is given without C0")
    gate, of_cell, of_candidate = (_IN_SEQUENCES[name] for name in activations)

    def cell(weights: Any, state: Array, rows: Array, _: Array) -> Array:
        (weight, peepholes, project), h, c = weights, state[:, :width], state[:, width:]
        candidate, *gates = jnp.split(rows + h @ weight, 4, axis=1)

        def opened(index: int, c: Array) -> Array:
            return gate(gates[index] + peepholes[index] * c if use_peepholes else gates[index])

        c = _clipped(opened(0, c) * of_candidate(candidate) + opened(1, c) * c, cell_clip)
        h = opened(2, c) * of_cell(c)
        return jnp.hstack([project(h) if project else h, c])

    weights = weight, bias[0, 4 * size :].reshape(3 * use_peepholes, size), project
    start = jnp.hstack([_initial(h0, x, width, "H0"), _initial(c0, x, size, "C0")])
    rows, spans = _biased(x.rows, bias[:, : 4 * size]), Spans(x.starts, x.lengths)
    states = recur(cell, weights, start, rows, spans, reverse=is_reverse)
    return like(x, states[:, :width]), like(x, lax.stop_gradient(states[:, width:]))


@PADDLE.op("lstm_unit", inputs=["X", "C_prev"], outputs=["H", "C"])
def lstm_unit(x: Float, c: Float, *, forget_bias: float = 0.0) -> tuple[Array, Array]:
    """One step of an LSTM. A row of X is the in, forget and out gates, and then the candidate."""
    require_same_dtype(x, c)
    require_rank(c, 2, "C_prev")
    require_shape(x, [c.shape[0], 4 * c.shape[1]], "X")
    enter, forget, leave, candidate = jnp.split(x, 4, axis=1)
    kept = jax.nn.sigmoid(forget + constant(forget_bias, x.dtype)) * c
    c = kept + jax.nn.sigmoid(enter) * jnp.tanh(candidate)
    return jax.nn.sigmoid(leave) * jnp.tanh(c), c
