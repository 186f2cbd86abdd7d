"""Ops, models and kernels through XLA's GPU compiler and Triton's, for cards that are not here."""

import functools
import json
import os
import re
import subprocess
import sys

import examples
import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import paths
import pytest
import row_programs
import typer.testing
from dialects import a_case_of_every_op, build
from helpers import noise, over, start, variable
from kernel_programs import PROGRAMS, huge_softmax, offers_of, user_op

import opcompiler as oc
from opcompiler import cli, fluid, layers
from opcompiler.lowering.backends import cards
from opcompiler.lowering.backends.cards import CARDS, Limits
from opcompiler.lowering.backends.triton import building, runtime, tiling
from opcompiler.lowering.runtime.options import Options
from opcompiler.profiling.subject import Subject

pytestmark = [pytest.mark.target, pytest.mark.usefixtures("own_registry")]
DATA = paths.ROOT / "tests" / "data"
KB = 1024
# From the table of compute capabilities in NVIDIA's CUDA programming guide.
PUBLISHED = {"a100": (80, 163 * KB), "h100": (90, 227 * KB), "rtx4090": (89, 99 * KB)}


def compiled(fetches, **options):
    return oc.compile(oc.default_main_program(), fetches, **options)


def summary(text):
    """The comments at the end, by their headings."""
    comments = re.sub(r"\n//  +", " ", text[text.index("// Compiled for") :])
    return dict(re.findall(r"^// ([A-Z][\w ]+): (.*)", comments, re.MULTILINE))


def assert_every_kernel_is_used(fetches, feed):
    """The whole program compiles with them, for each card."""
    program = compiled(fetches, kernels="triton")
    for target, (_, shared_memory) in PUBLISHED.items():
        text = program.hlo(feed, "optimized", target=target)
        count, *_ = (kernels := summary(text)["Triton kernels"]).split()
        assert text.count('custom_call_target="triton_kernel_call') == int(count) > 0, kernels
        for size in re.findall(r"([\d.]+) KB of shared memory", kernels):
            assert float(size) * KB <= shared_memory
        assert all(int(x) <= 64 for x in re.findall(r"(\d+) bytes spilled", kernels))


def test_the_cards_have_their_published_limits():
    assert {name: Limits.of(cards.stand_in(name)) for name in CARDS} == PUBLISHED


@over(a_case_of_every_op())
def test_every_op(case):
    program, feed, expected = build(case)
    for target in CARDS:
        options = Options.on(kernels="xla").for_target(target)
        for stage in Subject(program, feed, list(expected), None, options).trace():
            assert "\nENTRY " in stage.compiled.as_text()


# Kernels.


@pytest.fixture
def gpu_work(monkeypatch):
    """The benchmark's programs, with inputs that take no memory."""
    monkeypatch.syspath_prepend(paths.ROOT / "benchmarks")
    import gpu_work

    def zeros(*shape, dtype="float32"):
        return np.broadcast_to(np.zeros((), dtype), shape)

    monkeypatch.setattr(gpu_work, "normal", zeros)
    return gpu_work


@pytest.mark.parametrize(
    "name",
    [
        *["smoothed_cross_entropy", "normalised_hinge", "layer_norm"],
        *["histogram", "correlation", "farthest_point_sampling"],
    ],
)
def test_the_benchmarks_kernels_at_their_real_sizes(name, gpu_work):
    work = getattr(gpu_work, name)(lambda size, tiny=None: size)
    assert_every_kernel_is_used(work.fetches, work.feed)
    assert len(offers_of(work.fetches, work.feed)) == (4 if name == "correlation" else 1)


def wide_layer_norm(rows, width, dtype):
    kinds = {"x": ((rows, width), dtype), "g": ((rows, width), dtype)}
    kinds |= dict.fromkeys("sb", ((width,), "float32"))
    feed = {name: jax.ShapeDtypeStruct(*kind) for name, kind in kinds.items()}
    x, cotangent, scale, bias = (variable(name, *kind) for name, kind in kinds.items())
    y = x.block.emit("layer_norm", {"X": x, "Scale": scale, "Bias": bias})
    return [y, *oc.gradients(y, [x, scale, bias], cotangent)], feed


