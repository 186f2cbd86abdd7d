"""Paddle 1's datasets: text files in which each line has a count and then values for each input."""

import random
import re
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from opcompiler.building import arguments
from opcompiler.building.variable import Variable
from opcompiler.fluid._decorators import batch, map_readers
from opcompiler.fluid._feeder import DataFeeder
from opcompiler.fluid._reading_ahead import ReadAhead
from opcompiler.ir import files
from opcompiler.ir.dtypes import is_floating
from opcompiler.ir.errors import InvalidValueError

_PYTHON = re.compile(r"^\s*python[\d.]*(?=\s)")


class Dataset:
    """Reads its files afresh for each pass, in order."""

    def __init__(self) -> None:
        self._batch_size, self._command = 1, "cat"
        self._files: list[str] = []
        self._inputs: list[Variable] = []

    def set_use_var(self, var_list: Sequence[Variable]) -> None:
        self._inputs = [arguments.variable(x, "each of var_list") for x in var_list]

    def set_batch_size(self, batch_size: int) -> None:
        self._batch_size = arguments.count(batch_size, "batch_size")

    def set_filelist(self, filelist: Sequence[str]) -> None:
        self._files = list(filelist)

    def set_pipe_command(self, pipe_command: str) -> None:
        """A shell command to pipe each file through. A first `python` is `opcompiler python`."""
        ours = shlex.join([sys.executable, "-m", "opcompiler", "python"])
        self._command = _PYTHON.sub(lambda _: ours, pipe_command)

    def set_thread(self, thread_num: int) -> None:
        """Changes nothing: one thread reads, and the steps are taken one after another."""

    def _samples(self) -> Iterator[list[Any]]:
        for path in self._files:
            for number, line in enumerate(self._lines(path), 1):
                if not line.isspace():
                    yield _parsed(line.split(), self._inputs, f"{path}, line {number}")

    def _lines(self, path: str) -> Iterator[bytes]:
        with files.about(Path(path)):
            source = Path(path).open("rb")  # noqa: SIM115
        pipe = subprocess.PIPE
        with (
            source,
            subprocess.Popen(self._command, shell=True, stdin=source, stdout=pipe) as child,
        ):
            yield from child.stdout or ()
        if child.returncode:
            raise InvalidValueError(f"{path}: {self._command} ended with {child.returncode}")

    def _feeds(self) -> Iterator[dict[str, Any]]:
        if not self._inputs:
            raise InvalidValueError("the dataset has no inputs; call set_use_var")
        batches = batch(self._samples, self._batch_size)
        return ReadAhead([map_readers(DataFeeder(self._inputs, None).feed, batches)], 8)


class InMemoryDataset(Dataset):
    """Reads its files once, and can shuffle the samples."""

    _loaded: list[list[Any]] | None = None

    def load_into_memory(self) -> None:
        self._loaded = list(super()._samples())

    def local_shuffle(self) -> None:
        self._loaded = list(self._samples())
        random.shuffle(self._loaded)

    def get_memory_data_size(self) -> int:
        return len(self._loaded or ())

    def release_memory(self) -> None:
        self._loaded = None

    def _samples(self) -> Iterator[list[Any]]:
        if self._loaded is None:
            raise InvalidValueError("the dataset is empty; call load_into_memory")
        return iter(self._loaded)


class DatasetFactory:
    """Makes a dataset for `Executor.train_from_dataset`."""

    def create_dataset(self, datafeed_class: str = "QueueDataset") -> Dataset:
        kinds = {"QueueDataset": Dataset, "InMemoryDataset": InMemoryDataset}
        return kinds[arguments.choice(datafeed_class, "datafeed_class", kinds)]()


def _parsed(words: Sequence[bytes], inputs: Sequence[Variable], place: str) -> list[Any]:
    rest, sample = iter(words), []
    for variable in inputs:
        kind = float if variable.dtype and is_floating(variable.dtype) else int
        try:
            sample.append([kind(next(rest)) for _ in range(int(next(rest)))])
        except (ValueError, StopIteration):
            cause = f"expected a count and that many values for {variable!r}"
            raise InvalidValueError(f"{place}: {cause}") from None
    return sample


class MultiSlotDataGenerator:
    """The base of a script that a dataset pipes its files through."""

    batch_size_ = 32

    def set_batch(self, batch_size: int) -> None:
        self.batch_size_ = batch_size

    def generate_sample(self, line: str | None) -> Callable[[], Iterable[Any]]:
        """A reader of the line's samples, each a list of (name, values)."""
        raise InvalidValueError(f"{type(self).__name__} needs a method generate_sample")

    def generate_batch(self, samples: list[Any]) -> Callable[[], Iterable[Any]]:
        """A reader of a batch's samples, which a subclass may change together."""
        return lambda: samples

    def run_from_stdin(self) -> None:
        self._write(sys.stdin)

    def run_from_memory(self) -> None:
        self._write([None])

    def _write(self, lines: Iterable[str | None]) -> None:
        samples = (x for line in lines for x in self.generate_sample(line)() if x is not None)
        for group in batch(lambda: samples, self.batch_size_)():
            for sample in self.generate_batch(group)():
                print(*(word for _, values in sample for word in (len(values), *values)))
