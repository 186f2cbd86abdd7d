"""Losses against Paddle 2.6.2 and PaddleDetection, as record/paddle_losses.py records them."""

import numpy as np
import paths
import pytest
from case_format import array, compare, read_cases
from helpers import assert_close, floats, over, run, variable
from portability import assert_portable

import opcompiler as oc
from opcompiler import layers, losses

CASES = {case["id"]: case for case in read_cases(paths.CASES / "paddle-losses.jsonl")}
WITH_FREE_SIZES = {
    *("ctc_loss/mean", "sigmoid_focal_loss/defaults", "dice_loss/images"),
    *("ciou_loss/pairs", "info_nce/layers"),
}
OF_EACH_KIND = [
    CASES[name] for name in ("sigmoid_focal_loss/extreme-0.5", "dice_loss/images", "iou_loss/pairs")
]


def cosines(a, b):
    return layers.matmul(layers.l2_normalize(a, 1), layers.l2_normalize(b, 1), transpose_y=True)


def info_nce(a, b):
    logits = cosines(a, b) / 0.1
    own = layers.cumsum(layers.ones_like(a[:, :1]), 0, exclusive=True).astype("int64")
    return layers.mean(layers.logsumexp(logits, 1, True) - layers.index_sample(logits, own))


def triplet(a, b, c):
    near, far = (layers.sqrt(layers.reduce_sum(layers.square(a - x), 1)) for x in (b, c))
    return layers.mean(layers.relu(near - far + 1))


def arcface(a, b, label):
    angles = layers.acos(cosines(a, b)) + 0.5 * layers.one_hot(label, layers.shape(b)[:1])
    return -layers.mean(layers.index_sample(layers.log_softmax(8 * layers.cos(angles)), label))


def ssim(a, b):
    ma, mb, aa, bb, ab = (layers.pool2d(x, 3, "avg") for x in (a, b, a * a, b * b, a * b))
    light = (2 * ma * mb + 1e-4) / (ma * ma + mb * mb + 1e-4)
    return 1 - layers.mean(light * (2 * (ab - ma * mb) + 9e-4) / (aa - ma**2 + bb - mb**2 + 9e-4))


def list_mle(a, b):
    worst_first = layers.index_sample(a, layers.argsort(b)[1])
    return layers.reduce_sum(layers.log(layers.cumsum(layers.exp(worst_first))) - worst_first)


def feed_of(case):
    return {name: array(value) for name, value in case["feeds"].items()}


def build(case, feed, free=False, **kwargs):
    """The loss, and the Variables that the case has gradients for."""
    known = {k: variable(k, [None] * x.ndim if free else x.shape, x.dtype) for k, x in feed.items()}
    name = case["call"]["fn"]
    loss = (globals().get(name) or getattr(losses, name))(
        **known, **case["call"]["kwargs"] | kwargs
    )
    return loss, [known[name] for name in case["grad"]["expect"]]


@over(CASES.values())
def test_values_and_gradients(case):
    """Where Paddle's are NaN, ours need only be finite."""
    feed = feed_of(case)
    loss, inputs = build(case, feed, free=case["id"] in WITH_FREE_SIZES)
    grads = oc.gradients(loss, inputs, layers.assign(array(case["grad"]["cotangent"])))
    expected = case["expect"] | case["grad"]["expect"]
    for got, name in zip(run([loss, *grads], **feed), expected, strict=True):
        want = array(expected[name])
        assert np.isfinite(got).all(), name
        compare(name, got, np.where(np.isnan(want), got, want), case)
    if case in OF_EACH_KIND:
        assert_portable(oc.default_main_program(), feed, [loss, *grads])


@over([*OF_EACH_KIND, CASES["ctc_loss/mean"]])
def test_an_empty_batch_gives_zero(case):
    feed = {k: x[:, :0] if k == "log_probs" else x[:0] for k, x in feed_of(case).items()}
    loss, inputs = build(case, feed, reduction="mean")
    value, grad = run([loss, oc.gradients(loss, inputs)[0]], **feed)
    assert (value, grad.size) == (0, 0)