def largest_cloud():
    x = jax.ShapeDtypeStruct((4, 16384, 3), "float32")
    return [layers.farthest_point_sampling(oc.data("x", x.shape), 64)], {"x": x}


def most_bins():
    x = jax.ShapeDtypeStruct((2**31 + 5,), "float16")
    return [layers.histogram(oc.data("x", x.shape, x.dtype), 1023, -1, 1)], {"x": x}


DEMANDING = {
    "layer norm, 4096": lambda: wide_layer_norm(16384, 4096, ml_dtypes.bfloat16),
    "layer norm, 8192": lambda: wide_layer_norm(16384, 8192, "float32"),
    "over 2^31 elements": huge_softmax,
    "the largest cloud": largest_cloud,
    "the most bins": most_bins,
    "every primitive": PROGRAMS["every primitive"],
    "floored quotients": PROGRAMS["floored quotients"],
    "picks by label": PROGRAMS["pick, by row numbers"],
}


@pytest.mark.parametrize("name", DEMANDING)
def test_demanding_kernels(name):
    assert_every_kernel_is_used(*DEMANDING[name]())


@pytest.mark.parametrize(
    ("seed", "shape"), [(0, (600, 4096)), (1, (40, 8200)), (2, (9, 100, 768)), (3, (70, 3))]
)
def test_random_row_programs(seed, shape):
    fetches, feed = row_programs.build(seed, shape)
    for offer in offers_of(fetches, feed):
        for target in CARDS:
            device = cards.stand_in(target)
            misfits = (runtime.misfit(kernel, device) for kernel in offer.kernels)
            assert not all(misfits), runtime.misfit(offer.kernels[0], device)


def test_a_kernel_steps_down_until_it_fits_the_card(monkeypatch):
    """With room for 5 stages of 24 KB, it fits an H100 and is too large for a consumer card."""
    greedy = functools.partial(tiling.Tiling, prefetched=1024 * KB)
    monkeypatch.setattr(tiling, "Tiling", greedy)
    fetches, feed = wide_layer_norm(16384, 4096, ml_dtypes.bfloat16)
    (offer,) = offers_of(fetches, feed)
    first = functools.partial(runtime.misfit, offer.kernels[0])
    assert re.fullmatch(
        r"it needs \d+ KB of shared memory, and the card has 99 KB",
        first(cards.stand_in("rtx4090")),
    )
    program = compiled(fetches, kernels="triton")
    kernels = {
        x: summary(program.hlo(feed, "optimized", target=x))["Triton kernels"]
        for x in ("h100", "rtx4090")
    }
    assert "in 5 stages" in kernels["h100"]
    assert "stages" not in kernels["rtx4090"]
    assert all("it runs" in text for text in kernels.values())


def test_a_kernel_that_spills_in_every_configuration_is_left_to_xla():
    """It holds 24 matrices across a reduction, and cannot walk, as it sums columns too."""
    xs = [oc.data(f"x{i}", [64, 8192]) for i in range(24)]

    def function(xs: list[jax.Array]):
        scale = sum(x * x for x in xs).max(1, keepdims=True)
        return sum(jnp.exp(x - scale).sum(0) for x in xs[:8]) + sum(x * scale for x in xs).sum(0)

    oc.register_op("own", inputs=["X"], outputs=["Out"])(function)
    y = xs[0].block.emit("own", {"X": xs})
    feed = {x.name: jax.ShapeDtypeStruct(x.shape, x.dtype) for x in xs}
    text = compiled([y], kernels="triton").hlo(feed, "optimized", target="h100")
    assert re.search(
        r"XLA runs in its place, as each of its threads spills \d+", str(summary(text))
    )


