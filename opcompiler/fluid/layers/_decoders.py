"""Decoders, which feed a cell its own predictions until every sequence has ended."""

import contextlib
from typing import Any, NamedTuple

import numpy as np

from opcompiler.building.variable import Variable
from opcompiler.fluid import layers
from opcompiler.fluid.layers._building import Layer, size_of
from opcompiler.fluid.layers._cells import RNNCell, chosen, swapped
from opcompiler.fluid.layers.utils import flatten, map_structure
from opcompiler.ir.dtypes import FREE
from opcompiler.layers._base import op
from opcompiler.layers._nesting import append_loop, recording, undone_on_error

__all__ = [
    "BasicDecoder",
    "BeamSearchDecoder",
    "DecodeHelper",
    "Decoder",
    "GreedyEmbeddingHelper",
    "SampleEmbeddingHelper",
    "TrainingHelper",
    "dynamic_decode",
]


def _integer(value: int) -> Variable:
    return layers.fill_constant([1], "int64", value)


class Decoder:
    """What `dynamic_decode` runs. A subclass defines `initialize` and `step`."""

    def initialize(self, inits: Any) -> Any:
        """The first inputs and states, and flags for the sequences that have ended."""
        raise NotImplementedError(f"{type(self).__name__} must define initialize")

    def step(self, time: Variable, inputs: Any, states: Any, **kwargs: Any) -> Any:
        """The outputs, the next states, the next inputs, and flags for the ended sequences."""
        raise NotImplementedError(f"{type(self).__name__} must define step")

    def finalize(self, outputs: Any, final_states: Any, sequence_lengths: Variable) -> Any:
        """The results, from the outputs of all steps and the last states."""
        return outputs, final_states


def dynamic_decode(
    decoder: Decoder,
    inits: Any = None,
    max_step_num: int | None = None,
    output_time_major: bool = False,
    impute_finished: bool = False,
    is_test: bool = False,
    return_length: bool = False,
    **kwargs: Any,
) -> Any:
    """The outputs of every step and the last states, and with `return_length` the lengths.

    It stops when all sequences have ended, or as in Paddle after `max_step_num + 1` steps. With
    `impute_finished`, the states of an ended sequence stay as they are.
    """
    with undone_on_error():
        first = decoder.initialize(inits)
        inputs, states, ended = map_structure(layers.assign, tuple(first))
        if is_test:  # In Paddle, a state that is the flags themselves then stays one with them.
            states = map_structure(lambda x, old: ended if old is first[2] else x, states, first[1])
        time, lengths = _integer(0), layers.zeros_like(layers.cast(ended, "int64"))
        going = layers.logical_not(layers.reduce_all(ended))
        with recording(repeats=True) as turn:
            given = map_structure(lambda x: x, (inputs, states))  # A step may change the lists.
            outputs, after, following, ending = decoder.step(time, *given, **kwargs)
            if impute_finished:
                after = map_structure(lambda old, new: chosen(ended, old, new), states, after)
            arrays = map_structure(lambda x: layers.create_array(x.dtype), outputs)
            for x, array in zip(flatten(outputs), flatten(arrays), strict=True):
                turn.hoist(array)
                layers.array_write(x, time, array)
            longer = lengths + layers.cast(layers.logical_not(ended), "int64")
            results = following, after, layers.logical_or(ending, ended), longer, time + 1
            copies = map_structure(layers.assign, results)  # First, as they may trade places.
            map_structure(layers.assign, copies, (inputs, states, ended, lengths, time))
            layers.logical_not(layers.reduce_all(ended), going)
            if max_step_num is not None:
                layers.logical_and(going, time <= _integer(max_step_num), going)
        append_loop(going.name, turn)

    outputs = map_structure(lambda x: layers.tensor_array_to_tensor(x, 0, None, True)[0], arrays)
    with contextlib.suppress(NotImplementedError):
        outputs, states = decoder.finalize(outputs, states, lengths)
    outputs = outputs if output_time_major else map_structure(swapped, outputs)
    return (outputs, states, lengths) if return_length else (outputs, states)


