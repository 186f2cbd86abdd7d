"""Measures one row of gpu.py's table. It runs in a child process."""

import dataclasses
import functools
import importlib.util
import statistics
import time
from pathlib import Path

import gpu_work
import jax
import numpy as np
from gpu_work import Work
from timing import median_seconds

import opcompiler as oc

MODELS = {
    "ppocr_v4_det": (1, 3, 640, 640),
    "ppocr_v4_rec": (6, 3, 48, 320),
    "ppocr_v2_cls": (6, 3, 48, 192),
}
COLUMNS = [
    *["Work", "Kernels", "jax.jit, ms", "PyTorch, ms", "Floor, ms", "Ours, ms"],
    *["Against jax.jit", "Against PyTorch", "Over the floor", "Compile, s"],
]


@dataclasses.dataclass(frozen=True)
class Settings:
    models: Path | None
    rounds: int
    seconds: float
    tiny: bool
    tune: bool

    def size(self, full, tiny=6):
        return min(full, tiny) if self.tiny else full


@dataclasses.dataclass
class Row:
    cells: list
    faults: list  # Wrong results.
    misses: list  # Targets.
    tuning: str


@functools.cache
def torch_device():
    """Where PyTorch runs: beside JAX, or else nowhere."""
    if not importlib.util.find_spec("torch"):
        return None
    import torch

    if jax.default_backend() == "cpu":
        return "cpu"
    return "cuda" if torch.cuda.is_available() else None


def wait(results):
    if isinstance(results[0], jax.Array):
        jax.block_until_ready(results)
    elif torch_device() == "cuda":
        import torch

        torch.cuda.synchronize()


def milliseconds(sides, settings):
    """A burst has as many calls in flight as hide the latency of a launch."""

    def burst(run, calls):
        for _ in range(calls):
            results = run()
        wait(results)

    bursts = {}
    for name, run in sides.items():
        once = median_seconds(functools.partial(burst, run, 1), 0, at_least=1)
        bursts[name] = min(max(int(settings.seconds / 10 / once), 1), 20)
    rounds = {name: [] for name in sides}
    for _ in range(settings.rounds):
        for name, run in sides.items():
            timed = functools.partial(burst, run, bursts[name])
            rounds[name].append(median_seconds(timed, settings.seconds, 1) / bursts[name])
    return {name: 1000 * statistics.median(times) for name, times in rounds.items()}


@functools.cache
def bytes_a_millisecond(settings):
    block, copy = jax.numpy.ones(settings.size(2**28), "float32"), jax.jit(lambda x: [x + 1])
    return 2 * block.nbytes / milliseconds({"copy": lambda: copy(block)}, settings)["copy"]


def heading(settings):
    if not settings.tiny and jax.default_backend() != "gpu":
        raise RuntimeError(f"JAX needs an NVIDIA GPU, and has {jax.devices()}")
    peer = "no PyTorch for this device"
    if torch_device():
        import torch

        peer = f"PyTorch {torch.__version__}"
    speed = bytes_a_millisecond(settings) / 1e9
    card = jax.devices()[0].device_kind
    return f"{card}, JAX {jax.__version__}, {peer}. A copy moves {speed:.2f} TB/s."


def in_jax(program, work, **options):
    compiled = oc.compile(program, work.fetches, **options)
    state, feed = compiled.state, jax.device_put(work.feed)

    def fetches(state, feed):
        return compiled.fn(state, feed)[0]

    function = fetches if work.reads_a_size else jax.jit(fetches)
    return lambda: function(state, feed)


def in_torch(work, settings):
    if not (work.in_torch and torch_device()):
        return {}
    import torch

    def tensor(name, x):
        half = x.dtype.name == "bfloat16"
        value = torch.from_numpy(x.view("int16")).view(torch.bfloat16) if half else torch.tensor(x)
        return value.to(torch_device()).requires_grad_(name in work.wrt)

    feed = {name: tensor(name, x) for name, x in work.feed.items()}

    def side(function):
        def run():
            result = function(torch, **feed)
            if not work.wrt:
                return result
            return [result, *torch.autograd.grad(result, [feed[name] for name in work.wrt])]

        return run

    sides = {"torch": side(work.in_torch)}
    if work.compile_torch:
        backend = "eager" if settings.tiny else "inductor"
        sides["torch.compile"] = side(torch.compile(work.in_torch, backend=backend))
    return sides


