"""Whole detectors and If. Caffe2 saved the nets and their results, in record/make_detectors.py."""

import numpy as np
import paths
import pytest
from helpers import assert_close, floats

import opcompiler as oc
from opcompiler.caffe2 import core, layers, workspace
from opcompiler.models.audit import audit


def replay(name, numbers):
    """Runs some of a net's cases. Yields the model and the number of results after each."""
    model = oc.load(paths.DATA / name / "model.pb")
    cases = np.load(paths.DATA / name / "cases.npz")
    for number in numbers:
        results = model.run({key: cases[f"{number}/feed/{key}"] for key in model.feed_names})
        for key, got in zip(model.fetch_names, results, strict=True):
            want = cases[f"{number}/expect/{key}"]
            np.testing.assert_allclose(got, want, 1e-4, 1e-4, err_msg=key, strict=True)
        yield model, len(results[0])


@pytest.mark.heavy
def test_a_pyramid_does_not_compile_again_for_other_numbers_of_boxes():
    runs = [(x.executor.compile_count, n) for x, n in replay("c2_mask_fpn", range(6))]
    compiles, boxes = zip(*runs, strict=True)
    assert (len(set(boxes)), boxes[-1]) == (6, 0)
    assert compiles[1] == compiles[-2]  # The second run shows which sizes vary.
    assert compiles[-1] <= compiles[1] + 1  # An empty result has code of its own.


@pytest.mark.heavy
def test_a_mask_head_under_an_if_on_pictures_of_several_sizes():
    assert [n > 0 for _, n in replay("c2_mask_c4", range(6))] == [True] * 5 + [False]


def test_a_detector_is_fed_its_stand_ins_and_does_not_learn_its_anchors():
    model = oc.load(paths.DATA / "c2_mask_c4" / "model.pb")
    assert model.feed_names == ["data", "im_info"]
    assert set(model.scope) - {x.name for x in model.program.all_parameters()} == {"anchor8"}


def test_nested_branches_with_workspaces_of_their_own():
    (model, _), *_ = list(replay("c2_branches", range(4)))
    assert model.fetch_names == ["y", "z"]


def if_text(then, rest=""):
    branch = f'arg {{ name: "then_net" n {{ op {{ input: "x" output: "y" type: "{then}" }} }} }}'
    return f'op {{ input: "p" type: "If" {branch} {rest} }}'


def test_the_ops_in_a_branch_are_checked(tmp_path):
    (path := tmp_path / "net.pbtxt").write_text(if_text("Logit"))
    assert audit(path).missing == {"caffe2.Logit": 1}
    with pytest.raises(oc.UnsupportedOpError, match=r"Logit, built at .*op 0, then_net op 0"):
        oc.load(path).run({"p": np.array(True), "x": floats(1)})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('op { input: "p" type: "If" }', "then_net is required"),
        ('op { type: "If" }', "needs a condition"),
        (if_text("Relu", 'arg { name: "else_net" i: 1 }'), "else_net holds no net"),
        (if_text("Relu", 'arg { name: "else" n {} }'), "unknown argument 'else'"),
    ],
)
def test_a_damaged_if_is_refused(text, message, tmp_path):
    (path := tmp_path / "net.pbtxt").write_text(text)
    with pytest.raises(oc.Error, match=message):
        oc.load(path)


def run_on(net, **blobs):
    for name, value in blobs.items():
        workspace.FeedBlob(name, value)
    workspace.RunNetOnce(net)


def test_a_blob_keeps_its_value_unless_the_branch_that_runs_writes_it():
    net, then, inner = core.Net("net"), core.Net("then"), core.Net("inner")
    inner.Concat(["x", "x"], ["longer", "sizes"], axis=0)
    inner.Negative("x", "y")
    then.If("q", [], then_net=inner)
    net.Scale("x", "y", scale=2.0)
    net.If("p", ["y"], then_net=then.Proto())
    run_on(net, x=floats(1, 2), p=True, q=False, longer=floats(7))
    assert [x.tolist() for x in workspace.FetchBlobs(["y", "longer"])] == [[2, 4], [7]]
    run_on(net, q=True)
    assert [x.tolist() for x in workspace.FetchBlobs(["y", "longer"])] == [[-1, -2], [1, 2, 1, 2]]


def test_a_branch_that_the_host_skips_leaves_no_blob():
    net, then = core.Net("net"), core.Net("then")
    then.Tile("x", "x", tiles=2)
    then.Negative("x", "y")
    net.If("p", [], then_net=then)
    run_on(net, x=floats(1), p=False)
    assert not workspace.HasBlob("y")
    run_on(net, p=True)
    assert workspace.FetchBlob("y").tolist() == [-1, -1]


def test_gradients_follow_the_branch_that_runs():
    net, then, otherwise = core.Net("net"), core.Net("then"), core.Net("otherwise")
    w = layers.store_parameter(then, "w", [3.0, 4.0])
    then.Mul(["x", w], "y")
    otherwise.Sqr("x", "y")
    net.If("p", ["y"], then_net=then, else_net=otherwise)
    slopes = net.AddGradientOperators([net.SumElements("y")])
    for flag, of_x, of_w in [(True, [3, 4], [1, 5]), (False, [2, 10], [0, 0])]:
        run_on(net, x=floats(1, 5), p=flag)
        assert_close(workspace.FetchBlob(slopes["x"]), of_x)
        assert_close(workspace.FetchBlob(slopes[w]), of_w)
