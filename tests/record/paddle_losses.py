"""Records cases/paddle-losses.jsonl in Paddle 2.6.2, with the box losses of PaddleDetection.

PYTHON_WITH_PADDLE tests/record/paddle_losses.py CHECKOUT_OF_PADDLEDETECTION
"""

import importlib
import json
import sys
import types
from pathlib import Path

import numpy as np
import paddle
from case_format import FOLDER, tensor

F = paddle.nn.functional
RANDOM = np.random.RandomState(0)


def detection_losses(checkout):
    """Imports the one module without its packages, which need much else."""
    for name in "ppdet", "ppdet.core.workspace", "ppdet.modeling", "ppdet.modeling.losses":
        module = sys.modules[name] = types.ModuleType(name)
        module.__path__ = [str(Path(checkout, *name.split(".")))]
        module.register = module.serializable = lambda x: x
    return importlib.import_module("ppdet.modeling.losses.iou_loss")


def noise(*shape, dtype="float32"):
    return RANDOM.randn(*shape).round(2).astype(dtype)


def floats(*values):
    return np.array(values, "float32")


def case(name, function, feeds, wanted, **kwargs):
    """A call with the Paddle `function`'s result, and its gradients for the feeds `wanted`."""
    tensors = {k: paddle.to_tensor(x, stop_gradient=k not in wanted) for k, x in feeds.items()}
    loss = function(**tensors, **kwargs)
    cotangent = np.asarray(RANDOM.uniform(0.5, 2, loss.shape).round(2), loss.numpy().dtype)
    grads = paddle.grad(loss, [tensors[k] for k in wanted], paddle.to_tensor(cotangent))
    expect = {k: tensor(grad.numpy()) for k, grad in zip(wanted, grads, strict=True)}
    tolerance = 1e-9 if cotangent.dtype == "float64" else 1e-5
    return {
        "id": name,
        "source": f"paddle {paddle.__version__}",
        "call": {"fn": name.split("/")[0], "tensors": {k: k for k in feeds}, "kwargs": kwargs},
        "feeds": {k: tensor(x) for k, x in feeds.items()},
        "expect": {"loss": tensor(loss.numpy())},
        "grad": {"of": "loss", "cotangent": tensor(cotangent), "expect": expect},
        "rtol": 10 * tolerance,
        "atol": tolerance,
    }


def ctc():
    """Repeats, labels that do not fit, logits of 1e4, and a blank that is not 0."""
    logits = noise(5, 4, 5)
    logits[:, 3] = np.sign(logits[:, 3]) * 1e4
    feeds = {
        "log_probs": logits,
        "labels": np.array([[1, 2, 0], [2, 2, 1], [3, 3, 3], [1, 3, 0]], "int32"),
        "input_lengths": np.array([5, 4, 4, 3]),
        "label_lengths": np.array([3, 3, 3, 2]),
    }
    yield case("ctc_loss/mean", F.ctc_loss, feeds, ["log_probs"], blank=4, norm_by_times=True)


def focal():
    def of(name, logit, label, wanted=("logit",), normalizer=None, **kwargs):
        feeds = {"logit": logit, "label": label.astype(logit.dtype)}
        feeds |= {} if normalizer is None else {"normalizer": normalizer}
        return case(f"sigmoid_focal_loss/{name}", F.sigmoid_focal_loss, feeds, wanted, **kwargs)

    yield of("defaults", noise(3, 4), noise(3, 4) > 0, ["logit", "normalizer"], floats(3))
    soft = RANDOM.rand(3, 2).round(2)
    yield of("soft", noise(3, 2, dtype="float64"), soft, alpha=0.5, gamma=1.5, reduction="mean")
    logit, label = np.tile(floats(-1e4, -3, 0, 3, 1e4), (2, 1)), np.repeat([[0], [1]], 5, 1)
    for gamma in 0.0, 0.5, 2.0:
        yield of(f"extreme-{gamma}", logit, label, gamma=gamma, reduction="none")


def dice():
    shares = F.softmax(paddle.to_tensor(noise(2, 3, 2, 4))).numpy()
    feeds = {"input": shares, "label": RANDOM.randint(4, size=(2, 3, 2, 1))}
    yield case("dice_loss/images", F.dice_loss, feeds, ["input"])
    feeds = {"input": floats([0, 1], [1, 0], [0, 0], [1, 1]), "label": np.ones((4, 1), "int32")}
    yield case("dice_loss/certain", F.dice_loss, feeds, ["input"], epsilon=0.1)


