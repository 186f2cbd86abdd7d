"""Recurrent cells, and the layers that run them over padded batches."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from opcompiler.building import unique_name
from opcompiler.building.layer_helper import LayerHelper, ParamAttrLike, as_param_attr
from opcompiler.building.variable import Variable
from opcompiler.fluid import layers
from opcompiler.fluid.layers._building import Layer, size_of
from opcompiler.fluid.layers._recurrence import StaticRNN
from opcompiler.fluid.layers.utils import (
    assert_same_structure,
    flatten,
    is_sequence,
    map_structure,
    pack_sequence_as,
)
from opcompiler.ir.dtypes import FREE, DTypeLike

__all__ = ["GRUCell", "LSTMCell", "RNNCell", "rnn"]


def with_suffix(attr: ParamAttrLike, suffix: str) -> ParamAttrLike:
    """For one of several parameters that `attr` describes."""
    given = as_param_attr(attr)
    return dataclasses.replace(given, name=given.name and given.name + suffix)


class _Unit:
    """One step of a recurrent layer. Its first call makes the parameters."""

    _PARTS: dict[str, int]  # For each weight, the end of its name and its number of gates.

    def __init__(
        self,
        name_scope: str,
        hidden_size: int,
        param_attr: ParamAttrLike = None,
        bias_attr: ParamAttrLike = None,
        gate_activation: Layer | None = None,
        activation: Layer | None = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        self._full_name = unique_name.generate(f"{name_scope}/{type(self).__name__}")
        self._size, self._dtype, self._attrs = hidden_size, dtype, (param_attr, bias_attr)
        self._gate_activation = gate_activation or layers.sigmoid
        self._activation = activation or layers.tanh
        self._made: dict[str, list[Variable]] = {}

    def full_name(self) -> str:
        return self._full_name

    def parameters(self) -> list[Variable]:
        return [x for kind in zip(*self._made.values(), strict=True) for x in kind]

    def _project(self, part: str, x: Variable, h: Variable) -> Variable:
        if part not in self._made:
            helper = LayerHelper(type(self).__name__, name=self._full_name)
            shape = [size_of(x, -1) + self._size, self._PARTS[part] * self._size]
            weight, bias = (with_suffix(attr, part) for attr in self._attrs)
            self._made[part] = [
                helper.create_parameter(weight, shape, self._dtype),
                helper.create_parameter(bias, shape[1:], self._dtype, is_bias=True),
            ]
        matrix, offset = self._made[part]
        return layers.elementwise_add(layers.matmul(layers.concat([x, h], 1), matrix), offset)


class BasicGRUUnit(_Unit):
    """From an input and the hidden state of a GRU, to the next state."""

    _PARTS = {"_gate": 2, "_candidate": 1}  # noqa: RUF012

    def forward(self, input: Variable, pre_hidden: Variable) -> Variable:
        gates = self._gate_activation(self._project("_gate", input, pre_hidden))
        reset, keep = layers.split(gates, 2, 1)
        candidate = self._activation(self._project("_candidate", input, reset * pre_hidden))
        hidden: Variable = keep * pre_hidden + (1 - keep) * candidate
        return hidden

    def __call__(self, *args: Any, **kwargs: Any) -> Variable:
        return self.forward(*args, **kwargs)


class BasicLSTMUnit(_Unit):
    """From an input and both states of an LSTM, to the next ones.

    As in Paddle, the two activations are accepted and have no effect.
    """

    _PARTS = {"": 4}  # noqa: RUF012

    def __init__(
        self,
        name_scope: str,
        hidden_size: int,
        param_attr: ParamAttrLike = None,
        bias_attr: ParamAttrLike = None,
        gate_activation: Layer | None = None,
        activation: Layer | None = None,
        forget_bias: float = 1.0,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__(name_scope, hidden_size, param_attr, bias_attr, dtype=dtype)
        self._forget_bias = float(forget_bias)

    def forward(self, input: Variable, pre_hidden: Variable, pre_cell: Variable) -> Any:
        enter, candidate, forget, leave = layers.split(self._project("", input, pre_hidden), 4, 1)
        kept = pre_cell * layers.sigmoid(forget + self._forget_bias)
        cell = kept + layers.sigmoid(enter) * layers.tanh(candidate)
        return layers.tanh(cell) * layers.sigmoid(leave), cell

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)


class RNNCell:
    """One step of a recurrence. A subclass defines `call`, and `state_shape` if it needs zeros."""

    def call(self, inputs: Any, states: Any, **kwargs: Any) -> Any:
        """The outputs and the next states."""
        raise NotImplementedError(f"{type(self).__name__} must define call")

    def __call__(self, inputs: Any, states: Any, **kwargs: Any) -> Any:
        return self.call(inputs, states, **kwargs)

    @property
    def state_shape(self) -> Any:
        """The shape of each state, with or without a first -1 for the batch."""
        raise NotImplementedError(f"{type(self).__name__} must define state_shape")

    @property
    def state_dtype(self) -> Any:
        """The dtype of each state, or one for all."""
        return "float32"

    def get_initial_states(
        self,
        batch_ref: Any,
        shape: Any = None,
        dtype: Any = "float32",
        init_value: float = 0,
        batch_dim_idx: int = 0,
    ) -> Any:
        """Constant states, for a batch as large as that of `batch_ref`."""

        def whole(sizes: Any) -> Any:  # A list of sizes is one value, and no structure.
            if isinstance(sizes, dict):
                return {key: whole(x) for key, x in sizes.items()}
            if any(map(is_sequence, sizes)):
                return getattr(type(sizes), "_make", type(sizes))(map(whole, sizes))
            return functools.partial(filled, sizes if sizes[0] == FREE else [FREE, *sizes])

        def filled(sizes: Sequence[int], dtype: DTypeLike) -> Any:
            like = flatten(batch_ref)[0]
            return layers.fill_constant_batch_size_like(
                like, sizes, dtype, init_value, batch_dim_idx
            )

        makers = whole(self.state_shape if shape is None else shape)
        dtypes = flatten(self.state_dtype if dtype is None else dtype)
        dtypes *= len(flatten(makers)) if len(dtypes) == 1 else 1
        return map_structure(lambda make, dtype: make(dtype), makers, dtypes)


class GRUCell(RNNCell):
    """A GRU, whose output is its one state."""

    def __init__(
        self,
        hidden_size: int,
        param_attr: ParamAttrLike = None,
        bias_attr: ParamAttrLike = None,
        gate_activation: Layer | None = None,
        activation: Layer | None = None,
        dtype: DTypeLike = "float32",
        name: str = "GRUCell",
    ) -> None:
        self.hidden_size = hidden_size
        self.gru_unit = BasicGRUUnit(
            name, hidden_size, param_attr, bias_attr, gate_activation, activation, dtype
        )

    def call(self, inputs: Variable, states: Variable) -> Any:  # type: ignore[override]
        hidden = self.gru_unit(inputs, states)
        return hidden, hidden

    @property
    def state_shape(self) -> list[int]:
        return [self.hidden_size]


class LSTMCell(RNNCell):
    """An LSTM, whose states are a list of the hidden and the cell state."""

    def __init__(
        self,
        hidden_size: int,
        param_attr: ParamAttrLike = None,
        bias_attr: ParamAttrLike = None,
        gate_activation: Layer | None = None,
        activation: Layer | None = None,
        forget_bias: float = 1.0,
        dtype: DTypeLike = "float32",
        name: str = "LSTMCell",
    ) -> None:
        self.hidden_size = hidden_size
        self.lstm_unit = BasicLSTMUnit(
            name, hidden_size, param_attr, bias_attr, forget_bias=forget_bias, dtype=dtype
        )

    def call(self, inputs: Variable, states: Sequence[Variable]) -> Any:  # type: ignore[override]
        hidden, cell = self.lstm_unit(inputs, *states)
        return hidden, [hidden, cell]

    @property
    def state_shape(self) -> list[list[int]]:
        return [[self.hidden_size], [self.hidden_size]]


def swapped(x: Variable) -> Variable:
    """With the first two axes, of the batch and of time, exchanged."""
    return layers.transpose(x, [1, 0, *range(2, x.ndim or 2)])


def chosen(flags: Variable, x: Variable, y: Variable) -> Variable:
    """`x` where the `flags` for its first axes are set, and else `y`."""
    dtype = "float32" if x.dtype == "bool" else x.dtype or "float32"
    weights = layers.stop_gradient(layers.cast(flags, dtype))
    first, second = (
        layers.elementwise_mul(layers.cast(value, dtype), weight, axis=0)
        for value, weight in ((x, weights), (y, 1 - weights))
    )
    return layers.cast(first + second, x.dtype or dtype)


def rnn(
    cell: RNNCell,
    inputs: Any,
    initial_states: Any = None,
    sequence_length: Variable | None = None,
    time_major: bool = False,
    is_reverse: bool = False,
    **kwargs: Any,
) -> tuple[Any, Any]:
    """The outputs of `cell` at every step of a padded batch, and its last states.

    Beyond a `sequence_length`, the states stay as they are. The outputs there are not zeroed.
    """
    if initial_states is None:
        initial_states = cell.get_initial_states(batch_ref=inputs, batch_dim_idx=int(time_major))
    for state in flatten(initial_states):
        state.stop_gradient = False

    def in_order(x: Variable) -> Any:
        return layers.reverse(x, [0]) if is_reverse else x

    inputs = inputs if time_major else map_structure(swapped, inputs)
    recurrence = StaticRNN()
    with recurrence.step():
        given = map_structure(lambda x: recurrence.step_input(in_order(x)), inputs)
        states = map_structure(recurrence.memory, initial_states)
        outputs, after = cell.call(given, map_structure(lambda x: x, states), **kwargs)
        assert_same_structure(states, after, check_types=False)
        if sequence_length is not None:
            mask = layers.sequence_mask(sequence_length, layers.shape(flatten(inputs)[0])[0])
            real = recurrence.step_input(in_order(swapped(mask)))
            after = map_structure(functools.partial(chosen, real), after, states)
        map_structure(recurrence.update_memory, states, after)
        recurrence.output(*flatten(outputs))
    results = [in_order(x) for x in flatten(recurrence())]
    results = results if time_major else list(map(swapped, results))
    return pack_sequence_as(outputs, results), pack_sequence_as(after, recurrence._last)
