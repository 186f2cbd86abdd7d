"""Adam and its variants. Beta1Pow and Beta2Pow arrive holding beta ** t, where t starts at 1."""

from typing import Any, Literal

import jax.numpy as jnp

from opcompiler.lowering.core.checks import require_same_dtype, scalar
from opcompiler.lowering.core.registry import Array, Flag, Float, Version, register_version
from opcompiler.lowering.ops.dialects import PADDLE
from opcompiler.lowering.ops.maths.arithmetic import constant
from opcompiler.lowering.ops.paddle.conventions import on_rows
from opcompiler.lowering.ops.paddle.elementwise import number
from opcompiler.lowering.ops.paddle.training import STEP, learning_rate, unless

_INPUTS = [*STEP, "Moment1", "Moment2", "Beta1Pow", "Beta2Pow", "SkipUpdate"]
_OUTPUTS = ["ParamOut", "Moment1Out", "Moment2Out", "Beta1PowOut", "Beta2PowOut"]
_ADAM: dict[str, Any] = {
    "inputs": [*_INPUTS, "Beta1Tensor", "Beta2Tensor", "EpsilonTensor"],
    "outputs": _OUTPUTS,
    # Without a MasterParam, which no op here takes, multi_precision does nothing.
    "ignores": ["multi_precision", "min_row_size_to_use_multithread"],
}
_IF_LAZY = on_rows(lambda attrs: bool(attrs.get("lazy_mode")))


@register_version("adam", "1.8")
@PADDLE.op("adam", **_ADAM, on_rows=_IF_LAZY)
def adam(
    parameter: Float,
    gradient: Float,
    rate: Float,
    first: Float,
    second: Float,
    power1: Float,
    power2: Float,
    skip: Flag | None = None,
    beta1_tensor: Float | None = None,
    beta2_tensor: Float | None = None,
    epsilon_tensor: Float | None = None,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    use_global_beta_pow: bool = False,
    lazy_mode: bool = False,
    paddle_version: Version = "2.6",
) -> tuple[Array, ...]:
    """Adam's step. Beta1Pow and Beta2Pow arrive holding beta ** t, where t starts at 1.

    They advance unless `use_global_beta_pow` is set. With SkipUpdate, nothing changes. With
    `lazy_mode`, rows that a sparse gradient does not hold keep their values and moments.
    """
    rate = learning_rate(rate, parameter, Grad=gradient, Moment1=first, Moment2=second)
    require_same_dtype(parameter, power1, power2)
    before = parameter, first, second, power1, power2
    kept1 = number(beta1, beta1_tensor, "Beta1Tensor", parameter.dtype)
    kept2 = number(beta2, beta2_tensor, "Beta2Tensor", parameter.dtype)
    small = number(epsilon, epsilon_tensor, "EpsilonTensor", parameter.dtype)
    first = kept1 * first + (1 - kept1) * gradient
    second = kept2 * second + (1 - kept2) * gradient * gradient
    bias1, bias2 = 1 - scalar(power1, "Beta1Pow"), jnp.sqrt(1 - scalar(power2, "Beta2Pow"))
    margin = small if paddle_version == "1.8" else small * bias2
    step = rate * bias2 / bias1 * (first / (jnp.sqrt(second) + margin))
    powers = (power1, power2) if use_global_beta_pow else (power1 * kept1, power2 * kept2)
    return unless(skip, before, (parameter - step, first, second, *powers))


@PADDLE.op("adamw", **_ADAM, on_rows=_IF_LAZY)
def adamw(
    parameter: Float,
    gradient: Float,
    rate: Float,
    first: Float,
    second: Float,
    power1: Float,
    power2: Float,
    skip: Flag | None = None,
    beta1_tensor: Float | None = None,
    beta2_tensor: Float | None = None,
    epsilon_tensor: Float | None = None,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    with_decay: bool = False,
    coeff: float = 0.01,
    lr_ratio: Literal[1] = 1,
    use_global_beta_pow: bool = False,
    lazy_mode: bool = False,
) -> tuple[Array, ...]:
    """`adam`, after taking LearningRate * coeff * Param from Param if `with_decay` is set."""
    if with_decay:
        decay = learning_rate(rate, parameter) * constant(coeff, parameter.dtype) * parameter
        (parameter,) = unless(skip, [parameter], [parameter - decay])
    inputs = parameter, gradient, rate, first, second, power1, power2
    tensors = skip, beta1_tensor, beta2_tensor, epsilon_tensor
    return adam(
        *inputs,
        *tensors,
        beta1=beta1,
        beta2=beta2,
        epsilon=epsilon,
        use_global_beta_pow=use_global_beta_pow,
    )


@PADDLE.op(
    "adamax",
    inputs=[*STEP, "Moment", "InfNorm", "Beta1Pow"],
    outputs=["ParamOut", "MomentOut", "InfNormOut"],
    ignores=["multi_precision"],
)
def adamax(
    parameter: Float,
    gradient: Float,
    rate: Float,
    moment: Float,
    peak: Float,
    power: Float,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
) -> tuple[Array, Array, Array]:
    """`adam` with a fading maximum of |Grad| for the second moment. It leaves Beta1Pow as it is."""
    rate = learning_rate(rate, parameter, Grad=gradient, Moment=moment, InfNorm=peak)
    require_same_dtype(parameter, power)
    kept1, kept2, small = (constant(x, parameter.dtype) for x in (beta1, beta2, epsilon))
    moment = kept1 * moment + (1 - kept1) * gradient
    peak = jnp.maximum(jnp.abs(gradient), kept2 * peak + small)
    return parameter - rate / (1 - scalar(power, "Beta1Pow")) * (moment / peak), moment, peak


@register_version("lamb", "1.8")
@PADDLE.op("lamb", inputs=_INPUTS, outputs=_OUTPUTS, ignores=["multi_precision"])
def lamb(
    parameter: Float,
    gradient: Float,
    rate: Float,
    first: Float,
    second: Float,
    power1: Float,
    power2: Float,
    skip: Flag | None = None,
    *,
    weight_decay: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-6,
    always_adapt: bool = False,
    paddle_version: Version = "2.6",
) -> tuple[Array, ...]:
    """Adam's direction plus weight_decay * Param, scaled to the length of Param.

    Without decay it is scaled only with `always_adapt`. Paddle 1.8 always scales it, and does
    not correct the moments' bias.
    """
    rate = learning_rate(rate, parameter, Grad=gradient, Moment1=first, Moment2=second)
    is_fluid = paddle_version == "1.8"
    powers = (power1 * 0, power2 * 0) if is_fluid else (power1, power2)
    one = jnp.ones((), parameter.dtype)
    inputs = jnp.zeros_like(parameter), gradient, one, first, second, *powers
    step, *state = adam(*inputs, beta1=beta1, beta2=beta2, epsilon=epsilon)
    state[2:] = (power1, power2) if is_fluid else state[2:]
    direction = constant(weight_decay, parameter.dtype) * parameter - step
    if weight_decay > 0 or always_adapt or is_fluid:
        own, length = jnp.linalg.vector_norm(parameter), jnp.linalg.vector_norm(direction)
        rate *= jnp.where((own > 0) & (length > 0), own / length, 1)
    return unless(
        skip, (parameter, first, second, power1, power2), (parameter - rate * direction, *state)
    )
