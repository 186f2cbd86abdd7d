"""Recurrent layers and decoders against Paddle 1.8.5, and what a recording cannot show of them."""

import fluid_recurrence as scripts
import numpy as np
import pytest
from helpers import apply, assert_close, noise

import opcompiler as oc
import opcompiler.fluid as fluid

L = fluid.layers


@pytest.mark.sampled
@pytest.mark.parametrize("name", scripts.SCRIPTS)
def test_a_script_gives_what_it_does_in_paddle(name, plain_starts):
    scripts.check(name)


def running_totals():
    words, rnn = fluid.data("words", [None, 2], lod_level=1), L.DynamicRNN()
    with rnn.block():
        word, total = rnn.step_input(words), rnn.memory(shape=[2])
        rnn.update_memory(total, total + word)
        rnn.output(total + word)
    return rnn()


def test_a_dynamic_rnn_compiles_a_few_times_for_many_batches(compiles):
    totals, exe, random = running_totals(), fluid.Executor(), np.random.default_rng(0)
    for _ in range(40):
        lengths = random.integers(1, 14, random.integers(3, 8))
        rows = noise(lengths.sum(), 2)
        feed = {"words": fluid.create_lod_tensor(rows, [lengths.tolist()])}
        (got,) = exe.run(feed=feed, fetch_list=[totals], return_numpy=False)
        sequences = np.split(rows, lengths.cumsum()[:-1])
        assert_close(np.array(got), np.vstack([x.cumsum(0) for x in sequences]), 1e-5)
    assert len(compiles) <= 8


def test_a_recurrence_survives_a_file(tmp_path):
    totals = running_totals()
    fluid.io.save_inference_model(str(tmp_path), ["words"], [totals], fluid.Executor())
    batch = fluid.create_lod_tensor(np.ones((4, 2), "float32"), [[1, 3]])
    (got,) = oc.load(tmp_path).run({"words": batch})
    assert np.array(got)[:, 0].tolist() == [1, 1, 2, 3]


def test_a_memory_that_is_never_updated_leaves_the_program_as_it_was():
    steps, first = fluid.data("steps", [None, 2]), fluid.data("first", [2])
    rnn = L.StaticRNN()
    with pytest.raises(oc.Error, match="memory from first is never updated"), rnn.step():
        rnn.output(rnn.step_input(steps) + rnn.memory(first))
    assert not fluid.default_main_program().global_block().ops


def test_cudnns_lstm_follows_its_equations():
    """Paddle has no kernel for a CPU, so this is from cuDNN's manual."""
    x, h, c = noise(3, 2, 4), noise(1, 2, 5) / 2, noise(1, 2, 5) / 3
    weights = noise(20 * (4 + 5 + 2))
    start = fluid.initializer.NumpyArrayInitializer(weights)
    results = L.lstm(*map(L.assign, (x, h, c)), 3, 5, 1, default_initializer=start)
    exe = fluid.Executor()
    exe.run(fluid.default_startup_program())
    outputs, *last = exe.run(fetch_list=list(results))

    of_input, of_state, biases = np.split(weights, [80, 180])
    for step, output in zip(x, outputs, strict=True):
        gates = step @ of_input.reshape(20, 4).T + h @ of_state.reshape(20, 5).T
        enter, forget, new, leave = np.split(gates + biases.reshape(2, 20).sum(0), 4, -1)
        c = c / (1 + np.exp(-forget)) + np.tanh(new) / (1 + np.exp(-enter))
        h = np.tanh(c) / (1 + np.exp(-leave))
        assert_close(output, h[0], 1e-5)
    assert_close(np.array(last), np.array([h, c]), 1e-5)


@pytest.mark.parametrize(("op", "axes"), [("flip", [0]), ("reverse", [0, 1])])
def test_a_step_that_reverses_its_batch_sees_only_the_sequences_that_go_on(op, axes):
    words, rnn = fluid.data("words", [None, 1], lod_level=1), L.DynamicRNN()
    with rnn.block():
        rnn.output(apply(op, {"X": rnn.step_input(words)}, axis=axes))
    feed = {"words": fluid.create_lod_tensor(np.float32([[1], [2], [3], [4]]), [[1, 3]])}
    (got,) = fluid.Executor().run(feed=feed, fetch_list=[rnn()], return_numpy=False)
    assert np.array(got).ravel().tolist() == [2, 1, 3, 4]  # Only the first step has two to swap.
