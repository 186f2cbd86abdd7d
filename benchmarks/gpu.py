"""Times Triton kernels beside plain `jax.jit`, PyTorch and the memory floor, on one NVIDIA GPU.

    python benchmarks/gpu.py [--models FOLDER] [--tune]

Inputs are on the card, and results are checked against plain `jax.jit`'s before they are timed. The
sides take turns, and a time is the median over the rounds. PyTorch is timed eagerly and compiled,
and the faster counts. The floor is the bytes of the inputs and results at the speed of a copy.
FOLDER holds the three OCR models, each with a case.npz of Paddle's own outputs. Rows are measured
in a child process, so one that crashes or hangs costs no other.
"""

import argparse
import functools
import os
import sys
import tempfile
from pathlib import Path

import gpu_rows
import gpu_work
from gpu_rows import COLUMNS, MODELS, Settings

from opcompiler.lowering.runtime.tuning.child import Child, ChildError


def names_in(settings):
    """Those with a target come first, as time may run out."""
    work = [make.__name__ for make in gpu_work.WITH_A_TARGET]
    return [*work, *(MODELS if settings.models else ()), *(x.__name__ for x in gpu_work.OTHERS)]


def run(settings, only, limit):
    """Prints the table, and returns what has failed or falls short."""
    short = []
    with Child() as child:
        try:
            print(child.call(functools.partial(gpu_rows.heading, settings), limit))
        except ChildError as error:
            return [str(error)]
        if not settings.models:
            print("The OCR models are left out, as they need --models.")
        print("\n|", " | ".join(COLUMNS), "|\n" + "| --- " * len(COLUMNS) + "|", flush=True)
        for name in (x for x in names_in(settings) if only in x):
            try:
                row = child.call(functools.partial(gpu_rows.measure, name, settings), limit)
            except ChildError as error:
                row = gpu_rows.Row([name, "failed", *[""] * (len(COLUMNS) - 2)], [error], [], "")
            print("|", " | ".join(row.cells), "|", flush=True)
            # These go out at once, so that a run which is cut short has them too.
            found = [f"{name}: {x}" for x in row.faults + ([] if settings.tiny else row.misses)]
            for text in filter(None, [row.tuning, *found]):
                print(text, end="\n\n", file=sys.stderr, flush=True)
            short += found
    return short


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", type=Path)
    parser.add_argument("--only", default="", help="time the work whose name contains this")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.3, help="for each side, in each round")
    parser.add_argument("--limit", type=float, default=300, help="the most seconds for a row")
    parser.add_argument("--tune", action="store_true", help="tune each kernel before it is timed")
    parser.add_argument("--tiny", action="store_true", help="to try the script, not to measure")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["OPCOMPILER_CACHE"] = folder  # Nothing counts that an earlier run has found.
        if args.tiny and not args.models:
            args.models = Path(folder)
            for name in MODELS:
                gpu_work.save_a_stand_in(args.models / name)
        settings = Settings(args.models, args.rounds, args.seconds, args.tiny, args.tune)
        short = run(settings, args.only, args.limit)
    return "\n".join(["Falls short:", *short]) if short else None


if __name__ == "__main__":
    sys.exit(main())
