"""Replays conformance cases in real Paddle 2.6, 1.8 or 3.3, to check or to record them.

    PYTHON_WITH_PADDLE tests/record/replay.py tests/cases/paddle.jsonl --only scatter
    PYTHON_WITH_PADDLE tests/record/replay.py tests/cases/recorded/layers.jsonl --record

To add a case, append a line with its id, feeds and ops, and record it. A case without "expect" gets
the first output of its last op, and one with "grad": {"expect": {"x": null}} gets that gradient.
"""

import sys

import numpy as np
import paddle
import replaying
from case_format import fed, first_output, tensor

IS_OLD = paddle.__version__.startswith("1.")
fluid = paddle.fluid if IS_OLD else paddle.base
static = fluid if IS_OLD else paddle.static
if not IS_OLD:
    paddle.enable_static()
if paddle.__version__.startswith("3."):  # Ops are appended by their old names, and run as PIR.
    paddle.pir_utils.OldIrGuard().__enter__()


def declare(name, value):
    levels = len(value.get("lengths", ()))
    shape = [-1, *value["shape"][1:]] if levels else value["shape"]
    return static.data(name, shape, value["dtype"], levels)


def ragged(rows, lengths):
    return fluid.create_lod_tensor(rows, lengths, fluid.CPUPlace())


def build(case):
    block = static.default_main_program().global_block()
    wanted = case.get("grad", {}).get("expect", {})
    for name, feed in case["feeds"].items():
        declare(name, feed).stop_gradient = name not in wanted
    for op in case["ops"]:
        for name in (name for names in op["outputs"].values() for name in names):
            if not block.has_var(name):
                block.create_var(name=name)
        inputs, outputs = (
            {slot: [block.var(name) for name in names] for slot, names in op[side].items()}
            for side in ("inputs", "outputs")
        )
        block.append_op(type=op["type"], inputs=inputs, outputs=outputs, attrs=dict(op["attrs"]))
    return block


def run(case, names, cotangent=None):
    """The values of `names`, or with a cotangent the gradients with respect to them."""
    feed = {name: fed(value, ragged) for name, value in case["feeds"].items()}
    main = static.Program()
    with static.program_guard(main), static.scope_guard(static.Scope()):
        block = build(case)
        fetches = [block.var(name) for name in names]
        if cotangent is not None:
            feed["cotangent"] = fed(cotangent, ragged)
            target = block.var(case["grad"]["of"])
            seed = static.data("cotangent", target.shape, cotangent["dtype"])
            seed.desc.set_need_check_feed(False)  # Paddle's inferred shape is not always right.
            fetches = static.gradients([target], fetches, [seed])
        present = [fetch for fetch in fetches if fetch is not None]
        executor = static.Executor(fluid.CPUPlace())
        results = iter(executor.run(main, feed=feed, fetch_list=present, return_numpy=False))
        return {
            name: tensor(np.zeros_like(feed[name]) if fetches[i] is None else next(results))
            for i, name in enumerate(names)
        }


def record(case):
    """The case, with Paddle's results or its refusal."""
    case = {key: value for key, value in case.items() if key != "error"}
    case["source"] = f"paddle {paddle.__version__}"
    try:
        values = run(case, list(case.get("expect") or [first_output(case)]))
    except Exception:
        return dict({k: v for k, v in case.items() if k not in ("expect", "grad")}, error=True)
    case["expect"] = values
    if "grad" in case:
        grad = case["grad"] = {"of": first_output(case), **case["grad"]}
        target = values.get(grad["of"]) or run(case, [grad["of"]])[grad["of"]]
        if "cotangent" not in grad:
            noise = np.random.default_rng(0).uniform(-2, 2, target["shape"]).round(2)
            if target["dtype"].startswith("complex"):
                noise = noise + 1j * np.roll(noise, 1)
            grad["cotangent"] = {**target, **tensor(np.asarray(noise, target["dtype"]))}
        grad["cotangent"] = {**grad["cotangent"], "shape": target["shape"]}  # [] or [1]
        grad["expect"] = run(case, list(grad["expect"]), grad["cotangent"])
    return {"rtol": 1e-4, "atol": 1e-5, **case}


def runnable(case):
    """Paddle cannot run its primitive ops, nor on a CPU those whose cases come from NumPy."""
    source = case.get("source", f"paddle {paddle.__version__}")
    release = source[7] if source[7:8].isdigit() else "2"  # That of the documentation.
    from_this = source.startswith("paddle") and release == paddle.__version__[0]
    return from_this and not case["ops"][0]["type"].endswith("_p")


def is_known(case):
    """Whether this release has the case's ops, slots and attributes. It would ignore the others."""
    if not case.get("source", "paddle").startswith("paddle"):
        return False
    protos = fluid.framework.OpProtoHolder.instance().op_proto_map
    for op in case["ops"]:
        if op["type"] not in protos or op["type"].endswith("_p"):
            return False
        proto = protos[op["type"]]
        known = {x.name for x in [*proto.inputs, *proto.outputs, *proto.attrs]}
        if not (runnable(case) or known >= {*op["inputs"], *op["outputs"], *op["attrs"]}):
            return False
    return True


if __name__ == "__main__":
    sys.exit(replaying.main(__doc__, record, runnable))
