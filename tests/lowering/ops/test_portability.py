"""No op rounds a quotient that a GPU gets wrong, and float32 programs need no float64 on a TPU."""

import math

import jax
import numpy as np
import optax
import pytest
from dialects import assert_matches, build, over_every_case
from helpers import apply, assert_close, floats, noise, run, start
from portability import assert_portable, is_wide, stages_for_a_tpu, work_in_float64

import opcompiler as oc
from opcompiler import fluid, initializer, layers, optimizer

IN_FLOAT64_ELSEWHERE = ("linspace", "AudioSpectrogram", "Mfcc", "auc", "generate_mask_labels")


@pytest.mark.sampled
@over_every_case()
def test_every_case(case):
    program, feed, expected = build(case)
    tensors = [*feed.values(), *expected.values()]
    assert_portable(program, feed, list(expected), any(map(is_wide, tensors)))


@over_every_case(lambda case: case["id"].partition("/")[0] in IN_FLOAT64_ELSEWHERE)
def test_the_forms_for_a_tpu_give_the_frameworks_numbers(case):
    program, feed, expected = build(case)
    executor = oc.Executor(tuned=False)
    executor._options = executor._options._replace(tuned_for="tpu")
    assert_matches(executor.run(program, feed, list(expected)), expected, case)


def test_only_an_export_for_a_tpu_does_without_float64(tmp_path):
    ends = {"Start": oc.data("start", [1]), "Stop": oc.data("stop", [1])}
    line = apply("linspace", ends | {"Num": layers.fill_constant([1], "int32", 7)})
    compiled = oc.compile(oc.default_main_program(), [line])
    for platforms in ["cuda"], ["cuda", "tpu"]:
        compiled.export(tmp_path / "f", platforms=platforms)
        text = jax.export.deserialize(bytearray((tmp_path / "f").read_bytes())).mlir_module()
        assert ("tensor<7xf64>" in text) == ("tpu" not in platforms)


def test_the_search_for_float64_finds_some():
    y = layers.exp(oc.data("x", [2]).astype("float64")).astype("float32")
    (closed,) = stages_for_a_tpu(oc.default_main_program(), {"x": noise(2)}, [y])
    assert any(work_in_float64(closed))


def test_late_positions_are_encoded_as_in_float64():
    x = np.zeros((1, 50_000, 8), np.float32)
    angles = np.arange(50_000)[:, None] / 10000.0 ** (np.arange(4) / 3)
    (got,) = run([apply("add_position_encoding", {"X": oc.data("x", [1, None, 8])})], x=x)
    assert_close(got[0], np.hstack([np.sin(angles), np.cos(angles)]), 5e-7)


def test_initializers():
    for kind in "Constant", "MSRA", "Normal", "TruncatedNormal", "Uniform", "Xavier", "Bilinear":
        attr = oc.ParamAttr(initializer=getattr(initializer, kind)())
        layers.create_parameter([2, 2, 3, 3], "float32", attr=attr)
    assert_portable(oc.default_startup_program(), {}, [])


def test_optimizers_schedules_metrics_and_samplers():
    x, label, rates = oc.data("x", [4, 3]), oc.data("label", [4, 1], "int64"), fluid.layers
    warming = optimizer.linear_warmup(optimizer.cosine_decay(0.1, 9), 3)
    by_norm = optimizer.ClipGradByGlobalNorm(1.0)
    for one in [
        optimizer.SGD(optimizer.exponential_decay(0.1, 3, 0.9)),
        optimizer.Momentum(optimizer.exponential_decay(0.1, 3, 0.9, True)),
        optimizer.Adagrad(optimizer.piecewise_decay([3], [0.1, 0.2])),
        optimizer.Adam(optax.cosine_decay_schedule(0.1, 9), grad_clip=by_norm),
        optimizer.MixedPrecision(optimizer.AdamW(warming), "float16"),
        optimizer.Optax(optax.adamw(0.1)),
    ]:
        one.minimize(layers.mean(layers.fc(x, 1)))
    scores = layers.sigmoid(x)
    fetches = [
        rates.natural_exp_decay(0.1, 3, 0.5, True),
        rates.polynomial_decay(0.1, 3, cycle=True),
        rates.linear_lr_warmup(rates.cosine_decay(0.1, 3, 5), 3, 0, 0.1),
        rates.nce(x, label, 3, sampler="log_uniform"),
        rates.nce(x, label, 3, sampler="custom_dist", custom_dist=[0.5, 0.25, 0.25]),
        rates.sampled_softmax_with_cross_entropy(x, label, 2),
        fluid.contrib.layers.shuffle_batch(x),
        oc.metrics.AUC(scores, label).auc,
        oc.metrics.RecallK(scores, label, 2).acc,
    ]
    feed = {"x": noise(4, 3), "label": np.zeros((4, 1), np.int64)}
    assert_portable(oc.default_main_program(), feed, fetches)


@pytest.mark.parametrize("sampler", ["uniform", "log_uniform", "custom_dist"])
def test_nce_draws_each_class_with_its_chance(sampler):
    chances = {
        "uniform": np.full(4, 0.25),
        "log_uniform": np.append(np.diff(np.log([1, 2, 3, 4])) / math.log(4), 0),
        "custom_dist": floats(0.5, 0, 0.125, 0.375),
    }[sampler]
    x, label = oc.data("x", [1, 1]), oc.data("label", [1, 1], "int64")
    fluid.layers.nce(x, label, 4, None, None, False, 40_000, None, sampler, chances, seed=1)
    ops = oc.default_main_program().global_block().ops
    (ids,) = next(op.output("Out") for op in ops if op.type == "concat")
    start()
    (drawn,) = run([ids], x=floats([1]), label=[[0]])
    assert_close(np.bincount(drawn[0, 1:], minlength=4) / 40_000, chances, 0.01)