def test_the_ptx_is_of_a_version_that_jaxs_assembler_takes(tmp_path):
    """Left to itself, Triton 3.9 writes PTX 9.4 for an H100."""
    script = """if True:
        import jax, opcompiler as oc
        y = oc.layers.softmax(oc.data("x", [8, 8]))
        feed = {"x": jax.ShapeDtypeStruct((8, 8), "float32")}
        compiled = oc.compile(y.block.program, y, kernels="triton")
        print(compiled.hlo(feed, "optimized", target="h100"))
    """
    environment = {k: x for k, x in os.environ.items() if not k.startswith(("TRITON", "JAX"))}
    environment["JAX_TRITON_DUMP_DIR"] = str(tmp_path)
    child = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )
    assert "it runs, as Triton was asked for" in summary(child.stdout)["Triton kernels"]
    assert "Traceback" not in child.stderr
    import nvidia.cuda_nvcc

    (ptx,) = tmp_path.rglob("*.ptx")
    ptxas = f"{nvidia.cuda_nvcc.__path__[0]}/bin/ptxas"
    subprocess.run([ptxas, "-arch=sm_90a", ptx, "-o", tmp_path / "cubin"], check=True)


def test_ptx_that_does_not_assemble_is_a_reason(tmp_path):
    with pytest.raises(RuntimeError, match=r"ptxas refuses it: .*Unsupported \.version 99\.9"):
        building._assemble(".version 99.9\n.target sm_90a\n", tmp_path)


# Whole programs.


@pytest.mark.parametrize("name", ["ppocr_v2_cls", "kws_ds_cnn", "c2_small_random", "saved_cifar"])
def test_public_models(name, models):
    about = json.loads((models / name / "about.json").read_text())
    case = np.load(models / name / "case.npz")
    feed = {key.removeprefix("feed/"): case[key] for key in case if key.startswith("feed/")}
    model = oc.load(models / name / about["path"])
    program = oc.compile(model.program, model.fetch_names)
    for target in CARDS:
        assert (
            "__cudnn$conv"
            in summary(program.hlo(feed, "optimized", target=target))["Library calls"]
        )


@pytest.mark.parametrize(
    "name",
    ["c2_small/predict_net.pb", "pir/recurrent.json", "control_flow/loops26.pdmodel"],
)
def test_saved_models(name):
    path = DATA / name
    model = oc.load(path)
    case = np.load(
        path.with_name("case.npz") if name.startswith("c2") else path.with_suffix(".npz")
    )
    feed = {x: case[next(k for k in case if k.split("/")[-1] == x)] for x in model.feed_names}
    program = oc.compile(model.program, model.fetch_names)
    for target in CARDS:
        assert summary(program.hlo(feed, "optimized", target=target))["Fusions"] != "none"


def test_a_training_step_with_random_numbers():
    image = oc.data("image", [None, 8, 16, 16])
    hidden = fluid.layers.batch_norm(fluid.layers.conv2d(image, 8, 3), act="relu")
    logits = layers.fc(layers.dropout(layers.reshape(hidden, [-1, 8 * 14 * 14]), 0.1), 10)
    loss = oc.losses.cross_entropy(logits, oc.data("label", [None], "int64"))
    oc.optimizer.Adam(0.1).minimize(loss)
    feed = {"image": noise(32, 8, 16, 16), "label": np.zeros(32, "int64")}
    for target in CARDS:
        found = summary(compiled([loss]).hlo(feed, "optimized", target=target))
        assert "convBackwardFilter" in found["Library calls"]
        assert "registers" in found["Triton kernels"]
        assert "it runs" not in found["Triton kernels"]


