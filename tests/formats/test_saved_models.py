"""SavedModels and checkpoints, which record/make_saved_models.py wrote in TensorFlow 1 and 2."""

import shutil

import numpy as np
import paths
import pytest
from helpers import assert_close

import opcompiler as oc
from opcompiler.formats.graphdef import schema
from opcompiler.models.audit import audit

DATA = paths.DATA / "tensorflow"
PREFIX = "model.ckpt-1"
INDEX, META, SHARD = (f"{PREFIX}.{end}" for end in ("index", "meta", "data-00002-of-00003"))


def recorded(name, part):
    stored = np.load(DATA / f"{name}.npz")
    return {key.partition("/")[2]: stored[key] for key in stored if key.startswith(f"{part}/")}


def assert_gives(model, feed, expected):
    for got, (name, want) in zip(model.run(feed, list(expected)), expected.items(), strict=True):
        assert got.dtype == want.dtype, name
        assert_close(got, want)


def assert_as_recorded(model, name, part="expect"):
    assert_gives(model, recorded(name, "feed"), recorded(name, part))


def state_of(model):
    return {name: np.asarray(value) for name, value in model.scope.items()}


@pytest.fixture(scope="module")
def restored():
    return state_of(oc.load(DATA / "checkpoint"))


@pytest.fixture
def checkpoint(tmp_path):
    return shutil.copytree(DATA / "checkpoint", tmp_path / "checkpoint")


@pytest.mark.parametrize(
    ("name", "feeds", "fetches"),
    [
        ("checkpoint", ["ids", "train"], ["rnn/transpose_1", "loss"]),
        ("served", ["size"], ["scores"]),
        ("estimator", ["size"], ["scores"]),
        ("keras", ["ids"], ["y"]),
        ("while", ["x"], ["loss"]),
    ],
)
def test_a_model_runs_from_our_own_file(name, feeds, fetches, tmp_path):
    original = oc.load(DATA / name)
    oc.save(original, tmp_path / "model.oc")
    model = oc.load(tmp_path / "model.oc")
    assert str(model.program) == str(original.program)
    assert (model.feed_names, model.fetch_names) == (feeds, fetches)
    assert_as_recorded(model, name)
    assert audit(DATA / name).supported


@pytest.mark.parametrize("name", ["checkpoint", "keras"])
def test_what_tensorflow_trained_is_trained_here(name):
    model, grads = oc.load(DATA / name), recorded(name, "grad")
    assert {x.name for x in model.program.all_parameters()} == grads.keys()
    before = state_of(model)
    with oc.program_guard(model.program, oc.Program()):
        y = model.program.global_block().var("y")
        loss = oc.layers.reduce_sum(y * y)
        oc.optimizer.SGD(0.5).minimize(loss)
    model.run(recorded(name, "feed"), [loss])
    for key, grad in grads.items():
        assert_close(model.scope[key], before[key] - 0.5 * grad, 1e-4)


def test_a_variable_is_assigned_only_in_the_branch_that_is_taken():
    model, feed = oc.load(DATA / "checkpoint"), recorded("checkpoint", "feed")
    untrained, after = recorded("checkpoint", "expect")["y"], recorded("checkpoint", "after")
    for _ in range(2):
        assert_gives(model, feed, {"y": untrained})
    assert_gives(model, feed | {"train": True}, {"y": after["y"]})
    assert_close(model.scope["mean"], after["mean"])


def test_if_case_and_while_assign_variables_and_fill_lists():
    model = oc.load(DATA / "flow")
    assert_as_recorded(model, "flow")
    assert_as_recorded(model, "flow", "after")


def test_the_optimizers_state_is_left_out(restored):
    assert {"table/part_0", "table/part_1", "mean"} <= restored.keys()
    assert not [name for name in restored if "Momentum" in name]


@pytest.mark.parametrize("part", ["checkpoint", PREFIX, INDEX, META, SHARD])
def test_a_checkpoint_is_found_by_its_prefix_or_any_of_its_files(part, restored):
    np.testing.assert_equal(state_of(oc.load(DATA / "checkpoint" / part)), restored)


@pytest.mark.parametrize("part", ["saved_model.pb", "variables", "variables/variables"])
def test_a_saved_model_is_found_by_its_parts(part):
    assert oc.load(DATA / "served" / part).scope["weight"].tolist() == [2, 3]


def test_a_folder_stands_for_the_recorded_checkpoint_or_else_the_last(checkpoint):
    for path in list(checkpoint.glob(f"{PREFIX}.*")):
        for step in (9, 10):
            (checkpoint / path.name.replace("-1.", f"-{step}.")).write_bytes(b"")
    record = checkpoint / "checkpoint"
    record.write_text(f'model_checkpoint_path: "C:\\\\runs\\\\{PREFIX}"')
    assert "mean" in oc.load(checkpoint).scope
    record.unlink()
    with pytest.raises(oc.Error, match=r"ckpt-10\.meta"):
        oc.load(checkpoint)


def test_a_bare_graph_takes_a_checkpoint_as_its_weights(checkpoint, restored, tmp_path):
    graph = schema.MetaGraphDef.FromString((checkpoint / META).read_bytes()).graph_def
    (tmp_path / "graph.pb").write_bytes(graph.SerializeToString())
    (checkpoint / META).unlink()
    np.testing.assert_equal(state_of(oc.load(tmp_path / "graph.pb", checkpoint)), restored)


