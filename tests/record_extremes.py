"""Records what a real framework gives on extreme inputs, into cases/extremes.

    PYTHON_WITH_THE_FRAMEWORK tests/record_extremes.py caffe2

The tests keep a few cases of each op. For a wider sweep, record with `--each 1000 --folder F`, and
run `tests/test_extremes.py` with OPCOMPILER_EXTREMES=F.
"""

import argparse
import importlib
from pathlib import Path

import extremes
from case_format import FOLDER, cases_of

RECORDERS = {"paddle": "replay", "caffe2": "replay_caffe2", "tensorflow": "replay_tf1"}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("framework", choices=RECORDERS)
    parser.add_argument("--each", type=int, default=2, help="how many cases of each op")
    parser.add_argument("--folder", type=Path, default=FOLDER / "extremes")
    args = parser.parse_args()
    recorder = importlib.import_module(RECORDERS[args.framework])
    cases = extremes.chosen(filter(recorder.runnable, cases_of(args.framework)), args.each)
    results = {case["id"]: extremes.results_of(case, recorder.record) for case in cases}
    args.folder.mkdir(parents=True, exist_ok=True)
    extremes.write(args.folder / f"{args.framework}.json.xz", results)
