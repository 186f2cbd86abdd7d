"""On extreme inputs, every op gives its framework's results, or the manual lists the difference."""

import os
import re
from pathlib import Path

import extremes
import numpy as np
import pytest
from case_format import FOLDER, array, cases_of
from dialects import build, feed_of

import opcompiler as oc

RECORDED = Path(os.environ.get("OPCOMPILER_EXTREMES", FOLDER / "extremes"))
DOCS = Path(__file__).parents[1] / "docs"


def listed(framework):
    """Each op, family of inputs and side that the manual's table of extreme values names."""
    section = (DOCS / f"{framework}.md").read_text().partition("\n## Extreme values\n")[2]
    rows = re.findall(r"^\| (`.*?) \| (.*?) \| (Value|Gradient) \|", section, re.MULTILINE)
    return {
        (op, family, side)
        for ops, families, first in rows
        for op in re.findall(r"`(.*?)`", ops)
        for family in families.split(", ")
        for side in {first.lower(), "gradient"}
    }


def recorded(framework):
    path = RECORDED / f"{framework}.json.xz"
    results, known = extremes.read(path) if path.exists() else {}, listed(framework)
    return [
        pytest.param(case, results[case["id"]], known, id=f"{framework}-{case['id']}")
        for case in cases_of(framework)
        if case["id"] in results
    ]


def differences(case, results):
    """The family, the side and a description of each result that is not the framework's."""
    executor, programs = oc.Executor(), {}
    for name, variant in extremes.variants(case):
        if not (sides := results.get(name)):
            continue
        family, structure = name.split("/")[0], repr({**variant, "feeds": None})
        try:
            if structure not in programs or family == "empty":
                programs[structure] = build(variant)
            program, _, fetches = programs[structure]
            values = executor.run(program, feed_of(variant), list(fetches))
        except oc.Error as error:
            yield family, "value", f"{name}: {error}"
            continue
        wanted = [(side, key, x) for side in sides for key, x in sides[side].items()]
        for got, (side, key, want) in zip(values, wanted, strict=False):
            if not extremes.agree(np.asarray(got), array(want), case["atol"]):
                yield family, side, describe(f"{name}: {side} of {key}", got, want, variant)


def describe(what, got, want, case):
    got, want = np.asarray(got), array(want)
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"{what} is {got.dtype}{got.shape}, expected {want.dtype}{want.shape}"
    at = np.flatnonzero(~np.isclose(got, want, 1e-3, 1e-5, equal_nan=True))[:4]
    feeds = {k: array(x) for k, x in case["feeds"].items()}
    fed = [f"{k} {x.flat[at]}" for k, x in feeds.items() if x.shape == got.shape]
    return f"{what} at {at} is {got.flat[at]}, expected {want.flat[at]}; " + ", ".join(fed)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("case", "results", "known"),
    [x for framework in ("paddle", "caffe2", "tensorflow") for x in recorded(framework)],
)
def test_a_difference_is_listed(case, results, known):
    op = extremes.op_of(case)
    found = [text for *kind, text in differences(case, results) if (op, *kind) not in known]
    if found:
        pytest.fail("\n".join(found), pytrace=False)
