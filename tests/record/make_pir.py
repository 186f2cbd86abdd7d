"""Makes the files in pir/ with Paddle 3.3. Each `.npz` has feeds, and what Paddle gave for them."""

from pathlib import Path

import numpy as np
import paddle
from paddle import nn, static
from paddle.nn import functional as F

FOLDER = Path(__file__).parents[1] / "data" / "pir"
RNG = np.random.default_rng(0)
X = RNG.normal(size=(2, 3, 4)).astype("float32")


def keep(name, cases):
    arrays = {}
    for number, (feed, results) in enumerate(cases):
        arrays |= {f"{number}/feed/{key}": value for key, value in feed.items()}
        arrays |= {f"{number}/expect/{i}": np.array(value) for i, value in enumerate(results)}
    np.savez_compressed(FOLDER / f"{name}.npz", **arrays)
    (FOLDER / f"{name}.pdiparams.info").unlink(missing_ok=True)


def attributes(x, n):
    """Constants of every kind, and attributes that are tensors."""
    first, rest = paddle.split(x, [1, -1], axis=1)
    y = x * 1
    y[:, n] = -np.inf
    return (
        paddle.concat([rest, first], axis=n * 0 + 1),
        x.sum(n),
        x.max([0, 2], keepdim=True),
        y,
        x[:, ::-2].reshape([paddle.shape(x)[0], -1]),
        paddle.arange(3) + paddle.full([], 2**40 + 1, "int64"),
        paddle.full([2], 0.1, "float64"),
        paddle.to_tensor([[1.5, np.inf]]),
        paddle.floor(n),
        paddle.triu(x, 1),
        F.leaky_relu(x, 0.3),
    )


def lists(x, n):
    """A list that a loop changes in place, and a loop that is left early."""
    found, turn = [x], paddle.zeros([], "int64")
    while turn < n * 2:
        found.append(found[turn] + 1)
        if found[-1].mean() > 2.5:
            break
        turn += 1
    found.append(x * 2)
    found.pop(0)
    return paddle.concat(found)


def closeness(x, n):
    """Tolerances, which are tensors of float64, and an `assert`."""
    if n > 0:
        assert x.abs().sum() > 0
        x = x * 2
    near = paddle.isclose(x, x.flip(2), rtol=0.5, atol=0.1)
    return near, paddle.allclose(x, x + 1e-3 * n, atol=1e-4), paddle.kthvalue(x, 2, 1)[1]


def signals(x, n):
    """Complex numbers, a graph, and an output size that is a list of tensors."""
    spectrum = paddle.signal.stft(x.flatten(1), 4, 2)
    pooled, places = F.max_pool2d(x[:, None], 2, return_mask=True)
    edges = paddle.to_tensor([0, 0]), paddle.to_tensor([2, 0])
    return (
        spectrum.abs(),
        paddle.fft.irfft(spectrum, axis=1),
        F.max_unpool2d(pooled, places, 2, output_size=[n * 0 + 3, n * 0 + 4]),
        paddle.geometric.send_u_recv(x, *edges, "mean", out_size=n + 3),
    )


class Recurrent(nn.Layer):
    """The cell's loop counts in place, and the LSTM has a parameter that is not saved."""

    def __init__(self):
        super().__init__()
        self.cell, self.lstm = nn.RNN(nn.SimpleRNNCell(4, 3)), nn.LSTM(3, 2)

    def forward(self, x, n):
        return self.lstm(self.cell(x)[0])[0] * n


def save_function(name, function):
    inputs = [static.InputSpec([None, 3, 4], "float32", "x"), static.InputSpec([], "int64", "n")]
    paddle.jit.save(paddle.jit.to_static(function, inputs, full_graph=True), str(FOLDER / name))
    saved, cases = paddle.jit.load(str(FOLDER / name)), []
    for feed in ({"x": X, "n": np.array(0)}, {"x": X[:1], "n": np.array(2)}):
        results = saved(*map(paddle.to_tensor, feed.values()))
        cases.append((feed, results if isinstance(results, list | tuple) else [results]))
    keep(name, cases)


def save_training():
    """Its results are the loss, and the gradient of the last weight."""
    paddle.enable_static()
    x, label = static.data("x", [None, 4]), static.data("label", [None, 1], "int64")
    frozen = nn.Linear(4, 3, paddle.ParamAttr("frozen", trainable=False), False)
    loss = F.cross_entropy(nn.Linear(3, 3, paddle.ParamAttr("w"), False)(frozen(x)), label)
    _, ((_, gradient),) = paddle.optimizer.Momentum(0.1).minimize(loss)
    executor, feed = static.Executor(), {"x": X[0], "label": np.array([[2], [0], [1]])}
    executor.run(static.default_startup_program())
    static.save(static.default_main_program(), str(FOLDER / "training"))
    (FOLDER / "training.pdopt").unlink()  # The forward part does without the optimizer's state.
    keep("training", [(feed, executor.run(feed=feed, fetch_list=[loss, gradient]))])


paddle.seed(0)
save_function("attributes", attributes)
save_function("lists", lists)
save_function("closeness", closeness)
save_function("signals", signals)
save_function("recurrent", Recurrent().eval())
save_training()
