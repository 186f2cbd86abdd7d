"""Runs all that needs a GPU in under ten minutes, and writes one report. `make gpu` calls it.

Each part has its share of the time, and takes over what earlier ones have left. A part that fails
or runs out of time stops no other, and the report is rewritten after each.
"""

import argparse
import contextlib
import dataclasses
import os
import signal
import subprocess
import sys
import tempfile
import time
from importlib import metadata
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]
CONFORMANCE = "tests/lowering/ops/test_on_a_card.py"
PACKAGES = (
    "jax",
    "jaxlib",
    "jax-cuda12-plugin",
    "jax-cuda13-plugin",
    "jax-triton",
    "triton",
    "torch",
)
GRACE = 10  # Seconds, for a part to say what it has once it is told to stop.
MOST_LISTED = 40


@dataclasses.dataclass
class Part:
    name: str
    share: float
    command: list[str]
    is_pytest: bool = False


@dataclasses.dataclass
class Result:
    name: str
    seconds: float
    is_good: bool
    verdict: str
    details: str


def parts(tiny: bool, models: Path | None) -> list[Part]:
    workers = ["--rehearse"] if tiny else ["-n", "auto", "--maxprocesses", "16"]
    pytest = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", *workers]
    benchmark = [sys.executable, "benchmarks/gpu.py", "--tune"]
    benchmark += ["--models", str(models.resolve())] if models else []
    benchmark += ["--tiny", "--rounds=1", "--seconds=0"] if tiny else ["--rounds=3", "--limit=120"]
    return [
        Part("GPU tests", 0.2, [*pytest, "tests/lowering", "--ignore", CONFORMANCE], True),
        Part("Conformance cases", 0.25, [*pytest, CONFORMANCE], True),
        Part("Benchmark", 0.55, benchmark),
    ]


def run(part: Part, seconds: float) -> Result:
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        out, errors, junit = (Path(folder, name) for name in ("out", "errors", "junit.xml"))
        command = [*part.command, f"--junitxml={junit}"] if part.is_pytest else part.command
        status = _finish(command, seconds, out, errors)
        printed, complaints = (x.read_text(errors="replace").strip() for x in (out, errors))
        if status is None:
            verdict = "ran out of time"
        else:
            verdict = f"failed, with status {status}" if status else "passed"
        is_good = status == 0
        details = f"{printed}\n\n{_block(complaints)}"
        if junit.exists():
            counts, failures = _tests_in(junit)
            verdict += ": " + ", ".join(f"{count} {name}" for name, count in counts.items())
            if is_good and not counts["passed"]:
                is_good, verdict = False, "no test ran, as there is no card or no Triton"
            details = "\n".join(failures) or ("" if is_good else _block(f"{printed}\n{complaints}"))
    return Result(part.name, time.monotonic() - start, is_good, verdict, details.strip())


def _finish(command: list[str], seconds: float, out: Path, errors: Path) -> int | None:
    """The command's status, or None if it had to be stopped. No process of it is left."""
    with out.open("wb") as stdout, errors.open("wb") as stderr:
        process = subprocess.Popen(
            command,
            cwd=ROOT,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
        )
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(GRACE)
        return None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _tests_in(junit: Path) -> tuple[dict[str, int], list[str]]:
    counts, failures = dict.fromkeys(["passed", "failed", "skipped"], 0), []
    for case in ElementTree.parse(junit).iterfind(".//testcase[@name]"):
        if problems := case.findall("failure") + case.findall("error"):
            counts["failed"] += 1
            message = " ".join(problems[0].get("message", "").split())[:400]
            failures.append(f"- `{case.get('name')}`: {message}")
        else:
            counts["skipped" if case.findall("skipped") else "passed"] += 1
    if len(failures) > MOST_LISTED:
        names = ", ".join(x.split("`")[1] for x in failures[MOST_LISTED:])
        failures[MOST_LISTED:] = [f"- And {names}"]
    return counts, failures


def _block(text: str) -> str:
    lines = text.splitlines()[-300:]
    return "\n".join(["```text", *lines, "```"]) if lines else ""


def machine() -> str:
    card = "No card: nvidia-smi is not here."
    with contextlib.suppress(OSError):
        query = ["--query-gpu=name,driver_version,memory.total", "--format=csv,noheader"]
        card = subprocess.run(["nvidia-smi", *query], capture_output=True, text=True).stdout.strip()
    found = (x for name in PACKAGES for x in metadata.distributions(name=name))
    versions = ", ".join(f"{x.name} {x.version}" for x in found)
    return f"{card}\n\n{os.cpu_count()} CPUs, Python {sys.version.split()[0]}, {versions}"


def report(heading: str, results: list[Result]) -> str:
    lines = [heading, "", "| Part | Seconds | Result |", "| --- | --- | --- |"]
    lines += (f"| {x.name} | {x.seconds:.0f} | {x.verdict} |" for x in results)
    lines += (f"\n## {x.name}\n\n{x.details}" for x in results if x.details)
    return "\n".join(lines) + "\n"


def run_all(parts: list[Part], seconds: float, heading: str, path: Path) -> bool:
    end, results = time.monotonic() + seconds - GRACE, []
    path.write_text(report(heading, results))
    for index, part in enumerate(parts):
        allowed = (end - time.monotonic()) * part.share / sum(x.share for x in parts[index:])
        print(f"{part.name}, for up to {allowed:.0f} s", flush=True)
        results.append(result := run(part, allowed))
        print(f"  {result.verdict}", flush=True)
        path.write_text(report(heading, results))
    return all(x.is_good for x in results)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", type=Path, help="a folder with the three OCR models")
    parser.add_argument("--minutes", type=float, default=9.5)
    parser.add_argument("--output", type=Path, default=Path("gpu-report.md"))
    parser.add_argument("--tiny", action="store_true", help="rehearse on a CPU, at tiny sizes")
    args = parser.parse_args()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Parts would inherit "ignore".
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Many processes share the card.
    os.environ["TRITON_INTERPRET"] = "1" if args.tiny else "0"
    if args.tiny:
        os.environ["JAX_PLATFORMS"] = "cpu"
    if args.models:
        os.environ["OPCOMPILER_MODELS"] = str(args.models.resolve())
    title = "A rehearsal on a CPU, whose times mean nothing" if args.tiny else "On a GPU"
    heading = f"# {title}\n\n{machine()}"
    is_good = run_all(parts(args.tiny, args.models), 60 * args.minutes, heading, args.output)
    print(f"Wrote {args.output}" if is_good else args.output.read_text())
    return not is_good


if __name__ == "__main__":
    sys.exit(main())
