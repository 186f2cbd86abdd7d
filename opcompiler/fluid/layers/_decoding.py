"""Beam search on ragged batches, CTC decoding, and the scores of what is decoded."""

from collections.abc import Sequence
from typing import Any

from opcompiler import layers
from opcompiler.building import arguments
from opcompiler.building.layer_helper import LayerHelper
from opcompiler.building.variable import Variable
from opcompiler.ir.dtypes import FREE, as_dtype
from opcompiler.layers._base import append, op
from opcompiler.lowering.core import registry

__all__ = [
    "beam_search",
    "beam_search_decode",
    "chunk_eval",
    "ctc_greedy_decoder",
    "edit_distance",
    "lod_append",
    "sequence_enumerate",
]


def _typed(results: Sequence[Variable], *types: tuple[Any, tuple[int, ...]]) -> tuple[Any, ...]:
    """The results of an op on the host, whose types cannot be inferred."""
    for x, (dtype, shape) in zip(results, types, strict=True):
        if x._value is None:
            x.dtype, x.shape = dtype, shape
    return tuple(results)


def beam_search(
    pre_ids: Variable,
    pre_scores: Variable,
    ids: Variable | None,
    scores: Variable,
    beam_size: int,
    end_id: int,
    level: int = 0,
    is_accumulated: bool = True,
    name: str | None = None,
    return_parent_idx: bool = False,
) -> Any:
    """One step: the best ids and scores for each source, and perhaps the rows that they follow."""
    inputs = {"pre_ids": pre_ids, "pre_scores": pre_scores, "ids": ids, "scores": scores}
    attrs = {"beam_size": beam_size, "end_id": end_id, "level": level}
    attrs["is_accumulated"] = is_accumulated
    slots = "selected_ids", "selected_scores", "parent_idx"
    results = append(LayerHelper("beam_search", name=name), "beam_search", inputs, attrs, slots)
    column = FREE, 1
    _typed(
        results, (as_dtype("int64"), column), (scores.dtype, column), (as_dtype("int32"), (FREE,))
    )
    return results if return_parent_idx else results[:2]


def beam_search_decode(
    ids: Variable, scores: Variable, beam_size: int, end_id: int, name: str | None = None
) -> Any:
    """The ids and scores of each source's sentences, from arrays of what `beam_search` gave."""
    helper, attrs = LayerHelper("beam_search_decode", name=name), {"beam_size": beam_size}
    inputs, slots = {"Ids": ids, "Scores": scores}, ["SentenceIds", "SentenceScores"]
    results = append(helper, "beam_search_decode", inputs, attrs | {"end_id": end_id}, slots)
    return _typed(results, (ids.dtype, (FREE,)), (scores.dtype, (FREE,)))


def ctc_greedy_decoder(
    input: Variable,
    blank: int,
    input_length: Variable | None = None,
    padding_value: int = 0,
    name: str | None = None,
) -> Any:
    """The likeliest class of each step, without repeats and blanks. If padded, also the lengths."""
    helper, path = LayerHelper("ctc_greedy_decoder", name=name), layers.topk(input, 1)[1]
    attrs = {"blank": blank, "merge_repeated": True, "padding_value": padding_value}
    if input_length is None:
        return append(helper, "ctc_align", {"Input": path}, attrs)
    inputs = {"Input": op("squeeze2", {"X": path}, axes=[2]), "InputLength": input_length}
    return append(helper, "ctc_align", inputs, attrs, ["Output", "OutputLength"])


def edit_distance(
    input: Variable,
    label: Variable,
    normalized: bool = True,
    ignored_tokens: Sequence[int] | None = None,
    input_length: Variable | None = None,
    label_length: Variable | None = None,
) -> Any:
    """The Levenshtein distance of each sequence from its label, and the number of sequences."""
    if ignored_tokens:
        input, label = (
            op("sequence_erase", {"X": x}, tokens=ignored_tokens) for x in (input, label)
        )
    inputs = {"Hyps": input, "Refs": label, "HypsLength": input_length, "RefsLength": label_length}
    helper, attrs = LayerHelper("edit_distance"), {"normalized": normalized}
    return append(helper, "edit_distance", inputs, attrs, ["Out", "SequenceNum"])


def chunk_eval(
    input: Variable,
    label: Variable,
    chunk_scheme: str,
    num_chunk_types: int,
    excluded_chunk_types: Sequence[int] | None = None,
    seq_length: Variable | None = None,
) -> Any:
    """Precision, recall and F1 of the chunks, and how many are inferred, labelled and correct."""
    inputs = {"Inference": input, "Label": label, "SeqLength": seq_length}
    attrs = {"chunk_scheme": chunk_scheme, "num_chunk_types": num_chunk_types}
    attrs["excluded_chunk_types"] = excluded_chunk_types
    slots = registry.registered()["chunk_eval"].outputs
    return append(LayerHelper("chunk_eval"), "chunk_eval", inputs, attrs, slots)


def sequence_enumerate(
    input: Variable, win_size: int, pad_value: int = 0, name: str | None = None
) -> Any:
    """For each id, the `win_size` ids from it on, with `pad_value` beyond its sequence."""
    return op("sequence_enumerate", {"X": input}, name, win_size=win_size, pad_value=pad_value)


def lod_append(x: Variable, level: Variable | Sequence[int]) -> Any:
    """`x` with a further, innermost level of sequences, from their offsets."""
    if isinstance(level, Variable):
        return op("lod_reset", {"X": x, "Y": level}, append=True)
    if level is None:
        arguments.refuse("lod_append: level is None, expected offsets or a Variable")
    return op("lod_reset", {"X": x}, append=True, target_lod=level)
