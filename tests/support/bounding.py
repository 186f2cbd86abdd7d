"""Runs programs under bounds of a test's choosing, with poison in the padding."""

import random

import numpy as np

from opcompiler.ir.dtypes import is_inexact
from opcompiler.lowering.runtime import dispatch, transfers, varying


def poison(x, shape):
    """NaNs and infinities, or integers that are far out of range."""
    if is_inexact(x.dtype):
        values = [np.nan, np.inf, -np.nan, -np.inf, np.nan]
    else:
        values = [True] if x.dtype == bool else [np.iinfo(x.dtype).max, np.iinfo(x.dtype).min, 1]
    padded = np.resize(np.array(values, x.dtype), shape)
    padded[tuple(map(slice, x.shape))] = x
    return padded


def bound_everything(monkeypatch, seed):
    """From the first run on, every size above 1 may vary, and is given a random room.

    Returns a list that gains, for each stage, how many of its sizes were padded.
    """
    dice, padded = random.Random(seed), []

    def first_time(self, request):
        call = request.call()
        if fit := (wants := self.demand_for(call)).best(call.sizes):
            code = self.cache.kept[call.kind, fit.bound.name]
            return dispatch.Found(code, self._through(request, fit)(code.call))
        chosen = [i for i, n in enumerate(call.sizes) if n > 1]
        rooms = [n + dice.randrange(1, 6) for n in call.sizes]
        arrays = [name for name, _, _ in call.axes] + [""] * len(call.sizes)
        apart = {i: i for i in chosen}
        groupings = [apart, varying.grouped(call.sizes, set(chosen), call.sizes)]
        for kept in sorted(set(arrays)):  # As when another input is a filter, which cannot vary.
            groupings.append({i: i for i in chosen if arrays[i] in (kept, "cotangent")})
        rows = {i for i in chosen if not (arrays[i] and call.axes[i][2])}
        for groups in (*groupings, varying.grouped(call.sizes, rows, call.sizes)):
            self._templates.clear()
            if found := self.bounded(request, wants, [(call.sizes, groups)], lambda _: rooms):
                *_, bound = wants.bounds.values()
                if count := int(np.sum(np.greater(bound.rooms, call.sizes))):
                    padded.append(count)
                    return found
                wants.bounds.clear()
        padded.append(0)
        return self.exact(request, wants.reason)

    monkeypatch.setattr(dispatch.Dispatcher, "_first_time", first_time)
    monkeypatch.setattr(transfers, "padded", poison)
    return padded
