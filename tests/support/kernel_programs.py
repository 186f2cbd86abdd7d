"""Small programs that have Triton kernels."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import row_programs
from helpers import apply, noise, variable

import opcompiler as oc
from opcompiler import fluid, layers
from opcompiler.lowering.runtime import inspection

NAN, INF = np.nan, np.inf


def declare(**feed):
    return feed, *(variable(name, [None] * x.ndim, x.dtype) for name, x in feed.items())


def user_op(function, *inputs):
    slots = [f"X{index}" for index in range(len(inputs))]
    oc.register_op("own", inputs=slots, outputs=["Out"], replace=True)(function)
    return apply("own", dict(zip(slots, inputs, strict=True)))


# Each of these appends a program, and returns its fetches and a feed.


def cross_entropy(rows, classes, dtype):
    label = np.arange(rows) * 7919 % classes
    label[-1] = classes - 1
    feed, x, label = declare(x=(3 * noise(rows, classes)).astype(dtype), label=label)
    loss = oc.losses.cross_entropy(x, label, label_smooth=0.1, reduction="sum")
    return [loss, *oc.gradients(loss, x)], feed


def normalised_hinge():
    feed, x, y = declare(x=noise(9, 50), y=(noise(9, 50, seed=1) > 0).astype("f"))
    loss = oc.losses.hinge_loss(y, x / layers.frobenius_norm(x, 1, keepdim=True))
    return [loss, *oc.gradients(loss, x)], feed


def layer_norm(*shape, dtype="float32"):
    size = int(np.prod(shape[1:]))
    x, cotangent = (noise(*shape, seed=seed).astype(dtype) for seed in (0, 1))
    feed, x, cotangent, scale, bias = declare(
        x=x, g=cotangent, s=noise(size), b=noise(size, seed=1)
    )
    y = apply("layer_norm", {"X": x, "Scale": scale, "Bias": bias}, "Y")
    return [y, *oc.gradients(y, [x, scale, bias], cotangent)], feed


PICKS = {
    "by row numbers": lambda x, label: x[jnp.arange(len(x)), label],
    "take_along_axis": lambda x, label: jnp.take_along_axis(x, label[:, None], 1)[:, 0],
    "vmap": lambda x, label: jax.vmap(lambda row, index: row[index])(x, label),
}


def pick(how):
    feed, x, label = declare(x=noise(6, 11), label=np.array([0, 10, -1, 3, 11, -40]))
    y = user_op(lambda x, label: PICKS[how](jax.nn.log_softmax(x), label), x, label)
    return [y, *oc.gradients(y, x)], feed


def extremes(width):
    x = noise(5, width)
    x[1, 0], x[2], x[3, :2] = INF, -INF, 9
    feed, x = declare(x=x)
    y = layers.reduce_max(layers.relu(x) + x, 1) - layers.reduce_min(x, 1)
    return [y, layers.softmax(x), *oc.gradients(y, x)], feed


def every_primitive():
    unary = "abs acos asin atan ceil cos cosh erf erfc exp exp2 expm1 floor log log1p logistic neg"
    unary += " rsqrt sign sin sinh sqrt square tan tanh"

    def function(x, n):
        flags = (x > 0.2) ^ (x <= 0.7) | (n != 2) & ((n >= 1) == (x < 0.5)) | ~jnp.isfinite(x)
        whole = jnp.maximum(-n, 1) * jnp.minimum(abs(n), 3) - jnp.sign(n) + n.sum(1, keepdims=True)
        terms = [getattr(jax.lax, name)(x) for name in unary.split()]
        terms += [x**1.5, 2**x, x**-3, jax.lax.clamp(jnp.float32(0.3), x, x * 0.9), flags, whole]
        terms += [(x > 0.2).all(1, keepdims=True), x.astype("float16"), n.astype(bool)]
        return sum(term.astype("float32") * (1 + i / 8) for i, term in enumerate(terms))

    x = np.linspace(0.1, 0.9, 24, dtype="f").reshape(4, 6)
    feed, x, n = declare(x=x, n=np.arange(-9, 15).reshape(4, 6))
    y = user_op(function, x, n)
    return [y, *oc.gradients(y, x)], feed


def floored_quotients():
    feed, x, y = declare(x=np.arange(1, 61, dtype="f").reshape(6, 10), y=np.float32([41, 3] * 5))
    return [fluid.layers.floor(x * y / y)], feed


def histogram(dtype, bins, low, high):
    x = np.concatenate([noise(5000).round(1), [low, high], [NAN, INF] * (low != high)])
    feed, x = declare(x=x.astype(dtype))
    return [layers.histogram(x, bins, low, high)], feed


def correlation(dtype, *attributes, batch=2):
    a, b = (noise(batch, 35, 9, 10, seed=seed).astype(dtype) for seed in (0, 1))
    feed, a, b = declare(a=a, b=b)
    y = layers.correlation(a, b, *attributes)
    return [y, *oc.gradients(y * y, [a, b])], feed


def farthest_points(size, count, spoiled=False):
    x = (4 * noise(2, size, 3)).round()  # With many ties, and exact distances.
    x[1, size // 2] = NAN if spoiled else 0
    feed, x = declare(x=x)
    return [layers.farthest_point_sampling(x, count)], feed


BF16 = ml_dtypes.bfloat16
ONE_KERNEL = {
    "cross entropy": lambda: cross_entropy(37, 10, "float32"),
    "cross entropy, bfloat16": lambda: cross_entropy(3, 1000, BF16),
    "cross entropy, float16, long rows": lambda: cross_entropy(2, 8193, "float16"),
    "cross entropy, 256k classes": lambda: cross_entropy(2, 256_001, BF16),
    "normalised hinge": normalised_hinge,
    "floored quotients": floored_quotients,
    "layer norm": lambda: layer_norm(37, 4, 25),
    "layer norm, several tiles to a program": lambda: layer_norm(515, 1025),
    **{f"pick, {how}": lambda how=how: pick(how) for how in PICKS},
    "infinities and ties": lambda: extremes(5),
    "infinities and ties, long rows": lambda: extremes(8200),
    "histogram": lambda: histogram("float32", 20, -1, 1),
    "histogram, float16, its own range": lambda: histogram("float16", 128, 0, 0),
    "histogram, bfloat16, one bin": lambda: histogram(BF16, 1, 0, 2),
    "farthest points": lambda: farthest_points(300, 20),
    "farthest points, more picks than points": lambda: farthest_points(5, 7),
    "farthest points, NaN": lambda: farthest_points(40, 4, spoiled=True),
}
SEVERAL_KERNELS = {
    "every primitive": every_primitive,
    "layer norm, long rows": lambda: layer_norm(2, 8200),
    "correlation": lambda: correlation("float32", 3, 1, 3, 1, 1),
    "correlation, patches and strides": lambda: correlation("float32", 2, 3, 4, 2, 2),
    "correlation, float16, wide padding": lambda: correlation("float16", 3, 1, 1, 1, 1),
    **{f"random {seed}": lambda seed=seed: row_programs.build(seed) for seed in range(9)},
}
PROGRAMS = ONE_KERNEL | SEVERAL_KERNELS


def offers_of(fetches, feed):
    compiled = oc.compile(oc.default_main_program(), fetches, tuned=False)
    runner = compiled._runner(feed, compiled._options)
    return [x.part.offer for x in inspection.choices(runner, feed, oc.global_scope()._state)]


def huge_softmax():
    x = jax.ShapeDtypeStruct((2**18 + 1, 2**13), "float16")
    return [layers.softmax(oc.data("x", x.shape, x.dtype))], {"x": x}
