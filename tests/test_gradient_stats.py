import numpy as np
import pytest
from helpers import assert_close, floats, noise, start

import opcompiler as oc
from opcompiler import GradientStats, losses

Z, BUCKETS = noise(5, 3), [2, 0, 2, 2, 0]


def assert_stats(stats, first, second):
    assert_close(stats.first, first)
    assert_close(stats.second, second)


def test_arithmetic_leaves_its_operands_alone():
    a = total = GradientStats(1, 2)
    total += GradientStats(0.5, 1)
    total *= 4
    total -= np.float32(2) * a
    assert_stats(total, [4], [8])
    assert_stats(a, [1], [2])
    assert total.first.dtype == "float32"


def test_the_empty_one_is_the_identity_for_any_shape():
    stats, empty = GradientStats(Z, 2 * Z), GradientStats()
    for same in (empty + stats, stats + empty, stats - empty, (empty - stats) * -1):
        assert_stats(same, Z, 2 * Z)
    assert (empty + empty).is_zero()
    assert len(empty * 2) == empty.magnitude() == 0


def test_shapes_must_match_and_never_broadcast():
    with pytest.raises(oc.Error, match=r"first has the shapes \[1, 3\] and \[5, 3\]"):
        GradientStats(Z, Z)[0] + GradientStats(Z, Z)
    with pytest.raises(oc.Error, match="second has the shapes"):
        GradientStats(Z, Z) - GradientStats(Z, Z[:, :1])


def test_zero_tests_and_magnitude():
    tiny = GradientStats(floats(6e-7, 6e-7), floats(0, 0))
    assert [tiny.is_zero(), tiny.is_almost_zero(), (tiny * 1.5).is_almost_zero()] == [0, 1, 0]
    assert not GradientStats(0, 1e-5).is_almost_zero()
    assert GradientStats(0, 1e-5).is_almost_zero(1e-4)
    assert not GradientStats(np.nan, 0).is_almost_zero()
    assert GradientStats(floats(9, 9), floats(3, 4)).magnitude() == 5


def test_an_example_keeps_its_axis_and_is_a_copy():
    stats = GradientStats(Z, 2 * Z)
    assert_stats(stats[-2], Z[3:4], 2 * Z[3:4])
    stats[0].first[...] = 0
    assert_stats(sum(stats, GradientStats()), Z.sum(0)[None], 2 * Z.sum(0)[None])
    with pytest.raises(IndexError, match="no row 5"):
        stats[5]


def test_squared_loss():
    z, weights = oc.data("z", [None, 1]), floats(1, 2, 3, 4, 5)
    loss = losses.mean_squared_error(Z[:, 1:2], z, weights, reduction="none")
    stats = GradientStats.from_loss(loss, z, {"z": Z[:, :1]}, hessian="scalar")
    assert_stats(stats, 2 * weights * (Z[:, 0] - Z[:, 1]), 2 * weights)
    assert z.stop_gradient


def test_logistic_loss_also_at_a_logit_of_zero_where_boosting_starts(compiles):
    z, y = oc.data("z", [None], "float64"), floats(0, 1, 1, 0, 1)
    loss = losses.sigmoid_cross_entropy(y, z, reduction="none")
    for logits in (np.zeros(5), Z[:, 0].astype(float)):
        p = 1 / (1 + np.exp(-logits))
        stats = GradientStats.from_loss(loss, z, {"z": logits}, buckets=BUCKETS, num_buckets=4)
        assert_stats(stats, *(np.bincount(BUCKETS, x, 4) for x in (p - y, p * (1 - p))))
    assert len(compiles) == 2


@pytest.mark.parametrize("hessian", ["diagonal", "full"])
def test_softmax_loss_of_logits_inside_a_training_program(hessian):
    z = oc.data("z", [None, 3]) + oc.layers.create_parameter([3], "float32", "b", is_bias=True)
    labels = np.array([0, 2, 1, 1, 0])
    loss = losses.cross_entropy(z, labels, reduction="none")
    oc.optimizer.SGD(1).minimize(oc.layers.mean(loss))
    start()
    p = np.exp(Z) / np.exp(Z).sum(1, keepdims=True)
    full = p[:, :, None] * (np.eye(3) - p[:, None, :])
    first, second = p - np.eye(3)[labels], full if hessian == "full" else p * (1 - p)
    assert_stats(GradientStats.from_loss(loss, z, {"z": Z}, hessian=hessian), first, second)
    summed = GradientStats.from_loss(loss, z, {"z": Z}, hessian=hessian, buckets=BUCKETS)
    assert_stats(summed, *(np.tensordot(np.eye(3)[BUCKETS].T, x, 1) for x in (first, second)))


@pytest.mark.parametrize(
    ("reduction", "options", "cause"),
    [
        ("sum", {}, 'reduction="none"'),
        ("none", {"hessian": "scalar"}, "each example has 3 predictions"),
        ("none", {"hessian": "ful"}, "hessian is 'ful'"),
        ("none", {"buckets": [0, 1]}, "buckets is int64"),
        ("none", {"buckets": BUCKETS, "num_buckets": 2}, "buckets holds 2"),
        ("none", {"buckets": [0, 0, 0, 0, -1]}, "buckets holds -1"),
    ],
)
def test_bad_arguments(reduction, options, cause):
    z = oc.data("z", [None, 3])
    loss = losses.mean_squared_error(Z, z, reduction=reduction)
    with pytest.raises(oc.Error, match=cause):
        GradientStats.from_loss(loss, z, {"z": Z}, **options)