def test_the_summary_counts_fusions_and_memory():
    y = layers.tanh(oc.data("x", [None, 1024]) * 2)
    feed = {"x": jax.ShapeDtypeStruct((2**22, 1024), "float32")}  # 16 GiB
    text = compiled([y]).hlo(feed, "optimized", target="h100")
    assert text.startswith("HloModule")
    assert "tanh#1" in text
    assert "// Compiled for NVIDIA H100 SXM (sm_90)" in text
    assert summary(text)["Fusions"] == "1 (1 loop)"
    assert summary(text)["Library calls"] == "none"
    memory = "32.0 GiB (inputs 16.0 GiB, outputs 16.0 GiB, temporaries 0 B)"
    assert summary(text)["Peak memory"] == memory
    consumer = summary(compiled([y]).hlo(feed, "optimized", target="rtx4090"))
    assert consumer["Peak memory"] == f"{memory}, more than the card's 24.0 GiB"


def test_each_stage_has_its_form_for_a_target():
    y, feed = layers.softmax(oc.data("x", [None, 300])), {"x": noise(7, 300)}
    program = compiled([y], kernels="triton")
    assert "stablehlo.custom_call @triton_kernel_call" in program.hlo(
        feed, "stablehlo", target="a100"
    )
    assert 'target="triton_kernel_call' in program.hlo(feed, "hlo", target="A100")
    assert re.search(r"\d+ registers", program.hlo(feed, "triton", target="a100"))


def test_stages_before_a_cut_run_here_and_leave_the_scope_alone():
    x = layers.fc(oc.data("x", [None, 4]), 4, param_attr="w")
    y = layers.softmax(layers.segment_sum(x, oc.data("ids", [None], "int64")))
    start()
    before, feed = np.array(oc.global_scope()["w"]), {"x": noise(5, 4), "ids": [0, 0, 1, 2, 2]}
    text = compiled([y], kernels="triton").hlo(feed, "optimized", target="h100")
    assert text.count("HloModule") == 2
    assert "rows_3x4_" in summary(text)["Triton kernels"]
    np.testing.assert_array_equal(oc.global_scope()["w"], before)
    assert oc.Executor().run(None, feed, [y])[0].shape == (3, 4)


def test_a_callback_is_named_as_what_cannot_compile():
    y = user_op(lambda x: jax.pure_callback(np.sin, jax.typeof(x), x), oc.data("x", [3]))
    with pytest.raises(oc.Error, match=r"own#0 calls back into Python with pure_callback"):
        compiled([y]).hlo({"x": noise(3)}, "optimized", target="h100")


def test_the_command_line_and_the_explorer(tmp_path):
    def command(*words):
        model = str(DATA / "small.pdmodel")
        result = typer.testing.CliRunner().invoke(cli.app, [words[0], model, *words[1:]])
        assert result.exit_code == 0, result.exception
        return result.stdout

    case = np.load(DATA / "small.npz")
    feed = [f"--shape={k}={','.join(map(str, case[k].shape))}" for k in ("image", "shift")]
    assert "__cudnn$conv" in summary(command("hlo", *feed, "--target=h100"))["Library calls"]
    page = tmp_path / "page.html"
    command("explore", *feed, "--target=rtx4090", "--kernels=triton", "-o", str(page))
    for words in ("NVIDIA RTX 4090", "__cudnn$conv", " registers, ", "triton_kernel_call"):
        assert words in page.read_text()
    with pytest.raises(oc.Error, match="cannot be run, so it has no profile"):
        oc.explore(layers.relu(oc.data("x", [3])).block.program, target="h100", profile=True)


def test_the_manuals_examples(tmp_path, monkeypatch):
    examples.run(paths.ROOT / "docs" / "targets.md", tmp_path, monkeypatch)


def test_a_process_in_which_jax_has_turned_the_plugin_down():
    script = """if True:
        import jax
        jax.devices()
        import opcompiler as oc
        y = oc.layers.relu(oc.data("x", [1]))
        print(oc.compile(y.block.program, y).hlo({"x": [1]}, "optimized", target="a100"))
    """
    environment = {k: x for k, x in os.environ.items() if not k.startswith("JAX")}
    child = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert b"(sm_80)" in child.stdout, child.stderr
