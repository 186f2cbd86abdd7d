"""A data-parallel step with Paddle's meaning: each device has its own batch, loss and batch norm.

The batches may differ in shape and hold indices into themselves, so they cannot be joined into one.
They run in turn, each adding its gradients to a total. The first device's runs last, and its run is
the only one that changes state, so a step that fails or is interrupted changes nothing.
"""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opcompiler.building.block import Block
from opcompiler.building.marks import training_only
from opcompiler.building.program import Program
from opcompiler.ir.errors import InvalidValueError
from opcompiler.ir.passes import downstream
from opcompiler.ir.program import Operator
from opcompiler.lowering.core.keys import RANDOM_STATE
from opcompiler.lowering.core.registry import GRADIENTS
from opcompiler.lowering.runtime.feeds import Feed
from opcompiler.lowering.runtime.state import Seed
from opcompiler.lowering.values.lod import LoDTensor, create_lod_tensor
from opcompiler.running.scope import Scope

Run = Callable[..., list[Any]]
"""An Executor's `run`."""

_SO_FAR, _TOTAL = "@OF_OTHER_DEVICES", "@TOTAL"


def step(
    run: Run,
    program: Program,
    feeds: Sequence[Feed],
    names: Sequence[str],
    scope: Scope,
    divide: bool,
) -> list[list[Any]]:
    """For each of `names`, its value on each device."""
    cache, divisor = program._cache(), len(feeds) if divide else 1
    if (key := (_Replicas, divisor)) not in cache:
        cache[key] = _Replicas(program, divisor)
    replicas: _Replicas = cache[key]
    replicas.last.random_seed = replicas.others.random_seed = program.random_seed

    block, grads = program.global_block(), replicas.grads
    own = [name for name in names if block.var(name).name not in replicas.shared]
    sums: dict[str, Any] = {
        f"{x.name}{_SO_FAR}": np.zeros(x.shape or (), x.dtype) for x in map(block.var, grads)
    }
    fetched, results = [f"{name}{_TOTAL}" for name in grads] + own, []
    for number, feed in enumerate(feeds[1:], 1):
        aside = _aside(scope, program, number)
        values = run(replicas.others, {**feed, **sums}, fetched, scope=aside, return_numpy=False)
        sums = dict(zip(sums, values, strict=False))
        results.append(dict(zip(own, values[len(grads) :], strict=True)))
    first = run(replicas.last, {**feeds[0], **sums}, names, scope=scope)
    return [[x, *(other.get(k, x) for other in results)] for k, x in zip(names, first, strict=True)]


class _Replicas:
    """A program as `last`, which takes the step, and as `others`, which stops at the gradients."""

    def __init__(self, program: Program, divisor: int) -> None:
        block, self.last = program.global_block(), program.with_ops([])
        self.grads: list[str] = []
        for op in block.ops:
            self.last.global_block().append(op)
            for name in _gradients_of_state(op, block):
                _add_the_others(self.last.global_block(), name, divisor)
                self.grads.append(name)
        ops = self.last.global_block().ops
        totals = [f"{name}{_TOTAL}" for name in self.grads]
        later = set(downstream(ops, totals))
        self.others = self.last.with_ops(op for op in ops if op not in later)
        self.shared = {name for op in later for name in op.output_arg_names}


def _gradients_of_state(op: Operator, block: Block) -> list[str]:
    pairs = zip(op.input("Inputs"), op.output("Grads"), strict=True) if op.type == GRADIENTS else ()
    return [grad for name, grad in pairs if block.vars[name].persistable]


def _add_the_others(block: Block, name: str, divisor: int) -> None:
    grad = block.vars[name]
    so_far = block.create_var(f"{name}{_SO_FAR}", grad.shape, grad.dtype, is_data=True)
    with training_only():
        total = block.emit("sum", {"X": [grad, so_far]}, out=block.create_var(f"{name}{_TOTAL}"))
        block.emit("scale", {"X": total}, {"scale": 1 / divisor}, out=grad)


def _aside(scope: Scope, program: Program, number: int) -> Scope:
    """A copy of the scope, with random numbers of its own."""
    aside = copy.copy(scope)
    aside._state.start_drawing(Seed(program.random_seed, program._lineage))
    words = aside._state.peek([RANDOM_STATE])[RANDOM_STATE]
    aside._state.store({RANDOM_STATE: words ^ np.uint32(number)})
    return aside


def split(feed: Feed, count: int, block: Block) -> list[Feed]:
    """Divides a batch among up to `count` devices. Each gets the whole of fed state and scalars."""
    sizes = {
        name: len(x.lod()[0]) - 1 if isinstance(x, LoDTensor) and x.lod() else np.shape(x)[0]
        for name, x in feed.items()
        if np.ndim(x) and not block.var(name).persistable
    }
    parts = {name: _pieces(feed[name], size, count) for name, size in sizes.items()}
    if len(numbers := {len(pieces) for pieces in parts.values()} or {count}) > 1:
        raise InvalidValueError(
            f"the feed's batch sizes {sizes} do not divide alike among {count} devices; "
            "feed a list with a dict for each device"
        )
    return [{**feed, **{k: xs[i] for k, xs in parts.items()}} for i in range(numbers.pop())]


def _pieces(value: Any, size: int, count: int) -> list[Any]:
    width = math.ceil(size / count) or 1
    return [_part(value, start, min(start + width, size)) for start in range(0, size or 1, width)]


def _part(value: Any, start: int, stop: int) -> Any:
    lengths = []
    for offsets in value.lod() if isinstance(value, LoDTensor) else ():
        lengths.append(np.diff(offsets[start : stop + 1]).tolist())
        start, stop = offsets[start], offsets[stop]
    return create_lod_tensor(value[start:stop], lengths) if lengths else value[start:stop]


def merged(values: Sequence[Any]) -> Any:
    """The devices' values end to end."""
    try:
        rows = np.concatenate([np.atleast_1d(np.asarray(value)) for value in values])
    except ValueError:
        shapes = [list(np.shape(value)) for value in values]
        raise InvalidValueError(
            f"the devices' values have the shapes {shapes}; fetch with return_merged=False"
        ) from None
    if not isinstance(values[0], LoDTensor):
        return rows
    levels = zip(*(value.recursive_sequence_lengths() for value in values), strict=True)
    return create_lod_tensor(rows, [[n for part in level for n in part] for level in levels])
