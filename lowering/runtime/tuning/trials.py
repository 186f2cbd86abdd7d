"""Checks one configuration of a kernel against XLA, and times both. This runs in the child."""

import functools
import pickle
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from opcompiler.ir.dtypes import is_floating
from opcompiler.lowering.backends.triton import runtime
from opcompiler.lowering.backends.triton.kernel import Kernel
from opcompiler.lowering.core.context import HostArray
from opcompiler.lowering.core.precision import wide_types

Clock: TypeAlias = Callable[[Callable[[], object], str], float]
"""Gives the seconds that a call takes. It is told what that is, which a test may go by."""

_BURST, _BURSTS = 0.02, 5  # Seconds of calls that are in flight together, and how often.
_TOLERANCES = {"float32": 1e-4, "float16": 4e-3, "bfloat16": 3e-2}
_NUDGES = 4


class Job(NamedTuple):
    """A part of a program: its plain lowering as an export, and what a run gave it."""

    exported: bytearray
    operands: Sequence[HostArray]


class Outcome(NamedTuple):
    fault: str = ""
    seconds: float | None = None
    xla_seconds: float | None = None
    has_run_amiss: bool = False


def clock(run: Callable[[], object], what: str) -> float:
    """The median over bursts of calls, which hide the latency of a launch as a program does."""

    def burst(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            results = run()
        jax.block_until_ready(results)
        return (time.perf_counter() - start) / calls

    burst(1)
    calls = min(max(int(_BURST / burst(1)), 1), 200)
    return statistics.median(burst(calls) for _ in range(_BURSTS))


def attempt(job: Path, kernel: Kernel, device: tuple[str, int], clock: Clock) -> Outcome:
    """`job` is a pickled Job, and `device` a platform and an id."""
    with wide_types():
        bench = _bench(job, device)
        if fault := runtime.misfit(kernel, bench.device):
            return Outcome(fault)
        run = functools.partial(runtime.results, kernel, types=bench.types, device=bench.device)
        ours = jax.jit(run)
        for operands in bench.samples:
            if fault := bench.fault(ours(operands), operands):
                return Outcome(fault, has_run_amiss=True)
        real = bench.samples[0]
        seconds = clock(lambda: ours(real), kernel.configuration)
        return Outcome("", seconds, clock(lambda: bench.plain(real), "xla"))


class _Bench:
    """Real operands can hide a fault, as zeros do, so there are samples with noise too."""

    def __init__(self, path: Path, device: tuple[str, int]) -> None:
        job: Job = pickle.loads(path.read_bytes())
        (self.device,) = (x for x in jax.local_devices(backend=device[0]) if x.id == device[1])
        exported = jax.export.deserialize(job.exported)
        self.plain, self.types = jax.jit(exported.call), exported.out_avals
        real = jax.device_put(list(job.operands), self.device)
        noisy = _changed(real, 0, lambda x, noise: noise)
        self.samples = [real, noisy, _changed(real, 1, lambda x, noise: 0.1 + abs(noise) / 4)]
        given: list[Any] = [*job.operands, *self.types]
        self._tolerance = max(_TOLERANCES.get(x.dtype.name, 0.0) for x in given)

    def fault(self, results: Sequence[jax.Array], operands: Sequence[jax.Array]) -> str:
        expected = self.plain(operands)
        for index, (got, want) in enumerate(zip(results, expected, strict=True)):
            wrong = _differs(got, want, self._tolerance)
            # Where a comparison is close, the last bit decides it. Such a result has other values
            # that are as right, which XLA gives too if its operands are nudged.
            for other in self._nudged(operands) if wrong.any() else ():
                wrong &= _is_outside(got, want, other[index], self._tolerance)
            if wrong.any():
                first = np.unravel_index(int(wrong.argmax()), wrong.shape)
                return (
                    f"it is wrong in {int(wrong.sum())} of {wrong.size} elements of result "
                    f"{index}, first with {float(got[first]):g} for {float(want[first]):g}"
                )
        return ""

    def _nudged(self, operands: Sequence[jax.Array]) -> Iterator[Sequence[jax.Array]]:
        def nudge(sign: int, x: jax.Array, noise: jax.Array) -> jax.Array:
            return x * (1 + sign * jnp.sign(noise) * 2 * jnp.finfo(x.dtype).eps)

        for seed in range(_NUDGES):
            for sign in (1, -1):
                yield self.plain(_changed(operands, seed, functools.partial(nudge, sign)))


_bench = functools.lru_cache(maxsize=1)(_Bench)


def _changed(operands: Sequence[jax.Array], seed: int, change: Any) -> list[jax.Array]:
    """Integers and scalars stay, as they may be labels and bounds."""

    def changed(index: int, x: jax.Array) -> jax.Array:
        if not is_floating(x.dtype) or x.size == 1:
            return x
        key = jax.device_put(jax.random.key(seed * len(operands) + index), x.sharding)
        result: jax.Array = change(x, jax.random.normal(key, x.shape, "float32")).astype(x.dtype)
        return result

    return [changed(index, x) for index, x in enumerate(operands)]


@jax.jit
def _differs(got: jax.Array, want: jax.Array, tolerance: float) -> jax.Array:
    if not is_floating(want.dtype):
        return got != want
    got, want = got.astype("float32"), want.astype("float32")
    return ~jnp.isclose(got, want, tolerance, tolerance * _typical(want), equal_nan=True)


@jax.jit
def _is_outside(got: jax.Array, want: jax.Array, other: jax.Array, tolerance: float) -> jax.Array:
    """Whether a result is further from `want` than `other` is. Integers have no such excuse."""
    if not is_floating(want.dtype):
        return got != want
    got, want, other = (x.astype("float32") for x in (got, want, other))
    return ~(abs(got - want) <= abs(other - want) + tolerance * _typical(want))


def _typical(x: jax.Array) -> jax.Array:
    """The mean magnitude. Sums that cancel have errors on this scale, and not on their own."""
    finite = jnp.isfinite(x)
    return jnp.where(finite, abs(x) / jnp.maximum(finite.sum(), 1), 0).sum()
