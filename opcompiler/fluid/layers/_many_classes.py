"""Losses for many classes, which score a sample or a tree of them, or compare embeddings."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opcompiler import layers
from opcompiler.building import arguments
from opcompiler.building.initializer import NumpyArrayInitializer
from opcompiler.building.layer_helper import LayerHelper, ParamAttr, ParamAttrLike
from opcompiler.building.variable import Variable
from opcompiler.fluid.layers._building import size_of, weight_of
from opcompiler.fluid.layers._training import softmax_with_cross_entropy
from opcompiler.ir.dtypes import FREE, DTypeLike, as_dtype
from opcompiler.layers._base import append, op

__all__ = ["center_loss", "hsigmoid", "nce", "npair_loss", "sampled_softmax_with_cross_entropy"]

# A TPU has no float64, and one float32 draw takes too few values to tell a million classes apart.
_DRAWS = 2**23
_BANDS = 1024


def _rows(table: Variable, ids: Variable, is_sparse: bool = False) -> Any:
    return op("lookup_table_v2", {"W": table, "Ids": ids}, is_sparse=is_sparse)


def _scores(helper: LayerHelper, count: int, ids: Variable, is_sparse: bool) -> Variable:
    """The columns `ids` of a fully connected layer with `count` outputs, for each row."""
    x = helper.input()
    weight = weight_of(helper, [count, size_of(x, 1)])
    bias = helper.create_parameter(helper.bias_attr, [count, 1], x.dtype, is_bias=True)
    scores = layers.matmul(_rows(weight, ids, is_sparse), x[:, :, None])
    return (scores if bias is None else scores + _rows(bias, ids))[:, :, 0]


def _log_uniform(ids: Variable, classes: int, dtype: DTypeLike) -> Variable:
    """The chance of each id, when log(id + 1) is spread evenly below log(classes + 1)."""
    spans: Variable = op("log1p", {"X": 1 / (ids.astype(dtype) + 1)})
    return spans / math.log(classes + 1)


def _joined(coarse: Variable, fine: Variable) -> Variable:
    """A random int64 below _DRAWS ** 2, from two uniform draws."""
    high, low = ((x * _DRAWS).astype("int64") for x in (coarse, fine))
    return high * _DRAWS + low


def _log_uniform_ids(coarse: Variable, fine: Variable, classes: int) -> Variable:
    """Ids with the chances of `_log_uniform`. One draw picks a band, and one a place in that."""
    width = math.log(classes + 1) / _BANDS
    start = layers.exp(op("floor", {"X": coarse * _BANDS}) * width)
    whole = op("floor", {"X": start})
    beyond = start - whole + start * op("expm1", {"X": fine * width})
    ids: Variable = whole.astype("int64") + beyond.astype("int64") - 1
    return layers.elementwise_min(ids, ids * 0 + (classes - 1))


def nce(
    input: Variable,
    label: Variable,
    num_total_classes: int,
    sample_weight: Variable | None = None,
    param_attr: ParamAttrLike = None,
    bias_attr: ParamAttrLike = None,
    num_neg_samples: int | None = None,
    name: str | None = None,
    sampler: str = "uniform",
    custom_dist: Sequence[float] | None = None,
    seed: int = 0,
    is_sparse: bool = False,
) -> Variable:
    """Noise-contrastive estimation: each row's classes against `num_neg_samples` random ones."""
    helper, classes = LayerHelper("nce", **locals()), num_total_classes
    count = 10 if num_neg_samples is None else int(num_neg_samples)
    dtype, true = as_dtype(helper.input_dtype()), size_of(label, 1, "label")
    attrs = {"shape": [FREE, count, 2], "min": 0, "max": 1, "seed": seed}
    noise = op("uniform_random_batch_size_like", {"Input": input}, **attrs)
    coarse, fine = noise[:, :, 0], noise[:, :, 1]
    arguments.choice(sampler, "sampler", ["uniform", "log_uniform", "custom_dist"])
    if sampler == "custom_dist":
        given = np.asarray(custom_dist)
        if given.shape != (classes,):
            arguments.refuse(f"custom_dist needs a probability for each of {classes} classes")
        first = NumpyArrayInitializer(given[:, None])
        attr = ParamAttr(f"{helper.name}.chances", first, trainable=False)
        table = helper.create_parameter(attr, [classes, 1], dtype)
        shares = table[:, 0].astype("float32") * (_DRAWS**2 / given.sum())
        ends = op("cumsum", {"X": shares.astype("int64")})
        inputs = {"SortedSequence": ends, "Values": _joined(coarse, fine) % ends[-1]}
        drawn = op("searchsorted", inputs, right=True)
    elif sampler == "log_uniform":
        drawn = _log_uniform_ids(coarse, fine, classes - 1)
    else:
        drawn = _joined(coarse, fine) % classes
    ids = layers.concat([label.astype("int64"), drawn], 1)
    data = layers.sigmoid(_scores(helper, classes, ids, is_sparse))
    if sampler == "custom_dist":
        expected = _rows(table, ids)[:, :, 0] * count
    elif sampler == "log_uniform":  # Paddle never draws the last class.
        expected = _log_uniform(ids, classes - 1, dtype) * count
    else:
        expected = layers.ones_like(data) * (count / classes)
    odds = [expected[:, :true] / data[:, :true], data[:, true:] / expected[:, true:]]
    cost = layers.reduce_sum(op("log1p", {"X": layers.concat(odds, 1)}), 1, keep_dim=True) / (
        count + 1
    )
    return cost if sample_weight is None else cost * layers.reshape(sample_weight, [FREE, 1])