PAIRS = floats(
    [[0, 0, 2, 3], [1, 0.5, 4, 2.5]],  # Overlapping
    [[1, 1, 2, 3], [0, 0, 5, 4]],  # One inside the other
    [[1, 2, 3, 5], [1, 2, 3, 5]],  # Equal
    [[0, 0, 1, 2], [3, 4, 6, 5]],  # Disjoint
    [[0, 0, 1, 2], [1, 0, 3, 2]],  # Touching
    [[3, 1, 1, 2], [0, 0, 4, 3]],  # Inverted in x
    [[1, 3, 2, 1], [0, 0, 4, 3]],  # Inverted in y
    [[1, 1, 1, 2], [0, 0, 4, 3]],  # No width
    [[1, 1, 2, 1], [0, 0, 4, 3]],  # No height
    [[1, 1, 1, 1], [0, 0, 4, 3]],  # A point
    [[0, 0, 4, 3], [0, 0, 0, 0]],  # Padding as the truth
    [[0, 0, 0, 0], [0, 0, 0, 0]],  # Both the same point
)


def boxes(ppdet):
    def iou(pbox, gbox, loss_square=False, **_):
        return ppdet.IouLoss(1.0, loss_square=loss_square)(pbox.split(4, -1), gbox.split(4, -1))

    def weighted(weights, **arguments):
        return (iou(**arguments) * weights).mean()

    def giou(pbox, gbox, **_):
        return ppdet.GIoULoss()(pbox, gbox)

    def each(complete):
        """DIouLoss gives only the mean."""
        loss = ppdet.DIouLoss(use_complete_iou_loss=complete)
        return lambda pbox, gbox, **_: paddle.stack(list(map(loss, pbox, gbox)))[:, None]

    feeds = {"pbox": PAIRS[:, 0], "gbox": PAIRS[:, 1]}
    for name, loss in {"iou": iou, "giou": giou, "diou": each(False), "ciou": each(True)}.items():
        yield case(f"{name}_loss/pairs", loss, feeds, list(feeds), reduction="none")
    low = noise(2, 2, 3, 2, dtype="float64") / 2
    pbox, gbox = np.concatenate([low, low + 1 + RANDOM.rand(*low.shape).round(2)], -1)
    feeds = {"pbox": pbox, "gbox": gbox}
    feeds["weights"] = RANDOM.rand(2, 3, 1).round(2)
    options = {"loss_square": True, "reduction": "sum_over_batch_size"}
    yield case("iou_loss/squared", weighted, feeds, ["pbox", "weights"], **options)


def written_from_layers():
    """The losses that tests/losses/test_paddle_losses.py writes with `oc.layers`."""

    def info_nce(a, b):
        logits = F.normalize(a) @ F.normalize(b).T / 0.1
        return F.cross_entropy(logits, paddle.arange(len(a)))

    def triplet(a, b, c):
        return F.triplet_margin_loss(a, b, c)

    def arcface(a, b, label):
        angles = (F.normalize(a) @ F.normalize(b).T).acos()
        return F.cross_entropy(8 * (angles + 0.5 * F.one_hot(label[:, 0], len(b))).cos(), label)

    def ssim(a, b):
        ma, mb, aa, bb, ab = (F.avg_pool2d(x, 3, 1) for x in (a, b, a * a, b * b, a * b))
        light = (2 * ma * mb + 1e-4) / (ma * ma + mb * mb + 1e-4)
        return 1 - (light * (2 * (ab - ma * mb) + 9e-4) / (aa - ma**2 + bb - mb**2 + 9e-4)).mean()

    def list_mle(a, b):
        worst_first = a.take_along_axis(b.argsort(1), 1)
        return (worst_first.logcumsumexp(1) - worst_first).sum()

    a, b, c = noise(3, 4, 5)
    images = dict(zip("ab", RANDOM.rand(2, 1, 2, 4, 4).round(2).astype("float32"), strict=True))
    for loss, feeds in [
        (info_nce, {"a": a, "b": b}),
        (triplet, {"a": a, "b": b, "c": c}),
        (arcface, {"a": a, "b": b, "label": np.array([[2], [0], [3], [0]])}),
        (ssim, images),
        (list_mle, {"a": a, "b": b}),
    ]:
        yield case(f"{loss.__name__}/layers", loss, feeds, ["a"])


if __name__ == "__main__":
    cases = *ctc(), *focal(), *dice(), *boxes(detection_losses(sys.argv[1])), *written_from_layers()
    (FOLDER / "paddle-losses.jsonl").write_text("".join(json.dumps(x) + "\n" for x in cases))
