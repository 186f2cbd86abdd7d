"""Records what a real framework gives on extreme inputs, into cases/extremes.

    PYTHON_WITH_THE_FRAMEWORK tests/record/record_extremes.py caffe2

Record `paddle`, which is 2.6, before its other releases. They keep only what differs from it.
Record `tensorflow` in both 1.15 and 2.15. Each keeps the results of the other's cases.
"""

import argparse
import importlib

import extremes
from case_format import cases_of

RECORDERS = {"paddle": "replay", "caffe2": "replay_caffe2", "tensorflow": "replay_tf1"}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("name", choices=extremes.RECORDINGS)
    name = parser.parse_args().name
    framework, _, release = name.partition("-")
    recorder = importlib.import_module(RECORDERS[framework])
    cases = filter(recorder.is_known if release else recorder.runnable, cases_of(framework))
    results = {
        case["id"]: extremes.results_of(case, recorder.record)
        for case in filter(extremes.is_small, cases)
    }
    if release:
        usual = extremes.read(framework)
        results = {key: extremes.beyond(usual.get(key, {}), x) for key, x in results.items()}
    elif name == "tensorflow":
        known = {**extremes.read(name), **results}
        results = {x["id"]: known[x["id"]] for x in cases_of(name) if x["id"] in known}
    extremes.write(name, results)
