"""Writes the files that follow from the code. The tests fail if one is out of date.

python tools/generate.py
"""

import ast
import enum
import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import opcompiler as oc
from opcompiler.cli import op_reference

ROOT = Path(__file__).parents[1]
STUB = "opcompiler/fluid/layers/__init__.pyi"
MODULES = """
    layers losses optimizer metrics testing debug initializer unique_name static
    fluid fluid.layers fluid.nets fluid.io fluid.optimizer fluid.clip fluid.metrics fluid.reader
    fluid.profiler paddle
    caffe2 caffe2.core caffe2.layers caffe2.schema caffe2.workspace tf
""".split()  # noqa: SIM905
MADE_BY_US = (oc.Block, oc.Compiled, oc.Model, oc.Operator, oc.Variable, oc.tf.Tensor)
HEADING = """# API reference

`make docs` writes this page from the docstrings. These names keep working in later releases, and
any other may change. A class is listed with the members that the manual uses. [Ops](ops.md) have a
page of their own."""


def contents():
    return {"docs/ops.md": op_reference.page(), "docs/api.md": api_page(), STUB: layers_stub()}


def api_page():
    pages = [x for x in ROOT.glob("docs/*.md") if x.stem not in ("api", "ops", "internals")]
    manual = "\n".join(x.read_text("utf-8") for x in [ROOT / "README.md", *pages])
    used = set(re.findall(r"[.`]([A-Za-z]\w*)(?=[`(\[.\s,)])", manual))
    parts, seen = [HEADING], {}
    for name in ["opcompiler", *(f"opcompiler.{x}" for x in MODULES)]:
        module = importlib.import_module(name)
        entries, aliases = [], []
        for key in sorted(module.__all__, key=lambda key: (key.lower(), key)):
            member = getattr(module, key)
            if inspect.ismodule(member) or not callable(member) or inspect.unwrap(member) in seen:
                aliases.append(f"`{key}`")
            else:
                seen[inspect.unwrap(member)] = name
                entries += [entry(key, member), *members(member, used)]
        parts += [f"## {name}", summary(module), "\n".join(entries)]
        if aliases:
            parts.append(f"Modules, constants, and names from above: {', '.join(aliases)}.")
    return "\n\n".join(filter(None, parts)) + "\n"


def entry(name, member, indent=""):
    return f"{indent}- `{name}{parameters(member)}` {summary(member)}".rstrip()


def members(owner, used):
    if not isinstance(owner, type):
        return
    ours = [x for x in owner.__mro__ if str(x.__module__).startswith("opcompiler")]
    for name in sorted(used.intersection(key for kind in ours for key in vars(kind))):
        member = getattr(owner, name)
        if isinstance(member, property) or inspect.isroutine(member):
            yield entry(name, member, "  ")


def summary(member):
    """The first paragraph of a docstring, with no character that Markdown would take for markup."""
    text = " ".join((inspect.getdoc(member) or "").split("\n\n")[0].split())
    return op_reference.as_markdown(text)


def parameters(member):
    """A signature without its annotations."""
    if isinstance(member, property | enum.EnumType) or member in MADE_BY_US or not is_ours(member):
        return ""
    given = [x for x in inspect.signature(member).parameters.values() if x.name != "self"]
    plain = [x.replace(annotation=x.empty, default=shown(x.default)) for x in given]
    return str(inspect.Signature(plain))


def is_ours(member):
    if not isinstance(member, type):
        return True
    makers = member.__init__, member.__new__
    return any(str(getattr(x, "__module__", "")).startswith("opcompiler") for x in makers)


class Elided:
    def __repr__(self):
        return "..."


def shown(default):
    """A default that is not a literal has no text that is the same in every process."""
    try:
        ast.literal_eval(repr(default))
    except (SyntaxError, ValueError):
        return default if default is inspect.Parameter.empty else Elided()
    return default


def layers_stub():
    """`fluid.layers` gathers its names as it is imported, where editors and mypy cannot follow."""
    layers, imports, definitions = oc.fluid.layers, [], []
    for name in layers.__all__:
        layer = inspect.unwrap(getattr(layers, name))
        exporters = (x for x in layers._MODULES if name in x.__all__)
        homes = (x for x in exporters if inspect.unwrap(getattr(x, name)) is layer)
        if home := next(homes, None):
            imports.append(f"from {home.__name__} import {name}")
            continue
        given = inspect.signature(layer).parameters.values()
        typed = inspect.Signature([x.replace(annotation=Any()) for x in given])
        text = inspect.getdoc(layer).split("\n\n")[0].replace(". ", ".\n\n    ", 1)
        definitions.append(f'def {name}{typed} -> Any:\n    """{text}\n    """\n')
    lines = ["# `make docs` writes this file, for editors and mypy.", "from typing import Any"]
    source = "\n".join([*lines, *imports, f"__all__ = {layers.__all__}", *definitions])
    for command in ["check", "--select", "I,RUF022", "--fix-only"], ["format"]:
        ruff = [sys.executable, "-m", "ruff", *command, "--quiet", "--stdin-filename", STUB]
        source = subprocess.check_output(ruff, input=source, encoding="utf-8", cwd=ROOT)
    return source


class Any:
    def __repr__(self):
        return "Any"


if __name__ == "__main__":
    for path, text in contents().items():
        (ROOT / path).write_text(text, "utf-8")
