"""Recurrent models and decoders, which run the same here and in Paddle 1.8.5.

Run by a Python with that Paddle, this file records tests/cases/fluid-recurrence.json, so it keeps
to Python 3.7. Run by one with opcompiler, it checks them all, or those that are named.
"""

import sys

import numpy as np
from fluid_scripts import (
    PLACE,
    afresh,
    compare,
    fluid,
    generator,
    record,
    recorded,
    started,
    summary,
)

L = fluid.layers
FILE = "fluid-recurrence.json"
SCRIPTS = {}
WORDS, WIDTH, END = 7, 5, 1


def script(function):
    SCRIPTS[function.__name__] = function
    return function


def batch(seed, count=4):
    """A value for each name that `data` takes. The longest sequences differ between seeds."""
    random = generator(f"batch {seed}")
    lengths, others = (random.randint(1, 5 + seed, count) for _ in range(2))
    longest = lengths.max()

    def ragged(lengths, *above):
        ids = random.randint(WORDS, size=(sum(lengths), 1))
        return fluid.create_lod_tensor(ids, [*above, list(map(int, lengths))], PLACE)

    def start(value, dtype):
        return fluid.create_lod_tensor(np.full((count, 1), value, dtype), [[1] * count] * 2, PLACE)

    return {
        "words": ragged(lengths),
        "tags": ragged(lengths),
        "source": ragged(others),
        "paragraphs": ragged(lengths, [1, count - 1]),
        "padded": random.randint(WORDS, size=(count, longest)),
        "padded_tags": random.randint(WORDS, size=(count, longest)),
        "lengths": lengths,
        "state": random.randn(count, WIDTH).astype("float32"),
        "start_ids": start(0, "int64"),
        "start_scores": start(0, "float32"),
        "start_rows": np.arange(count, dtype="int32"),
    }


def data(name):
    value = batch(0)[name]
    array, levels = np.array(value), len(value.lod()) if hasattr(value, "lod") else 0
    shape = [None, None] if name.startswith("padded") else [None, *array.shape[1:]]
    return fluid.data(name, shape, array.dtype.name, levels)


def embedded(name):
    return (fluid.embedding if name == "padded" else L.embedding)(data(name), [WORDS, WIDTH])


def run(results, seeds=(0, 1)):
    """Summaries of the results on some batches."""
    exe, found = started(fluid.default_startup_program()), []
    declared = fluid.default_main_program().global_block().vars
    for seed in seeds:
        feed = {name: x for name, x in batch(seed).items() if name in declared}
        found += map(summary, exe.run(feed=feed, fetch_list=list(results), return_numpy=False))
    return found


def trained(*results):
    """Summaries of the results and of every parameter's gradient, over steps of SGD."""
    loss = L.sums([L.reduce_mean(L.sin(x + 1)) for x in results])
    pairs = fluid.optimizer.SGD(0.5).minimize(loss)[1]
    return run([*results, *(grad for _, grad in sorted(pairs, key=lambda pair: pair[0].name))])


@script
def static_rnn():
    x, rnn = L.transpose(embedded("padded"), [1, 0, 2]), L.StaticRNN()
    first = L.fc(data("state"), WIDTH)
    with rnn.step():
        word = rnn.step_input(x)
        low = rnn.memory(shape=[-1, 3], batch_ref=word, init_value=0.5)
        high = rnn.memory(init=first)
        new_low = L.fc([word, low], 3, act="tanh")
        new_high = L.fc([new_low, high], WIDTH, act="sigmoid")
        rnn.update_memory(low, new_low)
        rnn.update_memory(high, new_high)
        rnn.step_output(new_high)
        rnn.output(low)
    return trained(*rnn())


def attention(keys, state):
    scores = L.fc(L.tanh(keys + L.sequence_expand(L.fc(state, WIDTH), keys)), 1, bias_attr=False)
    weights = L.reshape(L.sequence_softmax(scores), [-1])
    return L.sequence_pool(L.elementwise_mul(keys, weights, axis=0), "sum")


@script
def dynamic_rnn_with_attention():
    source, words, rnn = embedded("source"), embedded("words"), L.DynamicRNN()
    first = L.fc(L.sequence_last_step(source), WIDTH, act="tanh")
    with rnn.block():
        word = rnn.step_input(words)
        state = rnn.memory(init=first, need_reorder=True)
        context = attention(rnn.static_input(source), state)
        after = L.gru_unit(L.fc([context, word], 3 * WIDTH), state, 3 * WIDTH)[0]
        rnn.update_memory(state, after)
        rnn.output(L.fc(after, WORDS, act="softmax"))
    return trained(L.cross_entropy(rnn(), data("tags")))


@script
def dynamic_rnn_memories():
    words, state, rnn = embedded("words"), L.fc(data("state"), WIDTH), L.DynamicRNN()
    with rnn.block():
        word, fixed = rnn.step_input(words), rnn.static_input(state)
        by_rank, constant = rnn.memory(init=state), rnn.memory(shape=[WIDTH], value=0.3)
        hidden, cell = L.lstm_unit(word + fixed, by_rank, constant)
        rnn.update_memory(by_rank, hidden)
        rnn.update_memory(constant, cell)
        rnn.output(hidden, cell)
    return trained(L.sequence_last_step(rnn()[0]), rnn()[1])


