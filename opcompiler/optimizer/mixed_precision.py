"""Training with products in half precision, and weights and everything else in float32."""

import dataclasses
from collections.abc import Collection, Sequence

from opcompiler import layers
from opcompiler.building import arguments, unique_name
from opcompiler.building.block import Block
from opcompiler.building.defaults import default_main_program
from opcompiler.building.variable import Names, Variable
from opcompiler.ir.dtypes import DType, DTypeLike, as_dtype, is_floating
from opcompiler.ir.errors import Error, InvalidTypeError
from opcompiler.ir.passes import sources, upstream
from opcompiler.ir.program import AFTER, Operator
from opcompiler.lowering.core import registry
from opcompiler.lowering.core.registry import in_test_mode
from opcompiler.optimizer.base import Optimizer, Pairs, Update
from opcompiler.optimizer.state import new_state, set_if

_PRODUCTS = (
    *("bmm", "fused_gemm_epilogue", "matmul", "matmul_v2", "mul"),
    *("conv2d", "conv2d_transpose", "conv3d", "conv3d_transpose", "depthwise_conv2d"),
    *("caffe2.BatchMatMul", "caffe2.Conv", "caffe2.ConvTranspose", "caffe2.FC", "caffe2.MatMul"),
    *("tf.BatchMatMul", "tf.BatchMatMulV2", "tf.Conv2D", "tf.DepthwiseConv2dNative", "tf.MatMul"),
)


class MixedPrecision(Optimizer):
    """Wraps an optimizer, and runs the products and convolutions behind the loss in `dtype`.

    `ops` names more op types to run so. With float16, gradients are taken of a multiple of the
    loss, so that small ones survive. That scale grows by `incr_ratio` after `incr_every_n_steps`
    good steps, and shrinks by `decr_ratio` after `decr_every_n_nan_or_inf` bad ones. With either
    dtype, a step whose gradients are not finite is skipped.
    """

    found_inf: Variable
    """After `minimize`, whether the step overflowed."""

    loss_scaling: Variable
    """After `minimize`, the scale. With bfloat16 it stays 1."""

    _scaled_loss: Variable | None = None

    def __init__(
        self,
        optimizer: Optimizer,
        dtype: DTypeLike = "bfloat16",
        *,
        ops: Collection[str] = (),
        init_loss_scaling: float = 2.0**15,
        incr_every_n_steps: int = 1000,
        decr_every_n_nan_or_inf: int = 1,
        incr_ratio: float = 2.0,
        decr_ratio: float = 0.5,
    ) -> None:
        if not isinstance(optimizer, Optimizer) or isinstance(optimizer, MixedPrecision):
            message = f"optimizer is {optimizer!r}, expected one such as Adam()"
            arguments.refuse(message, InvalidTypeError)
        super().__init__(optimizer._parameters, optimizer._clip)
        try:
            self._dtype = as_dtype(dtype)
        except Error as error:
            arguments.refuse(f"dtype: {error}", type(error))
        arguments.choice(self._dtype.name, "dtype", ["bfloat16", "float16"])
        for op_type in ops:
            if op_type not in registry.registered():
                arguments.refuse(f"ops holds {op_type!r}, which is not the type of an op")
        self._regularizer = optimizer._regularizer
        self._optimizer, self._op_types = optimizer, {*_PRODUCTS, *ops}
        self._start = arguments.number(init_loss_scaling, "init_loss_scaling", "(0, 3e38)")
        self._attrs = {
            "incr_every_n_steps": arguments.count(incr_every_n_steps, "incr_every_n_steps"),
            "decr_every_n_nan_or_inf": arguments.count(
                decr_every_n_nan_or_inf, "decr_every_n_nan_or_inf"
            ),
            "incr_ratio": arguments.number(incr_ratio, "incr_ratio", "[1, inf)"),
            "decr_ratio": arguments.number(decr_ratio, "decr_ratio", "(0, 1]"),
            "stop_update": self._dtype != "float16",
        }

    def _scale(self) -> Variable:
        """`loss_scaling`, which is made if the default program has none."""
        block = default_main_program().global_block()
        if "loss_scaling" not in vars(self) or self.loss_scaling.block is not block:
            start = self._start if self._dtype == "float16" else 1
            self.loss_scaling = new_state("loss_scaling", [1], "float32", start)
        return self.loss_scaling

    def _is_narrow(self, op: Operator) -> bool:
        return op.type in self._op_types

    def _gradients(
        self, loss: Variable, trained: Sequence[Variable], no_grad_set: Names | None
    ) -> Pairs:
        block = loss.block
        forward = [op for op in upstream(block.ops, [loss.name]) if not op.training_only]
        _narrow(block, set(filter(self._is_narrow, forward)), self._dtype)
        self._statistics = [x for x in _updated(block, forward) if x.dtype and is_floating(x.dtype)]
        self._scaled_loss = layers.scale(loss.astype("float32"), self._scale())
        pairs = super()._gradients(self._scaled_loss, trained, no_grad_set)
        _, self.found_inf = layers.check_finite_and_unscale([g for _, g in pairs], self._scale())
        return pairs

    def _apply(self, loss: Variable, pairs: Pairs) -> None:
        block, grads, scale = loss.block, [grad for _, grad in pairs], self._scale()
        earlier = len(block.ops)
        super()._apply(loss, pairs)
        _undo_if(self.found_inf, [*self._statistics, *_updated(block, block.ops[earlier:])])

        good, bad = (new_state(f"loss_scaling_{x}_steps", [1], "int32") for x in ("good", "bad"))
        streaks = {"InGoodSteps": good, "InBadSteps": bad}
        block.append_op(
            "update_loss_scaling",
            {"X": grads, "FoundInfinite": self.found_inf, "PrevLossScaling": scale, **streaks},
            {"LossScaling": scale, "OutGoodSteps": good, "OutBadSteps": bad},
            self._attrs,
        )

    def _clipped(self, grads: dict[Variable, Variable]) -> dict[Variable, Variable]:
        return self._optimizer._clipped(grads)

    def _update(self, loss: Variable, updates: Sequence[Update]) -> None:
        self._optimizer._update(loss, updates)


