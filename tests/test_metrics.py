import numpy as np
import pytest
from helpers import assert_close, floats, noise, run, start

import opcompiler as oc
from opcompiler import metrics


def results(metric, **feed):
    values = run(list(metric.metrics.values()), **feed)
    return {name: x.item() for name, x in zip(metric.metrics, values, strict=True)}


def test_pos_neg_ratio_counts_a_tie_as_wrong_and_adds_up_until_reset():
    ratio = metrics.PosNegRatio(oc.data("pos", [None, 1]), oc.data("neg", [None, 1]))
    start()
    feed = {"pos": floats([3], [1], [2], [5], [5]), "neg": floats([1], [1], [1], [4], [6])}
    assert results(ratio, **feed) == pytest.approx({"RightCnt": 3, "WrongCnt": 2, "PN": 4 / 3})
    assert results(ratio, **feed) == pytest.approx({"RightCnt": 6, "WrongCnt": 4, "PN": 7 / 5})
    ratio.reset()
    assert results(ratio, **feed)["RightCnt"] == 3


def test_two_recalls_keep_their_own_counts_which_stay_exact():
    scores, label = oc.data("scores", [None, 3]), oc.data("label", [None, 1], "int64")
    top1, top2 = metrics.RecallK(scores, label, 1), metrics.RecallK(scores, label, k=2)
    start()
    feed = {"scores": floats(*[[3, 2, 1]] * 4), "label": [[0], [1], [1], [2]]}
    assert results(top1, **feed) == {"InsCnt": 4, "RecallCnt": 1, "Acc(Recall@1)": 0.25}
    top1.reset()
    assert results(top2, **feed) == {"InsCnt": 8, "RecallCnt": 6, "Acc(Recall@2)": 0.75}
    oc.global_scope()["pos_cnt_0"] = np.array([2**24])  # Where float32 stops counting.
    assert [results(top1, **feed)["RecallCnt"] for _ in range(2)][1] == 2**24 + 2


@pytest.mark.parametrize("form", [lambda p: p, lambda p: p[:, None], lambda p: np.c_[1 - p, p]])
def test_auc_is_the_share_of_pairs_in_order(form):
    p = np.random.default_rng(0).integers(0, 21, 60).astype("f") / 20  # With many ties.
    labels = p + noise(60) / 3 > 0.5
    auc = metrics.AUC(oc.data("p", [None, *form(p).shape[1:]]), oc.data("label", [None], "bool"))
    start()
    results(auc, p=form(p)[:5], label=~labels[:5])
    auc.reset()
    results(auc, p=form(p)[:25], label=labels[:25])
    pairs = np.sign(p[labels][:, None] - p[~labels])
    assert_close(
        results(auc, p=form(p)[25:], label=labels[25:])["AUC"], (pairs.mean() + 1) / 2, 1e-7
    )


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda x: metrics.PosNegRatio(x, 1), "neg_score is int"),
        (lambda x: metrics.RecallK([1], x), "input is list"),
        (lambda x: metrics.RecallK(x, x, k=0), "k is 0"),
        (lambda x: metrics.AUC(x, x), "axis 1 of label is 3"),
        (lambda x: metrics.AUC(x, [1], num_thresholds=0), "num_thresholds is 0"),
    ],
)
def test_bad_arguments(make, cause):
    with pytest.raises(oc.Error, match=cause):
        make(oc.data("x", [None, 3]))
