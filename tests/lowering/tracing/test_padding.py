"""Padding never shows: in any conformance case, or in an op of the user's."""

import dialects
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from bounding import bound_everything
from helpers import apply, assert_close, noise, variable
from jax import lax

import opcompiler as oc

# In these, every size is tied to a constant, or an op or its gradient needs it fixed.
EXACT = """
Acos/gradient-graph BroadcastTo/values Conv2DBackpropInput/same-stride-2
Conv2DBackpropInput/valid-stride-2 Equal/any-shapes Losses/hinge_loss Losses/hinge_loss-weighted
Losses/sigmoid_cross_entropy Losses/sigmoid_cross_entropy_with_logits-at-zero
NonMaxSuppressionV2/no-boxes Prod/with-zeros TrtMultiSegment/small affine_grid/unaligned
conv2d/random-10 conv2d_transpose/groups-dilation conv2d_transpose/output-size cumprod/zeros
depthwise_conv2d/multiplier expand_as_v2/more-axes expand_as_v2/rows reduce_prod/all
reduce_prod/axes reduce_prod/default-is-axis-0 searchsorted/random-0 searchsorted/random-1
retinanet_detection_output/two-levels set_value/random-11 set_value/random-3 slice/random-1
stack/default
"""


@pytest.mark.sampled
@dialects.over_every_case(
    lambda case: any(max(x["shape"], default=0) > 1 for x in case["feeds"].values())
)
def test_a_conformance_case_under_random_bounds(case, monkeypatch):
    padded = bound_everything(monkeypatch, case["id"])
    dialects.run(case)
    assert any(padded) or case["id"] in EXACT.split()


def window(x, start, combine, size, stride, padding, **dilations):
    return lax.reduce_window(x, start, combine, size, stride, padding, **dilations)


def convolved(x, stride, padding, **dilations):
    kernel = jnp.arange(9, dtype=x.dtype).reshape(1, 1, 3, 3) / 9 + x[0, 0]
    return lax.conv_general_dilated(x[None, None], kernel, (stride,) * 2, padding, **dilations)


def places(x):
    """Positions on both sides of the true number of rows, and within the padding."""
    return np.array([0, 3, 6, 7, 8, 40, -1])


def doubled_until_large(row):
    def step(state):
        return state[0] + 1, state[1] * 2

    return lax.while_loop(lambda state: abs(state[1]).sum() < 40, step, (0, row))[0]


