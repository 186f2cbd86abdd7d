"""Recurrent cells that TensorFlow has as single ops."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from opcompiler.lowering.core.checks import require_rank, require_same_dtype, require_shape
from opcompiler.lowering.core.context import check
from opcompiler.lowering.core.registry import Array, Float, Index
from opcompiler.lowering.ops.dialects import TF
from opcompiler.lowering.ops.maths.kinks import with_gradient_of


class _Step(NamedTuple):
    """The outputs of an LSTM. `ci` is the cell's input, `cs` its state and `co` its output."""

    i: Array
    cs: Array
    f: Array
    o: Array
    ci: Array
    co: Array
    h: Array


class _Cell(NamedTuple):
    w: Array
    b: Array
    peepholes: tuple[Array, Array, Array] | None  # To the input, forget and output gates.
    forget_bias: float
    clip: float
    order: str = "icfo"  # Of the gates in `w` and `b`.

    def require_fit(self, x: Array, cs: Array, h: Array) -> None:
        """`x` may have a leading axis of time."""
        require_same_dtype(x, cs, h, self.w, self.b, *self.peepholes or ())
        batch, inputs = x.shape[-2:]
        require_shape(cs, [batch, None], "cs_prev")
        require_shape(h, cs.shape, "h_prev")
        size = cs.shape[1]
        require_shape(self.w, [inputs + size, 4 * size], "w")
        require_shape(self.b, [4 * size], "b")
        for weights in self.peepholes or ():
            require_shape(weights, [size], "a peephole's weights")

    def from_input(self, x: Array) -> Array:
        """The share of `x` in the gates, which is one product for all steps."""
        return x @ lax.slice_in_dim(self.w, 0, x.shape[-1]) + self.b

    def step(self, from_input: Array, cs: Array, h: Array) -> _Step:
        rows = self.w.shape[0]
        sums = from_input + h @ lax.slice_in_dim(self.w, rows - h.shape[1], rows)
        gates = dict(zip(self.order, jnp.split(sums, 4, axis=1), strict=True))

        def gate(name: str, cs: Array, bias: float = 0) -> Array:
            peep = cs * self.peepholes["ifo".index(name)] if self.peepholes else 0
            return jax.nn.sigmoid(gates[name] + bias + peep)

        i, f, ci = gate("i", cs), gate("f", cs, self.forget_bias), jnp.tanh(gates["c"])
        cs = ci * i + cs * f
        if self.clip > 0:
            cs = with_gradient_of(cs, jnp.clip(cs, -self.clip, self.clip))
        o, co = gate("o", cs), jnp.tanh(cs)
        return _Step(i, cs, f, o, ci, co, co * o)

    def over_time(self, steps: Array, x: Array, cs: Array, h: Array) -> _Step:
        require_rank(steps, 0, "seq_len_max")
        require_rank(x, 3, "x")
        self.require_fit(x, cs, h)
        message = f"seq_len_max is {{}}, expected 0 to {x.shape[0]}"
        check((steps >= 0) & (steps <= jnp.asarray(x.shape[0])), message, steps)
        is_taken = (jnp.arange(x.shape[0]) < steps)[:, None, None]

        def advance(state: tuple[Array, Array], given: Array) -> tuple[tuple[Array, Array], _Step]:
            step = self.step(given, *state)
            return (step.cs, step.h), step

        _, outputs = lax.scan(advance, (cs, h), self.from_input(jnp.where(is_taken, x, 0)))
        return _Step(*(jnp.where(is_taken, y, 0) for y in outputs))


@TF.op("LSTMBlockCell", outputs=_Step._fields)
def lstm_cell(
    x: Float,
    cs_prev: Float,
    h_prev: Float,
    w: Float,
    wci: Float,
    wcf: Float,
    wco: Float,
    b: Float,
    *,
    forget_bias: float = 1.0,
    cell_clip: float = 3.0,
    use_peephole: bool = False,
) -> _Step:
    """One step of an LSTM. A positive `cell_clip` bounds the state, but not its gradient."""
    require_rank(x, 2, "x")
    cell = _Cell(w, b, (wci, wcf, wco) if use_peephole else None, forget_bias, cell_clip)
    cell.require_fit(x, cs_prev, h_prev)
    return cell.step(cell.from_input(x), cs_prev, h_prev)


@TF.op("BlockLSTM", outputs=_Step._fields)
def lstm(
    seq_len_max: Index,
    x: Float,
    cs_prev: Float,
    h_prev: Float,
    w: Float,
    wci: Float,
    wcf: Float,
    wco: Float,
    b: Float,
    *,
    forget_bias: float = 1.0,
    cell_clip: float = 3.0,
    use_peephole: bool = False,
) -> _Step:
    """`tf.LSTMBlockCell` over x of [time, batch, inputs]. From `seq_len_max` on, all is 0."""
    cell = _Cell(w, b, (wci, wcf, wco) if use_peephole else None, forget_bias, cell_clip)
    return cell.over_time(seq_len_max, x, cs_prev, h_prev)


@TF.op("BlockLSTMV2", outputs=_Step._fields)
def lstm_in_cudnn_order(
    seq_len_max: Index,
    x: Float,
    cs_prev: Float,
    h_prev: Float,
    w: Float,
    wci: Float,
    wcf: Float,
    wco: Float,
    b: Float,
    *,
    cell_clip: float = 0.0,
    use_peephole: bool = False,
) -> _Step:
    """`tf.BlockLSTM` with no forget bias, and the forget gate's weights before the cell's."""
    cell = _Cell(w, b, (wci, wcf, wco) if use_peephole else None, 0.0, cell_clip, "ifco")
    return cell.over_time(seq_len_max, x, cs_prev, h_prev)


@TF.op("GRUBlockCell", outputs=["r", "u", "c", "h"])
def gru_cell(
    x: Float, h_prev: Float, w_ru: Float, w_c: Float, b_ru: Float, b_c: Float
) -> tuple[Array, Array, Array, Array]:
    """One step of a GRU: its reset and update gates, its candidate state and its new state."""
    require_same_dtype(x, h_prev, w_ru, w_c, b_ru, b_c)
    require_rank(x, 2, "x")
    require_shape(h_prev, [x.shape[0], None], "h_prev")
    inputs, size = x.shape[1], h_prev.shape[1]
    require_shape(w_ru, [inputs + size, 2 * size], "w_ru")
    require_shape(w_c, [inputs + size, size], "w_c")
    require_shape(b_ru, [2 * size], "b_ru")
    require_shape(b_c, [size], "b_c")
    r, u = jnp.split(jax.nn.sigmoid(jnp.concatenate([x, h_prev], 1) @ w_ru + b_ru), 2, axis=1)
    c = jnp.tanh(jnp.concatenate([x, h_prev * r], 1) @ w_c + b_c)
    return r, u, c, u * (h_prev - c) + c
