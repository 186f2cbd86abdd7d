"""Tensors made from a shape. Random ones match TensorFlow in distribution, not number for number.

Each run draws new numbers, which follow from the op's seeds and the program's `random_seed`.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from opcompiler.ir.dtypes import DType, is_floating
from opcompiler.lowering.core.checks import (
    at_least,
    from_front,
    is_symbolic,
    require,
    require_rank,
    require_same_dtype,
    require_shape,
)
from opcompiler.lowering.core.context import check, static_value, types_only
from opcompiler.lowering.core.registry import Array, Float, Index, Number
from opcompiler.lowering.ops.dialects import TF
from opcompiler.lowering.ops.tf.conventions import FLOAT32, INT64, count_from, sizes_from


def _require_scalars(**inputs: Array) -> None:
    require_same_dtype(*inputs.values())
    for name, x in inputs.items():
        require_rank(x, 0, name)


@TF.op("Fill")
def fill(dims: Index, value: Array) -> Array:
    """A tensor of one value."""
    require_rank(value, 0, "value")
    return jnp.broadcast_to(value, sizes_from(dims, "dims"))


@TF.op("ZerosLike")
def zeros_like(x: Array) -> Array:
    """Zeros of the shape and dtype of x."""
    return jnp.zeros(x.shape, x.dtype)


@TF.op("OnesLike")
def ones_like(x: Array) -> Array:
    """Ones of the shape and dtype of x."""
    return jnp.ones(x.shape, x.dtype)


@TF.op("Range")
def arange(start: Number, limit: Number, delta: Number) -> Array:
    """From `start` up to but without `limit`, in steps of `delta`."""
    _require_scalars(start=start, limit=limit, delta=delta)
    values: list[Any] = [static_value(x)[()] for x in (start, limit, delta)]
    first, last, step = values
    if types_only():
        return jnp.zeros(last, start.dtype)
    require(step != 0, "delta is 0")
    if is_floating(start.dtype):
        count = math.ceil(abs((last - first) / step))
    else:
        first, last, step = (n if is_symbolic(n) else int(n) for n in (first, last, step))
        count = -((first - last) // step)
    leads_there = at_least(last, first) if step > 0 else at_least(first, last)
    require(leads_there, f"steps of {step} do not lead from {first} to {last}")
    return jax.lax.stop_gradient(start + jnp.arange(count, dtype=start.dtype) * delta)


@TF.op("LinSpace")
def linspace(start: Float, stop: Float, num: Index) -> Array:
    """`num` evenly spaced values from `start` to `stop`."""
    _require_scalars(start=start, stop=stop)
    count = count_from(num, "num")
    require(at_least(count, 1), "num is 0, expected at least 1")
    return jax.lax.stop_gradient(jnp.linspace(start, stop, count, dtype=start.dtype))


@TF.op("OneHot")
def one_hot(
    indices: Number, depth: Index, on_value: Array, off_value: Array, *, axis: int = -1
) -> Array:
    """A new axis of size `depth`, which is on at each index. One out of range is all off."""
    _require_scalars(on_value=on_value, off_value=off_value)
    hits = indices[..., None] == jnp.arange(count_from(depth, "depth"), dtype=jnp.int64)
    values = jax.lax.stop_gradient(jnp.where(hits, on_value, off_value))
    return jnp.moveaxis(values, -1, from_front(axis, values.ndim))


def _key(rng: Array, *seeds: int) -> Array:
    for seed in filter(None, seeds):
        rng = jax.random.fold_in(rng, np.uint32(seed % 2**32))
    return rng


@TF.op("RandomUniform")
def uniform(shape: Index, *, rng: Array, dtype: DType, seed: int = 0, seed2: int = 0) -> Array:
    """Numbers spread evenly over [0, 1)."""
    return jax.random.uniform(_key(rng, seed, seed2), sizes_from(shape, "shape"), dtype)


@TF.op("RandomUniformInt", ignores=["Tout"])
def uniform_integers(
    shape: Index, minval: Index, maxval: Index, *, rng: Array, seed: int = 0, seed2: int = 0
) -> Array:
    """Integers spread evenly over [minval, maxval)."""
    _require_scalars(minval=minval, maxval=maxval)
    check(minval < maxval, "maxval is {}, expected more than minval", maxval)
    sizes = sizes_from(shape, "shape")
    return jax.random.randint(_key(rng, seed, seed2), sizes, minval, maxval, minval.dtype)


@TF.op("RandomStandardNormal")
def normal(shape: Index, *, rng: Array, dtype: DType, seed: int = 0, seed2: int = 0) -> Array:
    """Normally distributed numbers, of mean 0 and deviation 1."""
    return jax.random.normal(_key(rng, seed, seed2), sizes_from(shape, "shape"), dtype)


@TF.op("TruncatedNormal")
def truncated(shape: Index, *, rng: Array, dtype: DType, seed: int = 0, seed2: int = 0) -> Array:
    """Standard normal numbers within (-2, 2)."""
    sizes = sizes_from(shape, "shape")
    return jax.random.truncated_normal(_key(rng, seed, seed2), -2, 2, sizes, dtype)


@TF.op("RandomShuffle")
def shuffle(x: Array, *, rng: Array, seed: int = 0, seed2: int = 0) -> Array:
    """The rows of x in a random order."""
    return jax.random.permutation(_key(rng, seed, seed2), x) if x.ndim else x


@TF.op("Multinomial")
def multinomial(
    logits: Float,
    num_samples: Index,
    *,
    rng: Array,
    output_dtype: DType = INT64,
    seed: int = 0,
    seed2: int = 0,
) -> Array:
    """For each row of logits, `num_samples` classes drawn by its softmax."""
    require_rank(logits, 2, "logits")
    sizes = count_from(num_samples, "num_samples"), logits.shape[0]
    return jax.random.categorical(_key(rng, seed, seed2), logits, 1, sizes).T.astype(output_dtype)


@TF.op("StatelessRandomGetKeyCounter", outputs=["key", "counter"], ignores=["Tseed"])
def key_and_counter(seed: Index) -> tuple[Array, Array]:
    """What the stateless ops draw from. They are int64 here, and uint64 in TensorFlow."""
    require_shape(seed, [2], "seed")
    return jnp.zeros(1, jnp.int64), seed.astype(jnp.int64)


def _key_from(key: Array, counter: Array) -> Array:
    require_shape(key, [1], "key")
    require_shape(counter, [2], "counter")
    words = jax.lax.bitcast_convert_type(jnp.append(key, counter).astype(jnp.int64), jnp.uint32)
    return functools.reduce(jax.random.fold_in, words.ravel(), jax.random.key(0))


@TF.op("StatelessRandomUniformV2")
def seeded_uniform(
    shape: Index, key: Index, counter: Index, alg: Index, *, dtype: DType = FLOAT32
) -> Array:
    """`tf.RandomUniform`, whose numbers follow from the key and the counter alone."""
    return uniform(shape, rng=_key_from(key, counter), dtype=dtype)


@TF.op("StatelessRandomNormalV2")
def seeded_normal(
    shape: Index, key: Index, counter: Index, alg: Index, *, dtype: DType = FLOAT32
) -> Array:
    """`tf.RandomStandardNormal`, whose numbers follow from the key and the counter alone."""
    return normal(shape, rng=_key_from(key, counter), dtype=dtype)
