"""The ops that leave a sparse gradient sparse, each with the attributes under which it does."""

from collections.abc import Callable, Mapping
from typing import Any

from opcompiler.lowering.paddle import adam, adaptive, elementwise, reductions, training  # noqa: F401
from opcompiler.lowering.registry import amend

_RULES: Mapping[str, Callable[[Mapping[str, Any]], bool]] = {
    **dict.fromkeys(["sgd", "adagrad", "clip_by_norm", "squared_l2_norm"], lambda attrs: True),
    **dict.fromkeys(["adam", "adamw"], lambda attrs: bool(attrs.get("lazy_mode"))),
    "scale": lambda attrs: not attrs.get("bias"),
    "clip": lambda attrs: bool(attrs.get("min", 1) <= 0 <= attrs.get("max", -1)),
}

for _type, _rule in _RULES.items():
    amend(_type, keeps_sparse=_rule)
