"""Ops that update parameters, and that clip and unscale gradients."""

from collections.abc import Sequence
from typing import Any, Literal

import jax.numpy as jnp

from opcompiler.lowering.checks import require, require_same_dtype, require_shape, scalar
from opcompiler.lowering.maths import kinks
from opcompiler.lowering.maths.arithmetic import constant
from opcompiler.lowering.registry import Array, Flag, Float, Index, register_op

_STEP = ["Param", "Grad", "LearningRate"]
_ADAM: dict[str, Any] = {
    "inputs": [*_STEP, "Moment1", "Moment2", "Beta1Pow", "Beta2Pow"],
    "outputs": ["ParamOut", "Moment1Out", "Moment2Out", "Beta1PowOut", "Beta2PowOut"],
    # Without a MasterParam or a sparse gradient, which no op here takes, these do nothing.
    "ignores": ["multi_precision", "lazy_mode", "min_row_size_to_use_multithread"],
}


def _rate(rate: Array, parameter: Array, **alike: Array) -> Array:
    """The learning rate as a scalar, once the other inputs are known to match the parameter."""
    require_same_dtype(parameter, *alike.values())
    for name, x in alike.items():
        require_shape(x, parameter.shape, name)
    return scalar(rate, "LearningRate").astype(parameter.dtype)


@register_op("sgd", inputs=_STEP, outputs=["ParamOut"], ignores=["multi_precision"])
def sgd(parameter: Float, gradient: Float, rate: Float) -> Array:
    """Param - LearningRate * Grad."""
    require_shape(gradient, parameter.shape, "Grad")
    return parameter - (scalar(rate, "LearningRate") * gradient).astype(parameter.dtype)


