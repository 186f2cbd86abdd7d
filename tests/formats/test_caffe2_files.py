"""Loading NetDefs. Caffe2 wrote the files in data/c2_small, and computed the result there."""

import shutil

import numpy as np
import paths
import pytest
from helpers import assert_close, floats

import opcompiler as oc

SMALL = paths.DATA / "c2_small"
CASE = np.load(SMALL / "case.npz")
FEED = {"data": CASE["feed/data"]}


def op(kind, inputs, output, args=""):
    reads = " ".join(f'input: "{name}"' for name in inputs.split())
    return f'op {{ {reads} output: "{output}" type: "{kind}" {args} }}\n'


def fill(name, shape, values, kind="GivenTensorFill", field="floats"):
    args = f'arg {{ name: "shape" ints: {shape} }} arg {{ name: "values" {field}: {values} }}'
    return op(kind, "", name, args)


@pytest.fixture
def load(tmp_path):
    def from_text(predict, init=None):
        (tmp_path / "predict_net.pbtxt").write_text(predict, "utf-8")
        if init is not None:
            (tmp_path / "init_net.pbtxt").write_text(init, "utf-8")
        return oc.load(tmp_path / "predict_net.pbtxt")

    return from_text


@pytest.mark.parametrize("name", ["predict_net.pb", "predict_net.pbtxt"])
def test_a_published_net_runs(name):
    model = oc.load(SMALL / name)
    assert (model.feed_names, model.fetch_names) == (["data"], ["prob"])
    assert_close(model.run(FEED)[0], CASE["expect/prob"])


def test_it_can_be_fine_tuned():
    model = oc.load(SMALL / "predict_net.pb", SMALL / "init_net.pb")
    parameters = {x.name for x in model.program.all_parameters()}
    assert set(model.scope) - parameters == {"bn1_rm", "bn1_riv"}
    before = np.array(model.scope["fc_b"])
    with oc.program_guard(model.program, oc.Program()):
        loss = oc.layers.reduce_sum(model.program.global_block().var("fc"))
        oc.optimizer.SGD(0.1).minimize(loss)
    model.run(FEED, [loss])
    assert_close(model.scope["fc_b"], before - 0.1 * len(FEED["data"]))


def test_a_saved_op_is_not_taken_for_a_misspelling(load):
    with pytest.raises(oc.UnsupportedOpError, match=r"caffe2.Relu6, built at") as caught:
        load(op("Relu6", "x", "y")).run({"x": floats(1)})
    assert "did you mean" not in str(caught.value)
    with pytest.raises(oc.UnsupportedOpError, match="did you mean"):
        oc.caffe2.Net().Relu6("x")


def test_the_init_net_may_compute(load):
    init = fill("w", [1, 2], [1, 2]) + op("Scale", "w", "w", 'arg { name: "scale" f: 3 }')
    init += op("ConstantFill", "", "b", 'arg { name: "shape" ints: 1 }')
    init += fill("ids", [2], [1, 0], "GivenTensorInt64Fill", "ints")
    model = load("\ufeff# A comment\n" + op("FC", "x w b", "y") + op("Gather", "y ids", "z"), init)
    assert model.feed_names == ["x"]
    assert {x.name for x in model.program.all_parameters()} == {"w", "b"}
    assert_close(model.run({"x": floats([1, 1], [0, 1])})[0], [[6], [9]])


def test_stand_ins_are_inputs_and_a_zero_bias_is_not(load):
    init = fill("w", [1, 2], [1, 2]) + fill("b", [1], [0])
    init += fill("image", [1, 1], [0]) + fill("offset", [1, 1], [0])
    model = load(op("FC", "image w b", "y") + op("Add", "y offset", "y"), init)
    assert model.feed_names == ["image", "offset"]
    assert_close(model.run({"image": floats([1, 1]), "offset": floats([4])})[0], [[7]])


def test_unknown_ops_are_refused_together_and_only_when_needed(load):
    predict = op("Relu", "x", "y") + op("Warp", "y table", "z") + op("Blend", "z", "out")
    model = load(predict + 'external_output: "out"', op("OddFill", "", "table"))
    assert_close(model.run({"x": floats(-1, 1)}, ["y"])[0], [0, 1])
    with pytest.raises(oc.UnsupportedOpError) as raised:
        model.run({"x": floats(1)})
    assert raised.value.ops == ("caffe2.OddFill", "caffe2.Warp", "caffe2.Blend")


@pytest.mark.parametrize(
    ("predict", "init", "message"),
    [
        (op("Relu", "dat", "y") + 'external_input: "data"', None, "'dat' .did you mean 'data'"),
        (op("Relu", "y", "x") + op("Relu", "x", "y") + 'external_input: "a"', None, "earlier op"),
        (op("Relu", "x", "y") + 'external_output: "z"', None, "no op writes the output 'z'"),
        (op("FC", "x w b", "y"), None, "reads 'w', and there is no init net"),
        (op("FC", "x w b", "y"), fill("w", [1, 1], [2]), "'b', which .*init_net.* does not fill"),
        (op("Add", "x w", "y"), fill("w", [2, 2], [1, 2]), "init_net.pbtxt: w has 2 values"),
        (op("Add", "x w", "y"), op("Relu", "v", "w"), "reads 'v', which nothing has filled"),
        (op("", "x", "y"), None, "op 0 has no type"),
        (fill("w", [1], [2]), None, "as an init net does"),
        ('name: "empty"', None, "no ops"),
        ('op { input: "x"', None, "damaged"),
    ],
)
def test_a_broken_net_is_refused(load, predict, init, message):
    with pytest.raises(oc.Error, match=message):
        load(predict, init)


@pytest.mark.parametrize("name", ["predict_net.pb", "init_net.pb"])
def test_a_truncated_file_is_named(tmp_path, name):
    shutil.copytree(SMALL, tmp_path, dirs_exist_ok=True)
    (tmp_path / name).write_bytes((SMALL / name).read_bytes()[:500])
    with pytest.raises(oc.Error, match=f"{name}: .*truncated"):
        oc.load(tmp_path / "predict_net.pb")
