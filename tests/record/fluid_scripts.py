"""Paddle 1 scripts, and a call of each layer, which run the same here and in Paddle 1.8.5.

Run by a Python with that Paddle, this file records tests/cases/fluid*.json, so it keeps to Python
3.7. Run by one with opcompiler, it checks them all; the suite checks the quicker ones.
"""

import inspect
import itertools
import json
import operator
import zlib
from pathlib import Path

import numpy as np

try:
    import opcompiler.fluid as fluid
except ImportError:
    import paddle.fluid as fluid

L = fluid.layers
CASES = Path(__file__).parents[1] / "cases"
PLACE = fluid.CPUPlace()


def generator(name):
    return np.random.RandomState(zlib.crc32(name.encode()))


def started(startup):
    """An Executor, once each parameter that starts at random has values drawn from its name."""
    exe = fluid.Executor(PLACE)
    exe.run(startup)
    for parameter in fluid.default_main_program().all_parameters():
        tensor = fluid.global_scope().find_var(parameter.name).get_tensor()
        value = np.array(tensor)
        noise = generator(parameter.name).uniform(-0.3, 0.3, value.shape).astype(value.dtype)
        tensor.set(noise + (value if value.min() == value.max() else 0), PLACE)
    return exe


def afresh(function, *args):
    """What `function` returns from new programs, and the parameters that it made."""
    main = fluid.Program()
    scope, names = fluid.scope_guard(fluid.Scope()), fluid.unique_name.guard()
    with fluid.program_guard(main, fluid.Program()), scope, names:
        values = function(*args)
    return {"values": values, "parameters": {p.name: list(p.shape) for p in main.all_parameters()}}


def train(inputs, loss, optimizer, sample, also=(), tested=False):
    """The loss and `also` at each of 8 steps, and if `tested`, then from a clone for testing."""
    main, random = fluid.default_main_program(), generator("samples")
    test = main.clone(for_test=True)
    optimizer.minimize(loss)
    exe, feeder = started(fluid.default_startup_program()), fluid.DataFeeder(inputs, PLACE)
    samples = [sample(random, 1 + i % 4) for i in range(16)]  # Batches alike need one compile.
    batches = fluid.io.batch(lambda: iter(samples * 4), batch_size=8)
    curve = []
    for program, batch in [(main, batch) for batch in batches()] + [(test, samples[:8])] * tested:
        results = exe.run(program, feeder.feed(batch), [loss, *also], use_program_cache=True)
        curve += [float(result[0]) for result in results]
    return curve


def fit_a_line(optimizer="SGD(0.05)"):
    x, y = L.data(name="x", shape=[13], dtype="float32"), L.data("y", [1], dtype="float32")
    loss = L.mean(L.square_error_cost(input=L.fc(input=x, size=1, act=None), label=y))
    names = {**vars(fluid.optimizer), **vars(fluid.clip), **vars(fluid.regularizer), "L": L}
    return train([x, y], loss, eval(optimizer, names), lambda r, _: (r.randn(13), r.randn()))


def classified(features, label, classes=3):
    prediction = L.fc(features, classes, act="softmax")
    return L.mean(L.cross_entropy(prediction, label)), [L.accuracy(prediction, label)]


def lenet():
    image, label = fluid.data("image", [None, 1, 14, 14]), fluid.data("label", [None, 1], "int64")
    x = fluid.nets.simple_img_conv_pool(image, 4, 3, pool_size=2, pool_stride=2, act="relu")
    x = fluid.nets.simple_img_conv_pool(L.batch_norm(x), 6, 3, 2, 2, act="relu")
    loss, also = classified(x, label)
    adam = fluid.optimizer.Adam(learning_rate=0.01)
    return train([image, label], loss, adam, lambda r, _: (r.randn(196), r.randint(3)), also, True)


