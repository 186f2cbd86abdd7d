import hashlib
import os
from pathlib import Path

import hypothesis
import jax
import pytest

import opcompiler as oc
from opcompiler.lowering.backends import pipeline as backends
from opcompiler.lowering.backends.triton import runtime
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

ON_A_CARD = runtime.is_nvidia(jax.devices()[0])
os.environ["TRITON_INTERPRET"] = "0" if ON_A_CARD else "1"  # Triton reads it when it is imported.

MODELS = Path(os.environ.get("OPCOMPILER_MODELS", Path(__file__).parents[2] / "shared" / "models"))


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
    for item in items:
        lot = int.from_bytes(hashlib.sha256(f"{seed}{item.nodeid}".encode()).digest())
        if hasattr(item, "callspec") and lot % 16:
            item.add_marker("heavy")
        (left if seed and item.get_closest_marker("sampled") and lot % 3 else kept).append(item)
    config.hook.pytest_deselected(items=left)
    items[:] = kept


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not ON_A_CARD:
        pytest.skip("there is no NVIDIA GPU")


@pytest.fixture(params=["interpreted", pytest.param("on a card", marks=pytest.mark.gpu)])
def with_kernels(request):
    """An Executor that uses every Triton kernel."""
    pytest.importorskip("triton")
    if ON_A_CARD and request.param == "interpreted":
        pytest.skip("one process cannot both interpret kernels and compile them")
    return oc.Executor(kernels="triton")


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
