"""Values go from the host to where they are used, and nothing lands on the default device."""

import copy
import pickle

import jax
import numpy as np
import pytest
from helpers import assert_close, noise

import opcompiler as oc
from opcompiler import fluid, layers
from opcompiler.caffe2 import workspace
from opcompiler.lowering.runtime import transfers

TABLE, IDS = noise(4096, 8), np.array([5, 4000])


@pytest.fixture
def moves(monkeypatch):
    """For each time that the table is moved: whether from the host, and the shape on each device.

    The last CPU stands for the first card, so it is the default device and not the host's.
    """
    seen, put = [], transfers.put

    def watched(x, sharding):
        if x.shape == TABLE.shape:
            parts = {device.id: sharding.shard_shape(x.shape) for device in sharding.device_set}
            seen.append((type(x) is np.ndarray, parts))
        return put(x, sharding)

    monkeypatch.setattr(transfers, "put", watched)
    with jax.default_device(jax.devices("cpu")[3]):
        yield seen


def elsewhere(kind):
    """An Executor that does not use the default device, and where the table belongs under it."""
    devices = jax.devices("cpu")[1:3]
    if kind == "place":
        return oc.Executor(devices[1]), {2: (4096, 8)}
    mesh = jax.make_mesh((2,), ("data",), devices=devices)
    return oc.Executor(mesh=mesh, shardings={"table": jax.P("data")}), {1: (2048, 8), 2: (2048, 8)}


def lookup():
    return fluid.embedding(oc.data("ids", [None], "int64"), TABLE.shape, param_attr="table")


def by_load(program, rows, folder):
    oc.save(program, folder / "model")
    return oc.load(folder / "model").scope


def by_restore(program, rows, folder):
    oc.save(program, folder / "model")
    oc.restore(program, folder / "model")


def by_fluid(program, rows, folder):
    fluid.io.save_persistables(None, folder, program)
    fluid.io.load_persistables(None, folder, program)


def by_inference_model(program, rows, folder):
    fluid.io.save_inference_model(folder, ["ids"], [rows], None, program)
    fluid.io.load_inference_model(folder, None)


def by_update(program, rows, folder):
    (scope := oc.Scope()).update(oc.global_scope())
    return scope


def after_a_run_on_another_device(program, rows, folder):
    other, scope = oc.Program(), oc.Scope()
    with oc.program_guard(oc.Program(), other):
        layers.create_global_var([1], 0, "float32", persistable=True)
    oc.Executor().run(other, scope=scope)
    scope["table"] = TABLE
    return scope


WAYS = {
    "assignment": lambda *_: None,
    "FeedBlob": lambda *_: workspace.FeedBlob("table", TABLE) and None,
    "copy": lambda *_: copy.copy(oc.global_scope()),
    "pickle": lambda *_: pickle.loads(pickle.dumps(oc.global_scope())),
    **{f.__name__: f for f in (by_load, by_restore, by_fluid, by_inference_model, by_update)},
    "after a run": after_a_run_on_another_device,
}


@pytest.mark.parametrize("kind", ["place", "mesh"])
@pytest.mark.parametrize("way", WAYS)
def test_a_table_moves_once_from_the_host(way, kind, moves, tmp_path):
    rows, (executor, parts) = lookup(), elsewhere(kind)
    oc.global_scope()["table"] = TABLE
    scope = WAYS[way](oc.default_main_program(), rows, tmp_path)
    assert_close(executor.run(feed={"ids": IDS}, fetch_list=[rows], scope=scope)[0], TABLE[IDS])
    assert moves == [(True, parts)]


def test_reading_a_value_before_any_run_leaves_it_on_the_host(moves):
    (scope := oc.global_scope())["table"] = TABLE
    assert scope["table"].devices() == {jax.devices("cpu")[0]}
    assert (scope["table"] * 2).devices() == {jax.devices("cpu")[3]}
    assert scope.find_var("table").shape() == [4096, 8]
    assert not moves


def test_a_workspace_moves_large_weights_only_once(moves):
    workspace.FeedBlob("table", TABLE)
    (net := oc.caffe2.Net("net")).Relu("table", "y")
    workspace.RunNet(net, 3)
    assert moves == [(True, {0: (4096, 8)})]


@pytest.mark.parametrize("kind", ["place", "mesh"])
def test_training_leaves_nothing_on_the_default_device(kind, moves):
    def on_the_default():
        return {id(x) for x in jax.live_arrays() if jax.devices("cpu")[3] in x.devices()}

    before, rows, (executor, _) = on_the_default(), lookup(), elsewhere(kind)
    noisy = layers.dropout(layers.dropout(rows, 0.5), 0.5, seed=7)
    oc.optimizer.SGD(0.1).minimize(loss := layers.mean(noisy))
    oc.default_main_program().random_seed = 1
    executor.run(oc.default_startup_program())
    executor.run(feed={"ids": IDS}, fetch_list=[loss])
    assert on_the_default() <= before
