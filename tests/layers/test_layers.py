"""Each layer reaches the right op with the right arguments. The ops have cases of their own."""

import numpy as np
import pytest
from helpers import assert_close, floats, noise, run, start, variable

import opcompiler as oc
from opcompiler import layers

A, B = floats([1, -2, 3], [4, 5, -6]), floats([2, 2, 2], [1, 5, 9])
P = floats([0.2], [0.9])
IDS, SAME = np.array([1, 0]), np.array([0, 0])
IMAGE = noise(1, 2, 3, 3)
BOX = floats([0, 0, 1.4, 2.8, 0])

CALLS = {  # Arrays among the arguments become fed Variables.
    "abs": ([A], abs(A)),
    "accuracy": ([A, np.array([[0], [2]]), 2], 0.5),
    "acos": ([P], np.arccos(P)),
    "argsort": ([A, 1, True], [[[3, 1, -2], [5, 4, -6]], [[2, 0, 1], [1, 0, 2]]]),
    "assign": ([A], A),
    "atan": ([A], np.arctan(A)),
    "bmm": ([A[None], B.T[None]], (A @ B.T)[None]),
    "cast": ([A / 2, "int32"], [[0, -1, 1], [2, 2, -3]]),
    "clip": ([A, -1, 4], A.clip(-1, 4)),
    "concat": ([[A, B], 1], np.hstack([A, B])),
    "correlation": ([IMAGE, IMAGE, 0, 1, 0, 1, 1], (IMAGE**2).mean(1, keepdims=True)),
    "cos": ([A], np.cos(A)),
    "cumsum": ([A, None, True, True], [[1, 3, 0], [-1, -6, 0]]),
    "dropout": ([A, 0.25, True], A * 0.75),
    "elementwise_add": ([A, floats(1, 2), 0, "relu"], [[2, 0, 4], [6, 7, 0]]),
    "elementwise_div": ([A, B], A / B),
    "elementwise_max": ([A, B], np.maximum(A, B)),
    "elementwise_min": ([A, B], np.minimum(A, B)),
    "elementwise_mul": ([A, B], A * B),
    "elementwise_sub": ([A, B], A - B),
    "exp": ([A], np.exp(A)),
    "farthest_point_sampling": ([floats([[0, 0, 0], [1, 0, 0], [5, 0, 0]]), 3], [[0, 2, 1]]),
    "fill_const": ([2.5, [2], "float32"], [2.5, 2.5]),
    "fill_constant": ([[np.array([2]), 1], "int64", 2**40 + 1], [[2**40 + 1]] * 2),
    "frobenius_norm": ([A], np.linalg.norm(A)),
    "fused_matmul_bias": ([A, B, floats(1, 2), False, True], A @ B.T + [1, 2]),
    "histogram": ([np.array([[2, 4, 2], [2, 5, 4]]), 5, 1, 5], [0, 3, 0, 2, 1]),
    "huber_loss": ([P, P + floats([0.5], [3]), 1], [[0.125], [2.5]]),
    "index_sample": ([A, IDS[:, None]], [[-2], [4]]),
    "inf_norm": ([A, -np.inf, 1], [1, 4]),
    "inplace_add": ([A, 2], A + 2),
    "iou_similarity": ([floats([0, 0, 1, 1]), floats([1, 1, 2, 2]), False], [[1 / 7]]),
    "l2_normalize": ([A, 0], A / np.linalg.norm(A, axis=0)),
    "less_equal": ([A, B], A <= B),
    "less_than": ([A, B], A < B),
    "log": ([B], np.log(B)),
    "log1p": ([B], np.log1p(B)),
    "log_loss": ([P, floats([0], [1]), 0.1], -np.log([[0.9], [1.0]])),
    "log_softmax": ([A, 0], A - np.logaddexp(*A)),
    "logsigmoid": ([A], -np.logaddexp(0, -A)),
    "logsumexp": ([A * 100, 0, True], [np.logaddexp(*A * 100)]),
    "lookup_table": ([IDS[:, None], A], A[::-1]),
    "matmul": ([A, B, True], A.T @ B),
    "mean": ([A], A.mean()),
    "one_hot": ([IDS[:, None], 3], [[0, 1, 0], [1, 0, 0]]),
    "ones_like": ([A], np.ones((2, 3))),
    "partial_concat": ([[A, B], 1, 1], [[-2, 2], [5, 5]]),
    "partial_sum": ([[A, B], 1], (A + B)[:, 1:]),
    "pool2d": ([IMAGE, 3, "avg"], IMAGE.mean((2, 3), keepdims=True)),
    "prune_gate_by_capacity": ([np.array([1, 1, 0]), np.array([1, 1]), 2, 1], [1, -1, 0]),
    "reduce_max": ([A, 1, True], [[3], [5]]),
    "reduce_mean": ([A, [0]], A.mean(0)),
    "reduce_min": ([A], -6),
    "reduce_sum": ([A], 5),
    "relu": ([A], np.maximum(A, 0)),
    "reshape": ([A, np.array([3, -1])], A.reshape(3, 2)),
    "rrpn_box_coder": ([BOX, [1] * 5, 0 * BOX], [[-0.5, -1, 0.5, -1, 0.5, 1, -0.5, 1]]),
    "rsqrt": ([B], B**-0.5),
    "scale": ([A, floats(2), 1, False], (A + 1) * 2),
    "scatter": ([A, IDS, B], B[::-1]),
    "scatter_nd_add": ([A, SAME[:, None], B], [A[0] + B.sum(0), A[1]]),
    "segment_max": ([A, SAME], [A.max(0)]),
    "segment_mean": ([A, SAME], [A.mean(0)]),
    "segment_min": ([A, SAME], [A.min(0)]),
    "segment_pool": ([A, SAME, "max"], [A.max(0)]),
    "segment_sum": ([A, SAME], [A.sum(0)]),
    "set_value": ([A, floats(0), [1], [0], [3], [2]], [[0, -2, 0], [0, 5, 0]]),
    "shape": ([A], [2, 3]),
    "sigmoid": ([A], 1 / (1 + np.exp(-A))),
    "sin": ([A], np.sin(A)),
    "slice_select": ([A, [1], [0], [3], [2]], A[:, ::2]),
    "softmax": ([A], np.exp(A) / np.exp(A).sum(1, keepdims=True)),
    "softplus": ([A], np.logaddexp(0, A)),
    "sqrt": ([B], np.sqrt(B)),
    "square": ([A], A**2),
    "stop_gradient": ([A], A),
    "tanh": ([A], np.tanh(A)),
    "topk": ([A, 1], [[[3], [5]], [[2], [1]]]),
    "transpose": ([A, [1, 0]], A.T),
    "where": ([A > 0, A, B], np.where(A > 0, A, B)),
    "zeros_like": ([A], np.zeros((2, 3))),
}


