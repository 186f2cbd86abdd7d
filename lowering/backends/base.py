"""What a pass from jaxpr to jaxpr is."""

import contextlib
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias

import jax

Kernels: TypeAlias = Literal["auto", "triton", "xla"]
Rewritten: TypeAlias = Callable[[Sequence[Any]], list[Any]]
"""A function from the operands of a jaxpr to its results. Tracing it gives the new jaxpr."""


class Target(NamedTuple):
    """What the passes know of a run."""

    device: Any
    tuned_for: str | None = None
    kernels: Kernels = "xla"
    transformable: bool = False  # A caller may apply jax.grad or jax.vmap to the result.
    convolves: bool = False
    order: int = 0  # How deeply gradients nest in the plan.
    choices: list[Any] | None = None  # If given, each choice of a kernel is appended to it.
    verdicts: Mapping[str, Any] = types.MappingProxyType({})  # Of tuning, by kernels' digests.

    @property
    def winners(self) -> list[str]:
        return [digest for digest, x in self.verdicts.items() if x.outcome == "wins"]


class Pass:
    """Rewrites the jaxpr of a stage into one that computes the same."""

    name: ClassVar[str]

    def __init__(self, target: Target) -> None:
        self.target = target

    def applies(self) -> bool:
        """False spares the stage a trace."""
        return True

    def tracing(self) -> contextlib.AbstractContextManager[None]:
        """Surrounds the trace that makes the jaxpr."""
        return contextlib.nullcontext()

    def rewrite(self, closed: Any) -> Rewritten | None:
        """None if there is nothing to change. Custom derivative rules may be lost."""
        raise NotImplementedError

    def __call__(self, closed: Any) -> Any:
        """The closed jaxpr after this pass."""
        rewritten = self.rewrite(closed)
        return closed if rewritten is None else as_jaxpr(rewritten, closed)


def as_jaxpr(rewritten: Rewritten, original: Any) -> Any:
    return jax.make_jaxpr(lambda *operands: rewritten(operands))(*original.in_avals)
