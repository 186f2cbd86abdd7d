"""Seeds, checkpoints and fine-tuning."""

import signal
import subprocess
import sys

import numpy as np
import optax
import pytest
from helpers import assert_close, noise, run, start, variable

import opcompiler as oc
from opcompiler import layers, optimizer

FEED = {"x": noise(8, 4), "y": noise(8, 1)}
OPTIMIZERS = {
    "built-in": lambda: optimizer.MixedPrecision(
        optimizer.Adam(optimizer.cosine_decay(0.1, 9)), "float16", incr_every_n_steps=2
    ),
    "optax": lambda: optimizer.Optax(optax.chain(optax.add_noise(0.1, 0.5, 0), optax.adam(0.1))),
}


def build(kind="built-in", main_seed=0, startup_seed=0):
    main, startup = oc.Program(), oc.Program()
    main.random_seed, startup.random_seed = main_seed, startup_seed
    with oc.program_guard(main, startup), oc.unique_name.guard():
        hidden = layers.dropout(layers.fc(oc.data("x", [None, 4]), 8, act="tanh"), 0.5)
        loss = oc.losses.mean_squared_error(oc.data("y", [None, 1]), layers.fc(hidden, 1))
        OPTIMIZERS[kind]().minimize(loss)
    return main, startup, loss


def train(program, loss, steps=4, **options):
    return [oc.Executor().run(program, FEED, [loss], **options)[0].item() for _ in range(steps)]


def test_the_backward_pass_sees_the_forward_mask_and_steps_differ():
    x = variable("x", [64])
    y = layers.dropout(x, 0.5)
    fetches = [y, *oc.gradients(y, x)]
    (first, first_grad), (second, second_grad) = (run(fetches, x=np.ones(64, "f")) for _ in "12")
    assert_close([first_grad, second_grad], [first, second])
    assert (first != second).any()


@pytest.mark.parametrize("startup_seed", [0, 5])
def test_a_programs_seed_repeats_a_run_in_a_scope_that_was_used(startup_seed):
    def masks(seed):
        main, startup = oc.Program(), oc.Program()
        main.random_seed, startup.random_seed = seed, startup_seed and seed
        with oc.program_guard(main, startup):
            layers.create_parameter([2], "float32")  # So that startup draws first.
            y = layers.dropout(layers.fill_constant([64], "float32", 1), 0.5)
            for _ in range(2):
                start()
                yield from (run([y])[0].tolist() for _ in range(2))

    first, second, *again = masks(5)
    assert first != second
    assert [first, second] == again == list(masks(5))[:2] != list(masks(6))[:2]


def test_two_programs_of_one_seed_can_take_turns():
    programs = oc.Program(), oc.Program()
    for program in programs:
        program.random_seed = 1
        with oc.program_guard(program), oc.unique_name.guard():
            y = layers.dropout(layers.fill_constant([64], "float32", 1), 0.5)
    draws = [oc.Executor().run(x, fetch_list=[y.name])[0].tolist() for x in programs * 2]
    assert draws[0] == draws[1] != draws[2] != draws[3]


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_a_rebuilt_program_resumes_bit_for_bit(kind, tmp_path):
    main, startup, loss = build(kind, main_seed=3)
    oc.Executor().run(startup)
    train(main, loss)
    oc.save(main, tmp_path / "checkpoint")
    expected = train(main, loss)
    (rebuilt, _, loss), scope = build(kind, main_seed=3), oc.Scope()
    oc.restore(rebuilt, tmp_path / "checkpoint", scope=scope)
    assert train(rebuilt, loss, scope=scope) == expected
    np.testing.assert_equal(
        *({name: np.array(x) for name, x in s.items()} for s in (scope, oc.global_scope()))
    )


