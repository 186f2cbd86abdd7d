"""The detection layers against Paddle 1.8.5, and what a recording cannot show of them."""

import fluid_detection as scripts
import numpy as np
import pytest

import opcompiler as oc
import opcompiler.fluid as fluid
from opcompiler.fluid import detection_map

L = fluid.layers
LAYERS_OF_SEVERAL_OPS = "distribute_fpn", "rpn_target", "multi_box_head", "spectral", "trilinear"
pytestmark = pytest.mark.usefixtures("plain_starts")


@pytest.mark.parametrize(
    "source",
    [x for x in scripts.CALLS if any(name in x for name in LAYERS_OF_SEVERAL_OPS)],
    ids=lambda source: next(name for name in LAYERS_OF_SEVERAL_OPS if name in source),
)
def test_a_call_gives_what_it_does_in_paddle(source):
    scripts.check(source)


@pytest.mark.heavy
def test_ssd_trains_as_in_paddle_on_changing_boxes_with_few_compiles(compiles):
    scripts.check("ssd")
    assert len(compiles) <= 3


@pytest.mark.heavy
def test_the_running_map_outgrows_its_table(monkeypatch):
    monkeypatch.setattr(detection_map, "_FIRST_ROWS", 16)
    scripts.check("mean_average_precision")


def test_an_image_without_boxes_matches_nothing():
    overlaps = fluid.data("overlaps", [None, 2], lod_level=1)
    matches, _ = L.bipartite_match(overlaps)
    feed = {"overlaps": scripts.ragged(np.float32([[0.2, 0.7], [0.9, 0.1]]), [1, 0, 1])}
    (found,) = fluid.Executor().run(feed=feed, fetch_list=[matches])
    assert found.tolist() == [[-1, 0], [-1, -1], [0, -1]]


def test_each_run_samples_other_anchors_in_the_same_shares():
    """The first 4 of 8 anchors are the box, and the rest are far from it."""
    anchors = L.assign(np.float32([[0, 0, 9, 9]] * 4 + [[20, 20, 29, 29]] * 4))
    numbers = L.assign(np.arange(8, dtype="float32"))
    box, crowd = fluid.data("box", [None, 4], lod_level=1), L.zeros([1], "int32")
    info = L.assign(np.float32([[32, 32, 1]]))
    taken, _, labels, *_ = L.rpn_target_assign(anchors, numbers, anchors, None, box, crowd, info, 4)
    exe, feed = fluid.Executor(), {"box": scripts.ragged(np.float32([[0, 0, 9, 9]]), [1])}
    runs = np.array([exe.run(None, feed, [taken, labels], return_numpy=False) for _ in range(100)])
    assert (runs[:, 1, :, 0] == [1, 1, 0, 0]).all()
    assert ((runs[:, 0] < 4) == runs[:, 1]).all()
    assert np.bincount(runs[:, 0].astype(int).ravel()) == pytest.approx([50] * 8, abs=22)


def test_bad_ground_truth_is_refused_by_name():
    head, boxes = fluid.data("head", [1, 6, 2, 2]), fluid.data("boxes", [1, 1, 4])
    loss = L.yolov3_loss(head, boxes, L.zeros([1, 1], "int32"), [4, 4], [0], 1, 0.5, 8)
    feed = {"head": np.zeros((1, 6, 2, 2), "float32"), "boxes": np.float32([[[8, 8, 4, 4]]])}
    with pytest.raises(oc.Error, match="centre outside the image"):
        fluid.Executor().run(feed=feed, fetch_list=[loss])
    with pytest.raises(oc.Error, match="anchor_mask"):
        L.yolov3_loss(head, boxes, L.zeros([1, 1], "int32"), [4, 4], [1], 1, 0.5, 8)
    with pytest.raises(oc.Error, match="min_sizes and max_sizes"):
        L.multi_box_head([head, head], head, 16, 2, [2.0, 2.0], 20, 90)