FUNCTIONS = {
    "tile": lambda x: jnp.tile(x, (2, 1)),
    "repeat": lambda x: jnp.repeat(x, 2, 0),
    "reverse": lambda x: x[::-1],
    "roll": lambda x: jnp.roll(x, 1, 0),
    "last row": lambda x: x - x[-1],
    "every other row": lambda x: x[::2],
    "difference": lambda x: jnp.diff(x, axis=0),
    "sort": lambda x: jnp.sort(x, 0),
    "median": lambda x: jnp.median(x, 0),
    "suffix sums": lambda x: lax.cumsum(x, 0, reverse=True),
    "Gram matrix": lambda x: x @ x.T,
    "covariance": lambda x: x.T @ x / x.shape[0],
    "softmax": lambda x: jnp.exp(x) / jnp.exp(x).sum(0),
    "positions": lambda x: x * jnp.arange(x.shape[0], dtype=x.dtype)[:, None],
    "fft": lambda x: jnp.fft.fft(x, axis=0).real,
    "convolve": lambda x: jnp.convolve(x[:, 0], x[:2, 1], "same"),
    "pad": lambda x: jnp.pad(x, ((1, 1), (0, 0)), "reflect"),
    "columns first": lambda x: x.T.ravel(),
    "scan": lambda x: lax.scan(lambda total, row: (total + row, row), x[0], x)[0],
    "branch": lambda x: lax.cond(x[0, 0] > 9, lambda: x[0], lambda: x.sum(0)),
    "qr": lambda x: abs(jnp.linalg.qr(x)[1]),
    "batched solve": lambda x: jnp.linalg.cholesky(x[:, :2, None] * x[:, None, :2] + jnp.eye(2)),
    "logs and roots": lambda x: jnp.log(x * x).sum() + jnp.sqrt(abs(x)).mean(0) + (1 / x).max(),
    "attention": lambda x: jax.nn.softmax(x @ x.T, -1) @ x,
    "flat": lambda x: x.reshape(x.shape[1], -1) * jnp.arange(x.shape[0], dtype=x.dtype),
    "joined": lambda x: jnp.concatenate([x, x[1:] * 2, x[::-2]]).T[:, 2:-1:3],
    "halves": lambda x: jnp.split(x, [x.shape[0] // 2])[1],
    "top": lambda x: lax.top_k(-abs(x.T), 3)[0] + jnp.argmin(x, 0)[:, None].astype(x.dtype),
    "running maximum": lambda x: x * lax.cummax(lax.stop_gradient(-abs(x)), 1, reverse=True),
    "same convolution": lambda x: convolved(x, 2, "SAME"),
    "dilated convolution": lambda x: convolved(x, 1, [(2, 1), (0, 3)], lhs_dilation=(2, 1)),
    "same maximum": lambda x: window(x - 9, -np.inf, lax.max, (3, 4), (2, 3), "SAME"),
    "same sum": lambda x: window(x, 0.0, lax.add, (3, 2), (3, 1), "SAME"),
    "global maximum": lambda x: window(x - 9, -np.inf, lax.max, x.shape, (1, 1), "VALID"),
    "varying border": lambda x: lax.pad(x, x[0, 0], [(x.shape[1] % 3, -1, 1), (-1, x.shape[0], 0)]),
    "clipped picks": lambda x: x.at[places(x)].get(mode="clip"),
    "filled picks": lambda x: x.at[places(x)].get(mode="fill", fill_value=5),
    "clipped sums": lambda x: x.at[places(x)].add(x[0], mode="clip"),
    "dropped sums": lambda x: x.at[places(x)].add(x[0], mode="drop"),
    "counts": lambda x: jnp.zeros(3, x.dtype).at[(x > 0).astype(int)].add(x),
    "a block set": lambda x: x.at[1:-1, 1:].set(x[2:, :-1] * 3),
    "a block added": lambda x: x.at[1:-1].add(x[2:]),
    "a late window": lambda x: lax.dynamic_slice(
        x, (jnp.int32(9), jnp.int32(9)), (2, x.shape[1] - 2)
    ),
    "a late update": lambda x: lax.dynamic_update_slice(
        x, x[2:, 1:] * 2, (jnp.int32(9), jnp.int32(0))
    ),
    "scan from the end": lambda x: lax.scan(lambda a, b: (a * b + 1, a), x[0], x, reverse=True)[1],
    "a loop for each row": lambda x: (
        x * jax.vmap(doubled_until_large)(lax.stop_gradient(x))[:, None]
    ),
    "checkpoint": jax.checkpoint(lambda x: jnp.sin(x).sum(0)),
    "resize": lambda x: jax.image.resize(x, (x.shape[0] * 2, x.shape[1] + 3), "linear"),
    "noise": lambda x: x * jax.random.normal(jax.random.key(1), x.shape, x.dtype),
    "scaled": lambda x: x / x.shape[0] + x.shape[1] ** -0.5,
}


NEED_A_FIXED_SIZE = {"qr", "convolve"}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_users_op_and_its_gradient(name, own_registry, monkeypatch):
    """The code for one shape goes on to serve a smaller one."""
    function, padded = FUNCTIONS[name], bound_everything(monkeypatch, name)
    oc.register_op("across", inputs=["X"], outputs=["Out"])(lambda x: function(x))
    x = variable("x", [None, None])
    y = apply("across", {"X": x})
    fetches, executor = [y, *oc.gradients(oc.layers.reduce_sum(y * y), x)], oc.Executor()
    reference = jax.jit(lambda x: (function(x), jax.grad(lambda x: (function(x) ** 2).sum())(x)))
    for rows in noise(7, 6), noise(6, 5):
        with jax.enable_x64(True):
            expected = reference(rows)
        for got, want in zip(executor.run(None, {"x": rows}, fetches), expected, strict=True):
            assert_close(got, want, 2e-4)
    assert padded[0] or name in NEED_A_FIXED_SIZE


ON_SIZES = {
    "equals a number": lambda x: x + 1 if x.shape[0] == 5 else x,
    "equals one": lambda x: x + 1 if len(x[:, 0].shape) and x.shape[0] == 1 else x,
    "is even": lambda x: x + 1 if x.shape[0] % 2 else x,
    "is square": lambda x: x.T if x.shape[0] == x.shape[1] else x,
    "is among": lambda x: x + 1 if x.shape[0] in (3, 6) else x,
    "is large": lambda x: x + 1 if x.shape[0] > 4.5 else x,
    "is looked up": lambda x: x * {3: 2.0, 6: 5.0}.get(x.shape[0], 1.0),
    "is empty": lambda x: x if x.size else jnp.ones(1, x.dtype),
    "is an int": lambda x: x * np.sqrt(float(x.shape[0]), dtype="float32"),
    "is a range": lambda x: sum((x[i] * i for i in range(x.shape[0] % 4)), x.sum(0)),
    "has a length": lambda x: x * len(x),
    "is squeezed": jnp.squeeze,
}


@pytest.mark.parametrize("name", ON_SIZES)
def test_python_that_depends_on_a_size(name, own_registry):
    function = ON_SIZES[name]
    oc.register_op("choosy", inputs=["X"], outputs=["Out"])(lambda x: function(x))
    y, executor = apply("choosy", {"X": oc.data("x", [None, None])}), oc.Executor()
    for rows, columns in (9, 3), (8, 4), (5, 4), (6, 4), (4, 4), (3, 2), (1, 4), (0, 4), (7, 1):
        x = noise(rows, columns)
        assert_close(executor.run(None, {"x": x}, [y])[0], function(jnp.asarray(x)))


def test_random_numbers_are_those_of_the_exact_size(monkeypatch):
    x = oc.data("x", [None, None, 3])
    like = {"Input": x}, "Out"
    fetches = [
        oc.layers.dropout(x, 0.5),
        apply("gaussian_random_batch_size_like", *like, shape=[2, -1], output_dim_idx=1),
        apply("bernoulli", {"X": oc.layers.sigmoid(x)}),
    ]

    def draws(executor):
        oc.seed(7)
        return [executor.run(None, {"x": noise(n, 9 - n, 3)}, fetches) for n in (4, 3, 5)]

    expected = draws(oc.Executor(dynamic_shapes=False))
    padded = bound_everything(monkeypatch, 0)
    jax.tree.map(assert_close, draws(oc.Executor()), expected)
    assert all(padded)


def test_checks_see_no_padding_and_name_true_sizes(monkeypatch):
    x, index = variable("x", [None, 2]), oc.data("index", [None], "int64")
    y = oc.layers.log(apply("gather", {"X": x, "Index": index}))
    fetches, padded = [y, *oc.gradients(y, x)], bound_everything(monkeypatch, 0)
    rows, executor = 1 + abs(noise(6, 2)), oc.Executor()
    executor.run(None, {"x": rows, "index": [5, 0, 1]}, fetches, check_numerics=True)
    with pytest.raises(IndexError, match=r"holds the index 5, expected one in \[0, 5\)"):
        executor.run(None, {"x": rows[:5], "index": [5, 0]}, fetches)
    with pytest.raises(oc.Error, match="log: it makes a NaN"):
        executor.run(None, {"x": -rows[:5], "index": [1, 0]}, fetches, check_numerics=True)
    assert all(padded)


@pytest.mark.parametrize("tuned", [True, False])
@pytest.mark.parametrize("count", [3, 4])
def test_equal_sizes_do_not_make_a_result_ragged(count, tuned):
    """With 3 rows, or 4 once they are padded, each result is as long as its input by chance."""
    x = oc.data("x", [None, count])
    fetches = [oc.layers.reduce_sum(x, 0), oc.layers.transpose(x, [1, 0]), x * 2]
    feed = {"x": oc.create_lod_tensor(noise(3, count), [[1, 2]])}
    results = oc.Executor(tuned=tuned).run(None, feed, fetches)
    assert [isinstance(x, oc.LoDTensor) for x in results] == [False, False, True]


def test_batches_of_other_sizes_meet_in_one_op():
    a, b = oc.data("a", [None, 2]), oc.data("b", [None, 2])
    joined = oc.layers.concat([a, b])
    rows = {"a": noise(3, 2), "b": noise(5, 2)}
    feed = {name: oc.create_lod_tensor(x, [[1, len(x) - 1]]) for name, x in rows.items()}
    (got,) = oc.Executor().run(None, feed, [joined])
    assert_close(np.asarray(got), np.concatenate([rows["a"], rows["b"]]))


def test_an_unread_xshape_does_not_cut_the_program():
    block, x = oc.default_main_program().global_block(), oc.data("x", [None, 6])
    outputs = {"Out": block.create_var("y"), "XShape": block.create_var("shape")}
    block.append_op("reshape2", {"X": x}, outputs, {"shape": [-1, 2, 3]})
    executor = oc.Executor()
    for count in (3, 5, 6):
        feed = {"x": oc.create_lod_tensor(noise(count, 6), [[count]])}
        assert executor.run(None, feed, ["y"])[0].shape == (count, 2, 3)
    assert executor.compile_count == 1
    assert executor.run(None, feed, ["shape"])[0].shape == (0, 6, 6)


AFTER_UNPADDING = {
    "by row": (lambda x, y: oc.layers.log(x * x), lambda x, y: jnp.log(x * x)),
    "a mean": (lambda x, y: oc.layers.reduce_mean(1 / x, 0), lambda x, y: (1 / x).mean(0)),
    "reversed": (lambda x, y: x[::-1] * x, lambda x, y: x[::-1] * x),
    "with labels": (lambda x, y: x * y, lambda x, y: x * y),
}


@pytest.mark.parametrize("name", AFTER_UNPADDING)
def test_rows_that_the_data_counts_also_under_a_callers_jit(name):
    build, meaning = AFTER_UNPADDING[name]
    x, y = variable("x", [3, 4, 2]), oc.data("y", [None, 2])
    rows = apply("sequence_unpad", {"X": x, "Length": oc.data("length", [3], "int64")})
    loss = oc.layers.reduce_sum(oc.layers.square(build(rows, y)))
    batch, labels = noise(3, 4, 2), noise(6, 2)
    feed = {"y": labels, "length": np.array([2, 0, 4])}

    def expected(x):
        return jnp.square(meaning(jnp.concatenate([x[0, :2], x[2]]), labels)).sum()

    compiled = oc.compile(oc.default_main_program(), [loss])
    pure = jax.jit(jax.value_and_grad(lambda x: compiled.fn({}, feed | {"x": x})[0][0].sum()))
    run = oc.Executor().run(None, feed | {"x": batch}, [loss, *oc.gradients(loss, x)])
    for value, grad in pure(batch), run:
        assert_close(np.reshape(value, ()), expected(batch), 1e-4)
        assert_close(grad, jax.grad(expected)(batch), 1e-4)


@jax.custom_vjp
def doubled_gradient(x):
    return x


doubled_gradient.defvjp(lambda x: (x, None), lambda _, grad: (2 * grad,))

WITH_WEIGHTS = {
    "by row": lambda x, w: jnp.log(jnp.square(x @ w)),
    "across rows": lambda x, w: jax.nn.softmax(w[0] / x, 0).T @ jnp.sqrt(abs(x)) * w,
    "after a mask": lambda x, w: jnp.log(lax.cumsum(x**2, 0, reverse=True) * w[0] ** 2).mean(0),
    "a gradient of its own": lambda x, w: doubled_gradient(1 / (x @ w)),
}


@pytest.mark.parametrize("name", WITH_WEIGHTS)
def test_rows_that_the_data_counts_take_every_derivative(name, own_registry):
    function = WITH_WEIGHTS[name]
    oc.register_op("weighted", inputs=["X", "W"], outputs=["Out"])(lambda x, w: function(x, w))
    inputs = {"X": variable("x", [3, 4, 2]), "Length": oc.data("length", [3], "int64")}
    result = apply("weighted", {"X": apply("sequence_unpad", inputs), "W": variable("w", [2, 2])})
    compiled = oc.compile(oc.default_main_program(), [oc.layers.reduce_sum(result)])

    def pure(x, w):
        return compiled.fn({}, {"x": x, "w": w, "length": np.array([2, 0, 4])})[0][0].sum()

    def expected(x, w):
        return function(jnp.concatenate([x[0, :2], x[2]]), w).sum()

    batch, weights = 1 + abs(noise(3, 4, 2)), 1 + abs(noise(2, 2))
    batch[0, 2:] = batch[1] = np.nan
    for derivative in [jax.grad] if "own" in name else [jax.grad, jax.jacfwd, jax.hessian]:
        got, want = (jax.jit(derivative(f, (0, 1)))(batch, weights) for f in (pure, expected))
        jax.tree.map(lambda a, b: assert_close(a, b, 1e-4), got, want)
