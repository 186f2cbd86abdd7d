"""Seeded random programs of elementwise maths, broadcasts, row reductions and picks by label."""

import random

import jax
import jax.numpy as jnp
import numpy as np

import opcompiler as oc

SHAPES = [
    (5, 7),
    (1, 33),
    (9, 9),
    (70, 3),
    (2, 3, 20),
    (3, 300),
    (2, 8200),
    (4, 2, 3, 5),
    (3, 1, 6),
]
UNARY = [
    jnp.tanh,
    jnp.sin,
    jnp.abs,
    jnp.negative,
    jax.nn.relu,
    jax.nn.sigmoid,
    jax.nn.softplus,
    jax.nn.gelu,
    jax.scipy.special.erf,
    lambda x: jnp.exp(-(x**2)),
    lambda x: jnp.expm1(jnp.clip(x, -1, 1)),
    lambda x: jnp.log(1 + x * x),
    lambda x: jax.lax.rsqrt(x * x + 1),
    lambda x: jnp.sqrt(x * x + 1) ** 0.7,
    lambda x: (x * x + 1) ** -2,
]
BINARY = [
    jnp.add,
    jnp.subtract,
    jnp.multiply,
    lambda a, b: jnp.maximum(a, b + 0.01),
    lambda a, b: a / (b * b + 1),
    lambda a, b: jnp.where((a > 0.1) & ~(b > 0.3), a, 0.5 * b),
]
ALONG_ROWS = [
    lambda x, label: x.mean(-1, keepdims=True),
    lambda x, label: x.max(-1, keepdims=True),
    lambda x, label: x.min(-1)[..., None],
    lambda x, label: x.var(-1, keepdims=True),
    lambda x, label: jax.nn.logsumexp(x, -1, keepdims=True),
    lambda x, label: jax.nn.softmax(x),
    lambda x, label: jnp.take_along_axis(x, label[..., None], -1),
    lambda x, label: x * jax.nn.one_hot(label, x.shape[-1], dtype=x.dtype),
    lambda x, label: jnp.where((x > 1).any(-1, keepdims=True), x, -x),
    lambda x, label: x.mean((-2, -1), keepdims=True),
    # What follows is no row's own work, so it splits the region.
    lambda x, label: x - x.mean(),
    lambda x, label: x - x.mean(0),
    lambda x, label: x[::-1],
    lambda x, label: jnp.sin(x.reshape(-1, x.shape[-1])).reshape(x.shape),
]


def build(seed, shape=None, dtype="float32"):
    """Appends a program as a user's op, with its gradients. Returns the fetches and a feed."""
    choose, numbers = random.Random(seed), np.random.default_rng(seed)
    shape = shape or SHAPES[seed % len(SHAPES)]
    masked = tuple(size if choose.random() < 0.5 else 1 for size in shape)
    shapes = [shape, shape, shape[-1:], (*shape[:-1], 1), masked, ()]
    feed = {f"x{i}": numbers.normal(size=s).astype(dtype) for i, s in enumerate(shapes)}
    feed["label"] = numbers.integers(shape[-1], size=shape[:-1])

    def function(xs: list[jax.Array], label):
        choose, pool = random.Random(seed), list(xs)
        x = xs[0]
        for _ in range(5):
            other = choose.choice(UNARY)(choose.choice(pool))
            x = choose.choice(BINARY)(x, other)
            pool.append(choose.choice(ALONG_ROWS)(x, label))
            x = choose.choice(BINARY)(x, pool[-1]) + 0.125 * x
        return x, (pool[-1] ** 2 + 1).mean()

    slots = {"inputs": ["X", "Label"], "outputs": ["Out", "Mean"]}
    oc.register_op("row_program", **slots, replace=True)(function)
    block = oc.default_main_program().global_block()
    *xs, label = (
        block.create_var(name, x.shape, x.dtype, is_data=True) for name, x in feed.items()
    )
    outputs = {"Out": block.create_var(), "Mean": block.create_var()}
    block.append_op("row_program", {"X": xs, "Label": label}, outputs)
    loss = oc.layers.mean(outputs["Out"] * xs[1]) + outputs["Mean"]
    return [*outputs.values(), *oc.gradients(loss, xs)], feed
