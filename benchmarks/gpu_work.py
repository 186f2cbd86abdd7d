"""The programs that gpu.py times, each with the same work in PyTorch."""

import dataclasses
from collections.abc import Callable

import ml_dtypes
import numpy as np

import opcompiler as oc
from opcompiler import fluid, layers

RANDOM = np.random.default_rng(0)


@dataclasses.dataclass
class Work:
    """`in_torch` takes torch and the feed. It returns the results, or the loss if `wrt` is set."""

    fetches: list
    feed: dict
    in_torch: Callable | None = None
    wrt: tuple[str, ...] = ()
    target: float | None = None  # Against plain jax.jit.
    compile_torch: bool = True
    reads_a_size: bool = False  # Such a program runs in stages, which no jit can enclose.


def normal(*shape, dtype="float32"):
    return RANDOM.standard_normal(shape, np.float32).astype(dtype)


def declare(**feed):
    variables = [oc.data(name, x.shape, x.dtype) for name, x in feed.items()]
    for variable in variables:
        variable.stop_gradient = False
    return feed, *variables


def smoothed_cross_entropy(size):
    rows, classes = size(8192), size(32768)
    logits = normal(rows, classes, dtype=ml_dtypes.bfloat16)
    feed, x, label = declare(x=logits, label=RANDOM.integers(classes, size=rows))
    loss = oc.losses.cross_entropy(x, label, label_smooth=0.1)

    def in_torch(torch, x, label):
        return torch.nn.functional.cross_entropy(x.float(), label, label_smoothing=0.1)

    return Work([loss, *oc.gradients(loss, x)], feed, in_torch, ("x",), 2.5)


def normalised_hinge(size):
    shape = size(16384), size(4096)
    feed, x, y = declare(x=normal(*shape), y=(normal(*shape) > 0).astype("float32"))
    unit = x / layers.sqrt(layers.reduce_sum(x * x, 1, keep_dim=True) + 1e-6)
    loss = oc.losses.hinge_loss(y, unit)

    def in_torch(torch, x, y):
        return torch.relu(1 - (2 * y - 1) * x / (x.square().sum(1, True) + 1e-6).sqrt()).mean()

    return Work([loss, *oc.gradients(loss, x)], feed, in_torch, ("x",), 1)


def layer_norm(size):
    rows, width, half = size(16384), size(4096), ml_dtypes.bfloat16
    matrices = {name: normal(rows, width, dtype=half) for name in ("x", "weights")}
    feed, x, weights, scale, bias = declare(**matrices, scale=normal(width), bias=normal(width))
    y = x.block.emit("layer_norm", {"X": x, "Scale": scale, "Bias": bias})
    loss = layers.reduce_sum(y.astype("float32") * weights.astype("float32"))

    def in_torch(torch, x, weights, scale, bias):
        y = torch.nn.functional.layer_norm(x.float(), [width], scale, bias).to(x.dtype)
        return (y.float() * weights.float()).sum()

    fetches = [loss, *oc.gradients(loss, [x, scale, bias])]
    return Work(fetches, feed, in_torch, ("x", "scale", "bias"), 1)


def histogram(size):
    feed, x = declare(x=normal(size(8192) ** 2))
    counts = layers.histogram(x, 100, -4, 4)
    return Work([counts], feed, lambda torch, x: [torch.histc(x, 100, -4, 4)], (), 50, False)


def correlation(size):
    shape, reach = (size(8, 1), size(256, 2), size(48), size(64)), size(4, 1)
    side = 2 * reach + 1
    cotangent = normal(shape[0], side**2, *shape[2:])
    feed, a, b, weights = declare(a=normal(*shape), b=normal(*shape), weights=cotangent)
    loss = layers.reduce_sum(layers.correlation(a, b, reach, 1, reach, 1, 1) * weights)

    def in_torch(torch, a, b, weights):
        b, (height, width) = torch.nn.functional.pad(b, [reach] * 4), shape[2:]
        shifted = (b[..., i : i + height, j : j + width] for i in range(side) for j in range(side))
        return (torch.stack([(a * x).mean(1) for x in shifted], 1) * weights).sum()

    return Work([loss, *oc.gradients(loss, [a, b])], feed, in_torch, ("a", "b"), 6)


