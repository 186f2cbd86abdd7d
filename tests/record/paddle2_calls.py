"""Calls of Paddle 2's static names, which run the same here and in Paddle 2.6.2.

Run by a Python with that Paddle, this file records tests/cases/paddle2-calls.json.
"""

import json
import zlib
from pathlib import Path

import numpy as np

try:
    from opcompiler import paddle
except ImportError:
    import paddle

FILE = Path(__file__).parents[1] / "cases" / "paddle2-calls.json"
INPUTS = {"x": (3, 4), "y": (3, 4), "row": (4,), "cube": (2, 1, 4), "image": (2, 2, 4, 4)}
CALLS = """
abs(x), acos(tanh(x)), asin(tanh(x)), atan(x), ceil(x), cos(x), cosh(x), erf(x), exp(x), expm1(x)
floor(x), log(x * x), log10(x * x), log1p(x * x), log2(x * x), reciprocal(x), round(x), sign(x)
rsqrt(x * x), sin(x), sinh(x), sqrt(x * x), square(x), tan(x), trunc(x), numel(x), shape(cube)
isfinite(log(x)), isinf(exp(x * 99)), isnan(log(x)), cast(x * 3, "int32"), pow(x, 2), pow(abs(x), y)
add(x, row), subtract(x, y), multiply(cube, x), divide(x, y), maximum(x, row), minimum(x, y)
floor_divide(ids * 3, ids + 1), mod(ids - 5, ids + 2), remainder(x, y), dot(x, y), scale(x, 2, 1)
equal(ids, ids * ids), not_equal(x, y), greater_equal(x, y), greater_than(x, row), less_equal(x, y)
less_than(x, y), logical_and(x > 0, y > 0), logical_or(x > 0, y > 0), logical_xor(x > 0, y > 0)
logical_not(x > 0), matmul(x, y, transpose_y=True), matmul(x, row), bmm(cube, transpose(cube, [0, 2, 1]))
sum(x), sum(x > 0, 1), sum(ids, keepdim=True), sum(x, [0], "float64"), mean(x), mean(cube, [0, 2], True)
max(x), min(x, -1), all(x > -1, 0), any(x > 1), argmax(x), argmin(x, 1, True, "int32"), cumsum(x), cumsum(x, 1)
argsort(x, 0, True), sort(x), *topk(x, 2), *topk(x, 1, 0, False), clip(x, 0), clip(ids, max=1), clip(x, min(row), 0.5)
concat([x, y], -1), stack([x, y], 1), *split(x, [1, -1], 1), *split(x, 3), reshape(x, [0, 2, -1]), flatten(image, 1, 2)
squeeze(cube), squeeze(cube, 1), unsqueeze(x, [0, 2]), unsqueeze(x, -1), expand(cube, [-1, 3, 4]), tile(x, [2]), flip(x, 0)
gather(x, ids), gather(x, ids, 1), gather_nd(x, reshape(ids, [2, 2])), index_select(x, ids, 1), masked_select(x, y > 0)
scatter(x, ids[:2], y[:2]), scatter_nd_add(x, unsqueeze(ids[:3], 1), y), slice(x, [1], [1], [3]), tril(x), triu(x, 1)
nonzero(x > 0), *nonzero(x > 1, True), where(row > 0, x, y[:, :1]), where(x > 0, x, y), *where(row > 0), *meshgrid(row, x[:, 0])
full([2], 3), full([2], 3, "int32"), zeros([2]), ones([1, 2], "int64"), full_like(x, 2), zeros_like(ids), ones_like(x, "int32")
arange(3), arange(0, 1, 0.25), arange(1, 4, dtype="int32"), assign(x), assign([1.5, 2]), assign(np.int32([1]))
F.softmax(x, 0), F.log_softmax(x), F.elu(x), F.gelu(x), F.hardsigmoid(x), F.hardswish(x), F.leaky_relu(x), F.log_sigmoid(x)
F.one_hot(ids, 3), F.relu(x), F.relu6(x * 9), F.sigmoid(x), F.silu(x), F.softplus(x, 2), F.swish(x), F.tanh(x)
F.softmax_with_cross_entropy(x, unsqueeze(ids[:3], 1)), F.square_error_cost(x, y), F.label_smooth(x), F.log_loss(F.sigmoid(x[:, :1]), y[:, :1])
N.fc(cube, 2, activation="tanh"), N.embedding(ids, [3, 2]), N.batch_norm(N.conv2d(image, 2, 3)), N.layer_norm(x), N.prelu(image, "all")
trained(optimizer.Momentum(0.1, weight_decay=regularizer.L2Decay(coeff=0.5)), mean(square(N.fc(x, 2))))
""".strip().splitlines()  # noqa: E501


def values_of(name, shape):
    return np.random.RandomState(zlib.crc32(name.encode())).randn(*shape).astype("f")


def trained(optimizer, loss):
    return optimizer.minimize(loss)[1][0][0]


def outcome(source):
    """The dtype, shape and values of each result."""
    static, code = paddle.static, compile(f"[{source}]", "call", "eval")
    arrays = {k: values_of(k, x) for k, x in INPUTS.items()} | {"ids": np.int64([2, 0, 1, 1])}
    feed = {name: arrays[name] for name in arrays if name in code.co_names}
    names = dict(vars(paddle), F=paddle.nn.functional, N=static.nn, np=np, trained=trained)
    main, startup, exe = static.Program(), static.Program(), static.Executor(paddle.CPUPlace())
    with static.program_guard(main, startup), paddle.utils.unique_name.guard():
        names |= {name: static.data(name, x.shape, x.dtype.name) for name, x in feed.items()}
        results = eval(code, names)
    exe.run(startup)
    for x in main.all_parameters():
        tensor = static.global_scope().find_var(x.name).get_tensor()
        tensor.set(np.abs(values_of(x.name, x.shape)), paddle.CPUPlace())
    fetched = map(np.asarray, exe.run(main, feed, results))
    return [[x.dtype.name, list(x.shape), [float(f"{v:.6g}") for v in x.flat]] for x in fetched]


if __name__ == "__main__":
    paddle.enable_static()
    lines = (f"{json.dumps(source)}: {json.dumps(outcome(source))}" for source in CALLS)
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
