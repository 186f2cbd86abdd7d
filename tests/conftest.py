import hashlib
import os
import sys
from pathlib import Path

import hypothesis
import jax
import pytest

import opcompiler as oc
from opcompiler.lowering.backends import cards
from opcompiler.lowering.backends import pipeline as backends
from opcompiler.lowering.backends.triton import building, runtime
from opcompiler.lowering.core import registry
from opcompiler.lowering.planning import pipeline as planning
from opcompiler.lowering.planning import verifier

os.environ["OPCOMPILER_CACHE"] = "off"
jax.config.update("jax_num_cpu_devices", 4)  # So that placement can be tested without a GPU.
hypothesis.settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=30
)
hypothesis.settings.load_profile("seeded")

planning.observers.append(verifier.verify)
backends.observers.append(backends.verify)

ON_A_CARD = cards.is_nvidia(jax.devices()[0])
# Triton reads this when it is imported, so one process cannot both interpret and compile kernels.
os.environ.setdefault("TRITON_INTERPRET", "0" if ON_A_CARD else "1")

MODELS = Path(os.environ.get("OPCOMPILER_MODELS", Path(__file__).parents[2] / "shared" / "models"))


def pytest_addoption(parser):
    parser.addoption(
        "--rehearse",
        action="store_true",
        help="Run only one case of each light test that needs a GPU, with the CPU in its place.",
    )


@pytest.fixture(autouse=True)
def fresh_defaults(fresh_program):
    """Each test has default programs, a global scope and names of its own."""


@pytest.fixture
def plain_starts(monkeypatch):
    """Random initializers give zeros: they are slow to compile, and scripts set the weights."""
    for kind in oc.initializer.Uniform, oc.initializer.Normal:
        monkeypatch.setattr(kind, "_op", lambda *_: ("fill_constant", {}))


@pytest.fixture
def own_registry(monkeypatch):
    """Ops and gradients that the test registers are forgotten afterwards."""
    monkeypatch.setattr(registry, "_OPS", dict(registry.registered()))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """The cases of parametrized tests are heavy. OPCOMPILER_SAMPLE spares a sixteenth.

    If it is set, it also picks the third of the cases of a sampled test that run.
    """
    seed, kept, left = os.environ.get("OPCOMPILER_SAMPLE", ""), [], []
    if config.getoption("--rehearse"):
        light = (
            x for x in items if x.get_closest_marker("gpu") and not x.get_closest_marker("heavy")
        )
        items[:] = {x.function: x for x in reversed(list(light))}.values()
    for item in items:
        lot = int.from_bytes(hashlib.sha256(f"{seed}{item.nodeid}".encode()).digest())
        if hasattr(item, "callspec") and lot % 16:
            item.add_marker("heavy")
        (left if seed and item.get_closest_marker("sampled") and lot % 3 else kept).append(item)
    config.hook.pytest_deselected(items=left)
    items[:] = kept


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not (ON_A_CARD or item.config.getoption("--rehearse")):
        pytest.skip("there is no NVIDIA GPU")
    if item.get_closest_marker("target") and building.interprets():
        pytest.skip("`make test-targets` runs it, with XLA's GPU compiler")


def pytest_runtest_logreport(report):
    """A bad address spoils a process's card for good. If a worker ends, xdist starts another."""
    if report.failed and ON_A_CARD and "PYTEST_XDIST_WORKER" in os.environ:
        try:
            jax.device_put(1.0).item()
        except RuntimeError:
            print(report.longreprtext, file=sys.__stderr__, flush=True)
            os._exit(1)


@pytest.fixture(params=["interpreted", pytest.param("on a card", marks=pytest.mark.gpu)])
def with_kernels(request):
    """An Executor that uses every Triton kernel."""
    pytest.importorskip("triton")
    if request.param == "interpreted" and not building.interprets():
        pytest.skip("one process cannot both interpret kernels and compile them")
    return oc.Executor(kernels="triton")


@pytest.fixture
def launches(monkeypatch):
    """The Triton kernels that this process puts into compiled code."""
    seen, launch = [], runtime.launch
    monkeypatch.setattr(runtime, "launch", lambda k, *rest: seen.append(k) or launch(k, *rest))
    return seen


@pytest.fixture
def models():
    if not (MODELS / "ppocr_v2_cls").is_dir():
        pytest.skip("the models are other people's work; point OPCOMPILER_MODELS at them")
    return MODELS


@pytest.fixture
def compiles():
    """A list that grows whenever XLA compiles a program."""
    seen = []

    def listen(event, seconds, **details):
        if event.endswith("backend_compile_duration") and "program" in details["fun_name"]:
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)