def farthest_point_sampling(size):
    feed, x = declare(x=normal(size(16), size(16384), 3))
    count = size(1024)

    def in_torch(torch, x):
        clouds = torch.arange(len(x), device=x.device)
        picks, nearest = [torch.zeros_like(clouds)], torch.full_like(x[..., 0], torch.inf)
        for _ in range(count - 1):
            nearest = nearest.minimum((x - x[clouds, picks[-1]][:, None]).square().sum(2))
            picks.append(nearest.argmax(1))
        return [torch.stack(picks, 1)]

    return Work([layers.farthest_point_sampling(x, count)], feed, in_torch, (), 4, False)


# These have no hand-written kernel. Their distance from the floor says whether one could win.


def segment_max(size):
    rows, count = size(2048) ** 2, size(65536)
    ids = np.sort(np.resize(np.arange(count), rows))
    feed, x, ids = declare(x=normal(rows, 64), ids=ids)

    def in_torch(torch, x, ids):
        start, index = x.new_zeros(min(rows, count), 64), ids[:, None].expand_as(x)
        return [start.scatter_reduce(0, index, x, "amax", include_self=False)]

    return Work([layers.segment_max(x, ids)], feed, in_torch, reads_a_size=True)


def iou_similarity(size):
    corners = RANDOM.random((2, size(8192), 2, 2), np.float32).cumsum(2).reshape(2, -1, 4)
    feed, x, y = declare(x=corners[0], y=corners[1])

    def in_torch(torch, x, y):
        sides = x[:, None, 2:].minimum(y[:, 2:]) - x[:, None, :2].maximum(y[:, :2])
        overlap = sides.clamp(min=0).prod(2)
        areas = [(boxes[:, 2:] - boxes[:, :2]).prod(1) for boxes in (x, y)]
        return [overlap / (areas[0][:, None] + areas[1] - overlap + 1e-10)]

    return Work([layers.iou_similarity(x, y)], feed, in_torch)


def rank_attention(size):
    rows, width = size(8192), size(128)
    offsets = RANDOM.integers(1, 4, (rows, 7), np.int32)
    offsets[:, 2::2] = RANDOM.integers(rows, size=(rows, 3))
    feed, *given = declare(x=normal(rows, width), offsets=offsets, w=normal(9 * width, width))
    inputs = dict(zip(["X", "RankOffset", "RankParam"], given, strict=True))

    def in_torch(torch, x, offsets, w):
        matrices = w.reshape(3, 3, width, width)[offsets[:, :1] - 1, offsets[:, 1::2] - 1]
        return [torch.einsum("nkf,nkfp->np", x[offsets[:, 2::2]], matrices)]

    return Work([given[0].block.emit("rank_attention", inputs)], feed, in_torch)


def prune_gate_by_capacity(size):
    tokens = size(1024) ** 2
    feed, gates, room = declare(
        gates=RANDOM.integers(64, size=tokens), room=np.full(64, tokens // 80)
    )

    def in_torch(torch, gates, room):
        taken = torch.nn.functional.one_hot(gates, 64).cumsum(0).gather(1, gates[:, None])[:, 0]
        return [torch.where(taken <= room[gates], gates, -1)]

    return Work([layers.prune_gate_by_capacity(gates, room, 64, 1)], feed, in_torch)


# The OCR models are other people's work. These stand in for them, to try the script.


def save_a_stand_in(folder):
    """A pointwise convolution and a softmax, saved by Paddle's rules, with NumPy's results."""
    x, filters = normal(2, 3, 4, 5), normal(4, 3, 1, 1)
    with oc.program_guard(program := oc.Program()), oc.scope_guard(oc.Scope()):
        image = oc.data("x", [None, 3, None, None])
        y = layers.softmax(fluid.layers.conv2d(image, 4, 1, param_attr="w", bias_attr=False))
        oc.global_scope()["w"] = filters
        oc.static.save_inference_model(folder / "inference", [image], [y], None, program=program)
    powers = np.exp(np.einsum("nchw,fc->nfhw", x, filters[:, :, 0, 0]))
    (name,) = oc.load(folder / "inference").fetch_names
    np.savez(
        folder / "case.npz",
        **{"feed/x": x, f"expect/{name}": powers / powers.sum(3, keepdims=True)},
    )


WITH_A_TARGET = [
    smoothed_cross_entropy,
    normalised_hinge,
    layer_norm,
    histogram,
    correlation,
    farthest_point_sampling,
]
OTHERS = [segment_max, iou_similarity, rank_attention, prune_gate_by_capacity]
