"""A run that is watched: its numerics are checked, or its tensors are dumped."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from opcompiler.building.variable import Names, names_of
from opcompiler.ir.dtypes import is_floating
from opcompiler.ir.errors import Error, InvalidValueError, NumericsError
from opcompiler.lowering.core.call import explain, label
from opcompiler.lowering.planning.plan import Watched
from opcompiler.lowering.runtime import inspection
from opcompiler.lowering.runtime.feeds import Feed
from opcompiler.lowering.runtime.runner import Caller, Runner
from opcompiler.lowering.runtime.state import State
from opcompiler.lowering.runtime.transfers import fetched, gathered
from opcompiler.lowering.tracing.blame.culprits import culprit
from opcompiler.lowering.values.ragged import Ragged
from opcompiler.running import dumps


def patterns(folder: object, watch: Names | None) -> tuple[str, ...]:
    """Those of the tensors to dump."""
    if folder is None and watch is not None:
        raise InvalidValueError("watch chooses the tensors for dump_to, which is not given")
    return () if folder is None else ("*",) if watch is None else names_of(watch)


def writer(
    path: str | os.PathLike[str], watched: Mapping[str, Watched]
) -> Callable[[Sequence[Any]], None]:
    """Readies a folder, and returns a function that writes the last of a run's fetches there."""
    dumps.clear(folder := Path(path))

    def write(fetches: Sequence[Any]) -> None:
        tensors, values = [], fetches[len(fetches) - len(watched) :]
        for (name, (op, is_gradient)), x in zip(watched.items(), values, strict=True):
            if isinstance(x, jax.Array | np.ndarray | Ragged) and (
                is_floating(x.dtype) or not is_gradient
            ):
                value = np.asarray(*fetched([x], numpy=False))
                maker = (label(op), is_gradient, op.origin) if op else ()
                tensors.append((dumps.Record(name, x.dtype.name, value.shape, *maker), value))
        dumps.write(folder, tensors)

    return write


@contextlib.contextmanager
def naming_the_culprit(plain: Runner, feed: Feed, state: State) -> Iterator[None]:
    """The checks of a run tell only which op was first. Its jaxpr tells what spoils the results."""
    try:
        yield
    except NumericsError as error:
        found = None
        with contextlib.suppress(Error):  # A later op may refuse the NaN.
            found = culprit(inspection.whole(plain, feed, state))
        if found is None or (op := found.site.op) is None:
            raise
        subject = "its gradient" if found.in_gradient else "it"
        fault = f"{subject} makes {'a NaN' if found.makes_nan else 'an infinity'}"
        named = explain(NumericsError(fault), op, {})
        if str(named).splitlines()[-1] in str(error).splitlines():  # Both name the same op.
            named = error
        inside = [f"in {found.site.place(found.name)}"] if found.site.frames else []
        named.args = ("\n  ".join([str(named), *inside, *found.advice()]),)
        raise named from None


def compare_with_plain(
    plain: tuple[Runner, Caller],
    checked: tuple[Runner, Caller],
    names: Sequence[str],
    feed: Feed,
    state: State,
) -> None:
    """Finds the NaNs that `check_numerics` cannot see, as its checks keep XLA from making them.

    Both runs are on a copy of the state. `names` are those of the fetches.
    """

    def not_finite(runner: Runner, caller: Caller) -> set[str]:
        trial = state.copy()
        results = dict(zip(names, runner.run(feed, trial, caller), strict=False))
        results |= trial.snapshot(runner.plan.updates)
        arrays = ((name, np.asarray(gathered(x))) for name, x in results.items())
        return {name for name, x in arrays if is_floating(x.dtype) and not np.isfinite(x).all()}

    found = set()
    with contextlib.suppress(Error):  # The checked run raises it too, or an earlier one.
        found = not_finite(*plain)
    if only_plain := found and sorted(found - not_finite(*checked)):
        raise NumericsError(
            "without check_numerics, this run gives a NaN or an infinity in "
            f"{', '.join(only_plain)}; with it, no op makes one. XLA rounds differently where it "
            "fuses or reorders ops, which the checks prevent, so look for large values that nearly "
            "cancel or overflow"
        )