def agrees(results, expected, feed, *, ours):
    """PyTorch may round a value on the edge of a bin differently, and ours must not."""
    rounding = 1e-2 if any(x.dtype.name == "bfloat16" for x in feed.values()) else 1e-3
    for got, want in zip(results, expected, strict=True):
        tolerance = 0 if ours and want.dtype.kind == "i" else rounding
        got = got if isinstance(got, jax.Array) else got.detach().float().cpu()
        got, want = np.asarray(got, "float32"), np.asarray(want, "float32")
        error, size = (np.square(x).sum(dtype=float) ** 0.5 for x in (got - want, want))
        if not error <= tolerance * size:
            return False
    return True


def ocr(name, settings):
    folder = settings.models / name
    model, case = oc.load(folder / "inference"), np.load(folder / "case.npz")
    feed = {name: case[f"feed/{name}"] for name in model.feed_names}
    results = oc.Executor(kernels="triton").run(model.program, feed, model.fetch_names)
    for output, got in zip(model.fetch_names, results, strict=True):
        np.testing.assert_allclose(got, case[f"expect/{output}"], rtol=1e-3, atol=1e-4)
    (image,) = feed.values()
    if not settings.tiny:
        image = np.random.default_rng(0).uniform(-1, 1, MODELS[name]).astype("float32")
    return model.program, Work(model.fetch_names, {model.feed_names[0]: image}, target=1)


def measure(name, settings):
    jax.config.update("jax_enable_x64", True)
    tuning = ""
    if name in MODELS:
        program, work = ocr(name, settings)
    else:
        with oc.program_guard(program := oc.Program()):
            work = getattr(gpu_work, name)(settings.size)
        if settings.tune and (name == "smoothed_cross_entropy" if settings.tiny else work.target):
            tuning = str(oc.tune(program, work.feed, work.fetches)).rpartition(" Recorded in")[0]
    sides = {
        "jit": in_jax(program, work, tuned=False),
        "ours": in_jax(program, work, kernels="triton"),
    }
    start = time.perf_counter()
    wait(sides["ours"]())
    compiling, expected = time.perf_counter() - start, sides["jit"]()
    sides |= in_torch(work, settings)
    faults = [
        f"{side} differs from jax.jit"
        for side, run in sides.items()
        if side != "jit" and not agrees(run(), expected, work.feed, ours=side == "ours")
    ]
    choices = oc.compile(program, work.fetches, kernels="triton").kernels(work.feed)
    kernels = sum(choice.engine == "triton" for choice in choices)
    if work.target and not kernels:
        faults.append(f"no kernel ran: {'; '.join({choice.reason for choice in choices})}")
    times = milliseconds(sides, settings)
    jit, ours = times.pop("jit"), times.pop("ours")
    peer = min(times.values(), default=np.nan)
    moved = sum(x.nbytes for x in [*work.feed.values(), *expected])
    floor = moved / bytes_a_millisecond(settings)
    cells = [name, str(kernels), *(f"{ms:.3g}" for ms in (jit, peer, floor, ours))]
    cells += [f"{ratio:.2f}x" for ratio in (jit / ours, peer / ours, ours / floor)]
    cells = ["" if cell in ("nan", "nanx") else cell for cell in [*cells, f"{compiling:.1f}"]]
    misses = {
        f"under {work.target}x of jax.jit": work.target and jit / ours < work.target,
        "over 1.6x of the floor": name == "smoothed_cross_entropy" and ours > 1.6 * floor,
        "not shown to be 2x of torch.histc": name == "histogram" and not peer >= 2 * ours,
        "compiles in over 5 s": name == "correlation" and compiling > 5,
    }
    return Row(cells, faults, [miss for miss, happened in misses.items() if happened], tuning)
