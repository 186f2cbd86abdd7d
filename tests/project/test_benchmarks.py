"""The benchmarks' tables, whatever the times in them are."""

import subprocess
import sys

import paths
import pytest

FOLDER = paths.ROOT / "benchmarks"

PEER = """#!{python}
# Stands in for Paddle's Python: our side, with its weights times a factor.
import json, pathlib, runpy, sys

del sys.argv[0]
request = pathlib.Path(sys.argv[1], "request.json")
request.write_text(json.dumps(json.loads(request.read_text()) | dict(side="our_side")))
sys.path.insert(0, {folder!r})
import networks

initial = networks.initial
networks.initial = lambda *given: {factor} * initial(*given)
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def run(script, *options):
    command = [sys.executable, FOLDER / script, *options]
    return subprocess.run(command, capture_output=True, text=True)


def rows_of(result):
    assert result.returncode == 0 or result.stderr.startswith("Targets missed"), result.stderr
    return [line for line in result.stdout.splitlines()[2:] if line.startswith("|")]


def peer(tmp_path, factor):
    path = tmp_path / "python"
    path.write_text(PEER.format(python=sys.executable, folder=str(FOLDER), factor=factor))
    path.chmod(0o755)
    return f"--paddle={path}"


@pytest.mark.heavy
def test_rows_are_measured_or_skipped_with_a_reason():
    options = "--rounds=1", "--seconds=0", "--tensorflow=unused"
    bmm, fsrcnn, *tiny = rows_of(run("cpu.py", *options, "--only", "bmm", "fsrcnn", "para", "turn"))
    assert bmm.endswith("| skipped: needs `--paddle` |")
    assert fsrcnn.endswith("| skipped: the model is not in `--models` |")
    assert [row.endswith(("| 0.5x | met |", "| 0.5x | **missed** |")) for row in tiny] == [True] * 2


def test_jobs_are_skipped_with_a_reason():
    rows = rows_of(run("jobs.py", "--tensorflow=unused", "--only", "OCR", "mtcnn", "startup"))
    assert [row.rpartition("skipped: ")[2] for row in rows] == [
        "needs `--stream` |",
        "the model is not in `--models` |",
        "needs `--paddle` |",
    ]


@pytest.mark.heavy
def test_a_job_is_measured_with_its_compiles(tmp_path):
    (row,) = rows_of(run("jobs.py", peer(tmp_path, 1), "--scale=0.008", "--only", "8 ops"))
    name, *_, compiles, target, verdict = row.strip("| ").split(" | ")
    assert (name, target) == ("8 ops with their gradient, first run", "6 s")
    assert int(compiles) > 0
    assert verdict in ("met", "**missed**")


@pytest.mark.heavy
def test_a_job_whose_results_differ_from_the_peers_has_no_row(tmp_path):
    result = run("jobs.py", peer(tmp_path, 1.1), "--scale=0.001", "--only", "memory")
    assert "Not equal to tolerance" in result.stderr
    assert "Memory" not in result.stdout


@pytest.mark.heavy
def test_checkers_are_scored_on_the_same_bugs():
    ours, _, by_jax, *_ = rows_of(run("checkers.py", "rmse"))
    assert "| 2 of 2 | 0 of 1 |" in ours
    assert "| 0 of 2 | 0 of 1 |" in by_jax
