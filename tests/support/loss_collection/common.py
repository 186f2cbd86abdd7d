"""The record of one loss, and helpers for feeds and references."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np


class Loss(NamedTuple):
    """A loss, an ordinary input for it, and the bugs that can be switched on in it."""

    name: str
    function: Callable[..., jax.Array]
    feed: dict[str, np.ndarray]
    roles: dict[str, list[str]]  # Argument names under "logits", "probabilities" or "weights".
    bugs: dict[str, str]  # Each value of `bug=`, with its description.
    reference: Callable[..., np.float64]  # The correct value, in float64 NumPy.


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def uniform(seed, *shape, low=0.1, high=0.9):
    return np.random.default_rng(seed).uniform(low, high, shape).astype(np.float32)


def integers(seed, count, *shape):
    return np.random.default_rng(seed).integers(count, size=shape, dtype=np.int32)


def padding_mask(*lengths):
    return (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.float32)


def in_float64(reference):
    """Give a reference its arguments as NumPy arrays, float64 unless they are integers."""

    def widen(value):
        array = np.asarray(value)
        return array if np.issubdtype(array.dtype, np.integer) else array.astype(np.float64)

    @functools.wraps(reference)
    def widened(*args, **kwargs):
        return reference(*map(widen, args), **{k: widen(v) for k, v in kwargs.items()})

    return widened


def np_softplus(x):
    return np.logaddexp(0.0, x)


def np_log_softmax(x):
    return x - np.logaddexp.reduce(x, axis=-1, keepdims=True)


def np_cross_entropy(logits, labels):
    return -np.take_along_axis(np_log_softmax(logits), labels[..., None], axis=-1)[..., 0]
