"""Which engine runs, what the user is told, and what stays the same when kernels do."""

import ast
import contextlib
import functools
import subprocess
import sys

import jax
import numpy as np
import pytest
from helpers import assert_close, floats, noise, run, start, variable

import opcompiler as oc
from opcompiler import layers
from opcompiler.lowering.backends.triton import building, interpreting, runtime

FEED = {"x": noise(4, 10), "label": np.array([0, 9, 3, 3])}


def loss_and_gradient():
    x = variable("x", [None, 10])
    loss = oc.losses.cross_entropy(x, oc.data("label", [None], "int64"))
    return [loss, *oc.gradients(loss, x)]


@pytest.fixture
def untried(monkeypatch):
    """What earlier tests have found of each kernel is set aside."""
    for module, name in (runtime, "_launch_failure"), (building, "build"):
        monkeypatch.setattr(module, name, functools.cache(getattr(module, name).__wrapped__))


def test_no_kernel_runs_unasked_and_the_reason_is_given(launches):
    fetches = loss_and_gradient()
    run(fetches, **FEED)
    (choice,) = oc.Executor().kernels(feed=FEED, fetch_list=fetches)
    assert (choice.engine, launches) == ("xla", [])
    assert choice.reason == "it has not been tuned on this card"
    assert {"cross_entropy/oc.pick#1", "gradient of cross_entropy/oc.pick#1"} < set(choice.ops)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"kernels": "xla"}, "XLA was asked for"),
        ({"tuned": False}, "XLA was asked for"),
        ({"kernels": "triton"}, "Triton was asked for"),
    ],
)
def test_the_choice_on_a_card(options, reason, with_kernels, launches):
    fetches, executor = loss_and_gradient(), oc.Executor(**options)
    executor.run(feed=FEED, fetch_list=fetches)
    ran = {x.name for x in launches}
    (choice,) = executor.kernels(feed=FEED, fetch_list=fetches)
    assert choice.reason == reason
    assert ran == ({choice.kernel} if choice.engine == "triton" else set())


def test_kernels_that_cannot_be_built_leave_xla_and_one_warning(monkeypatch, untried):
    def refuse(source, name):
        raise RuntimeError("out of shared memory")

    monkeypatch.setattr(building, "function", refuse)
    fetches = loss_and_gradient()
    fetches.append(layers.histogram(fetches[1]))
    executor, fewer = oc.Executor(kernels="triton"), {k: x[:3] for k, x in FEED.items()}
    with pytest.warns(RuntimeWarning, match=r"XLA runs in place .* out of shared memory") as caught:
        results = [executor.run(feed=feed, fetch_list=fetches) for feed in (FEED, fewer)]
    assert len(caught) == 1
    np.testing.assert_equal(results[0], run(fetches, **FEED))
    choices = executor.kernels(feed=FEED, fetch_list=fetches)
    assert {choice[2:] for choice in choices} == {("xla", "RuntimeError: out of shared memory")}


def watch_the_interpreter(monkeypatch, fails):
    """A list of the kernels that it runs, each with whether its operands were a run's."""
    seen, interpret = [], interpreting.interpret

    def watched(kernel, *inputs):
        name = kernel.name, kernel.configuration
        seen.append((name, any((np.asarray(x) != 1).any() for x in inputs)))
        if fails(name):
            raise RuntimeError("too many resources requested for launch")
        return interpret(kernel, *inputs)

    monkeypatch.setattr(interpreting, "interpret", watched)
    return seen


@pytest.mark.skipif(not building.interprets(), reason="it watches the interpreter")
@pytest.mark.parametrize("failing", ["no", "the first", "every"])
def test_a_kernel_is_launched_on_scratch_data_before_it_sees_state(failing, monkeypatch, untried):
    table = layers.create_parameter([160, 128], "float32", name="table")  # Enough to be donated.
    loss = oc.losses.cross_entropy(table, oc.data("label", [160], "int64"))
    oc.optimizer.SGD(100.0).minimize(loss)
    start()
    label, before = np.arange(160) % 128, np.array(oc.global_scope()["table"])
    fails = {
        "no": lambda kernel: False,
        "the first": lambda kernel: kernel == seen[0][0],
        "every": lambda kernel: True,
    }
    seen = watch_the_interpreter(monkeypatch, fails[failing])
    warning = pytest.warns(RuntimeWarning, match="XLA runs in place of the Triton kernel rows_")
    with warning if failing == "every" else contextlib.nullcontext():
        oc.Executor(kernels="triton").run(None, {"label": label}, [loss])

    real = [kernel for kernel, is_real in seen if is_real]
    assert bool(real) == (failing != "every")
    for kernel in real:
        assert seen.index((kernel, False)) < seen.index((kernel, True))
        assert not fails[failing](kernel)
    assert len(set(seen)) == len(seen)
    softmax = np.exp(before) / np.exp(before).sum(1, keepdims=True)
    assert_close(oc.global_scope()["table"], before - 100 * (softmax - np.eye(128)[label]) / 160)


