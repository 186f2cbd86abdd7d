"""Conformance cases with extreme inputs in place of their mild ones, and their recording.

Only a framework's results are stored, since the inputs follow from the case. This needs only NumPy,
so that the frameworks' Pythons can import it.
"""

import json
import lzma
import multiprocessing
import resource
import zlib

import numpy as np
from case_format import FOLDER, array, tensor

RECORDINGS = ["paddle", "paddle-1.8", "paddle-3.3", "caffe2", "tensorflow"]
VALUES = {
    "zero": [0.0, -0.0],
    "ties": [1, 1, -1, 0, 2, 0.5, -0.5, 3, -3, 6],
    "tiny": [1e-30, -1e-30, 1e-18, -1e-18, 3e-9, -3e-9],
    "large": [17.3, -18.1, 47.7, -70.9, 95.1, -110.3, 803.9, -791.7],
    "huge": [1.1e10, -1.3e10, 2.3e20, -2.9e20, 1.7e37, -1.9e37],
    "infinite": [np.inf, -np.inf],
    "NaN": [np.nan],
}
MOST_ELEMENTS = 400


def op_of(case):
    """The case's op, or if it has several, the first part of its id."""
    return case["ops"][0]["type"] if len(case.get("ops", ())) == 1 else case["id"].split("/")[0]


def variants(case):
    """The case under each name `family/remark`. Most differ from it only in what is fed."""
    yield "plain/", case
    floats = [name for name, x in case["feeds"].items() if x["dtype"].startswith("float")]
    for family, values in VALUES.items() if floats else ():
        yield f"{family}/first", _spiked(case, floats[:1], values, share=0.3)
        yield f"{family}/each", _spiked(case, floats, values, share=0.6)
        yield f"{family}/all", _spiked(case, floats, values, share=1)
    op = case.get("ops", [{}])[-1]
    side = "attrs" if "attrs" in op else "args"
    for name in [name for name, value in op.get(side, {}).items() if isinstance(value, float)]:
        ops = [*case["ops"][:-1], {**op, side: {**op[side], name: 0.0}}]
        yield f"zero/{name}", _spiked({**case, "ops": ops}, floats[:1], VALUES["zero"], share=0.3)
    if floats and "ops" in case:
        yield "integer/", _in_integers(case, floats)
    emptied = _emptied(case)
    if emptied:
        yield "empty/", emptied


def _spiked(case, names, values, share):
    """The case with some of `values` in that share of the elements of some feeds."""
    random = np.random.RandomState(zlib.crc32(f"{case['id']} {share}".encode()))
    feeds = dict(case["feeds"])
    for name in names:
        x = array(feeds[name])
        places = random.permutation(x.size)[: int(np.ceil(share * x.size))]
        with np.errstate(over="ignore"):
            x.flat[places] = np.resize(random.permutation(values), len(places))
        feeds[name] = {**feeds[name], **tensor(x)}
    return {**case, "feeds": feeds}


def _in_integers(case, names):
    """The case with int32 of either sign, but never 0, in place of its floats. No gradient."""
    feeds = dict(case["feeds"])
    for name in names:
        x = (np.nan_to_num(array(feeds[name])).clip(-3, 3) * 3).astype("int32")
        feeds[name] = {**feeds[name], **tensor(np.where(x == 0, np.int32(-2), x))}
    return {**{key: value for key, value in case.items() if key != "grad"}, "feeds": feeds}


def _emptied(case):
    """The case without rows in its first feed, nor in those that have as many. No gradient."""
    rows = next(iter(case["feeds"].values()), {}).get("shape", [])[:1]
    if not rows or any("lengths" in x for x in case["feeds"].values()):
        return None
    feeds = {
        name: tensor(array(x)[:0]) if x["shape"][:1] == rows else x
        for name, x in case["feeds"].items()
    }
    emptied = {**{key: value for key, value in case.items() if key != "grad"}, "feeds": feeds}
    if "graph" in case:  # The first size of each placeholder becomes free.
        declared = 'key: "shape" value { shape { dim { size: '
        emptied["graph"] = case["graph"].replace(f"{declared}{rows[0]} ", f"{declared}-1 ")
    return emptied


def is_small(case):
    tensors = [*case["feeds"].values(), *case.get("expect", {}).values()]
    return not case.get("error") and sum(len(x["data"]) for x in tensors) <= MOST_ELEMENTS


def beyond(usual, results):
    """Of a case's results in another release, those that are not the `usual` ones."""

    def same(a, b):
        if not (a and b) or any(a[side].keys() != b[side].keys() for side in b):
            return a == b
        return all(agree(array(a[side][k]), array(x), 0) for side in b for k, x in b[side].items())

    return {name: sides for name, sides in results.items() if not same(usual.get(name), sides)}


def read(name):
    """For each case's id and variant, its results, or None if the framework has none."""
    return json.loads(lzma.decompress((FOLDER / "extremes" / f"{name}.json.xz").read_bytes()))


def write(name, results):
    path = FOLDER / "extremes" / f"{name}.json.xz"
    path.write_bytes(lzma.compress(json.dumps(results, separators=(",", ":")).encode()))


def results_of(case, record):
    """What a framework gives for each variant. It runs apart, as some crash or hang."""
    results, pending = {}, list(variants(case))
    while pending and results.get("plain/", True):
        ours, theirs = multiprocessing.Pipe()
        process = multiprocessing.Process(target=_send_each, args=(pending, record, theirs))
        process.start()
        theirs.close()
        try:
            while pending and results.get("plain/", True) and ours.poll(20):
                results[pending[0][0]] = ours.recv()
                pending.pop(0)
        except EOFError:
            pass
        process.kill()
        process.join()
        if pending:
            results[pending.pop(0)[0]] = None
    return results


def _send_each(pending, record, connection):
    resource.setrlimit(resource.RLIMIT_DATA, (2**32, 2**32))  # A size may come from the data.
    for _, case in pending:
        try:
            recorded = record(case)
        except Exception:  # It has a value and no gradient.
            recorded = record({key: value for key, value in case.items() if key != "grad"})
        connection.send(_brief(recorded))


def _brief(case):
    """The results of a case, to five digits."""
    sides = {"value": case.get("expect"), "gradient": case.get("grad", {}).get("expect", {})}
    if case.get("error") or any(len(x["data"]) > MOST_ELEMENTS for x in sides["value"].values()):
        return None
    for x in (x for side in sides.values() for x in side.values()):
        x["data"] = [float(f"{v:.5g}") if isinstance(v, float) else v for v in x["data"]]
    return sides


def agree(got, want, atol):
    """Whether two arrays are alike in type, in NaNs and infinities, and to three digits."""
    if (want.dtype, want.shape) == ("float64", (0,)):  # How Paddle 1 fetches any empty tensor.
        return got.size == 0
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return False
    if want.dtype.kind not in "fc":
        return np.array_equal(got, want)
    rtol = 1e-2 if want.dtype == np.float16 else 1e-3
    return np.allclose(got, want, rtol, max(atol, 1e-5), equal_nan=True)
