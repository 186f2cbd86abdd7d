"""Times Triton kernels beside plain `jax.jit`, PyTorch and the memory floor, on one NVIDIA GPU.

    python benchmarks/gpu.py [--models FOLDER]

Inputs are on the card, and results are checked against plain `jax.jit`'s before they are timed. The
sides take turns, and a time is the median over the rounds. PyTorch is timed eagerly and compiled,
and the faster counts. The floor is the bytes of the inputs and results at the speed of a copy.
FOLDER holds the three OCR models, each with a case.npz of Paddle's own outputs.
"""

import argparse
import os
import statistics
import sys
import time
from pathlib import Path

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs room too.

import jax
import numpy as np
import torch
from gpu_work import WORK, Work
from timing import median_seconds

import opcompiler as oc

MODELS = {
    "ppocr_v4_det": (1, 3, 640, 640),
    "ppocr_v4_rec": (6, 3, 48, 320),
    "ppocr_v2_cls": (6, 3, 48, 192),
}
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BURST = 20 if DEVICE == "cuda" else 1  # Calls in flight, so that a launch's latency is hidden.


def wait(results):
    if not isinstance(results[0], torch.Tensor):
        jax.block_until_ready(results)
    elif DEVICE == "cuda":
        torch.cuda.synchronize()


def milliseconds(sides, args):
    def burst(run):
        for _ in range(BURST):
            results = run()
        wait(results)

    rounds = {name: [] for name in sides}
    for _ in range(args.rounds):
        for name, run in sides.items():
            rounds[name].append(median_seconds(lambda run=run: burst(run), args.seconds))
    return {name: 1000 * statistics.median(times) / BURST for name, times in rounds.items()}


def in_jax(program, work, **options):
    compiled = oc.compile(program, work.fetches, **options)
    state, feed = compiled.state, jax.device_put(work.feed)

    def fetches(state, feed):
        return compiled.fn(state, feed)[0]

    function = fetches if work.reads_a_size else jax.jit(fetches)
    return lambda: function(state, feed)


def in_torch(work):
    def tensor(name, x):
        half = x.dtype.name == "bfloat16"
        value = torch.from_numpy(x.view("int16")).view(torch.bfloat16) if half else torch.tensor(x)
        return value.to(DEVICE).requires_grad_(name in work.wrt)

    feed = {name: tensor(name, x) for name, x in work.feed.items()}

    def side(function):
        def run():
            result = function(torch, **feed)
            if not work.wrt:
                return result
            return [result, *torch.autograd.grad(result, [feed[name] for name in work.wrt])]

        return run

    compiled = {"torch.compile": side(torch.compile(work.in_torch))} if work.compile_torch else {}
    return {"torch": side(work.in_torch), **compiled}


def differences(name, results, expected, feed, *, ours):
    """PyTorch may round a value on the edge of a bin differently, and ours must not."""
    rounding = 1e-2 if any(x.dtype.name == "bfloat16" for x in feed.values()) else 1e-3
    for got, want in zip(results, expected, strict=True):
        tolerance = 0 if ours and want.dtype.kind == "i" else rounding
        got = got.detach().double().cpu() if isinstance(got, torch.Tensor) else got
        got, want = np.asarray(got, float), np.asarray(want, float)
        if not np.linalg.norm(got - want) <= tolerance * np.linalg.norm(want):
            return [f"{name} differs from jax.jit"]
    return []


def measure(name, program, work, args, bytes_a_millisecond):
    """Prints a row of the table, and returns what falls short."""
    sides = {
        "jit": in_jax(program, work, tuned=False),
        "ours": in_jax(program, work, kernels="triton"),
    }
    start = time.perf_counter()
    wait(sides["ours"]())
    compiling, expected = time.perf_counter() - start, sides["jit"]()
    sides |= in_torch(work) if work.in_torch else {}
    faults = [
        fault
        for side, run in sides.items()
        for fault in differences(f"{name}: {side}", run(), expected, work.feed, ours=side == "ours")
    ]
    choices = oc.compile(program, work.fetches, kernels="triton").kernels(work.feed)
    kernels = sum(choice.engine == "triton" for choice in choices)
    times = milliseconds(sides, args)
    jit, ours = times.pop("jit"), times.pop("ours")
    peer = min(times.values(), default=np.nan)
    floor = sum(x.nbytes for x in [*work.feed.values(), *expected]) / bytes_a_millisecond
    cells = [kernels, *(f"{ms:.3g}" for ms in (jit, peer, floor, ours))]
    cells += [f"{ratio:.2f}x" for ratio in (jit / ours, peer / ours, ours / floor)]
    print("|", " | ".join(map(str, [name, *cells, f"{compiling:.1f}"])), "|", flush=True)
    misses = {
        "no kernel ran": work.target and not kernels,
        f"under {work.target}x of jax.jit": work.target and jit / ours < work.target,
        "over 1.6x of the floor": name == "smoothed_cross_entropy" and ours > 1.6 * floor,
        "under 2x of torch.histc": name == "histogram" and peer < 2 * ours,
        "compiles in over 5 s": name == "correlation" and compiling > 5,
    }
    return faults + [f"{name}: {miss}" for miss, happened in misses.items() if happened]


def ocr(folder, shape):
    model, case = oc.load(folder / "inference"), np.load(folder / "case.npz")
    feed = {name: case[f"feed/{name}"] for name in model.feed_names}
    results = oc.Executor(kernels="triton").run(model.program, feed, model.fetch_names)
    for name, got in zip(model.fetch_names, results, strict=True):
        np.testing.assert_allclose(got, case[f"expect/{name}"], rtol=1e-3, atol=1e-4)
    image = np.random.default_rng(0).uniform(-1, 1, shape).astype("float32")
    return model.program, Work(model.fetch_names, {model.feed_names[0]: image}, target=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", type=Path)
    parser.add_argument("--only", default="", help="time the work whose name contains this")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.3, help="for each side, in each round")
    parser.add_argument("--tiny", action="store_true", help="to try the script, not to measure")
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    if not args.tiny and (jax.default_backend() != "gpu" or DEVICE != "cuda"):
        return "JAX and PyTorch both need an NVIDIA GPU"

    def size(full):
        return min(full, 6) if args.tiny else full

    block, copy = jax.numpy.ones(size(2**28), "float32"), jax.jit(lambda x: [x + 1])
    speed = 2 * block.nbytes / milliseconds({"copy": lambda: copy(block)}, args)["copy"]
    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}, PyTorch {torch.__version__}")
    print(f"A copy moves {speed / 1e9:.2f} TB/s.\n")
    columns = ["Work", "Kernels", "jax.jit, ms", "PyTorch, ms", "Floor, ms", "Ours, ms"]
    columns += ["Against jax.jit", "Against PyTorch", "Over the floor", "Compile, s"]
    print("|", " | ".join(columns), "|\n" + "| --- " * len(columns) + "|")
    short = []
    for make in WORK:
        if args.only in make.__name__:
            with oc.program_guard(program := oc.Program()):
                short += measure(make.__name__, program, make(size), args, speed)
    for name, shape in MODELS.items():
        if args.models and args.only in name:
            short += measure(name, *ocr(args.models / name, shape), args, speed)
    return "\n".join(["Falls short:", *short]) if short else None


if __name__ == "__main__":
    sys.exit(main())