@script
def dynamic_rnn_that_mixes_sequences():
    words, rnn = embedded("words"), L.DynamicRNN()
    with rnn.block():
        word = rnn.step_input(words)
        state = rnn.memory(shape=[WIDTH])
        after = L.fc([word, state], WIDTH, act="tanh")
        after = L.elementwise_sub(after, 0.5 * L.reduce_mean(after, 0), axis=1)
        rnn.update_memory(state, after)
        rnn.output(after)
    return trained(rnn())


@script
def dynamic_rnn_over_sentences():
    words, rnn = embedded("paragraphs"), L.DynamicRNN()
    with rnn.block():
        sentence = L.fc(rnn.step_input(words), WIDTH)
        state = rnn.memory(shape=[WIDTH])
        after = L.fc([L.sequence_pool(sentence, "sum"), state], WIDTH, act="tanh")
        rnn.update_memory(state, after)
        rnn.output(after, sentence)
    return run(rnn())


@script
def cells():
    x, lengths = embedded("padded"), data("lengths")
    named = {"param_attr": fluid.ParamAttr("w"), "bias_attr": fluid.ParamAttr("b")}
    back, last = L.rnn(L.GRUCell(3, **named), x, sequence_length=lengths, is_reverse=True)
    outputs, states = L.rnn(L.LSTMCell(4), L.transpose(back, [1, 0, 2]), time_major=True)
    return trained(last, outputs, *states)


class Biased(L.RNNCell):
    def __init__(self):
        self.inner = L.GRUCell(WIDTH)

    def call(self, inputs, states, bias):
        return self.inner(inputs + bias, states)


def embedding(ids):
    return fluid.embedding(ids, [WORDS, WIDTH], param_attr="table")


def logits(x):
    return 6 * L.fc(x, WORDS, len(x.shape) - 1, "output", False)


def decoded_by_beams(**options):
    state = data("state")
    decoder = L.BeamSearchDecoder(Biased(), 0, END, 3, embedding, logits)
    bias = L.BeamSearchDecoder.tile_beam_merge_with_batch(state, 3)
    results = L.dynamic_decode(decoder, state, 5, return_length=True, bias=bias, **options)
    return run(L.utils.flatten(results))


@script
def beam_search_decoder():
    return decoded_by_beams()


@script
def beam_search_decoder_for_tests():
    return decoded_by_beams(is_test=True, impute_finished=True, output_time_major=True)


@script
def training_helper():
    helper = L.TrainingHelper(embedded("padded"), data("lengths"))
    decoder = L.BasicDecoder(L.GRUCell(WIDTH), helper, logits)
    outputs, state, lengths = L.dynamic_decode(decoder, data("state"), return_length=True)
    loss = L.reduce_mean(L.sin(outputs.cell_outputs))
    fluid.optimizer.SGD(0.5).minimize(loss)
    return run([*outputs, state, lengths])


def decoded_by(helper, sharpness=1, **options):
    cell = L.LSTMCell(WIDTH)
    helper = helper(embedding, data("lengths"), END, **options)
    decoder = L.BasicDecoder(cell, helper, lambda x: sharpness * logits(x))
    first = [data("state"), cell.get_initial_states(helper.start_tokens, [WIDTH], init_value=1)]
    outputs, states = L.dynamic_decode(decoder, first, 4, impute_finished=True)
    return run([outputs.sample_ids, *states])


@script
def greedy_helper():
    return decoded_by(L.GreedyEmbeddingHelper)


@script
def sampling_helper():
    """So cold that it draws the likeliest word."""
    return decoded_by(L.SampleEmbeddingHelper, 100, softmax_temperature=1e-3)


@script
def beam_search_in_while(limit=6, seeds=(0, 1)):
    step, limit = L.zeros([1], "int64"), L.fill_constant([1], "int64", limit)
    arrays = [L.array_write(data(name), step) for name in ("start_ids", "start_scores", "state")]
    going = L.less_than(step, limit)
    with L.While(going).block():
        ids, scores, state = (L.array_read(array, step) for array in arrays)
        given = [L.sequence_expand(state, scores), L.embedding(ids, [WORDS, WIDTH])]
        state = L.fc(given, WIDTH, act="tanh")
        odds, words = L.topk(L.softmax(logits(L.lod_reset(state, scores))), 3)
        totals = L.elementwise_add(L.log(odds), L.reshape(scores, [-1]), axis=0)
        ids, scores = L.beam_search(ids, scores, words, totals, 3, end_id=4)
        L.increment(step)
        for number, x in enumerate([ids, scores, state]):
            L.array_write(x, step, arrays[number])
        L.logical_and(L.less_than(step, limit), L.logical_not(L.is_empty(ids)), going)
    return run([*L.beam_search_decode(*arrays[:2], 3, end_id=4), step], seeds)


