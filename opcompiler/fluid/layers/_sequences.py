"""Embeddings, and the layers over ragged batches that have parameters."""

from collections.abc import Sequence
from typing import Any

from opcompiler import layers
from opcompiler.building import arguments
from opcompiler.building.layer_helper import LayerHelper, ParamAttrLike, as_param_attr
from opcompiler.building.variable import Variable
from opcompiler.fluid.layers._building import Layer, size_of, weight_of
from opcompiler.ir.dtypes import DTypeLike
from opcompiler.layers._base import append, op
from opcompiler.lowering.core import registry

__all__ = [
    "crf_decoding",
    "dynamic_gru",
    "dynamic_lstm",
    "dynamic_lstmp",
    "embedding",
    "gru_unit",
    "linear_chain_crf",
    "lstm_unit",
    "row_conv",
    "sequence_conv",
    "sequence_pool",
]

_ACTIVATIONS = ["identity", "sigmoid", "tanh", "relu"]  # In the order of gru_unit's codes.


def embedding_by(op_type: str, doc: str) -> Layer:
    def embedding(
        input: Variable,
        size: Sequence[int],
        is_sparse: bool = False,
        is_distributed: bool = False,
        padding_idx: int | None = None,
        param_attr: ParamAttrLike = None,
        dtype: DTypeLike = "float32",
    ) -> Any:
        helper = LayerHelper("embedding", param_attr=param_attr)
        table = weight_of(helper, size, dtype)
        if padding_idx is not None and padding_idx < 0:
            padding_idx += size[0]
        attrs = {"is_sparse": is_sparse, "padding_idx": padding_idx}
        return append(helper, op_type, {"W": table, "Ids": input}, attrs)

    embedding.__doc__, embedding.__qualname__ = doc, "embedding"
    return embedding


embedding = embedding_by("lookup_table", "Rows of a learnt table, for ids of shape [..., 1].")


def sequence_pool(
    input: Variable, pool_type: str, is_test: bool = False, pad_value: float = 0.0
) -> Any:
    """The "average", "sum", "sqrt", "max", "first" or "last" of each sequence's rows."""
    return op("sequence_pool", {"X": input}, pooltype=str(pool_type).upper(), pad_value=pad_value)