def resnet():
    def block(x, filters, size, stride, act="relu"):
        decayed = fluid.ParamAttr(regularizer=fluid.regularizer.L1Decay(1e-3), learning_rate=0.5)
        x = L.conv2d(x, filters, size, stride, size // 2, bias_attr=False)
        return L.batch_norm(x, act=act, param_attr=decayed)

    image, label = L.data("image", [3, 8, 8]), L.data("label", [1], dtype="int64")
    x = block(image, 4, 3, 1)
    x = L.elementwise_add(
        block(block(x, 6, 3, 2), 6, 3, 1, None), block(x, 6, 1, 2, None), act="relu"
    )
    loss, also = classified(L.pool2d(x, pool_type="avg", global_pooling=True), label)
    rate = L.linear_lr_warmup(L.piecewise_decay([4, 6], [0.1, 0.05, 0.01]), 2, 0.01, 0.1)
    decay = fluid.regularizer.L2DecayRegularizer(1e-2)
    momentum = fluid.optimizer.MomentumOptimizer(rate, 0.9, regularization=decay)
    return train(
        [image, label], loss, momentum, lambda r, _: (r.randn(3, 8, 8), r.randint(3)), also, True
    )


def word2vec():
    words = [L.data(f"word{i}", [1], dtype="int64") for i in range(4)]
    rows = [L.embedding(word, [20, 6], is_sparse=True, param_attr="table") for word in words[:3]]
    loss, also = classified(L.fc(L.concat(rows, axis=1), 8, act="sigmoid"), words[3], 20)
    decay = fluid.regularizer.L2Decay(8e-4)
    adagrad = fluid.optimizer.AdagradOptimizer(0.1, regularization=decay)
    return train(words, loss, adagrad, lambda r, _: r.randint(20, size=4).tolist(), also)


def sentiment(features):
    words, label = L.data("words", [1], dtype="int64", lod_level=1), L.data("y", [1], dtype="int64")
    loss, also = classified(features(L.embedding(words, size=[20, 6], is_sparse=True)), label)

    def sample(random, length):
        return random.randint(20, size=length).tolist(), random.randint(3)

    return train([words, label], loss, fluid.optimizer.Adagrad(0.05), sample, also)


def sentiment_by_convolution():
    pool = fluid.nets.sequence_conv_pool
    return sentiment(lambda x: [pool(x, 5, size, act="tanh", pool_type="sqrt") for size in (3, 4)])


def sentiment_by_lstm():
    def stacked(x):
        for reverse in False, True:
            projected = L.fc(x, 16)
            x = [projected, L.dynamic_lstm(projected, 16, is_reverse=reverse)[0]]
        return [L.sequence_pool(part, "max") for part in x]

    return sentiment(stacked)


def tagger():
    words = fluid.data("words", [None], "int64", lod_level=1)
    tags = fluid.data("tags", [None, 1], "int64", lod_level=1)
    x = fluid.embedding(words, [20, 6])
    both = [L.dynamic_gru(L.fc(x, 12), 4, is_reverse=reverse) for reverse in (False, True)]
    emission = L.fc(L.concat(both, 1), 3)
    transitions = fluid.ParamAttr(name="crfw", learning_rate=0.2)
    loss = L.mean(L.linear_chain_crf(emission, tags, transitions))
    right = L.mean(L.cast(L.crf_decoding(emission, fluid.ParamAttr("crfw"), tags), "float32"))
    fluid.clip.set_gradient_clip(fluid.clip.GradientClipByGlobalNorm(0.5))

    def sample(random, length):
        ids = random.randint(20, size=length)
        return ids, ids % 3

    sgd = fluid.optimizer.SGD(L.exponential_decay(0.5, 3, 0.5, staircase=True))
    return train([words, tags], loss, sgd, sample, [right])


def recommender():
    user, score = L.data("user", [1], dtype="int64"), L.data("score", [1])
    genres = L.data("genres", [1], dtype="int64", lod_level=1)
    taste = L.fc(L.embedding(user, [9, 4], param_attr="users"), 6, act="tanh")
    film = L.fc(L.sequence_pool(L.embedding(genres, [7, 4]), "sum"), 6, act="tanh")
    loss = L.mean(L.square_error_cost(L.scale(L.cos_sim(X=taste, Y=film), scale=5.0), score))

    def sample(random, length):
        return (
            [random.randint(9)],
            random.randint(7, size=length),
            [random.rand() * 5],
        )

    return train([user, genres, score], loss, fluid.optimizer.SGD(0.01), sample)


SCRIPTS = [
    *("fit_a_line", "lenet", "resnet", "word2vec", "tagger", "recommender"),
    *("sentiment_by_convolution", "sentiment_by_lstm"),
]

# The inputs of the calls: a shape, and for integers their bound. A name in capitals is ragged.
INPUTS = {
    "x": ([4, 6], None),
    "y": ([4, 6], None),
    "u": ([4, 1], None),
    "v": ([4, 1], None),
    "cube": ([2, 3, 4], None),
    "image": ([2, 4, 6, 6], None),
    "volume": ([1, 2, 4, 4, 4], None),
    "label": ([4, 1], 6),
    "click": ([4, 1], 2),
    "ids": ([3], 4),
    "S": ([5, 12], None),
    "T": ([5, 1], 4),
}


def sloped(result, *inputs):
    """A result, and the gradients of the sum of its sines for `inputs` and all parameters."""
    for x in inputs:
        x.stop_gradient = False
    learnt = [p for p in fluid.default_main_program().all_parameters() if not p.stop_gradient]
    return [result, *fluid.gradients(L.reduce_sum(L.sin(result)), [*inputs, *learnt])]


def called(source):
    """A summary of each result of an expression, or the curve of a line that it optimizes."""
    if source.startswith("optimizer."):
        return fit_a_line(source[len("optimizer.") :])
    code = compile(f"[{source}]", "call", "eval")
    names, feed = dict(vars(L), fluid=fluid, nets=fluid.nets, np=np, sloped=sloped), {}
    for name in set(INPUTS).intersection(code.co_names):
        shape, bound = INPUTS[name]
        random, ragged = generator(name), name.isupper()
        array = random.randint(bound, size=shape) if bound else random.randn(*shape).astype("f")
        names[name] = fluid.data(name, [None, *shape[1:]], array.dtype.name, int(ragged))
        feed[name] = fluid.create_lod_tensor(array, [[2, 3]], PLACE) if ragged else array
    results = eval(code, names)
    exe = started(fluid.default_startup_program())
    return list(map(summary, exe.run(feed=feed, fetch_list=results, return_numpy=False)))


def summary(result):
    """The dtype, the shape (as [1] for a scalar), the sequences, and two sums of the values."""
    array = np.atleast_1d(np.array(result))
    lod = result.lod() if hasattr(result, "lod") else []
    sums = generator("sums").uniform(0.5, 1.5, (2, array.size)).dot(array.ravel().astype(float))
    return [array.dtype.name, list(array.shape), lod, [float(f"{x:.7g}") for x in sums]]


def calls(until=None):
    lines = (CASES / "fluid-calls.txt").read_text("utf-8").splitlines()
    before = itertools.takewhile(lambda line: line[:1] != until, lines)
    return [line for line in before if line[:1] not in ("", "#")]


def signature(path):
    """The parameters of a public name in `fluid`, with their defaults."""
    parameters = inspect.signature(operator.attrgetter(path)(fluid)).parameters.values()
    return ", ".join(
        p.name if p.default is p.empty else f"{p.name}={json.dumps(p.default, default=int)}"
        for p in parameters
    )


def record(name, records):
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in records.items())
    (CASES / name).write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


