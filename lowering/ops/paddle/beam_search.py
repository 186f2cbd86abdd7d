"""Beam search on ragged batches. The beams of each source shrink and end, so it runs on the host.

The result of a step has two levels: the earlier hypotheses of each source, and the rows that
continue each of those.
"""

import functools
import itertools
import math
from typing import Any

import jax
import numpy as np

from opcompiler.ir.errors import InvalidTypeError
from opcompiler.lowering.core.checks import require, require_same_dtype, require_size
from opcompiler.lowering.core.context import HostArray, on_host, static_value
from opcompiler.lowering.core.registry import Array, Float, Index, RaggedFloat
from opcompiler.lowering.ops.dialects import PADDLE
from opcompiler.lowering.values.ragged import Ragged, exact
from opcompiler.lowering.values.tensor_array import Joined, TensorArray


@PADDLE.op(
    "beam_search",
    inputs=["pre_ids", "pre_scores", "scores", "ids"],
    outputs=["selected_ids", "selected_scores", "parent_idx"],
    on_host=True,
)
def beam_search(
    pre_ids: Index,
    pre_scores: Float,
    scores: RaggedFloat,
    ids: Index | None = None,
    *,
    beam_size: int,
    end_id: int,
    level: int = 0,
    is_accumulated: bool = True,
) -> Any:
    """The `beam_size` best continuations of each source's hypotheses, which are rows of `scores`.

    A hypothesis that ends in `end_id` continues only with that. A source all of whose chosen
    hypotheses had ended before gets no rows. Unless `is_accumulated`, scores are probabilities.
    """
    scores = scores.trimmed(static_value)
    require(beam_size > 0, f"beam_size is {beam_size}, expected at least 1")
    require(0 <= level < len(scores.lod), f"level is {level}, and scores has {len(scores.lod)}")
    require_same_dtype(pre_scores, scores.rows)
    for name, x in ("pre_ids", pre_ids), ("pre_scores", pre_scores):
        require_size(x.size, scores.shape[0], f"the number of elements of {name}")
    if ids is not None:
        require_size(ids.size, scores.rows.size, "the number of elements of ids")
    step = functools.partial(_step, beam_size, end_id, level, is_accumulated)
    return on_host(step, *jax.lax.stop_gradient((pre_ids, pre_scores, scores, ids)))


def _step(
    beam_size: int, end_id: int, level: int, is_accumulated: bool, *arrays: Any
) -> tuple[Any, ...]:
    pre_ids, pre_scores, scores, ids = jax.tree.map(np.asarray, arrays)
    shape = count, width = scores.shape[0], math.prod(scores.shape[1:])
    sources = functools.reduce(lambda outer, inner: inner[outer], scores.lod[level:])
    ended, earlier = pre_ids.reshape(count, 1) == end_id, pre_scores.reshape(count, 1)
    totals = scores.rows.reshape(shape)
    if not is_accumulated:
        with np.errstate(divide="ignore", invalid="ignore"):
            totals = earlier + np.log(totals)
    totals = np.where(ended, earlier, totals).ravel()
    words = np.where(ended, end_id, np.arange(width) if ids is None else ids.reshape(shape)).ravel()
    allowed = (~ended | (np.arange(width) == 0)).ravel()

    chosen = [np.zeros(0, np.int64)]
    for start, end in itertools.pairwise(sources * width):
        places = start + np.flatnonzero(allowed[start:end])
        if len(places) > beam_size:  # It saves sorting a whole vocabulary.
            least = -np.partition(-totals[places], beam_size - 1)[beam_size - 1]
            places = places[~(totals[places] < least)]
        # Among equal scores, the later hypothesis wins, and within one the earlier word.
        best = places[np.lexsort((-(places // width), -totals[places]))[:beam_size]]
        if not ended[best // width].all():
            chosen.append(best[np.argsort(best // width, kind="stable")])
    places = np.concatenate(chosen)
    parents = (places // max(width, 1)).astype(np.int32)
    lod: Any = sources, _offsets(np.bincount(parents, minlength=count))
    selected: Any = words[places, None].astype(np.int64), totals[places, None]
    return Ragged(selected[0], lod), Ragged(selected[1], lod), parents


@PADDLE.op(
    "beam_search_decode",
    inputs=["Ids", "Scores"],
    outputs=["SentenceIds", "SentenceScores"],
    on_host=True,
    takes_joined=True,
)
def beam_search_decode(
    ids: TensorArray, scores: TensorArray, *, beam_size: int, end_id: int
) -> Any:
    """Follows the steps of `beam_search` back, to `beam_size` sentences a source, the best first.

    A sentence has `end_id` only as its last word.
    """
    if not (isinstance(ids, TensorArray) and isinstance(scores, TensorArray)):
        raise InvalidTypeError("expected tensor arrays, got a tensor")
    return on_host(functools.partial(_sentences, beam_size, end_id), ids, scores)


def _sentences(beam_size: int, end_id: int, *arrays: TensorArray) -> tuple[Ragged, Ragged]:
    ids, scores = (_elements(x) for x in jax.tree.map(np.asarray, arrays))
    require(ids, "the array of ids is empty")
    require_size(len(scores), len(ids), "the number of steps in Scores")
    for number, (x, y) in enumerate(zip(ids, scores, strict=True)):
        fits = isinstance(x, Ragged) and len(x.lod) == 2 and x.lod[0].size == ids[0].lod[0].size
        require(fits, f"element {number} of Ids does not have the two levels of a beam search")
        require_size(math.prod(y.shape), math.prod(x.shape), f"the size of Scores[{number}]")
    steps = [
        (x.rows.ravel(), getattr(y, "rows", y).ravel(), x.lod[1][x.lod[0]], _owners(x.lod[1]))
        for x, y in zip(ids, scores, strict=True)
    ]

    sentences, sources = [], ids[0].lod[0].size - 1
    for source in range(sources):
        paths: list[list[tuple[Any, Any]]] = []  # Backwards.
        rows = np.zeros(0, np.int64)
        for words, totals, ends, parents in reversed(steps):
            if not paths:  # The last step in which the source has rows.
                rows = np.arange(ends[source], ends[source + 1])
                paths = [[] for _ in rows]
            for path, row in zip(paths, rows, strict=True):
                if words[row] != end_id or not path:
                    path.append((words[row], totals[row]))
            rows = parents[rows]
        require(len(paths) <= beam_size, f"a source has {len(paths)} hypotheses, over beam_size")
        sentences += sorted(paths, key=lambda path: -path[0][1]) + [[]] * (beam_size - len(paths))
    lod: Any = _offsets([beam_size] * sources), _offsets(list(map(len, sentences)))
    entries = [entry for path in sentences for entry in reversed(path)]
    columns: list[Any] = [np.array([x[k] for x in entries], steps[0][k].dtype) for k in (0, 1)]
    return Ragged(columns[0], lod), Ragged(columns[1], lod)


def _elements(array: TensorArray) -> list[Any]:
    every = (array.divided() if isinstance(array, Joined) else array).elements()
    return [exact(x, np.asarray) for x in every]


def _offsets(lengths: Any) -> HostArray:
    return np.cumsum([0, *lengths], dtype=np.int32)


def _owners(offsets: Array) -> HostArray:
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