def test_signatures_and_tags_choose_what_is_loaded():
    for choice in ({"signature": "negate"}, {"tags": "gpu,serve"}, {"tags": ["serve", "gpu"]}):
        model = oc.load(DATA / "served", **choice)
        assert (model.feed_names, model.fetch_names) == (["value"], ["negated"])
    assert model.run({"value": 2.0}) == model.run({"Placeholder:0": 2.0}, ["Neg:0"]) == [-2]
    with pytest.raises(oc.Error, match=r"its signatures are \['negate', 'parsed', 'serv"):
        oc.load(DATA / "served", signature="predict")
    with pytest.raises(oc.Error, match=r"no graph tagged \['train'\]"):
        oc.load(DATA / "served", tags="train")
    with pytest.raises(oc.Error, match="only a SavedModel has"):
        oc.load(DATA / "checkpoint", tags="serve")


def test_an_input_that_is_no_placeholder_is_fed_by_its_key():
    model = oc.load(DATA / "served", signature="parsed")
    assert model.feed_names == ["size"]
    assert_as_recorded(model, "served")


def test_the_fields_of_a_graph_may_come_in_any_order(tmp_path):
    content = (DATA / "flow" / "saved_model.pb").read_bytes()
    graph = schema.SavedModel.FromString(content).meta_graphs[0]
    first = schema.MetaGraphDef(object_graph_def=graph.object_graph_def).SerializeToString()
    graph.ClearField("object_graph_def")
    # A bytes field with the number of `meta_graphs` keeps the order.
    field = schema.NodeDef().attr["any"]
    field.s = first + graph.SerializeToString()
    folder = shutil.copytree(DATA / "flow", tmp_path / "flow")
    (folder / "saved_model.pb").write_bytes(content[:2] + field.SerializeToString())
    assert oc.load(folder).feed_names == ["n", "x"]


def test_a_frozen_loop_keeps_tensorflows_types(tmp_path):
    def entering(graph):
        ops = {node.name: node.op for node in graph.node}
        enters = (node for node in graph.node if node.op == "Enter")
        return {x.attr["T"].type for x in enters if ops.get(x.input[0]) == "TensorArrayV3"}

    frozen = oc.strip_unused(oc.load(DATA / "checkpoint"), ["ids"], ["rnn/transpose_1"])
    oc.tf.write_graph(frozen, tmp_path, "frozen.pb", as_text=False)
    written = schema.GraphDef.FromString((tmp_path / "frozen.pb").read_bytes())
    original = schema.MetaGraphDef.FromString((DATA / "checkpoint" / META).read_bytes()).graph_def
    assert entering(written) == entering(original) == {schema.TYPE_NAMES.index("resource")}


def flipped(content):
    return bytes([content[0] ^ 1]) + content[1:]


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        (SHARD, flipped, r"00003: the checksum of \S+ does not match"),
        (SHARD, lambda content: flipped(content[::-1])[::-1], "checksum of table/Momentum"),
        (SHARD, lambda content: content[:-1], "00003: the shard is truncated"),
        (SHARD, None, "00003: this shard of the checkpoint's values is missing"),
        (SHARD, lambda _: b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (INDEX, flipped, "index: the index is damaged: a checksum"),
        (INDEX, lambda _: b"<html>" * 20, "index: .* not the index of a checkpoint"),
        (INDEX, None, "index: this index of the variables .* is missing"),
        (META, None, "meta: this graph is missing"),
        (META, lambda content: content[:9000], "meta: .*MetaGraphDef"),
        (META, lambda _: b"\x89HDF\r\n", "meta: the file is HDF5"),
        (META, lambda _: b"fileFormatVersion: 2\n", "meta: the file is not a model"),
    ],
)
def test_damage_is_named(name, change, cause, checkpoint):
    content = (checkpoint / name).read_bytes()
    (checkpoint / name).unlink()
    if change:
        (checkpoint / name).write_bytes(change(content))
    with pytest.raises(oc.Error, match=cause):
        oc.load(checkpoint)


def test_the_values_of_another_model_are_refused():
    with pytest.raises(oc.Error, match="the checkpoint has no value for"):
        oc.load(DATA / "checkpoint", DATA / "served")


def edited(folder, tmp_path, change):
    """A copy of a SavedModel, after a change to its GraphDef."""
    path = shutil.copytree(DATA / folder, tmp_path / folder) / "saved_model.pb"
    message = schema.SavedModel.FromString(path.read_bytes())
    change(message.meta_graphs[0].graph_def)
    path.write_bytes(message.SerializeToString())
    return path


def test_a_function_that_is_missing_is_named(tmp_path):
    with pytest.raises(oc.Error, match="which the graph's library lacks"):
        oc.load(edited("flow", tmp_path, lambda graph: graph.ClearField("library")))


def test_newer_attributes_are_accepted_unless_they_change_the_result(tmp_path):
    def setting(name, value):
        def change(graph):
            for node in graph.node:
                if node.op == "MatMul":
                    schema.set_attr(node, name, value)

        return oc.load(edited("estimator", tmp_path / name, change))

    assert_as_recorded(setting("grad_a", False), "estimator")
    with pytest.raises(oc.Error, match="negate_b"):
        assert_as_recorded(setting("negate_b", True), "estimator")


@pytest.mark.parametrize("name", ["saved_cifar", "saved_mnist_linear"])
def test_public_models(name, models):
    case = np.load(models / name / "case.npz")
    feed, expected = (
        {key.removeprefix(part): case[key] for key in case if key.startswith(part)}
        for part in ("feed/", "expect/")
    )
    model = oc.load(models / name)
    for got, want in zip(model.run(feed, list(expected)), expected.values(), strict=True):
        assert_close(got, want, 1e-3)