def check(name):
    """Asserts that a script or a call gives what was recorded."""
    compare(outcome(name), recorded("fluid.json")[name])


def recorded(name):
    return json.loads((CASES / name).read_text("utf-8"))


def compare(got, expected):
    """Asserts that two results of `afresh` agree."""
    assert got["parameters"] == expected["parameters"]
    assert len(got["values"]) == len(expected["values"])
    for i, theirs in enumerate(expected["values"]):
        ours = got["values"][i]
        if isinstance(theirs, list):
            assert ours[:-1] == theirs[:-1]
            np.testing.assert_allclose(ours[-1], theirs[-1], rtol=1e-4, atol=1e-4)
        else:
            np.testing.assert_allclose(ours, theirs, rtol=1e-4)


def outcome(name):
    return afresh(globals()[name]) if name in SCRIPTS else afresh(called, name)


def record_all():
    record("fluid.json", {name: outcome(name) for name in SCRIPTS + calls()})
    paths = [
        f"{module}.{name}"
        for module in ("clip", "io", "layers", "nets", "optimizer", "regularizer")
        for name in getattr(fluid, module).__all__
        if name not in ("ComposeNotAligned", "DataLoader")
    ]
    paths += ["data", "embedding", "one_hot", "DataFeeder", "Executor.run"]
    paths += ["optimizer.SGD.minimize", "io.DataLoader.from_generator"]
    record("fluid-signatures.json", {path: signature(path) for path in sorted(paths)})


if __name__ == "__main__" and fluid.__name__ == "paddle.fluid":
    record_all()
elif __name__ == "__main__":
    for name in SCRIPTS + calls():
        print(name)
        check(name)