def sequence_conv(
    input: Variable,
    num_filters: int,
    filter_size: int = 3,
    filter_stride: int = 1,
    padding: bool = True,
    padding_start: int | None = None,
    bias_attr: ParamAttrLike = None,
    param_attr: ParamAttrLike = None,
    act: str | None = None,
    name: str | None = None,
) -> Variable:
    """A convolution along each sequence, which is always padded to keep its length."""
    helper = LayerHelper("sequence_conv", **locals())
    weight = weight_of(helper, [filter_size * size_of(input, 1), num_filters])
    attrs = {
        "contextLength": filter_size,
        "contextStride": filter_stride,
        "contextStart": -(filter_size // 2) if padding_start is None else padding_start,
    }
    result = append(helper, "sequence_conv", {"X": input, "Filter": weight}, attrs)
    return helper.append_activation(helper.append_bias_op(result))


def row_conv(
    input: Variable,
    future_context_size: int,
    param_attr: ParamAttrLike = None,
    act: str | None = None,
) -> Variable:
    """A learnt sum of each step and the `future_context_size` after it, feature by feature."""
    helper = LayerHelper("row_conv", **locals())
    weight = weight_of(helper, [future_context_size + 1, size_of(input, -1)])
    return helper.append_activation(append(helper, "row_conv", {"X": input, "Filter": weight}))


def _recurrent(helper: LayerHelper, width: int, gates: int, biases: int) -> dict[str, Any]:
    """The layer's input, with the weights from the hidden state to the gates."""
    dtype = helper.kwargs.get("dtype") or helper.input_dtype()
    return {
        "Input": helper.input(),
        "Weight": weight_of(helper, [width, gates * width], dtype),
        "Bias": helper.create_parameter(helper.bias_attr, [1, biases * width], dtype, is_bias=True),
    }


def dynamic_lstm(
    input: Variable,
    size: int,
    h_0: Variable | None = None,
    c_0: Variable | None = None,
    param_attr: ParamAttrLike = None,
    bias_attr: ParamAttrLike = None,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    candidate_activation: str = "tanh",
    dtype: DTypeLike = "float32",
    name: str | None = None,
) -> Any:
    """The hidden and cell states of an LSTM. `size` is the input's width, four times theirs."""
    helper = LayerHelper("lstm", **locals())
    inputs = _recurrent(helper, size // 4, 4, 7 if use_peepholes else 4) | {"H0": h_0, "C0": c_0}
    attrs = {
        "use_peepholes": use_peepholes,
        "is_reverse": is_reverse,
        "gate_activation": gate_activation,
        "cell_activation": cell_activation,
        "candidate_activation": candidate_activation,
    }
    return append(helper, "lstm", inputs, attrs, ["Hidden", "Cell"])


def dynamic_lstmp(
    input: Variable,
    size: int,
    proj_size: int,
    param_attr: ParamAttrLike = None,
    bias_attr: ParamAttrLike = None,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    candidate_activation: str = "tanh",
    proj_activation: str = "tanh",
    dtype: DTypeLike = "float32",
    name: str | None = None,
    h_0: Variable | None = None,
    c_0: Variable | None = None,
    cell_clip: float | None = None,
    proj_clip: float | None = None,
) -> Any:
    """As `dynamic_lstm`, with hidden states that are projected to the width `proj_size`."""
    helper, width = LayerHelper("lstmp", **locals()), size // 4
    biases = [1, (7 if use_peepholes else 4) * width]
    inputs = {
        "Input": input,
        "Weight": weight_of(helper, [proj_size, 4 * width], dtype),
        "ProjWeight": weight_of(helper, [width, proj_size], dtype),
        "Bias": helper.create_parameter(bias_attr, biases, dtype, is_bias=True),
        "H0": h_0,
        "C0": c_0,
    }
    attrs = {name: helper.kwargs[name] for name in registry.registered()["lstmp"].attrs}
    return append(helper, "lstmp", inputs, attrs, ["Projection", "Cell"])


def dynamic_gru(
    input: Variable,
    size: int,
    param_attr: ParamAttrLike = None,
    bias_attr: ParamAttrLike = None,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    candidate_activation: str = "tanh",
    h_0: Variable | None = None,
    origin_mode: bool = False,
) -> Any:
    """The hidden states of a GRU. `size` is their width, a third of the input's."""
    helper = LayerHelper("gru", **locals())
    attrs = {
        "is_reverse": is_reverse,
        "gate_activation": gate_activation,
        "activation": candidate_activation,
        "origin_mode": origin_mode,
    }
    return append(helper, "gru", _recurrent(helper, size, 3, 3) | {"H0": h_0}, attrs, ["Hidden"])


def gru_unit(
    input: Variable,
    hidden: Variable,
    size: int,
    param_attr: ParamAttrLike = None,
    bias_attr: ParamAttrLike = None,
    activation: str = "tanh",
    gate_activation: str = "sigmoid",
    origin_mode: bool = False,
) -> Any:
    """One step of a GRU: the new state, the reset old one, and the gates, `size` wide."""
    helper = LayerHelper("gru_unit", **locals())
    attrs: dict[str, Any] = {"origin_mode": origin_mode}
    for key, value in ("activation", activation), ("gate_activation", gate_activation):
        attrs[key] = _ACTIVATIONS.index(arguments.choice(value, key, _ACTIVATIONS))
    inputs = _recurrent(helper, size // 3, 3, 3) | {"HiddenPrev": hidden}
    return append(helper, "gru_unit", inputs, attrs, ["Hidden", "ResetHiddenPrev", "Gate"])


def lstm_unit(
    x_t: Variable,
    hidden_t_prev: Variable,
    cell_t_prev: Variable,
    forget_bias: float = 0.0,
    param_attr: ParamAttrLike = None,
    bias_attr: ParamAttrLike = None,
    name: str | None = None,
) -> Any:
    """One step of an LSTM, with its input projection: the new hidden and cell states."""
    width = 4 * size_of(cell_t_prev, 1, "cell_t_prev")
    gates = layers.fc(layers.concat([x_t, hidden_t_prev], 1), width, 1, param_attr, bias_attr)
    helper, inputs = LayerHelper("lstm_unit", name=name), {"X": gates, "C_prev": cell_t_prev}
    return append(helper, "lstm_unit", inputs, {"forget_bias": forget_bias}, ["H", "C"])


def linear_chain_crf(
    input: Variable,
    label: Variable,
    param_attr: ParamAttrLike = None,
    length: Variable | None = None,
) -> Any:
    """The negative log likelihood of each sequence's tags, with learnt transitions."""
    helper = LayerHelper("linear_chain_crf", **locals())
    tags = size_of(input, -1)
    transition = weight_of(helper, [tags + 2, tags])
    inputs = {"Emission": input, "Transition": transition, "Label": label, "Length": length}
    return append(helper, "linear_chain_crf", inputs, {}, ["LogLikelihood"])


def crf_decoding(
    input: Variable,
    param_attr: ParamAttrLike,
    label: Variable | None = None,
    length: Variable | None = None,
) -> Any:
    """The likeliest tags under the transitions that `param_attr` names, or which match `label`."""
    helper = LayerHelper("crf_decoding")
    transition = helper.get_parameter(str(as_param_attr(param_attr).name))
    inputs = {"Emission": input, "Transition": transition, "Label": label, "Length": length}
    return append(helper, "crf_decoding", inputs)