@pytest.mark.heavy
def test_another_process_resumes_from_the_file_alone_and_is_killed_while_saving(tmp_path):
    main, startup, loss = build(main_seed=3)
    oc.Executor().run(startup)
    train(main, loss)
    oc.save(main, path := tmp_path / "checkpoint")
    saved = path.read_bytes()
    np.savez(tmp_path / "feed.npz", **FEED)
    script = """
import os, signal, numpy, opcompiler
model, feed = opcompiler.load("checkpoint"), dict(numpy.load("feed.npz"))
print([model.run(feed)[0].item() for _ in range(4)], flush=True)
os.fsync = lambda descriptor: os.kill(os.getpid(), signal.SIGKILL)
opcompiler.save(model, "checkpoint")
"""
    child = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert child.returncode == -signal.SIGKILL, child.stderr
    assert child.stdout.decode().strip() == str(train(main, loss))
    assert path.read_bytes() == saved


def test_a_file_without_its_transformation_still_predicts_and_says_how_to_resume(
    tmp_path, monkeypatch
):
    main, startup, loss = build("optax")
    oc.Executor().run(startup)
    oc.save(main, tmp_path / "checkpoint")
    expected = train(main.clone(for_test=True), loss, 1)
    monkeypatch.setattr("opcompiler.lowering.core.handles._functions", {})
    model = oc.load(tmp_path / "checkpoint")
    assert train(model.program.clone(for_test=True), loss, 1) == expected
    with pytest.raises(oc.Error, match=r"call opcompiler\.restore"):
        model.run(FEED)


@pytest.mark.parametrize(
    ("size", "make", "cause"),
    [
        (1, optimizer.Adam, "no value for w_moment1_0"),
        (2, optimizer.SGD, r"it has w: float32\[2\]"),
    ],
)
def test_a_checkpoint_of_another_program_changes_nothing(size, make, cause, tmp_path):
    optimizer.SGD().minimize(layers.mean(layers.create_parameter([1], "float32", "w")))
    start()
    oc.save(oc.default_main_program(), tmp_path / "checkpoint")
    with oc.program_guard(other := oc.Program(), oc.Program()):
        make().minimize(layers.mean(layers.create_parameter([size], "float32", "w")))
    with pytest.raises(oc.Error, match=cause):
        oc.restore(other, tmp_path / "checkpoint", scope=(scope := oc.Scope()))
    assert not scope


def test_a_loaded_model_takes_a_new_head_an_optimizer_and_a_metric_with_no_startup(tmp_path):
    features = layers.fc(oc.data("x", [None, 4]), 8, act="tanh", param_attr="w")
    start()
    oc.save(oc.default_main_program(), tmp_path / "model")
    model, before = oc.load(tmp_path / "model"), np.array(oc.global_scope()["w"])
    with oc.program_guard(model.program):
        label = oc.data("label", [None], "int64")
        logits = layers.fc(model.program.global_block().var(features.name), 2)
    loss, recall = oc.losses.cross_entropy(logits, label), oc.metrics.RecallK(logits, label, 1)
    optimizer.Adam(0.1).minimize(loss)
    feed = {"x": FEED["x"], "label": (FEED["x"][:, 0] > 0).astype("int64")}
    losses = [model.run(feed, [loss])[0] for _ in range(30)]
    recall.reset()
    assert losses[-1] < losses[0] / 5
    assert model.run(feed, [recall.acc, recall.metrics["InsCnt"]]) == [1, 8]
    assert not np.array_equal(model.scope["w"], before)
    assert np.array_equal(oc.global_scope()["w"], before)


@pytest.mark.heavy
def test_fine_tuning_an_ocr_model(models):
    model = oc.load(models / "ppocr_v2_cls" / "inference.pdmodel")
    block, before = model.program.global_block(), dict(model.scope)
    with oc.program_guard(model.program):
        label = oc.data("label", [None], "int64")
    loss = oc.losses.cross_entropy(block.var(model.fetch_names[0]), label, with_logits=False)
    optimizer.SGD(3e-4, weight_decay=0.5).minimize(loss)
    feed = {model.feed_names[0]: noise(2, 3, 48, 64), "label": np.array([0, 1])}
    losses = [model.run(feed, [loss])[0] for _ in range(6)]
    assert (np.diff(losses) < 0).all()
    norms = [op for op in block.ops if op.type == "batch_norm"]
    unchanged = {name for name, x in before.items() if np.array_equal(x, model.scope[name])}
    assert unchanged >= {name for op in norms for name in op.input("Mean") + op.input("Variance")}
    assert unchanged.isdisjoint(name for op in norms for name in op.input("Scale"))
