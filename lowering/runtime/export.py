"""A plan as a `jax.export` function from a feed to the fetches, with its weights inside."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import jax

from opcompiler.ir.errors import Error, InvalidValueError
from opcompiler.lowering.core.call import first_line
from opcompiler.lowering.runtime.boundary import entry_point
from opcompiler.lowering.runtime.feeds import Feed, declared_type
from opcompiler.lowering.runtime.runner import Runner

Shapes: TypeAlias = Mapping[str, str | Sequence[int | None]]


@entry_point
def serialize(
    runner: Runner,
    state: Mapping[str, Any],
    shapes: Shapes,
    platforms: Sequence[str] | None,
    vjp_order: int,
) -> bytearray:
    symbols, weights = jax.export.SymbolicScope(), jax.device_get(state)
    inputs = {
        name: declared_type(source, symbols, shapes.get(name), f"input{index}")
        for index, (name, source) in enumerate(runner.plan.feeds.items())
    }

    def program(feed: Feed) -> list[jax.Array]:
        return runner.call(weights, feed)[0]

    try:
        exported = jax.export.export(jax.jit(program), platforms=platforms)(inputs)
        content: bytearray = exported.serialize(vjp_order)
    except (NotImplementedError, ValueError) as error:  # A host callback, for one.
        if isinstance(error, Error):
            raise
        raise InvalidValueError(f"JAX cannot export this: {first_line(error)}") from error
    return content
