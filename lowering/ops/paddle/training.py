"""Plain and momentum steps, what all optimizers share, and ops that clip and unscale gradients."""

from collections.abc import Sequence
from typing import Literal

import jax.numpy as jnp

from opcompiler.lowering.core.checks import (
    require,
    require_same_dtype,
    require_shape,
    require_size,
    scalar,
)
from opcompiler.lowering.core.registry import Array, Flag, Float, Index, Version, register_version
from opcompiler.lowering.ops.dialects import PADDLE
from opcompiler.lowering.ops.maths import kinks
from opcompiler.lowering.ops.maths.arithmetic import constant
from opcompiler.lowering.ops.paddle.conventions import on_rows

STEP = ["Param", "Grad", "LearningRate"]


def learning_rate(rate: Array, parameter: Array, **alike: Array) -> Array:
    """The learning rate as a scalar, once the other inputs are known to match the parameter."""
    require_same_dtype(parameter, *alike.values())
    for name, x in alike.items():
        require_shape(x, parameter.shape, name)
    return scalar(rate, "LearningRate").astype(parameter.dtype)


def unless(
    skip: Array | None, before: Sequence[Array], after: Sequence[Array]
) -> tuple[Array, ...]:
    """The state `after` an update, or that `before` it if the flag `skip` is given and set."""
    if skip is None:
        return tuple(after)
    skip = scalar(skip, "the flag that skips the update")
    return tuple(jnp.where(skip, old, new) for old, new in zip(before, after, strict=True))


@PADDLE.op(
    "sgd",
    inputs=STEP,
    outputs=["ParamOut"],
    ignores=["multi_precision"],
    on_rows=on_rows()._replace(is_additive=True),
)
def sgd(parameter: Float, gradient: Float, rate: Float) -> Array:
    """Param - LearningRate * Grad."""
    require_shape(gradient, parameter.shape, "Grad")
    return parameter - (scalar(rate, "LearningRate") * gradient).astype(parameter.dtype)


@PADDLE.op(
    "momentum",
    inputs=[*STEP, "Velocity"],
    outputs=["ParamOut", "VelocityOut"],
    ignores=["multi_precision"],
)
def momentum(
    parameter: Float,
    gradient: Float,
    rate: Float,
    velocity: Float,
    *,
    mu: float,
    use_nesterov: bool = False,
    regularization_method: Literal["", "l2_decay"] = "",
    regularization_coeff: float = 0.0,
    rescale_grad: Literal[1] = 1,
) -> tuple[Array, Array]:
    """Steps along Velocity, which becomes mu * Velocity + Grad."""
    rate = learning_rate(rate, parameter, Grad=gradient, Velocity=velocity)
    kept = constant(mu, parameter.dtype)
    if regularization_method:
        gradient += constant(regularization_coeff, parameter.dtype) * parameter
    velocity = kept * velocity + gradient
    return parameter - rate * (gradient + kept * velocity if use_nesterov else velocity), velocity


@register_version("lars_momentum", "1.8")
@PADDLE.op(
    "lars_momentum",
    inputs=[*STEP, "Velocity"],
    outputs=["ParamOut", "VelocityOut"],
    ignores=["multi_precision"],
)
def lars_momentum(
    parameter: Float,
    gradient: Float,
    rate: Float,
    velocity: Float,
    *,
    mu: float,
    lars_coeff: float = 0.001,
    lars_weight_decay: Sequence[float] = (0.0005,),
    epsilon: float = 0.0,
    rescale_grad: Literal[1] = 1,
    paddle_version: Version = "2.6",
) -> tuple[Array, Array]:
    """Momentum with weight decay. Unless the decay is 0, the rate grows with |Param| / |Grad|.

    Paddle 1.8 scales the rate at a decay of 0 too.
    """
    rate = learning_rate(rate, parameter, Grad=gradient, Velocity=velocity)
    require_size(len(lars_weight_decay), 1, "the number of entries of lars_weight_decay")
    kept, trust, small, decay = (
        constant(x, parameter.dtype) for x in (mu, lars_coeff, epsilon, *lars_weight_decay)
    )
    own, length = jnp.linalg.vector_norm(parameter), jnp.linalg.vector_norm(gradient)
    adapts = ((decay > 0) | (paddle_version == "1.8")) & (own > 0) & (length > 0)
    rate *= jnp.where(adapts, trust * own / (length + decay * own + small), 1)
    velocity = kept * velocity + rate * (gradient + decay * parameter)
    return parameter - velocity, velocity


@PADDLE.op("clip_by_norm", inputs=["X"], outputs=["Out"], on_rows=on_rows())
def clip_by_norm(x: Float, *, max_norm: float) -> Array:
    """X, scaled down if need be to an L2 norm of `max_norm`."""
    require(max_norm > 0, f"max_norm is {max_norm}, expected more than 0")
    most = constant(max_norm, x.dtype)
    return x * (most / jnp.maximum(kinks.root((x * x).sum()), most))


@PADDLE.op("check_finite_and_unscale", inputs=["X", "Scale"], outputs=["Out", "FoundInfinite"])
def check_finite_and_unscale(xs: Sequence[Float], scale: Float) -> tuple[list[Array], Array]:
    """Each X divided by Scale. If any is not finite, it sets the flag, and multiplies by 0."""
    found = ~jnp.stack([jnp.isfinite(x).all() for x in xs]).all()
    inverse = jnp.where(found, 0, 1 / scalar(scale, "Scale"))
    return [(x * inverse).astype(x.dtype) for x in xs], found.reshape(1)


@PADDLE.op(
    "update_loss_scaling",
    inputs=["X", "FoundInfinite", "PrevLossScaling", "InGoodSteps", "InBadSteps", "StopUpdate"],
    outputs=["Out", "LossScaling", "OutGoodSteps", "OutBadSteps"],
)
def update_loss_scaling(
    xs: Sequence[Float],
    found: Flag,
    scale: Float,
    good: Index,
    bad: Index,
    stop: Flag | None = None,
    *,
    incr_every_n_steps: int,
    decr_every_n_nan_or_inf: int,
    incr_ratio: float,
    decr_ratio: float,
    stop_update: bool = False,
) -> tuple[list[Array], *tuple[Array, ...]]:
    """Zeroes each X on an overflow, and moves the scale after a streak of good or bad steps.

    The scale never falls below 1, nor grows to infinity.
    """
    found = scalar(found, "FoundInfinite")
    zeroed = [jnp.where(found, 0, x) for x in xs]
    if stop_update and stop is None:
        return zeroed, scale, good, bad
    before = scale, good, bad
    good, bad = jnp.where(found, 0, good + 1), jnp.where(found, bad + 1, 0)
    grows, shrinks = ~found & (good == incr_every_n_steps), found & (bad == decr_every_n_nan_or_inf)
    larger = scale * constant(incr_ratio, scale.dtype)
    smaller = jnp.maximum(scale * constant(decr_ratio, scale.dtype), 1)
    moved = jnp.where(shrinks, smaller, jnp.where(grows & jnp.isfinite(larger), larger, scale))
    after = moved.reshape(scale.shape), jnp.where(grows, 0, good), jnp.where(shrinks, 0, bad)
    return zeroed, *unless(stop, before, after)