def hsigmoid(
    input: Variable,
    label: Variable,
    num_classes: int,
    param_attr: ParamAttrLike = None,
    bias_attr: ParamAttrLike = None,
    name: str | None = None,
    path_table: Variable | None = None,
    path_code: Variable | None = None,
    is_custom: bool = False,
    is_sparse: bool = False,
) -> Variable:
    """The cross entropy of each turn on the way to a class, in a complete tree or a custom one.

    As in Paddle, a path that is shorter than the longest costs log(2) for each missing turn.
    """
    helper = LayerHelper("hierarchical_sigmoid", **locals())
    dtype = as_dtype(helper.input_dtype())
    if is_custom and path_table is not None and path_code is not None:
        nodes, turns, count = path_table, path_code, num_classes
    elif is_custom or path_table is not None or path_code is not None or num_classes < 2:
        arguments.refuse("hsigmoid needs 2 or more classes, or is_custom, path_table and path_code")
    else:
        count = num_classes - 1
        leaves = layers.reshape(label.astype("int64"), [FREE, 1]) + num_classes
        path = leaves // 2 ** np.arange(count.bit_length())[None]  # Numbered as in a heap.
        nodes, turns = path // 2 - 1, path % 2
    is_node = nodes >= 0
    scores = _scores(helper, count, nodes * is_node.astype("int64"), is_sparse and is_custom)
    scores = scores * is_node.astype(dtype)
    inputs = {"X": scores, "Label": turns.astype(dtype)}
    return layers.reduce_sum(op("sigmoid_cross_entropy_with_logits", inputs), 1, keep_dim=True)


def _distinct_sample(
    label: Variable, classes: int, count: int, seed: int
) -> tuple[Variable, Variable]:
    """Each label and `count` distinct log-uniform ids, with their chances of being in a sample.

    Drawing until that many differ is a race, in which each id arrives after an exponential time.
    """
    rates = _log_uniform(layers.assign(np.arange(classes)), classes, "float32")
    draws = op("uniform_random", {}, shape=[2, classes], min=0, max=1, seed=seed)
    noise = draws[0] + draws[1] / _DRAWS  # Finer near 0, where the winners are.
    inputs = {"X": op("log1p", {"X": -noise}) / rates}  # The times, negated.
    times, ids = append(LayerHelper("top_k"), "top_k", inputs, {"k": count}, ["Out", "Indices"])
    ids = layers.concat([label, label * 0 + ids[None]], 1)
    return ids, -op("expm1", {"X": _log_uniform(ids, classes, "float32") * times[-1]})


def sampled_softmax_with_cross_entropy(
    logits: Variable,
    label: Variable,
    num_samples: int,
    num_true: int = 1,
    remove_accidental_hits: bool = True,
    use_customized_samples: bool = False,
    customized_samples: Variable | None = None,
    customized_probabilities: Variable | None = None,
    seed: int = 0,
) -> Variable:
    """The softmax's loss among each label and `num_samples` other classes, mostly the low ones."""
    if num_true != 1:
        arguments.refuse(f"num_true is {num_true}, expected 1")
    dtype = as_dtype(arguments.variable(logits, "logits").dtype)
    if use_customized_samples:
        ids = arguments.variable(customized_samples, "customized_samples")
        chances = arguments.variable(customized_probabilities, "customized_probabilities")
    else:
        ids, chances = _distinct_sample(label, size_of(logits, 1, "logits"), num_samples, seed)
    correction = layers.log(chances).astype(dtype)
    correction.stop_gradient = True
    scores = op("index_sample", {"X": logits, "Index": ids}) - correction
    if remove_accidental_hits:
        hits = (ids[:, 1:] == ids[:, :1]).astype(dtype)
        scores -= op("pad", {"X": hits}, paddings=[0, 0, 1, 0]) * 1e20
    loss: Variable = softmax_with_cross_entropy(scores, label * 0)
    return loss


def npair_loss(
    anchor: Variable, positive: Variable, labels: Variable, l2_reg: float = 0.002
) -> Variable:
    """The softmax's loss of finding each anchor's class among the positives, plus their norms."""
    column = layers.reshape(labels, [FREE, 1])
    same = (column + layers.transpose(column * 0, [1, 0]) == column[None, :, 0]).astype("float32")
    same.stop_gradient = True
    targets = same / layers.reduce_sum(same, 1, keep_dim=True)
    similarity = layers.matmul(anchor, positive, transpose_y=True)
    entropy = softmax_with_cross_entropy(similarity, targets, soft_label=True)
    norms = layers.reduce_sum(layers.square(anchor) + layers.square(positive), 1)
    return layers.reduce_mean(entropy) + layers.reduce_mean(norms) * (l2_reg / 4)


def center_loss(
    input: Variable,
    label: Variable,
    num_classes: int,
    alpha: float | Variable,
    param_attr: ParamAttrLike,
    update_center: bool = True,
) -> Variable:
    """Half the squared distance of each row from its class's centre, which then moves closer."""
    helper = LayerHelper("center_loss", **locals())
    centres = weight_of(helper, [num_classes, size_of(input, 1)])
    centres.stop_gradient = True
    ids = layers.reshape(label, [FREE, 1])
    offsets = input - _rows(centres, ids[:, 0])
    if update_center:
        ones = layers.fill_constant([num_classes, 1], centres.dtype, 1)
        counts = layers.scatter_nd_add(ones, ids, _rows(ones, ids[:, 0]))
        steps = offsets / _rows(counts, ids[:, 0]) * alpha
        layers.assign(layers.scatter_nd_add(centres, ids, steps), centres)
    return layers.reduce_sum(layers.square(offsets), 1, keep_dim=True) / 2