@register_op(
    "momentum",
    inputs=[*_STEP, "Velocity"],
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
    rate = _rate(rate, parameter, Grad=gradient, Velocity=velocity)
    kept = constant(mu, parameter.dtype)
    if regularization_method:
        gradient += constant(regularization_coeff, parameter.dtype) * parameter
    velocity = kept * velocity + gradient
    return parameter - rate * (gradient + kept * velocity if use_nesterov else velocity), velocity


@register_op(
    "adagrad",
    inputs=[*_STEP, "Moment"],
    outputs=["ParamOut", "MomentOut"],
    ignores=["multi_precision"],
)
def adagrad(
    parameter: Float, gradient: Float, rate: Float, moment: Float, *, epsilon: float = 1e-6
) -> tuple[Array, Array]:
    """Steps along Grad / (sqrt(Moment) + epsilon), where Moment sums the squared gradients."""
    rate = _rate(rate, parameter, Grad=gradient, Moment=moment)
    moment += gradient * gradient
    spread = jnp.sqrt(moment) + constant(epsilon, parameter.dtype)
    return parameter - rate * gradient / spread, moment


@register_op(
    "rmsprop",
    inputs=[*_STEP, "Moment", "MeanSquare", "MeanGrad"],
    outputs=["ParamOut", "MomentOut", "MeanSquareOut", "MeanGradOut"],
    ignores=["multi_precision"],
)
def rmsprop(
    parameter: Float,
    gradient: Float,
    rate: Float,
    moment: Float,
    square: Float,
    mean: Float | None = None,
    *,
    epsilon: float = 1e-10,
    decay: float = 0.9,
    momentum: float = 0.0,
    centered: bool = False,
) -> tuple[Array, ...]:
    """Momentum on Grad / sqrt(MeanSquare + epsilon). `centered` takes MeanGrad squared off that."""
    require(mean is not None or not centered, "input MeanGrad is required with centered")
    mean = jnp.zeros_like(parameter) if mean is None else mean
    rate = _rate(rate, parameter, Grad=gradient, Moment=moment, MeanSquare=square, MeanGrad=mean)
    kept, inertia, small = (constant(x, parameter.dtype) for x in (decay, momentum, epsilon))
    variance = square = kept * square + (1 - kept) * gradient * gradient
    if centered:
        mean = kept * mean + (1 - kept) * gradient
        variance = square - mean * mean
    moment = inertia * moment + rate * gradient / jnp.sqrt(variance + small)
    return parameter - moment, moment, square, mean


@register_op("adam", **_ADAM)
def adam(
    parameter: Float,
    gradient: Float,
    rate: Float,
    first: Float,
    second: Float,
    power1: Float,
    power2: Float,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    use_global_beta_pow: Literal[False] = False,
) -> tuple[Array, ...]:
    """Adam's step. Beta1Pow and Beta2Pow arrive holding beta ** t, where t starts at 1."""
    rate = _rate(rate, parameter, Grad=gradient, Moment1=first, Moment2=second)
    require_same_dtype(parameter, power1, power2)
    kept1, kept2, small = (constant(x, parameter.dtype) for x in (beta1, beta2, epsilon))
    first = kept1 * first + (1 - kept1) * gradient
    second = kept2 * second + (1 - kept2) * gradient * gradient
    bias1, bias2 = 1 - scalar(power1, "Beta1Pow"), jnp.sqrt(1 - scalar(power2, "Beta2Pow"))
    step = rate * bias2 / bias1 * (first / (jnp.sqrt(second) + small * bias2))
    return parameter - step, first, second, power1 * kept1, power2 * kept2


@register_op("adamw", **_ADAM)
def adamw(
    parameter: Float,
    gradient: Float,
    rate: Float,
    first: Float,
    second: Float,
    power1: Float,
    power2: Float,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    with_decay: bool = False,
    coeff: float = 0.01,
    lr_ratio: Literal[1] = 1,
    use_global_beta_pow: Literal[False] = False,
) -> tuple[Array, ...]:
    """`adam`, after taking LearningRate * coeff * Param from Param if `with_decay` is set."""
    if with_decay:
        parameter -= _rate(rate, parameter) * constant(coeff, parameter.dtype) * parameter
    inputs = parameter, gradient, rate, first, second, power1, power2
    return adam(*inputs, beta1=beta1, beta2=beta2, epsilon=epsilon)


@register_op("clip_by_norm", inputs=["X"], outputs=["Out"])
def clip_by_norm(x: Float, *, max_norm: float) -> Array:
    """X, scaled down if need be to an L2 norm of `max_norm`."""
    require(max_norm > 0, f"max_norm is {max_norm}, expected more than 0")
    most = constant(max_norm, x.dtype)
    return x * (most / jnp.maximum(kinks.root((x * x).sum()), most))


@register_op("check_finite_and_unscale", inputs=["X", "Scale"], outputs=["Out", "FoundInfinite"])
def check_finite_and_unscale(xs: Sequence[Float], scale: Float) -> tuple[list[Array], Array]:
    """Each X divided by Scale. If any holds a NaN or an infinity, the flag is set and none is."""
    found = ~jnp.stack([jnp.isfinite(x).all() for x in xs]).all()
    inverse = jnp.where(found, 1, 1 / scalar(scale, "Scale"))
    return [(x * inverse).astype(x.dtype) for x in xs], found.reshape(1)


@register_op(
    "update_loss_scaling",
    inputs=["X", "FoundInfinite", "PrevLossScaling", "InGoodSteps", "InBadSteps"],
    outputs=["Out", "LossScaling", "OutGoodSteps", "OutBadSteps"],
)
def update_loss_scaling(
    xs: Sequence[Float],
    found: Flag,
    scale: Float,
    good: Index,
    bad: Index,
    *,
    incr_every_n_steps: int,
    decr_every_n_nan_or_inf: int,
    incr_ratio: float,
    decr_ratio: float,
    stop_update: bool = False,
) -> tuple[list[Array], Array, Array, Array]:
    """Zeroes each X on an overflow, and moves the scale after a streak of good or bad steps.

    The scale never falls below 1, nor grows to infinity.
    """
    found = scalar(found, "FoundInfinite")
    zeroed = [jnp.where(found, 0, x) for x in xs]
    if stop_update:
        return zeroed, scale, good, bad
    good, bad = jnp.where(found, 0, good + 1), jnp.where(found, bad + 1, 0)
    grows, shrinks = ~found & (good == incr_every_n_steps), found & (bad == decr_every_n_nan_or_inf)
    larger = scale * constant(incr_ratio, scale.dtype)
    smaller = jnp.maximum(scale * constant(decr_ratio, scale.dtype), 1)
    moved = jnp.where(shrinks, smaller, jnp.where(grows & jnp.isfinite(larger), larger, scale))
    return zeroed, moved.reshape(scale.shape), jnp.where(grows, 0, good), jnp.where(shrinks, 0, bad)
