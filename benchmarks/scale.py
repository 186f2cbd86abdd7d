"""Times building, pruning, saving and loading long programs, to show that each is linear."""

import tempfile
import time
from pathlib import Path

import opcompiler as oc


def build(count):
    program = oc.Program()
    with oc.program_guard(program):
        y = oc.data("x", [None, 4])
        for i in range(count):
            y = y + i if i % 2 else oc.layers.tanh(y)
    return program, y


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def main():
    print("| Ops | Build, s | Prune, s | Save, s | Load, s |\n| --- | --- | --- | --- | --- |")
    for count in (10_000, 40_000):
        (program, y), building = timed(build, count)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "program")
            steps = [(program.prune, y), (oc.save, program, path), (oc.load, path)]
            seconds = [building, *(timed(*step)[1] for step in steps)]
        print(f"| {count:,} | {' | '.join(f'{s:.1f}' for s in seconds)} |")


if __name__ == "__main__":
    main()
