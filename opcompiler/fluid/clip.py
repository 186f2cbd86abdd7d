"""Limits on gradients, under Paddle 1's names."""

from collections.abc import Callable, Sequence

from opcompiler.building import arguments
from opcompiler.building.defaults import default_main_program
from opcompiler.building.marks import training_only
from opcompiler.building.program import Program
from opcompiler.building.variable import Variable, names_of
from opcompiler.fluid._modules import explaining
from opcompiler.ir.errors import InvalidTypeError
from opcompiler.optimizer.clipping import (
    Clip,
    ClipGradByGlobalNorm,
    ClipGradByNorm,
    ClipGradByValue,
)

__all__ = [
    "GradientClipByGlobalNorm",
    "GradientClipByNorm",
    "GradientClipByValue",
    "set_gradient_clip",
]
__getattr__ = explaining(__name__)

_Choice = Callable[[Variable], bool] | None


class _Choosing(Clip):
    """Leaves alone the parameters for which `need_clip` is false."""

    _needs: _Choice

    def _limit(self, grads: dict[Variable, Variable]) -> dict[Variable, Variable]:
        chosen = {p: grad for p, grad in grads.items() if self._needs is None or self._needs(p)}
        return grads | super()._limit(chosen) if chosen else grads


class GradientClipByValue(_Choosing, ClipGradByValue):
    """Keeps each element within [min, max]. By default `min` is -max."""

    def __init__(self, max: float, min: float | None = None, need_clip: _Choice = None) -> None:
        super().__init__(max, min)
        self._needs = need_clip


class GradientClipByNorm(_Choosing, ClipGradByNorm):
    """Scales each gradient down to an L2 norm of `clip_norm`."""

    def __init__(self, clip_norm: float, need_clip: _Choice = None) -> None:
        super().__init__(clip_norm)
        self._needs = need_clip


class GradientClipByGlobalNorm(_Choosing, ClipGradByGlobalNorm):
    """Scales gradients by one factor, down to a joint L2 norm of `clip_norm`."""

    def __init__(
        self, clip_norm: float, group_name: str = "default_group", need_clip: _Choice = None
    ) -> None:
        super().__init__(clip_norm)
        self._group, self._needs = group_name, need_clip


def set_gradient_clip(
    clip: Clip, param_list: Sequence[Variable | str] | None = None, program: Program | None = None
) -> None:
    """Has optimizers without a `grad_clip` clip these parameters, by default all there are now."""
    if not isinstance(clip, Clip):
        message = f"clip is {clip!r}, expected GradientClipByGlobalNorm or the like"
        arguments.refuse(message, InvalidTypeError)
    block = (program or default_main_program()).global_block()
    for name in names_of(block.all_parameters() if param_list is None else param_list):
        vars(block.var(name))["gradient_clip_attr"] = clip


def append_gradient_clip_ops(
    param_grads: Sequence[tuple[Variable, Variable]],
) -> list[tuple[Variable, Variable]]:
    """Clips (parameter, gradient)s now, as `set_gradient_clip` chose."""
    with training_only():
        return list(_as_set({x: grad for x, grad in param_grads if grad is not None}).items())


def _as_set(grads: dict[Variable, Variable]) -> dict[Variable, Variable]:
    """Applies what `set_gradient_clip` chose. A global norm covers all of one `group_name`."""
    groups: dict[object, tuple[Clip, dict[Variable, Variable]]] = {}
    for parameter, grad in grads.items():
        if clip := getattr(parameter, "gradient_clip_attr", None):
            groups.setdefault(getattr(clip, "_group", clip), (clip, {}))[1][parameter] = grad
    for clip, members in groups.values():
        grads = grads | clip._limit(members)
    return grads
