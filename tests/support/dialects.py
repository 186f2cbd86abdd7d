"""The conformance cases of Paddle, Caffe2 and TensorFlow, each as a program."""

import collections
import functools
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest
from case_format import array, cases_of, compare, fed

import opcompiler as oc

FRAMEWORKS = ("paddle", "caffe2", "tensorflow")


class Built(NamedTuple):
    """`expected` has a value for each name to fetch: the outputs, and then the gradients."""

    program: oc.Program
    feed: dict
    expected: dict


def over_every_case(chosen=lambda case: True):
    """Parametrizes a test by the cases of all dialects that have a result."""
    cases = [
        pytest.param(case, id=f"{framework}-{case['id']}")
        for framework in FRAMEWORKS
        for case in cases_of(framework)
        if not case.get("error") and chosen(case)
    ]
    return pytest.mark.parametrize("case", cases)


@functools.cache
def a_case_of_every_op():
    """The shortest case of each op, with a gradient if any has one."""
    cases = [x for name in FRAMEWORKS for x in cases_of(name) if not x.get("error")]
    chosen, covered = [], set()
    for case in sorted(cases, key=lambda case: ("grad" not in case, len(str(case)))):
        if not _types(case) <= covered:
            chosen.append(case)
            covered |= _types(case)
    return _without_spares(chosen)


def _without_spares(cases):
    """Leaves out those whose ops other cases have too, with a gradient if they have one."""

    def needs(case):
        return [(kind, x) for kind in _types(case) for x in {False, "grad" in case}]

    counts, kept = collections.Counter(x for case in cases for x in needs(case)), []
    for case in cases:
        if all(counts[x] > 1 for x in needs(case)):
            counts.subtract(needs(case))
        else:
            kept.append(case)
    return kept


def _types(case):
    if "graph" in case:
        return {f"tf.{name}" for name in re.findall(r'\bop: "(\w+)"', case["graph"])}
    return {("caffe2." if "args" in op else "") + op["type"] for op in case["ops"]}


def run(case, executor=None, free=False):
    """Asserts that the case gives what its framework gave. Returns the program and its results."""
    program, feed, expected = build(case, free)
    results = (executor or oc.Executor()).run(program, feed, list(expected))
    assert_matches(results, expected, case)
    return program, results


def build(case, free=False):
    """With `free`, a Paddle case declares no size."""
    feed = feed_of(case)
    if "graph" in case:
        program = _tensorflow(case)
    elif "args" in case["ops"][0]:
        program = _caffe2(case)
    else:
        program = _paddle(case, feed, free)
    expected = {name: array(value) for name, value in case.get("expect", {}).items()}
    if grad := case.get("grad"):
        var = program.global_block().var
        inputs = [var(name) for name in grad["expect"]]
        for variable in inputs:
            variable.stop_gradient = False
        with oc.program_guard(program):
            cotangent = oc.data("cotangent", feed["cotangent"].shape, feed["cotangent"].dtype)
            if var(grad["of"]).shape == (*cotangent.shape, 1):  # As it is in Paddle 1.
                cotangent = oc.layers.reshape(cotangent, [*cotangent.shape, 1])
            grads = oc.gradients(var(grad["of"]), inputs, cotangent)
        expected |= {g.name: array(t) for g, t in zip(grads, grad["expect"].values(), strict=True)}
    return Built(program, feed, expected)


def feed_of(case):
    tensors = case["feeds"] | ({"cotangent": case["grad"]["cotangent"]} if "grad" in case else {})
    return {name: fed(value, oc.create_lod_tensor) for name, value in tensors.items()}


def assert_matches(results, expected, case):
    for got, (name, want) in zip(results, expected.items(), strict=True):
        compare(name, got, want, case)


def _paddle(case, feed, free):
    program = oc.Program()
    block = program.global_block()
    with oc.program_guard(program):
        for name in case["feeds"]:
            oc.data(name, [None] * feed[name].ndim if free else feed[name].shape, feed[name].dtype)
    for op in case["ops"]:
        for names in op["outputs"].values():
            for name in names:
                block.create_var(name)
        block.append_op(**op)
    return program


def _caffe2(case):
    net = oc.caffe2.Net("case")
    for op in case["ops"]:
        getattr(net, op["type"])(op["inputs"], op["outputs"], **op["args"])
    return net.program


def _tensorflow(case):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "graph.pbtxt")).write_text(case["graph"])
        return oc.load(path).program
