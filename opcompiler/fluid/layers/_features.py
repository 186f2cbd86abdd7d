"""Layers that rearrange or combine features, each made of a few ordinary ops."""

import functools
import operator
from typing import Any

from opcompiler import layers
from opcompiler.building import arguments
from opcompiler.building.layer_helper import LayerHelper, ParamAttrLike
from opcompiler.building.variable import Variable
from opcompiler.fluid.layers._building import size_of, sizes_of, weight_of
from opcompiler.ir.dtypes import FREE, as_dtype
from opcompiler.layers._base import append, op

__all__ = [
    "bilinear_tensor_product",
    "fsp_matrix",
    "row_conv",
    "shuffle_batch",
    "space_to_depth",
    "temporal_shift",
]


def bilinear_tensor_product(
    x: Variable,
    y: Variable,
    size: int,
    act: str | None = None,
    name: str | None = None,
    param_attr: ParamAttrLike = None,
    bias_attr: ParamAttrLike = None,
) -> Variable:
    """x W y for each pair of rows and each of `size` learnt matrices, plus a bias."""
    helper = LayerHelper("bilinear_tensor_product", input=x, **locals())
    weight = weight_of(helper, [size, size_of(x, 1, "x"), size_of(y, 1, "y")])
    bias = helper.create_parameter(bias_attr, [1, size], x.dtype, is_bias=True)
    left = op("einsum", {"Operands": [x, weight]}, equation="bi,kij->bkj")
    product = layers.reduce_sum(left * y[:, None], 2)
    return helper.append_activation(product if bias is None else product + bias)


def fsp_matrix(x: Variable, y: Variable) -> Variable:
    """The mean over pixels of the product of each channel of `x` with each of `y`."""
    rows, columns = (layers.reshape(z, [0, 0, FREE]) for z in (x, y))
    products = layers.matmul(rows, columns, transpose_y=True)
    return products / layers.shape(rows)[2:].astype(as_dtype(x.dtype))


def row_conv(
    input: Variable,
    future_context_size: int,
    param_attr: ParamAttrLike = None,
    act: str | None = None,
) -> Variable:
    """A learnt sum of each step and the next ones, channel by channel.

    `input` is a batch of sequences, or has the shape [batch, steps, channels].
    """
    helper, ahead = LayerHelper("row_conv", **locals()), future_context_size
    weight = weight_of(helper, [ahead + 1, size_of(input, -1)])
    steps, lengths = input, None
    if input.ndim == 2:
        inputs = {"X": input, "PadValue": layers.fill_constant([1], weight.dtype, 0)}
        steps, lengths = append(helper, "sequence_pad", inputs, {}, ["Out", "Length"])
    padded = op("pad", {"X": steps}, paddings=[0, 0, 0, ahead, 0, 0])
    terms = [padded[:, i : i - ahead or None] * weight[i] for i in range(ahead + 1)]
    result = functools.reduce(operator.add, terms)
    if lengths is not None:
        result = op("sequence_unpad", {"X": result, "Length": lengths})
    return helper.append_activation(result)


def temporal_shift(
    x: Variable, seg_num: int, shift_ratio: float = 0.25, name: str | None = None
) -> Variable:
    """In clips of `seg_num` images, moves a share of the channels a step on, and as many back."""
    ratio = arguments.number(shift_ratio, "shift_ratio", "(0, 0.5)")
    channels = size_of(x, 1, "x")
    late, early = int(channels * ratio), int(channels * 2 * ratio)
    image = sizes_of(x)[1:]
    clips = layers.reshape(x, [FREE, arguments.count(seg_num, "seg_num"), *image])
    padded = op("pad", {"X": clips}, paddings=[0, 0, 1, 1, *[0, 0] * len(image)])
    parts = [padded[:, :-2, :late], padded[:, 2:, late:early], clips[:, :, early:]]
    return layers.reshape(layers.concat(parts, 2), [FREE, *image], name=name)


def space_to_depth(x: Variable, blocksize: int, name: str | None = None) -> Variable:
    """Darknet's reorg, which trades pixels for channels. Its order is not TensorFlow's."""
    block = arguments.count(blocksize, "blocksize")
    channels, height, width = (size_of(x, axis, "x") for axis in (1, 2, 3))
    if channels % block**2 or height % block or width % block:
        arguments.refuse(
            f"blocksize {block} must divide the sides of {x!r}, and twice its channels"
        )
    blocks = layers.reshape(x, [0, block, block, channels // block**2, height, width])
    shape = [0, channels * block**2, height // block, width // block]
    return layers.reshape(layers.transpose(blocks, [0, 3, 4, 1, 5, 2]), shape, name=name)


def shuffle_batch(x: Variable, seed: int | Variable | None = None) -> Any:
    """The vectors along the last axis, in a new random order on each run."""
    if seed is not None:
        arguments.refuse("shuffle_batch takes no seed; set the program's random_seed")
    rows = layers.reshape(x, [FREE, size_of(x, -1, "x")])
    noise = op("uniform_random_batch_size_like", {"Input": rows}, shape=[FREE])
    order = append(LayerHelper("argsort"), "argsort", {"X": noise}, {}, ["Out", "Indices"])[1]
    shuffled = op("index_select", {"X": rows, "Index": order})
    return shuffled if x.ndim == 2 else layers.reshape(shuffled, sizes_of(x))