@script
def beam_search_with_a_cache():
    zero, limit = L.zeros([1], "int64"), L.fill_constant([1], "int64", 5)
    first = [data("start_ids"), data("start_scores"), data("start_rows")]
    arrays = [L.array_write(x, zero) for x in first[:2]]

    def going(step, ids, *_):
        return L.logical_and(L.less_than(step, limit), L.logical_not(L.is_empty(ids)))

    def advance(step, ids, scores, parents, cache):
        cache = L.concat([L.gather(cache, parents), embedding(ids)], 1)
        odds = L.lod_reset(L.softmax(logits(L.reduce_sum(cache, 1))), ids)
        chosen = L.beam_search(ids, scores, None, odds, 2, END, 0, False, return_parent_idx=True)
        step = L.increment(step, in_place=False)
        for number, array in enumerate(arrays):
            L.array_write(chosen[number], step, array)
        return [step, *chosen, cache]

    L.while_loop(going, advance, [zero, *first, L.unsqueeze(data("state"), [1])], is_test=True)
    return run(L.beam_search_decode(*arrays, 2, END))


@script
def projected_lstm():
    x = L.fc(embedded("words"), 12)
    x = L.dynamic_lstmp(x, 12, 2, cell_clip=0.2, proj_clip=0.03)[0]
    x = L.dynamic_lstmp(L.fc(x, 12), 12, 4, use_peepholes=False, is_reverse=True)[0]
    return trained(L.row_conv(x, 2, act="tanh"))


@script
def chunks():
    words, tags = data("words"), data("tags")
    padded = data("padded"), data("padded_tags")
    return run(
        [
            *L.chunk_eval(words, tags, "IOB", 3),
            *L.chunk_eval(*padded, "plain", 6, [2], data("lengths")),
            L.sequence_enumerate(words, 3, 9),
        ]
    )


@script
def ctc_decoding():
    lengths, tags = data("lengths"), data("padded_tags")
    ragged = L.ctc_greedy_decoder(embedded("words"), 4)
    padded, found = L.ctc_greedy_decoder(embedded("padded"), 0, L.reshape(lengths, [-1, 1]), 9)
    return run(
        [
            *(ragged, padded, found),
            *L.edit_distance(ragged, data("source"), False, [2, 3]),
            *L.edit_distance(padded, tags, True, None, L.reshape(found, [-1]), lengths),
        ]
    )


@script
def appended_level():
    return run([L.lod_append(data("start_ids"), [0, 1, 2, 3, 4])], seeds=[0])


@script
def basic_stacks():
    x, lengths, stacks = embedded("padded"), data("lengths"), fluid.contrib.layers
    x, last = stacks.basic_gru(x, None, 3, 2, lengths, bidirectional=True)
    named = {"param_attr": fluid.ParamAttr("w"), "bias_attr": fluid.ParamAttr("b")}
    x = L.transpose(x, [1, 0, 2])
    return trained(*stacks.basic_lstm(x, last, 2 * last, 3, 2, lengths, 0, True, False, **named))


@script
def evaluators():
    words, tags = data("words"), data("tags")
    both = [
        fluid.evaluator.EditDistance(words, tags, ignored_tokens=[0]),
        fluid.evaluator.ChunkEvaluator(words, tags, "plain", 6),
    ]
    exe, found = fluid.Executor(PLACE), []
    for seeds in [0, 1], [1]:
        for evaluator in both:
            evaluator.reset(exe)
        for seed in seeds:
            feed = {name: batch(seed)[name] for name in ("words", "tags")}
            found += map(summary, exe.run(feed=feed, fetch_list=both[0].metrics + both[1].metrics))
        found += [summary(x) for evaluator in both for x in evaluator.eval(exe)]
    return found


@script
def metrics():
    random, M = generator("metrics"), fluid.metrics
    both, auc = M.CompositeMetric(), M.Auc("auc", num_thresholds=20)
    chunks, distances, accuracy = M.ChunkEvaluator(), M.EditDistance("distance"), M.Accuracy()
    both.add_metric(M.Precision())
    both.add_metric(M.Recall())
    for number in range(3):
        if number == 1:
            chunks.reset()
            distances.reset()
        odds, labels = random.rand(9, 1), random.randint(2, size=(9, 1))
        both.update(odds, labels)
        auc.update(np.hstack([1 - odds, odds]), labels)
        chunks.update(*(np.array([n + number]) for n in (7, 5, 3)))
        distances.update(odds * labels, 9)
        accuracy.update(float(odds[0, 0]), 1 + number)
    found = [*both.eval(), auc.eval(), *chunks.eval(), *distances.eval(), accuracy.eval()]
    return [float(np.sum(x)) for x in found]


def check(name):
    """Asserts that a script gives what was recorded."""
    compare(afresh(SCRIPTS[name]), recorded(FILE)[name])


if __name__ == "__main__" and fluid.__name__ == "paddle.fluid":
    record(FILE, {name: afresh(function) for name, function in SCRIPTS.items()})
elif __name__ == "__main__":
    for name in sys.argv[1:] or SCRIPTS:
        print(name)
        check(name)
