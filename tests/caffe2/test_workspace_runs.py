"""Blobs that wait on the host, and nets that hand back their blobs in one array."""

import copy
import pickle

import jax
import numpy as np
import pytest
from helpers import assert_close, floats

import opcompiler as oc
from opcompiler.caffe2 import core, layers, runs, workspace
from opcompiler.ir.dtypes import DTYPES


@pytest.fixture(autouse=True)
def packing_from_the_second_run(monkeypatch):
    monkeypatch.setattr(runs, "RUNS_BEFORE_PACKING", 1)


def is_on_the_host(name):
    return type(oc.global_scope()._state.arrays[name]) is np.ndarray


def test_packed_blobs_keep_their_types_and_bits():
    net, random, given = core.Net(), np.random.default_rng(0), {}
    shapes = [(3,), (), (2, 0), (1, 5)]
    for index, dtype in enumerate([*DTYPES, *DTYPES]):
        shape = shapes[(index + index // len(DTYPES)) % len(shapes)]
        x = random.uniform(0, 100, shape) * (2**40 if dtype.itemsize == 8 else 1)
        given[f"x{index}"] = x = np.asarray(x > 50 if dtype.kind == "b" else x).astype(dtype)
        workspace.FeedBlob(f"x{index}", x)
        net.Copy(f"x{index}", f"copy of x{index}")
    workspace.RunNet(net, 2)
    for name, want in given.items():
        assert is_on_the_host(f"copy of {name}")
        got = workspace.FetchBlob(f"copy of {name}")
        np.testing.assert_array_equal(got, want, strict=True)
        np.testing.assert_array_equal(oc.global_scope()[f"copy of {name}"], want, strict=True)


def test_a_small_net_compiles_once_more_and_a_large_one_does_not(compiles):
    net = core.Net()
    net.Add(["total", "x"], "total")
    for size, count in (2, 2), (20_000, 3):
        workspace.FeedBlob("x", np.ones(size, "float32"))
        workspace.FeedBlob("total", np.zeros(size, "float32"))
        workspace.RunNet(net, 5)
        assert (workspace.FetchBlob("total") == 5).all()
        assert len(compiles) == count


def test_a_packed_blob_may_have_a_size_that_depends_on_the_data():
    net = core.Net()
    net.ConstantFill("shape", "ones", input_as_shape=True, value=1.0)
    net.Scale("ones", "twos", scale=2.0)
    for size in 2, 3, 1, 30_000:
        workspace.FeedBlob("shape", np.array([size]))
        workspace.RunNetOnce(net)
        assert is_on_the_host("twos") == (size != 2)
        assert workspace.FetchBlob("twos").tolist() == [2] * size


def test_a_packed_run_that_fails_a_check_leaves_every_blob():
    net = core.Net()
    net.Scale("x", "doubled", scale=2.0)
    net.Gather(["x", "ids"], "picked")
    workspace.FeedBlob("x", floats(1, 2))
    workspace.FeedBlob("ids", np.array([1]))
    workspace.RunNet(net, 2)
    workspace.FeedBlob("x", floats(5, 6))
    workspace.FeedBlob("ids", np.array([2]))
    with pytest.raises(IndexError, match="Gather"):
        workspace.RunNet(net)
    assert workspace.FetchBlob("doubled").tolist() == [2, 4]


def test_packing_changes_neither_training_nor_random_numbers(monkeypatch):
    net = core.Net()
    w = layers.store_parameter(net, "w", floats(1, 2))
    noisy = net.Mul([w, net.GaussianFill("x", "noise")], "noisy")
    with oc.program_guard(net.program, startup := oc.Program()):
        oc.optimizer.SGD(0.1).minimize(net.var(net.AveragedLoss(noisy, "loss")))
    results = []
    for threshold in 100, 1:
        monkeypatch.setattr(runs, "RUNS_BEFORE_PACKING", threshold)
        oc.Executor().run(startup)
        oc.seed(3)
        workspace.FeedBlob(w, floats(1, 2))
        workspace.FeedBlob("x", floats(0, 0))
        workspace.RunNet(net, 4)
        assert is_on_the_host("noise") == (threshold == 1)
        assert not is_on_the_host(w)
        results.append(workspace.FetchBlobs([w, "noise", "loss"]))
    for packed, plain in zip(*results, strict=True):
        assert_close(packed, plain)


@pytest.mark.parametrize(
    "read",
    [
        lambda scope: scope["y"],
        lambda scope: dict(scope.items())["y"],
        lambda scope: copy.copy(scope)["y"],
        lambda scope: pickle.loads(pickle.dumps(scope))["y"],
    ],
)
def test_the_scope_gives_jax_arrays_that_nothing_changes(read):
    net, x = core.Net(), floats(1, 2)
    net.Scale("x", "y", scale=2.0)
    workspace.FeedBlob("x", x)
    x[:] = 0
    workspace.FetchBlob("x")[:] = 0
    workspace.RunNet(net, 2)
    workspace.FetchBlob("y")[:] = 0
    y = read(oc.global_scope())
    workspace.FeedBlob("x", x)
    workspace.RunNet(net)
    assert isinstance(y, jax.Array)
    assert y.tolist() == [2, 4]


def test_another_program_takes_a_packed_blob_as_its_state():
    net = core.Net()
    net.Scale("x", "y", scale=2.0)
    stored = (
        oc.default_main_program().global_block().create_var("y", [2], "float32", persistable=True)
    )
    result = stored + 1
    for number in range(4):
        workspace.FeedBlob("x", floats(number, 0))
        workspace.RunNet(net, 2)
        assert oc.Executor().run(fetch_list=[result])[0].tolist() == [2 * number + 1, 1]
    workspace.FeedBlob("y", floats(1, 2, 3))
    with pytest.raises(oc.Error, match=r"stored value of y is float32\[3\]"):
        oc.Executor().run(fetch_list=[result])


def test_a_blob_that_is_first_read_in_a_trace_outlives_it():
    workspace.FeedBlob("x", floats(1, 2))
    assert jax.jit(lambda y: y + oc.global_scope()["x"])(1.0).tolist() == [2, 3]
    assert workspace.FetchBlob("x").tolist() == [1, 2]