@pytest.mark.parametrize("name", CALLS)
def test_layer(name):
    arguments, want = CALLS[name]
    feed = {}

    def fed(argument):
        if isinstance(argument, np.ndarray):
            feed[key := f"input{len(feed)}"] = argument
            return oc.data(key, argument.shape, argument.dtype)
        return list(map(fed, argument)) if isinstance(argument, list) else argument

    result = getattr(layers, name)(*map(fed, arguments))
    results = run(result, **feed)
    assert_close(results if isinstance(result, tuple) else results[0], want)


def test_fc():
    w = noise(6, 4)
    x = layers.data("x", [2, 3])
    y = layers.fc(x, 4, 1, oc.initializer.Assign(w), oc.initializer.Constant(1), act="relu")
    start()
    assert_close(run(y, x=noise(5, 2, 3))[0], np.maximum(noise(5, 2, 3).reshape(5, 6) @ w + 1, 0))


def test_rank_attention():
    x, offsets = oc.data("x", [None, 3]), oc.data("offsets", [None, 3], "int32")
    y = layers.rank_attention(x, offsets, [3, 2], oc.initializer.Assign(B.T), max_rank=1)
    start()
    assert_close(run(y, x=A, offsets=[[1, 1, 1], [0, 1, 0]])[0], [A[1] @ B.T, [0, 0]])


def test_stop_gradient_cuts_one_use_only():
    x = variable("x", [2, 3])
    (grad,) = oc.gradients(layers.reduce_sum(x * layers.stop_gradient(x)), x)
    assert_close(run([grad], x=A)[0], A)


def test_check_finite_and_unscale():
    xs, found = layers.check_finite_and_unscale([oc.data("x", [2, 3])], oc.data("scale", [1]))
    unscaled, flag = run([*xs, found], x=A, scale=floats(4))
    assert_close(unscaled, A / 4)
    assert flag.tolist() == [False]


def test_every_layer_is_tested():
    elsewhere = {"check_finite_and_unscale", "create_global_var", "create_parameter", "data", "fc"}
    elsewhere |= {"cond", "rank_attention", "while_loop"}
    assert set(layers.__all__) - CALLS.keys() == elsewhere
