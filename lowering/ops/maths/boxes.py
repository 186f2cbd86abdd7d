"""The boxes of two-stage detectors, as (left, top, right, bottom) on the last axis.

`margin` is 1 if a box includes both of its ends, and else 0.
"""

import math

import jax.numpy as jnp
from jax import Array

from opcompiler.lowering.ops.maths.arithmetic import divide

_MOST_GROWTH = math.log(1000 / 16)


def decoded(anchors: Array, deltas: Array, margin: int) -> tuple[Array, Array]:
    """The two corners of each anchor, moved by a share of its size and grown by a logarithm."""
    size = anchors[..., 2:] - anchors[..., :2] + margin
    centre = anchors[..., :2] + size / 2 + deltas[..., :2] * size
    half = jnp.exp(jnp.minimum(deltas[..., 2:], _MOST_GROWTH)) * size / 2
    return centre - half, centre + half - margin


def pyramid_levels(areas: Array, usual_side: int, usual_level: int) -> Array:
    """The level of a feature pyramid for each area, which rises by one as the sides double."""
    sides = divide(jnp.sqrt(areas), usual_side) + 1e-6
    return jnp.floor(divide(jnp.log(sides), math.log(2)) + usual_level)
