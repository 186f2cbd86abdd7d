"""`make gpu` goes on past failures. CI rehearses the whole of it, with `make gpu TINY=1`."""

import importlib.util
import sys

import paths
import pytest

spec = importlib.util.spec_from_file_location("gpu_tool", paths.ROOT / "tools" / "gpu.py")
sys.modules[spec.name] = gpu = importlib.util.module_from_spec(spec)
spec.loader.exec_module(gpu)


@pytest.mark.heavy
def test_one_report_has_what_failed_crashed_hung_and_passed(tmp_path):
    def tests(name, body):
        (path := tmp_path / f"test_{name}.py").write_text(f"import pytest\n{body}")
        plain = ["-p", "no:opcompiler", "-p", "no:hypothesispytest", "--rootdir", str(tmp_path)]
        return gpu.Part(name, 1, [sys.executable, "-m", "pytest", *plain, str(path)], True)

    def script(name, source, share=1):
        return gpu.Part(name, share, [sys.executable, "-c", source])

    parts = [
        script("hangs", "import time; time.sleep(600)", share=0.001),
        tests("mixed", "def test_a(): pass\ndef test_b(): assert 1 + 1 == 3, 'the sum is off'"),
        tests("idle", "def test_a(): pytest.skip('no card')"),
        script("crashes", "import os; print('| a row |', flush=True); os.abort()"),
        good := script("passes", "print('| the last row |')"),
    ]
    path = tmp_path / "report.md"
    assert not gpu.run_all(parts, 600, "# Title", path)
    rows = [x.split(" | ")[::2] for x in path.read_text().splitlines()[4:9]]
    assert rows == [
        ["| hangs", "ran out of time |"],
        ["| mixed", "failed, with status 1: 1 passed, 1 failed, 0 skipped |"],
        ["| idle", "no test ran, as there is no card or no Triton |"],
        ["| crashes", "failed, with status -6 |"],
        ["| passes", "passed |"],
    ]
    for words in ("`test_b`: AssertionError: the sum is off", "| a row |", "| the last row |"):
        assert words in path.read_text()
    assert gpu.run_all([good], 600, "", path)
    assert not gpu.run_all([parts[2]], 600, "", path)
