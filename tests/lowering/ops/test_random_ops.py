"""Paddle's random ops, by their distributions and their seeds."""

import numpy as np
import pytest
from helpers import apply, floats, run
from portability import assert_portable, is_wide
from scipy import stats

import opcompiler as oc

N = 4000
SURPRISING = 1e-4  # The chance of a test's statistic, below which the distribution is wrong.
WEIGHTS = floats(0.5, 0, 0.3, 0.2)


@pytest.fixture(autouse=True)
def seeded():
    oc.default_main_program().random_seed = 1


def draw(op_type, x=None, slot="X", **attrs):
    feed = {} if x is None else {"x": x}
    inputs = {slot: oc.data("x", [None, *x.shape[1:]], x.dtype)} if feed else {}
    y = apply(op_type, inputs, **attrs)
    assert_portable(oc.default_main_program(), feed, [y], is_wide(x) or is_wide(y))
    return run(y, **feed)[0]


def assert_frequencies(drawn, chances):
    counts, chances = np.bincount(drawn.ravel(), minlength=len(chances)), np.array(chances, float)
    assert not counts[chances == 0].any()
    expected = chances[chances > 0] / chances.sum() * drawn.size
    assert stats.chisquare(counts[chances > 0], expected).pvalue > SURPRISING


@pytest.mark.parametrize(
    ("op_type", "attrs", "law"),
    [
        ("uniform_random_batch_size_like", {"min": 2.0, "max": 5.0}, stats.uniform(2, 3)),
        ("gaussian_random_batch_size_like", {"mean": 1.0, "std": 3.0}, stats.norm(1, 3)),
    ],
)
def test_noise_takes_the_batch_size(op_type, attrs, law):
    batch = np.zeros((N, 1), "int64")
    drawn = draw(op_type, batch, "Input", shape=[2, -1], output_dim_idx=1, **attrs)
    assert (drawn.shape, drawn.dtype) == ((2, N), "float32")
    assert stats.kstest(drawn.ravel(), law.cdf).pvalue > SURPRISING


def test_randint_includes_low_but_not_high():
    low = 2**40
    assert_frequencies(draw("randint", shape=[N], low=low, high=low + 3) - low, [1, 1, 1, 0])


def test_randperm_shuffles_every_number_once():
    drawn = draw("randperm", n=N, dtype="int32")
    np.testing.assert_array_equal(np.sort(drawn), np.arange(N, dtype="int32"), strict=True)
    assert stats.spearmanr(drawn, np.arange(N)).pvalue > SURPRISING


def test_bernoulli_follows_each_probability():
    drawn = draw("bernoulli", np.tile(WEIGHTS, (N, 1))).astype(int)
    for column, chance in zip(drawn.T, WEIGHTS, strict=True):
        if chance:
            assert_frequencies(column, [1 - chance, chance])
    assert not drawn[:, WEIGHTS == 0].any()


def test_sampling_id_follows_each_row():
    assert_frequencies(draw("sampling_id", np.tile(WEIGHTS, (N, 1))), WEIGHTS)


def test_multinomial_scales_each_row_to_a_distribution():
    weights = np.stack([WEIGHTS * 7, WEIGHTS[::-1]])
    drawn = draw("multinomial", weights, num_samples=N, replacement=True)
    for row, chances in zip(drawn, weights, strict=True):
        assert_frequencies(row, chances)


def test_multinomial_without_replacement_draws_from_what_is_left():
    first, second = draw("multinomial", np.tile(WEIGHTS, (N, 1)), num_samples=2).T
    pairs = np.outer(WEIGHTS / (1 - WEIGHTS), WEIGHTS) * (1 - np.eye(4))
    assert_frequencies(first * 4 + second, pairs.ravel())


@pytest.mark.parametrize(
    ("op_type", "slot", "attrs"),
    [
        ("randint", None, {"shape": [50], "low": 0, "high": 9}),
        ("randperm", None, {"n": 50}),
        ("seed", None, {}),
        ("sampling_id", "X", {}),
        ("uniform_random_batch_size_like", "Input", {"shape": [-1]}),
        ("gaussian_random_batch_size_like", "Input", {"shape": [-1]}),
    ],
)
def test_only_a_seed_repeats_a_draw(op_type, slot, attrs):
    inputs = {slot: oc.data("x", [50, 4])} if slot else {}
    feed = {"x": np.tile(WEIGHTS, (50, 1))} if slot else {}
    fetches = [apply(op_type, inputs, seed=seed, **attrs) for seed in (0, 3, 4)]
    executor = oc.Executor()
    first, second = (executor.run(feed=feed, fetch_list=fetches) for _ in range(2))
    assert list(map(np.array_equal, first, second)) == [False, True, True]
    assert not np.array_equal(first[1], first[2])


def test_uniform_random_can_set_a_diagonal():
    drawn = draw("uniform_random", shape=[3, 3], diag_num=2, diag_step=3, diag_val=5.0)
    np.testing.assert_array_equal(drawn == 5, np.diag([1, 1, 0]))
    with pytest.raises(oc.Error, match="do not fit"):
        draw("uniform_random", shape=[3, 3], diag_num=4, diag_step=3)
