"""The format of the conformance cases. Needs only NumPy, so that Paddle's Python can import it."""

import json
import math

import numpy as np


def read_cases(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def array(tensor):
    """JSON has no NaN or infinity, so those are written as text."""
    data = [float(x) if isinstance(x, str) else x for x in tensor["data"]]
    return np.array(data, tensor["dtype"]).reshape(tensor["shape"])


def tensor(array):
    data = [float(str(x)) if array.dtype.kind == "f" else x.item() for x in array.ravel()]
    data = [x if math.isfinite(x) else str(x) for x in data]
    return {"dtype": array.dtype.name, "shape": list(array.shape), "data": data}


def first_output(case):
    return next(iter(case["ops"][-1]["outputs"].values()))[0]


def compare(name, got, want, case):
    got = np.asarray(got)
    assert (got.dtype, got.shape) == (want.dtype, want.shape), f"{name}: {got.dtype}{got.shape}"
    if want.dtype.kind == "f":
        np.testing.assert_allclose(got, want, case["rtol"], case["atol"], err_msg=name)
    else:
        np.testing.assert_array_equal(got, want, err_msg=name)
