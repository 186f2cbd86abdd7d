"""Times Paddle's static Executor, plain `jax.jit` and opcompiler side by side on one CPU.

    python benchmarks/cpu.py --paddle PYTHON_WITH_PADDLE --models FOLDER

FOLDER holds ppocr_v4_det, ppocr_v4_rec and ppocr_v2_cls, each with inference.pdmodel and
inference.pdiparams. Every side takes NumPy arrays and returns them, and its outputs are checked
against Paddle's before it is timed. The sides take turns, and each figure is the median over the
rounds. Paddle is timed with one thread and with all, and the faster counts.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
from timing import median_seconds

import opcompiler as oc

WORK = {  # The shape of the input, and the speed to reach as a multiple of Paddle's.
    "ppocr_v4_det": ((1, 3, 640, 640), 2.5),
    "ppocr_v4_rec": ((6, 3, 48, 320), 2.5),
    "ppocr_v2_cls": ((6, 3, 48, 192), 2.5),
    "huber_layer": ((256, 1), 8.0),  # Built from elementary ops, as a layer writes it.
    "huber_op": ((256, 1), 8.0),  # Paddle's own kernel for it.
}


def huber(shape, single_op):
    main = oc.Program()
    with oc.program_guard(main):
        x, y = oc.data("x", shape), oc.data("y", shape)
        x.stop_gradient = False
        if single_op:
            loss = oc.layers.mean(oc.layers.huber_loss(x, y, delta=1.0))
        else:
            error, delta = abs(y - x), oc.layers.fill_constant(shape, "float32", 1.0)
            near = oc.layers.elementwise_min(error, delta)
            loss = oc.layers.mean(0.5 * oc.layers.square(near) + (error - near) * delta)
        return main, [loss, *oc.gradients([loss], [x])]


def our_sides(program, fetches, feed):
    executor, plain = oc.Executor(oc.CPUPlace()), oc.compile(program, fetches, tuned=False)
    jitted, state = jax.jit(lambda state, feed: plain.fn(state, feed)[0]), plain.state
    return {
        "jax.jit": lambda: [np.asarray(x) for x in jitted(state, feed)],
        "opcompiler": lambda: executor.run(program, feed, fetches),
    }


def measure(name, ask, args, folder):
    shape, random = WORK[name][0], np.random.default_rng(0)
    if name.startswith("huber"):
        prefix, (program, fetches), names = None, huber(shape, name == "huber_op"), "xy"
    else:
        prefix = str(args.models / name / "inference")
        model = oc.load(prefix)
        program, fetches, names = model.program, model.fetch_names, model.feed_names
    feed = {key: random.uniform(-1, 1, shape).astype("float32") for key in names}
    np.savez(folder / "feed.npz", **feed)
    files = {"feed": str(folder / "feed.npz"), "outputs": str(folder / "out.npz")}
    version = ask(name=name, model=prefix, **files)
    sides = our_sides(program, fetches, feed)
    for side, run in sides.items():
        for got, want in zip(run(), np.load(folder / "out.npz").values(), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-4, err_msg=f"{name}, {side}")

    counts = sorted({1, len(os.sched_getaffinity(0))})
    rounds = {side: [] for side in [*counts, *sides]}
    for _ in range(args.rounds):
        for threads in counts:
            rounds[threads].append(ask(threads=threads, seconds=args.seconds))
        for side, run in sides.items():
            rounds[side].append(median_seconds(run, args.seconds))
    times = {side: 1000 * statistics.median(seconds) for side, seconds in rounds.items()}
    return version, min(times[n] for n in counts), times["jax.jit"], times["opcompiler"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--paddle", required=True, help="a Python that has paddlepaddle 2.6")
    parser.add_argument("--models", type=Path, required=True)
    parser.add_argument("--only", default="", help="time the work whose name contains this")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1.0, help="for each side, in each round")
    args = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")

    command = [args.paddle, str(Path(__file__).with_name("paddle_peer.py"))]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as peer, tempfile.TemporaryDirectory() as folder:

        def ask(**request):
            print(json.dumps(request), file=peer.stdin, flush=True)
            return json.loads(peer.stdout.readline() or sys.exit("Paddle's side stopped"))

        print("| Work | Paddle, ms | Plain jax.jit, ms | opcompiler, ms | Speed-up | Target |")
        print("| --- | --- | --- | --- | --- | --- |")
        missed, version = [], None
        for name, (shape, target) in WORK.items():
            if args.only in name:
                version, paddle, plain, ours = measure(name, ask, args, Path(folder))
                size, ratio = "x".join(map(str, shape)), paddle / ours
                times = " | ".join(f"{float(f'{ms:.3g}'):g}" for ms in (paddle, plain, ours))
                print(f"| {name} {size} | {times} | {ratio:.1f}x | {target:g}x |", flush=True)
                missed += [name] * (ratio < target)
    print(f"\nPaddle {version}, JAX {jax.__version__}, {len(os.sched_getaffinity(0))} cores")
    return f"Below target: {', '.join(missed)}" if missed else None


if __name__ == "__main__":
    sys.exit(main())
