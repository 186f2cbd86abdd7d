"""Finds the feed of each device for a run, as loosely as Paddle 1 does."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from opcompiler.building.program import Program
from opcompiler.fluid import _replicas
from opcompiler.ir.dtypes import FREE, Shape, fits
from opcompiler.ir.errors import InvalidValueError
from opcompiler.lowering.runtime.feeds import Feed, fed_names
from opcompiler.lowering.values.lod import LoDTensor, create_lod_tensor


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


def admitted(program: Program, feeds: Sequence[Feed]) -> tuple[Program, list[Feed]]:
    """The program and the feeds, made to agree on the inputs that Paddle 1 does not check.

    Scripts declare the longest sequence, say, and feed the longest in each batch. A copy of the
    program then leaves that size free.
    """
    cache, feeds = program._cache(), list(feeds)
    wide: Program = cache.get(admitted, program)
    for i, feed in enumerate(feeds):
        for name, value in feed.items():
            variable = wide.global_block().var(name)
            if not (variable._takes_any_shape and isinstance(value, np.ndarray | LoDTensor)):
                continue
            if value.dtype != variable.dtype:
                feeds[i] = {**feeds[i], name: _cast_if_exact(value, variable.dtype)}
            if not fits(value.shape, variable.shape):
                wide = cache[admitted] = program.clone() if wide is program else wide
                wide.global_block().var(name).shape = _common(value.shape, variable.shape or ())
    wide.random_seed = program.random_seed
    return wide, feeds


def _common(fed: Shape, declared: Shape) -> Shape:
    if len(fed) != len(declared):
        return (FREE,) * len(fed)
    return tuple(n if n == m else FREE for n, m in zip(fed, declared, strict=True))


def _cast_if_exact(value: Any, dtype: Any) -> Any:
    with np.errstate(all="ignore"):
        cast = np.asarray(value).astype(dtype) if value.dtype.kind in "biuf" else None
    if cast is None or not np.array_equal(cast, value):
        return value
    is_ragged = isinstance(value, LoDTensor)
    return create_lod_tensor(cast, value.recursive_sequence_lengths()) if is_ragged else cast
