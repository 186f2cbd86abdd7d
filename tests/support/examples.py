"""Runs the Python and the commands on a page of the manual."""

import re
import shlex
import subprocess
import sys

import typer.testing

from opcompiler import cli


def run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPCOMPILER_CACHE", str(tmp_path / "cache"))
    text, names = page.read_text("utf-8"), {}
    for source in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        if script := re.match(r"# (\w+\.py)\n", source):
            (tmp_path / script[1]).write_text(source)
        else:
            exec(compile(source, page.name, "exec"), names)
    for line in re.findall(r"^opcompiler (.*)", text, re.MULTILINE):
        if line.startswith("python "):  # It changes the process that it runs in.
            subprocess.run([sys.executable, "-m", "opcompiler", *shlex.split(line)], check=True)
            continue
        result = typer.testing.CliRunner().invoke(cli.app, shlex.split(line))
        has_a_diff = line.startswith("diff ") and result.stdout.startswith("--- ")
        assert result.exit_code == has_a_diff, (line, result.exception)
