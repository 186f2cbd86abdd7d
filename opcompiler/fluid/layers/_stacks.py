"""Stacks of recurrent layers over padded batches, in one or both directions."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from opcompiler.building.initializer import Initializer
from opcompiler.building.layer_helper import LayerHelper, ParamAttrLike
from opcompiler.building.variable import Variable
from opcompiler.fluid import layers
from opcompiler.fluid.layers._building import Layer, size_of, weight_of
from opcompiler.fluid.layers._cells import GRUCell, LSTMCell, RNNCell, chosen, rnn, with_suffix
from opcompiler.fluid.layers.utils import flatten, map_structure, pack_sequence_as
from opcompiler.ir.dtypes import FREE, DTypeLike

__all__ = ["lstm"]


class _Holding(RNNCell):
    """A cell whose output, like its states, stays as it is beyond the end of a sequence."""

    def __init__(self, cell: RNNCell) -> None:
        self._cell = cell

    def call(self, inputs: Any, states: Any, **kwargs: Any) -> Any:
        x, *real = inputs
        after = self._cell.call(x, states)[1]
        after = map_structure(functools.partial(chosen, *real), after, states) if real else after
        return flatten(after)[0], after


def _stacked(
    new_cell: Callable[..., RNNCell],
    x: Variable,
    initial: Sequence[Variable | None],
    num_layers: int,
    lengths: Variable | None,
    dropout: Callable[[Variable], Variable],
    bidirectional: bool,
    batch_first: bool,
    attrs: tuple[ParamAttrLike, ParamAttrLike],
    name: str,
) -> tuple[Any, ...]:
    """The outputs, and each kind of last state. The two directions are stacks of their own."""
    x = layers.transpose(x, [1, 0, 2]) if batch_first else x
    real = []
    if lengths is not None:
        real = [layers.transpose(layers.sequence_mask(lengths, layers.shape(x)[0]), [1, 0])]
    directions, outputs, last = 1 + bidirectional, [], {}
    for direction, (side, scope) in enumerate([("fw", ""), ("bw", "_reverse")][:directions]):
        hidden = x
        for layer in range(num_layers):
            own = (with_suffix(a, f"_{side}_{k}_{layer}") for a, k in zip(attrs, "wb", strict=True))
            cell = new_cell(*own, name=f"{name}{scope}_layers_{layer}")
            states, place = (
                cell.get_initial_states(x, None, x.dtype, 0, 1),
                layer * directions + direction,
            )
            if initial[0] is not None:
                shape = [num_layers * directions, FREE, size_of(flatten(states)[0], 1)]
                given = [layers.reshape(state, shape)[place] for state in flatten(list(initial))]
                states = pack_sequence_as(states, given)
            hidden, states = rnn(
                _Holding(cell), [hidden, *real], states, None, True, bool(direction)
            )
            hidden, last[place] = dropout(hidden), flatten(states)
        outputs.append(hidden)
    joined = layers.concat(outputs, 2)
    kinds = zip(*(last[place] for place in sorted(last)), strict=True)
    joined = layers.transpose(joined, [1, 0, 2]) if batch_first else joined
    return joined, *(layers.stack(list(states)) for states in kinds)


def _dropout(rate: float | None, implementation: str) -> Callable[[Variable], Variable]:
    return lambda x: layers.dropout(x, rate, dropout_implementation=implementation) if rate else x


def basic_gru(
    input: Variable,
    init_hidden: Variable | None,
    hidden_size: int,
    num_layers: int = 1,
    sequence_length: Variable | None = None,
    dropout_prob: float = 0.0,
    bidirectional: bool = False,
    batch_first: bool = True,
    param_attr: ParamAttrLike = None,
    bias_attr: ParamAttrLike = None,
    gate_activation: Layer | None = None,
    activation: Layer | None = None,
    dtype: DTypeLike = "float32",
    name: str = "basic_gru",
) -> Any:
    """The outputs of a stack of GRUs, and the last state of each layer and direction."""
    cell = functools.partial(
        GRUCell, hidden_size, gate_activation=gate_activation, activation=activation, dtype=dtype
    )
    dropout = _dropout(dropout_prob, "downgrade_in_infer")
    layout = bidirectional, batch_first, (param_attr, bias_attr), name
    return _stacked(cell, input, [init_hidden], num_layers, sequence_length, dropout, *layout)


def basic_lstm(
    input: Variable,
    init_hidden: Variable | None,
    init_cell: Variable | None,
    hidden_size: int,
    num_layers: int = 1,
    sequence_length: Variable | None = None,
    dropout_prob: float = 0.0,
    bidirectional: bool = False,
    batch_first: bool = True,
    param_attr: ParamAttrLike = None,
    bias_attr: ParamAttrLike = None,
    gate_activation: Layer | None = None,
    activation: Layer | None = None,
    forget_bias: float = 1.0,
    dtype: DTypeLike = "float32",
    name: str = "basic_lstm",
) -> Any:
    """The outputs of a stack of LSTMs, and the last hidden and cell states of each layer."""
    cell = functools.partial(LSTMCell, hidden_size, forget_bias=forget_bias, dtype=dtype)
    dropout, initial = _dropout(dropout_prob, "upscale_in_train"), [init_hidden, init_cell]
    layout = bidirectional, batch_first, (param_attr, bias_attr), name
    return _stacked(cell, input, initial, num_layers, sequence_length, dropout, *layout)


def lstm(
    input: Variable,
    init_h: Variable,
    init_c: Variable,
    max_len: int,
    hidden_size: int,
    num_layers: int,
    dropout_prob: float = 0.0,
    is_bidirec: bool = False,
    is_test: bool = False,
    name: str | None = None,
    default_initializer: Initializer | None = None,
    seed: int = -1,
) -> Any:
    """cuDNN's LSTM on [steps, batch, features]: the outputs, and the last hidden and cell states.

    One parameter holds the matrices of every layer and direction, and then their biases.
    """
    helper, directions = LayerHelper("cudnn_lstm", **locals()), 1 + is_bidirec
    widths = [size_of(input, -1)] * directions
    widths += [directions * hidden_size] * directions * (num_layers - 1)
    shapes = [[4 * hidden_size, width] for first in widths for width in (first, hidden_size)]
    shapes += [[4 * hidden_size]] * len(shapes)
    sizes = list(map(math.prod, shapes))
    parts = layers.split(weight_of(helper, [sum(sizes)], None, default_initializer), sizes, 0)
    weights = list(map(layers.reshape, parts, shapes))
    out, *states = (helper.create_variable_for_type_inference() for _ in range(3))
    attrs = {"mode": "LSTM", "hidden_size": hidden_size, "num_layers": num_layers}
    attrs |= {"is_bidirec": is_bidirec, "dropout_prob": dropout_prob, "is_test": is_test}
    inputs: Any = {"Input": input, "PreState": [init_h, init_c], "WeightList": weights}
    helper.append_op("rnn", inputs, {"Out": out, "State": states}, attrs)
    return out, *states