def test_asking_for_triton_on_a_cpu(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET")
    fetches = loss_and_gradient()
    with pytest.warns(RuntimeWarning, match="needs an NVIDIA GPU"):
        oc.Executor(oc.CPUPlace(), kernels="triton").run(None, FEED, fetches)
    (choice,) = oc.Executor(oc.CPUPlace()).kernels(None, FEED, fetches)
    assert choice.reason == "this is not an NVIDIA GPU"
    with pytest.raises(oc.Error, match=r"kernels is 'Triton' \(did you mean 'triton'"):
        oc.Executor(kernels="Triton")


def test_a_kernel_says_why_it_declines(with_kernels):
    counts = layers.histogram(oc.data("x", [3], "float64"), 2, 0, 2)
    assert with_kernels.run(None, {"x": [0, 1, 2]}, counts)[0].tolist() == [1, 2]
    (choice,) = with_kernels.kernels(None, {"x": [0, 1, 2]}, counts)
    assert choice == (
        "histogram",
        ("histogram#0",),
        "xla",
        "it takes up to 1023 bins of up to float32",
    )


def test_training_with_dropout_and_a_bad_label(with_kernels):
    def train(executor):
        start()
        oc.seed(1)
        return [executor.run(None, FEED, [loss])[0] for _ in range(3)]

    oc.default_startup_program().random_seed = 1
    hidden = layers.dropout(layers.fc(oc.data("x", [None, 10]), 6, act="tanh"), 0.5)
    loss = oc.losses.cross_entropy(layers.fc(hidden, 10), oc.data("label", [None], "int64"))
    oc.optimizer.Momentum(0.1).minimize(loss)
    assert_close(train(with_kernels), train(oc.Executor(kernels="xla")))
    before = {name: np.array(x) for name, x in oc.global_scope().items()}
    with pytest.raises(IndexError, match="label holds the index 10"):
        with_kernels.run(None, FEED | {"label": np.array([0, 10, 3, 3])}, [loss])
    np.testing.assert_equal({name: np.array(x) for name, x in oc.global_scope().items()}, before)


def test_kernels_on_both_sides_of_a_cut(with_kernels):
    x, feed = oc.data("x", [None, 10]), {"x": FEED["x"], "ids": np.array([0, 0, 1, 2])}
    y = layers.softmax(layers.segment_sum(layers.softmax(x), oc.data("ids", [None], "int64")))
    assert_close(with_kernels.run(None, feed, y), run(y, **feed))
    names = [choice.kernel[:9] for choice in with_kernels.kernels(None, feed, y)]
    assert names == ["rows_4x10", "rows_3x10"]


def test_second_orders_and_exports_use_the_jax_lowering(with_kernels, launches, tmp_path):
    _, first = fetches = loss_and_gradient()
    second = oc.gradients(first * first, first.block.var("x"))
    with_kernels.run(None, FEED, second)
    assert "gradient of a gradient" in with_kernels.kernels(None, FEED, second)[0].reason
    oc.compile(first.block.program, fetches, kernels="triton").export(tmp_path / "f")
    assert not launches


def test_a_callers_jit_keeps_kernels_and_grad_and_vmap_do_without(with_kernels, launches):
    y = layers.reduce_sum(abs(variable("x", [None, 3])) * 2, 1)
    compiled = oc.compile(oc.default_main_program(), y, kernels="triton")

    def function(x):
        return compiled.fn({}, {"x": x})[0][0]

    x = floats([0, 1, -2], [3, 0, 4])
    assert_close(jax.jit(function)(x), [6, 14])
    assert launches
    assert_close(jax.grad(lambda x: function(x).sum())(x), 2 * np.sign(x))  # Paddle's 0 at 0.
    assert_close(jax.vmap(function)(np.stack([x, 2 * x])), [[6, 14], [12, 28]])


def test_the_source_is_python_in_which_names_stay_comments():
    with oc.name_scope('x\nimport os; """ é'):
        y = layers.softmax(oc.data('x"""\n', [2, 5]))
    compiled = oc.compile(oc.default_main_program(), [y, layers.histogram(y)])
    module = ast.parse(source := compiled.hlo({'x"""\n': noise(2, 5)}, "triton"))
    kinds = [type(statement).__name__ for statement in module.body]
    assert kinds == ["Import", "Import", "ImportFrom", "FunctionDef", "FunctionDef"]
    assert "# x_import_os_______/softmax#0" in source


def test_the_command_line_prints_kernels_where_triton_is_not_installed(tmp_path):
    oc.save(oc.default_main_program(), tmp_path / "m.oc", fetch_list=loss_and_gradient())
    script = "import sys; sys.modules['triton'] = None; from opcompiler import cli; cli.main()"
    words = ["hlo", "m.oc", "--stage", "triton", "--shape", "x=64,10", "--shape", "label=64"]
    child = subprocess.run(
        [sys.executable, "-c", script, *words], cwd=tmp_path, capture_output=True
    )
    assert child.stdout.count(b"@triton.jit\ndef rows_64x10_") == 1, child.stderr


def test_a_program_with_no_kernel_says_so():
    y = layers.relu(oc.data("x", [3]))
    assert oc.compile(y.block.program, y).hlo({"x": noise(3)}, "triton").startswith("# No part")


@pytest.mark.heavy
def test_an_ocr_model_gives_paddles_outputs(with_kernels, models):
    model = oc.load(models / "ppocr_v2_cls" / "inference.pdmodel")
    case = np.load(models / "ppocr_v2_cls" / "case.npz")
    feed = {name: case[f"feed/{name}"][:1] for name in model.feed_names}
    (result,) = with_kernels.run(model.program, feed, model.fetch_names)
    assert_close(result, case[f"expect/{model.fetch_names[0]}"][:1], 1e-4)
