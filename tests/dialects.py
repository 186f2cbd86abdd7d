"""The conformance cases of Paddle, Caffe2 and TensorFlow, each as a program."""

import tempfile
from pathlib import Path
from typing import NamedTuple

from case_format import array, compare, fed

import opcompiler as oc


class Built(NamedTuple):
    """`expected` has a value for each name to fetch: the outputs, and then the gradients."""

    program: oc.Program
    feed: dict
    expected: dict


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
