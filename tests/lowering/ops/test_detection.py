"""What the recorded cases cannot show of suppression, regions and the rnn op."""

import numpy as np
import pytest
from helpers import apply, assert_close, floats, noise, run, variable
from portability import assert_portable

import opcompiler as oc

LIMITS = {"score_threshold": 0.5, "nms_top_k": 20, "keep_top_k": 12, "background_label": -1}


def test_one_compilation_serves_any_number_of_detections(compiles):
    inputs = {"BBoxes": oc.data("boxes", [1, 16, 4]), "Scores": oc.data("scores", [1, 1, 16])}
    out = apply("multiclass_nms3", inputs, **LIMITS)
    apart = (2 * np.arange(16)[:, None] + [0, 0, 1, 1]).astype("float32")
    for count in (3, 0, 16, 7):
        scores = (np.arange(16) < count).astype("float32")
        (rows,) = run([out], boxes=apart[None], scores=scores[None, None])
        assert_close(rows[:, 2:], apart[: min(count, 12)])
    assert len(compiles) == 1


def test_the_first_version_marks_no_detection_with_minus_one():
    inputs = {"BBoxes": oc.data("boxes", [2, 3, 4]), "Scores": oc.data("scores", [2, 1, 3])}
    out = apply("multiclass_nms", inputs, **LIMITS)
    (rows,) = run([out], boxes=noise(2, 3, 4), scores=np.zeros((2, 1, 3), "float32"))
    assert_close(np.asarray(rows), [[-1]])
    assert rows.recursive_sequence_lengths() == [[1]]


def test_polygons_are_refused_by_name():
    inputs = {"BBoxes": oc.data("boxes", [1, 5, 8]), "Scores": oc.data("scores", [1, 2, 5])}
    with pytest.raises(oc.Error, match="polygons"):
        apply("multiclass_nms3", inputs, **LIMITS)


@pytest.mark.parametrize(
    ("box", "counts", "message"),
    [
        ([0, 0, 1, 1], [1, 1], "RoisNum adds up to 2"),
        ([0, 0, 1, 1], [2, -1], "RoisNum holds the count -1"),
        ([0, 0, 1, 1], [1], "boxes are for 1 images, expected 2"),
        ([0, 0, np.inf, 1], [1, 0], "not finite"),
    ],
)
def test_bad_regions_are_refused(box, counts, message):
    inputs = {
        "X": oc.data("x", [2, 1, 3, 3]),
        "ROIs": oc.data("rois", [None, 4]),
        "RoisNum": oc.data("counts", [None], "int32"),
    }
    out = apply("roi_align", inputs)
    with pytest.raises(oc.Error, match=message):
        run([out], x=noise(2, 1, 3, 3), rois=floats(box), counts=np.array(counts, "int32"))


def rnn_of_ones(layers, directions, batch, **attrs):
    """A linear network of width 1 whose steps do not see each other, and its feed."""
    sweeps = layers * directions
    values = [floats([1]), floats([0])] * sweeps + [floats(0)] * 2 * sweeps
    feed = {f"w{index}": value for index, value in enumerate(values)}
    inputs = {
        "WeightList": [variable(name, value.shape) for name, value in feed.items()],
        "Input": oc.data("x", [2, batch, 1]),
        "PreState": oc.data("h", [sweeps, batch, 1]),
        "SequenceLength": oc.data("lengths", [batch], "int64"),
    }
    feed |= {"x": np.ones((2, batch, 1), "float32"), "h": np.full((sweeps, batch, 1), 5, "float32")}
    attrs |= {"mode": "RNN_RELU", "num_layers": layers, "is_bidirec": directions == 2}
    return apply("rnn", inputs, hidden_size=1, **attrs), inputs["WeightList"], feed


@pytest.mark.parametrize(("is_test", "values"), [(False, [0, 4]), (True, [1])])
def test_rnn_drops_out_between_layers_in_training(is_test, values):
    out, _, feed = rnn_of_ones(2, 1, 1000, dropout_prob=0.75, is_test=is_test)
    (result,) = run([out], lengths=np.full(1000, 2), **feed)
    assert_close(np.unique(result), values)
    assert abs(result.mean() - 1) < 0.15
    assert_portable(oc.default_main_program(), feed | {"lengths": np.full(1000, 2)}, [out])


def test_a_short_sequence_runs_backward_from_the_initial_state():
    out, weights, feed = rnn_of_ones(1, 2, 1)
    gradients = oc.gradients([out], [weights[3]])
    assert_close(run(gradients, lengths=np.array([1]), **feed)[0], [[5]])
    with pytest.raises(oc.Error, match="SequenceLength holds 3"):
        run(gradients, lengths=np.array([3]), **feed)