class BeamSearchDecoder(Decoder):
    """Keeps the `beam_size` likeliest sequences for each example. Values are [batch, beam, ...]."""

    class OutputWrapper(NamedTuple):
        scores: Variable
        predicted_ids: Variable
        parent_ids: Variable

    class StateWrapper(NamedTuple):
        cell_states: Any
        log_probs: Variable
        finished: Variable
        lengths: Variable

    kinf = 1e9  # Its negative is the score of what cannot be.

    def __init__(
        self,
        cell: RNNCell,
        start_token: int,
        end_token: int,
        beam_size: int,
        embedding_fn: Layer | None = None,
        output_fn: Layer | None = None,
    ) -> None:
        self.cell, self.embedding_fn, self.output_fn = cell, embedding_fn, output_fn
        self.start_token, self.end_token, self.beam_size = start_token, end_token, beam_size

    @staticmethod
    def tile_beam_merge_with_batch(x: Variable, beam_size: int) -> Variable:
        """Each row of `x`, `beam_size` times."""
        return _merged(_for_each_beam(x, beam_size))

    def initialize(self, initial_cell_states: Any) -> Any:
        like = flatten(initial_cell_states)[0]

        def filled(dtype: str, value: float) -> Any:
            return layers.fill_constant_batch_size_like(like, [FREE, self.beam_size], dtype, value)

        self.batch_size = layers.shape(like)[0]
        only_the_first = np.where(np.arange(self.beam_size), -self.kinf, 0).astype(np.float32)
        states = self.StateWrapper(
            map_structure(self._expand_to_beam_size, initial_cell_states),
            filled("float32", 0) + layers.assign(only_the_first),
            filled("bool", 0),
            filled("int64", 0),
        )
        return self._embedded(filled("int64", self.start_token)), states, states.finished

    def step(self, time: Variable, inputs: Any, states: Any, **kwargs: Any) -> Any:
        given = map_structure(self._merge_batch_beams, (inputs, states.cell_states))
        logits, after = map_structure(self._split_batch_beams, tuple(self.cell(*given, **kwargs)))
        logits = logits if self.output_fn is None else self.output_fn(logits)
        outputs, states = self._beam_search_step(time, logits, after, states)
        return outputs, states, self._embedded(outputs.predicted_ids), states.finished

    def finalize(self, outputs: Any, final_states: Any, sequence_lengths: Variable) -> Any:
        return layers.gather_tree(outputs.predicted_ids, outputs.parent_ids), final_states

    # Scripts call and override these by Paddle's names.

    def _beam_search_step(
        self, time: Variable, logits: Variable, next_cell_states: Any, beam_state: Any
    ) -> tuple[Any, Any]:
        self.vocab_size = size_of(logits, -1, "what the cell gives")
        gains = self._mask_probs(layers.log(layers.softmax(logits)), beam_state.finished)
        totals = layers.elementwise_add(gains, beam_state.log_probs, axis=0)
        candidates = layers.reshape(totals, [FREE, self.beam_size * self.vocab_size])
        scores, places = layers.topk(candidates, self.beam_size)
        parents, ids = places // _integer(self.vocab_size), places % _integer(self.vocab_size)
        cell_states, ended, lengths = map_structure(
            lambda x: self._gather(x, parents, self.batch_size),
            (next_cell_states, beam_state.finished, beam_state.lengths),
        )
        lengths += layers.cast(layers.logical_not(ended), "int64")
        ended = layers.logical_or(ended, layers.equal(ids, _integer(self.end_token)))
        states = self.StateWrapper(cell_states, scores, ended, lengths)
        return self.OutputWrapper(scores, ids, parents), states

    def _mask_probs(self, probs: Variable, finished: Variable) -> Variable:
        """A sequence that has ended can only repeat the end token, at no cost."""
        costs = np.full(self.vocab_size, -self.kinf, probs.dtype)
        costs[self.end_token] = 0
        return chosen(finished, layers.zeros_like(probs) + layers.assign(costs), probs)

    def _gather(self, x: Variable, indices: Variable, batch_size: Variable) -> Any:
        examples = layers.cumsum(layers.ones_like(indices), axis=0, exclusive=True)
        return layers.gather_nd(x, layers.stack([examples, indices], 2))

    def _expand_to_beam_size(self, x: Variable) -> Any:
        return _for_each_beam(x, self.beam_size)

    def _merge_batch_beams(self, x: Variable) -> Variable:
        return _merged(x)

    def _split_batch_beams(self, x: Variable) -> Variable:
        return _regrouped(x, [FREE, self.beam_size], 1)

    def _embedded(self, ids: Variable) -> Any:
        return self.embedding_fn(ids) if self.embedding_fn else ids


def _for_each_beam(x: Variable, beam_size: int) -> Any:
    return layers.expand(layers.unsqueeze(x, [1]), [1, beam_size, *[1] * ((x.ndim or 1) - 1)])


def _merged(x: Variable) -> Variable:
    return _regrouped(x, [FREE], 2)


