"""Layers with parameters, losses and metrics, and the special layers of some model families."""

import math
from collections.abc import Sequence

from opcompiler.building import arguments, versions
from opcompiler.building.layer_helper import LayerHelper, ParamAttrLike
from opcompiler.building.variable import Variable
from opcompiler.ir.dtypes import FREE, DTypeLike
from opcompiler.layers._base import append, apply, emit
from opcompiler.layers.maths import matmul
from opcompiler.layers.tensor import cast, reshape


def fc(
    input: Variable | Sequence[Variable],
    size: int,
    num_flatten_dims: int = 1,
    param_attr: ParamAttrLike | Sequence[ParamAttrLike] = None,
    bias_attr: ParamAttrLike = None,
    act: str | None = None,
    name: str | None = None,
) -> Variable:
    """A fully connected layer over all axes after the first `num_flatten_dims`.

    Each of several inputs has a weight of its own, and their products are added.
    """
    helper = LayerHelper("fc", **locals())
    products = []
    for x, attr in helper.iter_inputs_and_params():
        kept = num_flatten_dims + (x.ndim or 0) * (num_flatten_dims < 0)
        features = (x.shape or ())[kept:]
        if not features or FREE in features:
            helper._refuse(f"{x!r} needs fixed sizes from axis {kept} on")
        weight = helper.create_parameter(attr, [math.prod(features), size], x.dtype)
        if versions.current() == versions.FLUID:  # A feed may have more axes than were declared.
            products.append(emit("mul", {"X": x, "Y": weight}, {"x_num_col_dims": kept}))
            continue
        rows = reshape(x, [*[0] * kept, math.prod(features)]) if len(features) > 1 else x
        products.append(matmul(rows, weight))
    total = products[0] if len(products) == 1 else emit("sum", {"X": products})
    return helper.append_activation(helper.append_bias_op(total, kept))


def softmax(input: Variable, *, axis: int = -1, name: str | None = None) -> Variable:
    """exp(input), scaled to sum to 1 along `axis`."""
    return emit("softmax", {"X": input}, {"axis": axis}, name=name)


def log_softmax(
    input: Variable,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Variable:
    """log(softmax(input)), by default along the last axis.

    As in Paddle, the value clips the input at 64 below its maximum. `logsumexp` does not.
    """
    x = input if dtype is None else cast(input, dtype)
    return apply("log_softmax", {"X": x}, {"axis": axis}, name=name)


def l2_normalize(
    x: Variable, axis: int | None, epsilon: float = 1e-12, name: str | None = None
) -> Variable:
    """`x` over the root of `epsilon` plus its sum of squares along `axis`."""
    axis = 0 if arguments.variable(x, "x").ndim == 1 else axis
    attrs = {"axis": 1 if axis is None else axis, "epsilon": epsilon}
    return apply("norm", {"X": x}, attrs, name=name)


def dropout(
    x: Variable,
    dropout_prob: float,
    is_test: bool = False,
    seed: int | None = None,
    name: str | None = None,
    dropout_implementation: str = "downgrade_in_infer",
) -> Variable:
    """Zeroes elements at random. With a `seed`, the same ones on every run."""
    attrs = {
        "dropout_prob": dropout_prob,
        "dropout_implementation": dropout_implementation,
        "is_test": is_test,
        "fix_seed": seed is not None,
        "seed": seed,
    }
    return emit("dropout", {"X": x}, attrs, name=name)


def log_loss(
    input: Variable, label: Variable, epsilon: float = 1e-4, name: str | None = None
) -> Variable:
    """The negative log likelihood of [N, 1] probabilities."""
    return emit("log_loss", {"Predicted": input, "Labels": label}, {"epsilon": epsilon}, name=name)


def huber_loss(input: Variable, label: Variable, delta: float) -> Variable:
    """Half the squared error up to `delta`, and linear beyond, for each element."""
    return emit("huber_loss", {"X": input, "Y": label}, {"delta": delta})


def topk(input: Variable, k: int | Variable, name: str | None = None) -> tuple[Variable, Variable]:
    """The `k` largest values along the last axis, and their positions."""
    helper = LayerHelper("top_k", **locals())
    values = helper.create_variable_for_type_inference(helper.input_dtype())
    indices = helper.create_variable_for_type_inference("int64")
    tensor, number = (k, None) if isinstance(k, Variable) else (None, k)
    outputs = {"Out": values, "Indices": indices}
    helper.append_op("top_k", {"X": input, "K": tensor}, outputs, {"k": number})
    return values, indices


def argsort(
    input: Variable, axis: int = -1, descending: bool = False, name: str | None = None
) -> tuple[Variable, Variable]:
    """`input` sorted along `axis`, and the int64 positions that its elements came from."""
    helper, attrs = LayerHelper("argsort", name=name), {"axis": axis, "descending": descending}
    values, indices = append(helper, "argsort", {"X": input}, attrs, ["Out", "Indices"])
    return values, indices


def accuracy(
    input: Variable,
    label: Variable,
    k: int = 1,
    correct: Variable | None = None,
    total: Variable | None = None,
) -> Variable:
    """The share of rows whose label is among their `k` highest scores."""
    values, indices = topk(input, k)
    helper = LayerHelper("accuracy")
    share = helper.create_variable_for_type_inference("float32")
    inputs = {"Out": values, "Indices": indices, "Label": label}
    helper.append_op("accuracy", inputs, {"Accuracy": share, "Correct": correct, "Total": total})
    return share


def rank_attention(
    input: Variable,
    rank_offset: Variable,
    rank_param_shape: Sequence[int],
    rank_param_attr: ParamAttrLike,
    max_rank: int = 3,
) -> Variable:
    """Sums related rows of `input`, each through a learnt matrix for its pair of ranks."""
    helper = LayerHelper("rank_attention", **locals())
    parameter = helper.create_parameter(rank_param_attr, rank_param_shape, helper.input_dtype())
    inputs = {"X": input, "RankOffset": rank_offset, "RankParam": parameter}
    return emit("rank_attention", inputs, {"MaxRank": max_rank})


def prune_gate_by_capacity(
    gate_idx: Variable, expert_count: Variable, n_expert: int, n_worker: int
) -> Variable:
    """`gate_idx`, with -1 for each token that finds its expert full."""
    inputs = {"GateIdx": gate_idx, "ExpertCount": expert_count}
    return emit("prune_gate_by_capacity", inputs, {"n_expert": n_expert, "n_worker": n_worker})
