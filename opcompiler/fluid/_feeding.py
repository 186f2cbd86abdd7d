"""Finds the feed of each device for a run, as loosely as Paddle 1 does."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from opcompiler.building.program import Program
from opcompiler.fluid import _replicas
from opcompiler.ir.dtypes import FREE, fits
from opcompiler.ir.errors import InvalidValueError
from opcompiler.lowering.runtime.feeds import Feed, fed_names

_INDICES = {"int32", "int64"}


def feeds_for(program: Program, feed: Any, devices: int) -> list[Feed]:
    """What was given, divided among the devices, with the batches of the started loaders."""
    if isinstance(feed, list | tuple) and feed:
        feeds = [_declared(x, program) for x in feed]
    else:
        feeds = [_declared({} if feed is None else feed, program)]
        if devices > 1:
            feeds = _replicas.split(feeds[0], devices, program.global_block())
    return _with_loaded(feeds, program) if program._loaders else feeds


def _declared(feed: Feed, program: Program) -> Feed:
    """Scripts give one feed to programs that declare only part of it."""
    known = program.global_block().vars
    if fed_names(feed) <= known.keys():
        return feed
    unknown = [name for name in feed if str(name).removesuffix(":0") not in known]
    if unknown:
        warnings.warn(f"the program has no variables {unknown}; they are not fed", stacklevel=4)
    return {name: value for name, value in feed.items() if name not in unknown}


def _with_loaded(feeds: list[Feed], program: Program) -> list[Feed]:
    waiting = [x for x in program._loaders if not feeds[0].keys() >= {*x._feeder.feed_names}]
    started = [loader for loader in waiting if loader.queue]
    if waiting and not started and not feeds[0]:
        raise InvalidValueError("the program's loader has not been started; call its start()")
    known = program.global_block().vars
    for loader in started:
        batches = ({k: x[k] for k in x if k in known} for x in loader._next(len(feeds)))
        feeds = [{**batch, **feed} for batch, feed in zip(batches, feeds, strict=False)]
    return feeds


def admitting(program: Program, feeds: Sequence[Feed]) -> Program:
    """The program, or a copy whose unchecked inputs are declared widely enough for the feeds.

    Scripts declare the longest sequence, say, and feed the longest in each batch.
    """
    cache = program._cache()
    wide: Program = cache.get(admitting, program)
    for name, value in (item for feed in feeds for item in feed.items()):
        if changes := _misfit(wide.global_block().var(name), value):
            wide = cache[admitting] = program.clone() if wide is program else wide
            for field, new in changes.items():
                setattr(wide.global_block().var(name), field, new)
    wide.random_seed = program.random_seed
    return wide


def _misfit(variable: Any, value: Any) -> Mapping[str, Any]:
    if not (variable._takes_any_shape and hasattr(value, "dtype")):
        return {}
    changes: dict[str, Any] = {}
    if not fits(shape := value.shape, variable.shape):
        declared = variable.shape if len(variable.shape) == len(shape) else [FREE] * len(shape)
        changes["shape"] = tuple(
            n if n == m else FREE for n, m in zip(shape, declared, strict=True)
        )
    if value.dtype != variable.dtype and {value.dtype.name, variable.dtype.name} <= _INDICES:
        changes["dtype"] = value.dtype
    return changes
