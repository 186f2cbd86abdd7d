"""Which inputs have a row for each example, so that a batch can be cut, repeated or reordered."""

import collections
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from opcompiler.testing import sequences
from opcompiler.testing.guesses import is_named_as_a_parameter
from opcompiler.testing.sequences import Arrays
from opcompiler.testing.subjects import Subject


class Batch:
    """Its size is the commonest first size. A ragged input has a sequence for each example."""

    def __init__(self, subject: Subject, learners: Sequence[str]) -> None:
        inputs = subject.inputs
        fed = [k for k, x in inputs.items() if x.ndim and k not in subject.stored]
        fed = [x for x in fed if not (sequences.is_offsets(x) or is_named_as_a_parameter(x))]
        free = [name for name in fed if subject.is_free(name, 0)]
        candidates = sorted(free or fed, key=learners.__contains__)
        self._ragged = [name for name in candidates if sequences.levels(inputs, name)]
        sizes = {name: len(inputs[name]) for name in candidates}
        sizes |= {name: len(sequences.lengths(inputs, name)[0]) for name in self._ragged}
        voters = self._ragged or candidates
        votes = collections.Counter(sizes[name] for name in voters)
        self.size = max(votes, key=votes.__getitem__, default=0)
        self.names = [name for name in candidates if sizes[name] == self.size]
        # A dense input may have a row for each row of a ragged one.
        self._beside = {
            name: ragged
            for ragged in self._ragged
            for name in candidates
            if name not in self.names and len(inputs[name]) == len(inputs[ragged])
        }
        self.is_free = bool(free)

    def __contains__(self, name: str) -> bool:
        return name in self.names or name in self._beside

    @property
    def is_ragged(self) -> bool:
        return bool(self._ragged)

    def take(self, inputs: Arrays, examples: ArrayLike) -> Arrays:
        taken, rows = dict(inputs), {}
        for name in self.names:
            offsets, rows[name] = sequences.take(inputs, name, np.asarray(examples, np.int64))
            taken |= offsets
        rows |= {name: rows[ragged] for name, ragged in self._beside.items() if ragged in rows}
        return taken | {name: inputs[name][numbers] for name, numbers in rows.items()}
