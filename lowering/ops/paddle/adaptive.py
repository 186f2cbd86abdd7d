"""Optimizers that scale each element's step by its past squared gradients."""

import jax.numpy as jnp

from opcompiler.lowering.core.checks import require
from opcompiler.lowering.core.registry import Array, Float
from opcompiler.lowering.ops.dialects import PADDLE
from opcompiler.lowering.ops.maths.arithmetic import constant
from opcompiler.lowering.ops.paddle.conventions import on_rows
from opcompiler.lowering.ops.paddle.training import STEP, learning_rate


@PADDLE.op(
    "adagrad",
    inputs=[*STEP, "Moment"],
    outputs=["ParamOut", "MomentOut"],
    ignores=["multi_precision"],
    on_rows=on_rows(),
)
def adagrad(
    parameter: Float, gradient: Float, rate: Float, moment: Float, *, epsilon: float = 1e-6
) -> tuple[Array, Array]:
    """Steps along Grad / (sqrt(Moment) + epsilon), where Moment sums the squared gradients."""
    rate = learning_rate(rate, parameter, Grad=gradient, Moment=moment)
    moment += gradient * gradient
    spread = jnp.sqrt(moment) + constant(epsilon, parameter.dtype)
    return parameter - rate * gradient / spread, moment


@PADDLE.op(
    "rmsprop",
    inputs=[*STEP, "Moment", "MeanSquare", "MeanGrad"],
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
    rate = learning_rate(
        rate, parameter, Grad=gradient, Moment=moment, MeanSquare=square, MeanGrad=mean
    )
    kept, inertia, small = (constant(x, parameter.dtype) for x in (decay, momentum, epsilon))
    variance = square = kept * square + (1 - kept) * gradient * gradient
    if centered:
        mean = kept * mean + (1 - kept) * gradient
        variance = square - mean * mean
    moment = inertia * moment + rate * gradient / jnp.sqrt(variance + small)
    return parameter - moment, moment, square, mean


@PADDLE.op("decayed_adagrad", inputs=[*STEP, "Moment"], outputs=["ParamOut", "MomentOut"])
def decayed_adagrad(
    parameter: Float,
    gradient: Float,
    rate: Float,
    moment: Float,
    *,
    decay: float = 0.95,
    epsilon: float = 1e-6,
) -> tuple[Array, Array]:
    """`adagrad`, with Moment a running mean that keeps the share `decay` of its past."""
    rate = learning_rate(rate, parameter, Grad=gradient, Moment=moment)
    kept, small = constant(decay, parameter.dtype), constant(epsilon, parameter.dtype)
    moment = kept * moment + (1 - kept) * gradient * gradient
    return parameter - rate * gradient / (jnp.sqrt(moment) + small), moment


@PADDLE.op(
    "adadelta",
    inputs=["Param", "Grad", "AvgSquaredGrad", "AvgSquaredUpdate", "LearningRate"],
    outputs=["ParamOut", "AvgSquaredGradOut", "AvgSquaredUpdateOut"],
    ignores=["multi_precision"],
)
def adadelta(
    parameter: Float,
    gradient: Float,
    gradients: Float,
    updates: Float,
    rate: Float | None = None,
    *,
    rho: float = 0.95,
    epsilon: float = 1e-6,
) -> tuple[Array, Array, Array]:
    """Scales Grad by the ratio of past updates to past gradients. LearningRate defaults to 1."""
    rate = jnp.ones((), parameter.dtype) if rate is None else rate
    rate = learning_rate(
        rate, parameter, Grad=gradient, AvgSquaredGrad=gradients, AvgSquaredUpdate=updates
    )
    kept, small = constant(rho, parameter.dtype), constant(epsilon, parameter.dtype)
    gradients = kept * gradients + (1 - kept) * gradient * gradient
    update = jnp.sqrt(updates + small) / jnp.sqrt(gradients + small) * gradient
    return parameter - rate * update, gradients, kept * updates + (1 - kept) * update * update


@PADDLE.op(
    "ftrl",
    inputs=[*STEP, "SquaredAccumulator", "LinearAccumulator"],
    outputs=["ParamOut", "SquaredAccumOut", "LinearAccumOut"],
)
def ftrl(
    parameter: Float,
    gradient: Float,
    rate: Float,
    squares: Float,
    linear: Float,
    *,
    l1: float = 0.0,
    l2: float = 0.0,
    lr_power: float = -0.5,
) -> tuple[Array, Array, Array]:
    """Follow the regularised leader. Param is 0 wherever the linear sum is within `l1` of 0."""
    rate = learning_rate(
        rate, parameter, Grad=gradient, SquaredAccumulator=squares, LinearAccumulator=linear
    )
    lasso, ridge, power = (constant(x, parameter.dtype) for x in (l1, l2, -lr_power))
    total = squares + gradient * gradient
    linear += gradient - (total**power - squares**power) / rate * parameter
    leader = (lasso * jnp.sign(linear) - linear) / (total**power / rate + 2 * ridge)
    return jnp.where(jnp.abs(linear) > lasso, leader, 0), total, linear
