"""Counts the planted bugs that each checker finds in the tests' collection of losses.

    python benchmarks/checkers.py [LOSS ...]    # The row for PyTorch needs torch beside JAX.

A bug counts only if the checker passes the correct version of its loss.
"""

import functools
import importlib.util
import sys
import time
from pathlib import Path

import jax
import jax.test_util
import numpy as np
from tables import print_table

from opcompiler.testing import check_grad, check_loss
from opcompiler.testing.guesses import likely_learners

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from loss_collection import LOSSES


def ours(function, loss, with_reference):
    check_grad(function, loss.feed)
    reference = loss.reference if with_reference else None
    check_loss(function, loss.feed, strict=True, reference=reference, **loss.roles)


def of_learners(function, loss, dtype):
    """The loss as a function of what learns, and those arguments."""
    floats = {name: x.astype(dtype) for name, x in loss.feed.items() if x.dtype.kind == "f"}
    names = likely_learners(
        {k: x for k, x in floats.items() if k not in loss.roles.get("weights", ())}
    )

    def positional(*xs):
        return function(**loss.feed | floats | dict(zip(names, xs, strict=True)))

    return jax.jit(positional), [floats[name] for name in names]


def by_jax(function, loss, dtype):
    with jax.enable_x64(dtype == "float64"):
        jax.test_util.check_grads(*of_learners(function, loss, dtype), order=1, modes=["rev"])


def by_torch(function, loss):
    """gradcheck sees only values and gradients, so it judges JAX's as it would its own."""
    import torch

    class Wrapped(torch.autograd.Function):
        @staticmethod
        def forward(context, *xs):
            value, context.pull_back = jax.vjp(positional, *(x.detach().numpy().copy() for x in xs))
            context.dtype = value.dtype
            return torch.tensor(np.array(value, np.float64))

        @staticmethod
        def backward(context, grad):
            grads = context.pull_back(grad.numpy().astype(context.dtype))
            return tuple(torch.tensor(np.array(x, np.float64)) for x in grads)

    with jax.enable_x64(True):
        positional, arguments = of_learners(function, loss, "float64")
        tensors = [torch.tensor(x, requires_grad=True) for x in arguments]
        assert torch.autograd.gradcheck(Wrapped.apply, tensors, raise_exception=False)


CHECKERS = {
    "`check_grad` and a strict `check_loss`": functools.partial(ours, with_reference=False),
    "The same, with `reference`": functools.partial(ours, with_reference=True),
    "`jax.test_util.check_grads`, float32": functools.partial(by_jax, dtype="float32"),
    "`jax.test_util.check_grads`, float64": functools.partial(by_jax, dtype="float64"),
    "`torch.autograd.gradcheck`, float64": by_torch,
}


def passes(checker, loss, bug=None):
    try:
        checker(functools.partial(loss.function, bug=bug), loss)
    except AssertionError:
        return False
    return True


def row(name, checker, losses):
    if checker is by_torch and importlib.util.find_spec("torch") is None:
        return [name, "skipped: needs torch", "", ""]
    trusted, seconds = [], []
    for loss in losses:
        jax.clear_caches()
        start = time.perf_counter()
        trusted += [loss] if passes(checker, loss) else []
        seconds.append(time.perf_counter() - start)
    found = sum(not passes(checker, loss, bug) for loss in trusted for bug in loss.bugs)
    return [
        name,
        f"{found} of {sum(len(loss.bugs) for loss in losses)}",
        f"{len(losses) - len(trusted)} of {len(losses)}",
        f"{np.median(seconds):.1f} s, {max(seconds):.1f} s",
    ]


if __name__ == "__main__":
    heading = ["Checker", "Bugs found", "False alarms", "Time for a loss: median, worst"]
    chosen = [loss for loss in LOSSES if loss.name in sys.argv[1:]] or LOSSES
    print_table(heading, (row(*pair, chosen) for pair in CHECKERS.items()))
