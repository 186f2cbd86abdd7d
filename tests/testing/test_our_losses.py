"""The losses of oc.losses pass both checks, strictly."""

import numpy as np
import pytest
import scipy.special
from helpers import floats, noise

import opcompiler as oc
from opcompiler.testing import check_grad, check_loss

LABELS = np.array([0, 1, 2, 0])
HOT = np.eye(3, dtype="f")[LABELS]
SHARES = scipy.special.softmax(noise(4, 3), 1)
WEIGHTS = floats(1, 0, 1, 1)


def boxes(seed):
    corners = noise(4, 2, seed=seed)
    return np.hstack([corners, corners + 1 + abs(noise(4, 2, seed=seed + 1))])


# The feed starts with what learns.
REGRESSION = {"predictions": noise(4, 3), "labels": noise(4, 3, seed=1), "weights": WEIGHTS}
BINARY = {"logits": noise(4, 3), "labels": HOT, "weights": WEIGHTS}
BOXES = {"pbox": boxes(0), "gbox": boxes(2), "weights": WEIGHTS}
FEEDS = {
    **dict.fromkeys(["absolute_difference", "huber_loss", "mean_squared_error"], REGRESSION),
    **dict.fromkeys(["hinge_loss", "sigmoid_cross_entropy"], BINARY),
    **dict.fromkeys(["iou_loss", "giou_loss", "diou_loss", "ciou_loss"], BOXES),
    "log_loss": {"predictions": SHARES, "labels": HOT, "weights": WEIGHTS},
    "cross_entropy": {"pred": noise(4, 3), "label": LABELS, "weights": WEIGHTS},
    "sigmoid_focal_loss": {"logit": noise(4, 3), "label": HOT, "weights": WEIGHTS},
    "dice_loss": {"input": SHARES, "label": LABELS[:, None], "weights": WEIGHTS},
    "ctc_loss": {
        "log_probs": noise(6, 2, 3),
        "labels": np.int32([[1, 2], [2, 2]]),
        "input_lengths": np.array([6, 5]),
        "label_lengths": np.array([1, 2]),
    },
}


@pytest.mark.parametrize("name", FEEDS)
def test_a_loss_passes(name):
    feed = FEEDS[name]
    inputs = {k: oc.data(k, [None] * x.ndim, x.dtype) for k, x in feed.items()}
    learner = next(iter(feed))
    inputs[learner].stop_gradient = False
    loss = getattr(oc.losses, name)(**inputs)
    assert check_grad(loss, feed).checked == [learner]
    roles = {"logits": learner} if name == "ctc_loss" else {}
    report = check_loss(loss, feed, strict=True, **roles)
    assert {"bfloat16", "float16"} < set(report.checked)
    assert not [note for note in report.notes if "empty batch the loss" in note]
