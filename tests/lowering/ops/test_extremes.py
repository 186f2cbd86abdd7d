"""On extreme inputs, every op gives its framework's results, or the manual lists the difference."""

import re

import extremes
import numpy as np
import paths
import pytest
from case_format import array, cases_of
from dialects import build, feed_of

import opcompiler as oc
from opcompiler.building import versions
from opcompiler.lowering.core.registry import registered

DOCS = paths.ROOT / "docs"
TITLES = {
    "paddle": ["Paddle"],
    "paddle-1.8": ["Paddle", "Paddle 1.8"],
    "paddle-3.3": ["Paddle", "Paddle 3.3"],
    "caffe2": ["Caffe2"],
    "tensorflow": ["TensorFlow"],
}


def listed(title):
    """Each op, family of inputs and side that a table of the manual names."""
    section = (DOCS / "extremes.md").read_text().split(f"\n## {title}\n")[1].split("\n## ")[0]
    rows = re.findall(r"^\| (`.*?) \| (.*?) \| (Value|Gradient) \|", section, re.MULTILINE)
    return {
        (op, family, side)
        for ops, families, first in rows
        for op in re.findall(r"`(.*?)`", ops)
        for family in families.split(", ")
        for side in {first.lower(), "gradient"}
    }


def recorded(name):
    """For another release of Paddle, the cases in which its results or our definitions differ."""
    framework, _, release = name.partition("-")
    usual, own = extremes.read(framework), extremes.read(name)
    known = set().union(*map(listed, TITLES[name]))
    for case in cases_of(framework):
        if (key := case["id"]) not in own:
            continue
        defined = (release in registered()[op["type"]].versions for op in case.get("ops", ()))
        if any(own[key].values()) or (release and any(defined)):
            results = usual.get(key, {}) | own[key] if own[key].get("plain/", True) else {}
            if results:
                yield pytest.param(case, release, results, known, id=f"{name}-{key}")


def has_a_gradient(case, sides):
    """Not if the variant's result has another size than the cotangent, as a fed scale may give."""
    if not sides["gradient"]:
        return False
    target = sides["value"].get(case["grad"]["of"], case["grad"]["cotangent"])
    return len(target["data"]) == len(case["grad"]["cotangent"]["data"])


def differences(case, results):
    """The family, the side and a description of each result that is not the framework's."""
    executor, programs = oc.Executor(), {}
    for name, variant in extremes.variants(case):
        if not (sides := results.get(name)):
            continue
        if not has_a_gradient(variant, sides):
            variant = {key: x for key, x in variant.items() if key != "grad"}
        family, structure = name.split("/")[0], repr({**variant, "feeds": None})
        try:
            if structure not in programs or family in ("integer", "empty"):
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


@pytest.mark.sampled
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("case", "release", "results", "known"),
    [x for name in extremes.RECORDINGS for x in recorded(name)],
)
def test_a_difference_is_listed(case, release, results, known):
    op = extremes.op_of(case)
    oc.seed(0)
    with versions.building_as(release or versions.USUAL):
        found = [
            text
            for family, side, text in differences(case, results)
            if known.isdisjoint([(op, family, side), (op, "any", side)])
        ]
    if found:
        pytest.fail("\n".join(found), pytrace=False)