@over(OF_EACH_KIND)
def test_zero_weights_give_zero_in_the_dtype_of_the_input(case):
    feed = {k: x.astype("float16") if x.dtype.kind == "f" else x for k, x in feed_of(case).items()}
    loss, inputs = build(case, feed, reduction="mean", weights=[0], scope="head")
    assert losses.get_losses("head")[0] is loss
    for result in run([loss, *oc.gradients(loss, inputs)], **feed):
        assert (result.dtype, result.any()) == ("float16", False)


def test_half_precision_boxes_may_have_areas_that_it_cannot_hold():
    case = CASES["giou_loss/pairs"]
    pbox, gbox = (x[:4].astype("float16") * 1024 for x in feed_of(case).values())
    (loss,) = run([losses.giou_loss(pbox, gbox, reduction="none")])
    assert_close(loss, array(case["expect"]["loss"])[:4], 1e-3)


def test_a_normalizer_of_zero_gives_zero():
    assert run([losses.sigmoid_focal_loss([[1.0]], [[0]], normalizer=0)]) == [0]


def test_ctc_with_no_labels_zero_weights_and_bad_feeds():
    """They share one program, since its compile takes most of the time."""
    logits = floats([[0, 0]], [[0, 0]], [[np.nan, np.inf]])  # Padding may hold anything.
    feed = {"x": logits.astype("float16"), "labels": [[-1]], "steps": [2], "widths": [0], "w": [1]}
    x, *integers, w = (variable(k, np.shape(v), np.asarray(v).dtype) for k, v in feed.items())
    loss = losses.ctc_loss(x, *integers, weights=w)
    fetches = [loss, *oc.gradients(loss, x)]

    value, grad = run(fetches, **feed)  # The only path is two blanks, and the mean divides by 1.
    assert (value.dtype, value) == ("float16", np.float16(2 * np.log(2)))
    assert grad[:, 0].tolist() == [[-0.5, 0.5], [-0.5, 0.5], [0, 0]]
    assert not any(result.any() for result in run(fetches, **feed | {"w": [0]}))
    for change, cause in [
        ({"labels": [[0]], "widths": [1]}, "Label holds 0, which is the blank"),
        ({"labels": [[2]], "widths": [1]}, "Label holds the index 2"),
        ({"steps": [4]}, "LogitsLength holds 4, expected 0 to 3"),
        ({"widths": [-1]}, "LabelLength holds -1, expected 0 to 1"),
    ]:
        with pytest.raises(oc.Error, match=cause):
            run(fetches, **feed | change)


def ctc(labels=((1,),), steps=(2,), widths=(1,), **kwargs):
    return losses.ctc_loss(np.zeros((2, 1, 3), "float32"), labels, steps, widths, **kwargs)


BOX = floats([0, 0, 1, 1])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: losses.ctc_loss(BOX, [[1]], [1], [1]), r"log_probs, .*\[steps, batch, classes\]"),
        (lambda: ctc([[1.0]]), "labels is float32, expected int32 or int64"),
        (lambda: ctc(steps=None), "input_lengths is None"),
        (lambda: ctc(widths=[1, 1]), "LabelLength is 2, expected 1"),
        (lambda: ctc(blank=3), "blank is 3"),
        (lambda: losses.sigmoid_focal_loss(BOX, BOX[0]), "label, which needs the shape of logit"),
        (lambda: losses.sigmoid_focal_loss(BOX, BOX, [1, 2]), "normalizer, which needs the shape"),
        (lambda: losses.sigmoid_focal_loss(BOX, BOX, alpha=2), "alpha is 2"),
        (lambda: losses.sigmoid_focal_loss(BOX, BOX, gamma=-1), "gamma is -1"),
        (lambda: losses.dice_loss(BOX[0], [1]), r"input is .*\[batch, ..., classes\]"),
        (lambda: losses.dice_loss(BOX, [[1, 0]]), r"label, which needs the shape \[..., 1\]"),
        (lambda: losses.dice_loss(BOX, [[1], [0]]), "label, which needs the shape of input"),
        (lambda: losses.iou_loss(BOX[:, :3], BOX), r"pbox, which needs the shape \[..., 4\]"),
        (lambda: losses.giou_loss(BOX, BOX[0]), "gbox, which needs the shape of pbox"),
        (lambda: losses.ciou_loss(BOX, BOX, eps=0), "eps is 0"),
    ],
)
def test_bad_arguments(make, cause):
    with pytest.raises(oc.Error, match=cause):
        make()
