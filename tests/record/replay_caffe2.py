"""Replays conformance cases in real Caffe2 (torch 1.8.1), to check them or record what it gives.

    PYTHON_WITH_CAFFE2 tests/record/replay_caffe2.py tests/cases/caffe2_recorded.jsonl [--record]

To add a case, append a line with its id, feeds and ops, and record it. A case without "expect" gets
the outputs of its last op, and one with "grad": {"expect": {"x": null}} gets that gradient.
"""

import sys

import numpy as np
import replaying
from caffe2.python import core, workspace
from case_format import array, tensor

SOURCE = "caffe2 (torch 1.8.1)"


def build(case):
    workspace.ResetWorkspace()
    for name, value in case["feeds"].items():
        workspace.FeedBlob(name, array(value))
    net = core.Net("case")
    for op in case["ops"]:
        getattr(net, op["type"])(op["inputs"], op["outputs"], **op["args"])
        if "name" in op["args"]:  # Python takes it for the op's own name. AliasWithName needs it.
            net.Proto().op[-1].arg.add(name="name", s=op["args"]["name"].encode())
    return net


def gradients(case, grad):
    net = build(case)
    workspace.FeedBlob("cotangent", array(grad["cotangent"]))
    net.AddExternalInput("cotangent")
    blobs = net.AddGradientOperators({grad["of"]: "cotangent"})
    workspace.RunNetOnce(net)
    for name in grad["expect"]:
        blob, result = blobs.get(name), np.zeros_like(array(case["feeds"][name]))
        if isinstance(blob, core.GradientSlice):
            np.add.at(result, workspace.FetchBlob(blob.indices), workspace.FetchBlob(blob.values))
        elif blob is not None:
            result = workspace.FetchBlob(blob).reshape(result.shape)
        yield name, tensor(result)


def record(case):
    """The case, with Caffe2's results or its refusal."""
    case = {key: value for key, value in case.items() if key != "error"}
    case["source"] = SOURCE
    try:
        workspace.RunNetOnce(build(case))
    except RuntimeError:
        return {**{k: v for k, v in case.items() if k not in ("expect", "grad")}, "error": True}
    names = case.get("expect") or case["ops"][-1]["outputs"]
    case["expect"] = {name: tensor(workspace.FetchBlob(name)) for name in names}
    if "grad" in case:
        grad = case["grad"] = {"of": case["ops"][-1]["outputs"][0], **case["grad"]}
        if "cotangent" not in grad:
            target = workspace.FetchBlob(grad["of"])
            noise = np.random.default_rng(0).uniform(-2, 2, target.shape).round(2)
            grad["cotangent"] = tensor(np.asarray(noise, target.dtype))
        grad["expect"] = dict(gradients(case, grad))
    return {"rtol": 1e-4, "atol": 1e-5, **case}


def runnable(case):
    return all(core.IsOperator(op["type"]) for op in case["ops"])


if __name__ == "__main__":
    sys.exit(replaying.main(__doc__, record, runnable))
