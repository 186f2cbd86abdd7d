"""Paddle's side of `cpu.py`. It runs in Paddle's own Python, and speaks lines of JSON."""

import json
import sys

import numpy as np
import paddle
from timing import median_seconds


def huber(rows, single_op):
    main = paddle.static.Program()
    with paddle.static.program_guard(main):
        x, y = (paddle.static.data(name, [rows, 1], "float32") for name in "xy")
        x.stop_gradient = False
        if single_op:
            loss = paddle.nn.functional.smooth_l1_loss(x, y, delta=1.0)  # huber_loss, then mean.
        else:
            error, delta = paddle.abs(y - x), paddle.full([rows, 1], 1.0)
            near = paddle.minimum(error, delta)
            loss = paddle.mean(0.5 * paddle.square(near) + (error - near) * delta)
        return main, [loss, *paddle.static.gradients([loss], [x])]


def prepare(executor, request):
    feed, scope = dict(np.load(request["feed"])), paddle.static.Scope()
    with paddle.static.scope_guard(scope):
        if request["model"]:
            program, _, fetches = paddle.static.load_inference_model(request["model"], executor)
        else:
            program, fetches = huber(len(feed["x"]), request["name"] == "huber_op")
    return lambda: executor.run(program, feed=feed, fetch_list=fetches, scope=scope)


def main():
    paddle.enable_static()
    executor = paddle.static.Executor(paddle.CPUPlace())
    for request in map(json.loads, sys.stdin):
        if "feed" in request:
            run = prepare(executor, request)
            np.savez(request["outputs"], *run())
            reply = paddle.__version__
        else:
            paddle.base.core.set_num_threads(request["threads"])
            reply = median_seconds(run, request["seconds"])
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