def _narrow(block: Block, chosen: Collection[Operator], dtype: DType) -> None:
    """Has the `chosen` ops work in `dtype`, between casts, so that no variable changes its type."""

    def stand_in(name: str) -> str:
        variable = block.vars[name]
        if variable.dtype not in (None, "float32"):  # Beside a float32, an unknown type is one too.
            return name
        narrow = unique_name.generate(f"{name}.{dtype.name}", block.vars)
        return block.create_var(narrow, variable.shape, dtype).name

    def cast(op: Operator, sources: list[str], targets: list[str]) -> None:
        for source, target in zip(sources, targets, strict=True):
            if source != target:
                attrs = {"out_dtype": as_dtype(block.vars[target].dtype or "float32").name}
                slots = {"X": (source,)}, {"Out": (target,)}
                block.append(Operator("cast", *slots, attrs, op.scope, origin=op.origin))

    ops, block.ops = block.ops, []
    for op in ops:
        if op not in chosen or all(block.vars[x].dtype != "float32" for x in op.input_arg_names):
            block.append(op)
            continue
        read = {slot: names for slot, names in op.inputs.items() if slot != AFTER}
        inputs = {**op.inputs, **{slot: tuple(map(stand_in, xs)) for slot, xs in read.items()}}
        outputs = {slot: tuple(map(stand_in, names)) for slot, names in op.outputs.items()}
        narrow = dataclasses.replace(op, inputs=inputs, outputs=outputs)
        cast(op, op.input_arg_names, narrow.input_arg_names)
        block.append(narrow)
        cast(op, narrow.output_arg_names, op.output_arg_names)


def _updated(block: Block, ops: Sequence[Operator]) -> list[Variable]:
    """The state that `ops` read and then overwrite. One in test mode leaves its state alone."""
    read = sources(ops)
    written = (name for op in ops if not in_test_mode(op) for name in op.output_arg_names)
    variables = (block.vars[name] for name in dict.fromkeys(written) if name in read)
    return [variable for variable in variables if variable.persistable]


def _undo_if(flag: Variable, state: Sequence[Variable]) -> None:
    """Gives `state` back the values that it had at the start of the run, if `flag` is set."""
    block = flag.block
    ops, block.ops = block.ops, []
    before = [layers.assign(variable) for variable in state]
    for op in ops:
        block.append(op)
    set_if(flag, dict(zip(state, before, strict=True)))
