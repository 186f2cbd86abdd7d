"""The format of the conformance cases. Needs only NumPy, so that Paddle's Python can import it."""

import json
import math
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parents[1] / "cases"


def read_cases(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def cases_of(framework):
    patterns = {
        "paddle": ["paddle.jsonl", "recorded/*.jsonl"],
        "caffe2": ["caffe2*.jsonl"],
        "tensorflow": ["tf1*.jsonl", "tf2.jsonl"],
    }
    paths = [path for pattern in patterns[framework] for path in sorted(FOLDER.glob(pattern))]
    return [case for path in paths for case in read_cases(path)]


def array(tensor):
    """JSON has no NaN or infinity, and no complex numbers, so those are written as text."""
    number = complex if tensor["dtype"].startswith("complex") else float
    data = [number(x) if isinstance(x, str) else x for x in tensor["data"]]
    return np.array(data, tensor["dtype"]).reshape(tensor["shape"])


def tensor(value):
    array, lengths = np.array(value), lengths_of(value)
    data = [float(str(x)) if array.dtype.kind == "f" else x.item() for x in array.ravel()]
    data = [x if not isinstance(x, complex) and math.isfinite(x) else str(x) for x in data]
    ragged = {"lengths": lengths} if lengths else {}
    return {"dtype": array.dtype.name, "shape": list(array.shape), **ragged, "data": data}


def lengths_of(value):
    return getattr(value, "recursive_sequence_lengths", list)()


def fed(tensor, create_lod_tensor):
    """An array, or a ragged batch if the tensor has the `lengths` of sequences."""
    lengths = tensor.get("lengths")
    return create_lod_tensor(array(tensor), lengths) if lengths else array(tensor)


def first_output(case):
    return next(iter(case["ops"][-1]["outputs"].values()))[0]


def compare(name, got, want, case):
    got = np.asarray(got)
    assert (got.dtype, got.shape) == (want.dtype, want.shape), f"{name}: {got.dtype}{got.shape}"
    if want.dtype.kind in "fc":
        np.testing.assert_allclose(got, want, case["rtol"], case["atol"], err_msg=name)
    else:
        np.testing.assert_array_equal(got, want, err_msg=name)