def _regrouped(x: Variable, sizes: list[int], count: int) -> Variable:
    """With `sizes` in place of its first `count` axes. The others may be free too."""
    rest = (x.shape or ())[count:]
    found = [layers.shape(x)[count + i] if n == FREE else n for i, n in enumerate(rest)]
    result = layers.reshape(x, [*sizes, *found])
    result.shape = (*sizes, *rest)
    return result


class DecodeHelper:
    """Chooses the inputs of a `BasicDecoder`."""

    def initialize(self) -> Any:
        """The first inputs, and flags for the sequences that have ended."""

    def sample(self, time: Variable, outputs: Any, states: Any) -> Any:
        """The ids that a step predicts: by default, those with the highest scores."""
        return layers.argmax(outputs, axis=-1)

    def next_inputs(self, time: Variable, outputs: Any, states: Any, sample_ids: Variable) -> Any:
        """Flags for the sequences that have ended, the next inputs and the next states."""


class TrainingHelper(DecodeHelper):
    """Feeds the given inputs, whatever is predicted."""

    def __init__(self, inputs: Any, sequence_length: Variable, time_major: bool = False) -> None:
        self.inputs, self.sequence_length, self.time_major = inputs, sequence_length, time_major

        def with_a_spare_step(x: Variable) -> Any:
            paddings = [0, 1] + [0, 0] * ((x.ndim or 2) - 1)
            return layers.pad(x if time_major else swapped(x), paddings)

        self._steps = map_structure(with_a_spare_step, inputs)

    def initialize(self) -> Any:
        return self._at(_integer(0))[::-1]

    def next_inputs(self, time: Variable, outputs: Any, states: Any, sample_ids: Variable) -> Any:
        return *self._at(time + 1), states

    def _at(self, time: Variable) -> tuple[Variable, Any]:
        ended = layers.less_equal(layers.cast(self.sequence_length, "int64"), time)
        rows = map_structure(lambda x: layers.squeeze(layers.gather(x, time), [0]), self._steps)
        return ended, rows


class GreedyEmbeddingHelper(DecodeHelper):
    """Feeds the embedding of the likeliest id."""

    def __init__(self, embedding_fn: Layer, start_tokens: Variable, end_token: int) -> None:
        self.embedding_fn, self.start_tokens = embedding_fn, start_tokens
        self.end_token = _integer(end_token)

    def initialize(self) -> Any:
        ended = layers.fill_constant_batch_size_like(self.start_tokens, [FREE], "bool", 0)
        return self.embedding_fn(self.start_tokens), ended

    def next_inputs(self, time: Variable, outputs: Any, states: Any, sample_ids: Variable) -> Any:
        return layers.equal(sample_ids, self.end_token), self.embedding_fn(sample_ids), states


class SampleEmbeddingHelper(GreedyEmbeddingHelper):
    """Feeds the embedding of an id that is drawn from the softmax of the outputs."""

    def __init__(
        self,
        embedding_fn: Layer,
        start_tokens: Variable,
        end_token: int,
        softmax_temperature: float | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(embedding_fn, start_tokens, end_token)
        self.softmax_temperature, self.seed = softmax_temperature, seed

    def sample(self, time: Variable, outputs: Any, states: Any) -> Any:
        odds = layers.softmax(outputs / (self.softmax_temperature or 1.0))
        ids = op("sampling_id", {"X": layers.stop_gradient(odds)}, seed=self.seed)
        return layers.cast(ids, "int64")


class BasicDecoder(Decoder):
    """Runs a cell on what a `DecodeHelper` feeds it."""

    class OutputWrapper(NamedTuple):
        cell_outputs: Any
        sample_ids: Variable

    def __init__(self, cell: RNNCell, helper: DecodeHelper, output_fn: Layer | None = None) -> None:
        self.cell, self.helper, self.output_fn = cell, helper, output_fn

    def initialize(self, initial_cell_states: Any) -> Any:
        inputs, ended = self.helper.initialize()
        return inputs, initial_cell_states, ended

    def step(self, time: Variable, inputs: Any, states: Any, **kwargs: Any) -> Any:
        outputs, states = self.cell(inputs, states, **kwargs)
        outputs = outputs if self.output_fn is None else self.output_fn(outputs)
        ids = self.helper.sample(time=time, outputs=outputs, states=states)
        ended, inputs, states = self.helper.next_inputs(
            time=time, outputs=outputs, states=states, sample_ids=ids
        )
        return self.OutputWrapper(outputs, ids), states, inputs, ended
