"""What is inspected is what runs, and every way to run fails alike."""

import re
import traceback

import jax
import numpy as np
import pytest
from helpers import apply, floats, noise, only_compiled_stage, run, variable

import opcompiler as oc
from opcompiler import fluid, layers
from opcompiler.lowering.backends import pipeline
from opcompiler.lowering.runtime.text.hlo import without_stacks


def two_convolutions():
    x, w = variable("x", [1, 4, 6, 6]), variable("w", [4, 4, 3, 3])
    for _ in range(2):
        x = layers.tanh(apply("conv2d", {"Input": x, "Filter": w}, "Output", paddings=[1, 1]))
    return layers.mean(x), {"x": noise(1, 4, 6, 6), "w": noise(4, 4, 3, 3) / 6}


def ragged_sum():
    y = fluid.layers.sequence_pool(oc.data("x", [None, 2], lod_level=1), "sum")
    return y, {"x": oc.create_lod_tensor(noise(5, 2), [[2, 3]])}


@pytest.mark.parametrize("build", [two_convolutions, ragged_sum])
def test_optimized_hlo_is_the_code_that_an_executor_runs(build):
    def instructions(text):
        return re.sub(r", (sharding|frontend_attributes)=\{[^}]*\}", "", text).splitlines()[1:]

    y, feed = build()
    oc.Executor(dynamic_shapes=build is not ragged_sum).run(None, feed, [y])
    ran = without_stacks(only_compiled_stage().as_text())
    shown = oc.compile(oc.default_main_program(), [y]).hlo(feed, "optimized")
    assert instructions(shown) == instructions(ran)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the pass is for a CPU")
@pytest.mark.parametrize(
    "look",
    [
        lambda y, feed: oc.testing.check_grad(y, feed),
        lambda y, feed: oc.profile(oc.default_main_program(), feed, [y], repeats=1),
        lambda y, feed: oc.compile(oc.default_main_program(), [y]).hlo(feed),
    ],
    ids=["check_grad", "profile", "hlo"],
)
def test_the_tools_see_the_passes_for_convolutions(look, monkeypatch):
    seen = []
    monkeypatch.setattr(pipeline, "observers", [lambda name, *_: seen.append(name)])
    look(*two_convolutions())
    assert set(seen) == {"channels_last"}


def test_shapes_that_alternate_compile_once_each():
    y, executor = layers.relu(oc.data("x", [None])), oc.Executor()
    for size in [1, 2] * 3:
        for x in noise(size), noise(size).tolist(), jax.numpy.asarray(noise(size)):
            assert executor.run(feed={"x": x}, fetch_list=[y])[0].shape == (size,)
    assert executor.compile_count == 2


def test_a_loop_on_the_host_reads_64_bit_values_whole():
    start = oc.data("x", [None], "int64")
    (x,) = layers.while_loop(
        lambda x: layers.reduce_sum(x) < 2**42, lambda x: [layers.concat([x, x])], [start]
    )
    assert run([x], x=np.array([2**40]))[0].tolist() == [2**40] * 4


def failures():
    """For each way into JAX, something that fails there."""
    program = oc.Program.parse("data x: ?\nmatmul_v2(X=x, Y=x) -> (Out=y: ?)")
    feed, compiled = {"x": noise(2, 3)}, oc.compile(program, ["y"])
    yield lambda: oc.data("a", [2, 3]) @ oc.data("b", [2, 3])
    yield lambda: oc.Executor().run(program, feed, ["y"])
    yield lambda: compiled.fn({}, feed)
    yield lambda: jax.jit(compiled.fn)({}, feed)
    yield lambda: compiled.hlo(feed)
    yield lambda: oc.profile(program, feed)


def test_an_error_ends_in_its_own_last_line():
    for fail in failures():
        with pytest.raises(oc.Error) as caught:
            fail()
        assert "".join(traceback.format_exception(caught.value)).endswith(f"{caught.value}\n")


@pytest.fixture
def picks_in_its_gradient(own_registry):
    """The gradient of the op `same` is the cotangent's elements at Index."""
    oc.register_op("same", inputs=["X", "Index"], outputs=["Out"])(lambda x, index: x)
    oc.register_gradient("same")(lambda op, grad: [fluid.layers.gather(grad, op.inputs[1]), None])
    return variable("x", [2]), oc.data("i", [2], "int64")


def in_a_loop(turn, x):
    count = layers.fill_constant([1], "int64", 0)
    return layers.while_loop(lambda n, x: n < 3, lambda n, x: [n + 1, turn(n, x)], [count, x])[1]


@pytest.mark.parametrize("place", ["alone", "in a branch", "in a loop", "twice"])
@pytest.mark.parametrize("bad", [7, -(2**40)])
def test_a_bad_index_in_a_registered_gradient_raises(place, bad, picks_in_its_gradient):
    x, index = picks_in_its_gradient

    def same(x):
        return apply("same", {"X": x, "Index": index})

    y = {
        "alone": lambda: same(x),
        "in a branch": lambda: layers.cond(layers.mean(x) > 0, lambda: same(x), lambda: x * 3),
        "in a loop": lambda: in_a_loop(lambda _, x: same(x), x),
        "twice": lambda: oc.gradients(same(x) * x, x)[0],
    }[place]()
    (grad,) = oc.gradients(y, x)
    good = run([grad], x=floats(1, 2), i=np.array([0, 1]))[0]
    assert good.tolist() == ([2, 2] if place == "twice" else [1, 1])
    with pytest.raises(IndexError, match=rf"same: its registered gradient .* index {bad}, "):
        run([grad], x=floats(1, 2), i=np.array([0, bad]))
    if place == "in a branch":
        assert run([grad], x=floats(-1, -2), i=np.array([0, bad]))[0].tolist() == [3, 3]


def test_a_registered_gradient_that_fails_differently_in_each_turn(picks_in_its_gradient):
    x, index = picks_in_its_gradient
    grads = oc.gradients(in_a_loop(lambda n, x: apply("same", {"X": x, "Index": index + n}), x), x)
    with pytest.raises(oc.Error, match="same: its registered gradient failed a check in several"):
        run(grads, x=floats(1, 2), i=np.array([0, 5]))
    with pytest.raises(IndexError, match="index 2, "):
        run(grads, x=floats(1, 2), i=np.array([0, 0]))


@pytest.mark.parametrize("rule", [oc.optimizer.SGD, oc.optimizer.Adagrad])
def test_check_numerics_sees_a_sparse_update(rule):
    rows = fluid.embedding(oc.data("ids", [None], "int64"), [10, 2], True, param_attr="t")
    rule(1e30).minimize(layers.reduce_sum(rows * 1e20))
    oc.Executor().run(oc.default_startup_program())
    before = np.array(oc.global_scope()["t"])
    with pytest.raises(FloatingPointError, match=f"{rule.__name__.lower()}: it makes"):
        oc.Executor().run(feed={"ids": np.array([1, 1])}, check_numerics=True)
    np.testing.assert_array_equal(oc.global_scope()["t"], before)
