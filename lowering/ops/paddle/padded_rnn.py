"""Stacked recurrent layers over a padded batch."""

from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax

from opcompiler.lowering.core import keys
from opcompiler.lowering.core.checks import require, require_same_dtype, require_shape
from opcompiler.lowering.core.context import check
from opcompiler.lowering.core.registry import Array, Float, Index
from opcompiler.lowering.ops.dialects import PADDLE

State: TypeAlias = tuple[Array, ...]
Cell: TypeAlias = Callable[[Array, Array, State], State]
"""From the projections of the input and of the hidden state, and the state, to the next state."""


def _lstm(given: Array, recurrent: Array, state: State) -> State:
    admit, keep, candidate, emit = jnp.split(given + recurrent, 4, -1)
    memory = lax.logistic(keep) * state[1] + lax.logistic(admit) * jnp.tanh(candidate)
    return lax.logistic(emit) * jnp.tanh(memory), memory


def _gru(given: Array, recurrent: Array, state: State) -> State:
    x, h = jnp.split(given, 3, -1), jnp.split(recurrent, 3, -1)
    reset, keep = lax.logistic(x[0] + h[0]), lax.logistic(x[1] + h[1])
    return (keep * state[0] + (1 - keep) * jnp.tanh(x[2] + reset * h[2]),)


_CELLS: dict[str, tuple[Cell, int]] = {  # Each with its number of gates.
    "LSTM": (_lstm, 4),
    "GRU": (_gru, 3),
    "RNN_TANH": (lambda given, recurrent, _: (jnp.tanh(given + recurrent),), 1),
    "RNN_RELU": (lambda given, recurrent, _: (jax.nn.relu(given + recurrent),), 1),
}


def _sweep(
    cell: Cell, x: Array, real: Array, state: State, weights: Sequence[Array], reverse: bool
) -> tuple[State, Array]:
    """One layer in one direction. A step that is not `real` keeps the state and gives zeros."""
    input_weight, hidden_weight, input_bias, hidden_bias = weights
    hidden_weight = hidden_weight.T

    def step(old: State, inputs: tuple[Array, Array]) -> tuple[State, Array]:
        given, real = inputs
        new = cell(given, old[0] @ hidden_weight + hidden_bias, old)
        kept = tuple(jnp.where(real, a, b) for a, b in zip(new, old, strict=True))
        return kept, jnp.where(real, new[0], 0)

    return lax.scan(step, state, (x @ input_weight.T + input_bias, real), reverse=reverse)


@PADDLE.op(
    "rnn",
    inputs=["Input", "PreState", "WeightList", "SequenceLength"],
    outputs=["Out", "DropoutState", "State", "Reserve"],
    ignores=["input_size"],
)
def rnn(
    x: Float,
    initial: Sequence[Float],
    weights: Sequence[Float],
    lengths: Index | None = None,
    *,
    rng: Array,
    mode: Literal["LSTM", "GRU", "RNN_TANH", "RNN_RELU"] = "RNN_TANH",
    hidden_size: int = 100,
    num_layers: int = 1,
    is_bidirec: bool = False,
    dropout_prob: float = 0.0,
    is_test: bool = False,
    seed: int = 0,
) -> tuple[Array, Array, list[Array], Array]:
    """What paddle.nn's LSTM, GRU and SimpleRNN run, on [steps, batch, features].

    WeightList has the input and the hidden weight of each layer and direction, and then their
    biases. Dropout acts between layers. DropoutState and Reserve are empty.
    """
    (cell, gates), directions = _CELLS[mode], 1 + is_bidirec
    sweeps, states = num_layers * directions, 1 + (mode == "LSTM")
    require(num_layers > 0, f"num_layers is {num_layers}, expected at least 1")
    require(0 <= dropout_prob <= 1, f"dropout_prob is {dropout_prob}, expected one in [0, 1]")
    require(len(initial) == states, f"PreState has {len(initial)} tensors, expected {states}")
    require(len(weights) == 4 * sweeps, f"WeightList has {len(weights)}, expected {4 * sweeps}")
    require_same_dtype(x, *initial, *weights)
    require_shape(x, [None, None, None], "Input")
    steps, batch, _ = x.shape
    for state in initial:
        require_shape(state, [sweeps, batch, hidden_size], "PreState")
    real = jnp.ones((steps, 1, 1), bool)
    if lengths is not None:
        require_shape(lengths, [batch], "SequenceLength")
        shortest, longest = lengths.min(initial=0), lengths.max(initial=0)
        message = f"SequenceLength holds {{}}, expected one in [0, {steps}]"
        check((shortest >= 0) & (longest <= steps), message, jnp.where(shortest, shortest, longest))
        real = jnp.arange(steps)[:, None, None] < lengths[:, None]

    finals, rng = [], keys.from_seed(seed) if seed else rng
    for layer in range(num_layers):
        if layer and dropout_prob and not is_test:
            noise = jax.random.uniform(jax.random.fold_in(rng, layer), x.shape, jnp.float32)
            x = jnp.where(noise >= dropout_prob, x / (1 - dropout_prob or 1), 0)
        outputs = []
        for direction in range(directions):
            sweep = layer * directions + direction
            places = [2 * (first + sweep) + i for first in (0, sweeps) for i in (0, 1)]
            for place, rest in zip(places, ([x.shape[2]], [hidden_size], [], []), strict=True):
                require_shape(weights[place], [gates * hidden_size, *rest], f"WeightList[{place}]")
            start, own = tuple(state[sweep] for state in initial), [weights[i] for i in places]
            final, output = _sweep(cell, x, real, start, own, reverse=bool(direction))
            finals.append(final)
            outputs.append(output)
        x = jnp.concatenate(outputs, -1)
    empty = jnp.zeros(0, jnp.uint8)
    return x, empty, [jnp.stack(parts) for parts in zip(*finals, strict=True)], empty
