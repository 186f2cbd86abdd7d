"""Small networks that scripts use as one layer."""

from collections.abc import Sequence
from typing import Any

from opcompiler.building import arguments
from opcompiler.building.layer_helper import ParamAttrLike
from opcompiler.building.variable import Variable
from opcompiler.fluid import layers
from opcompiler.fluid._modules import explaining
from opcompiler.fluid.layers._building import size_of
from opcompiler.layers._windows import Ints, Padding

__all__ = [
    "glu",
    "img_conv_group",
    "scaled_dot_product_attention",
    "sequence_conv_pool",
    "simple_img_conv_pool",
]
__getattr__ = explaining(__name__)


def simple_img_conv_pool(
    input: Variable,
    num_filters: int,
    filter_size: Ints,
    pool_size: Ints,
    pool_stride: Ints,
    pool_padding: Padding = 0,
    pool_type: str = "max",
    global_pooling: bool = False,
    conv_stride: Ints = 1,
    conv_padding: Padding = 0,
    conv_dilation: Ints = 1,
    conv_groups: int = 1,
    param_attr: ParamAttrLike = None,
    bias_attr: ParamAttrLike = None,
    act: str | None = None,
    use_cudnn: bool = True,
) -> Any:
    """`conv2d`, then `pool2d`."""
    window = filter_size, conv_stride, conv_padding, conv_dilation
    x = layers.conv2d(
        input, num_filters, *window, conv_groups, param_attr, bias_attr, use_cudnn, act
    )
    return layers.pool2d(x, pool_size, pool_type, pool_stride, pool_padding, global_pooling)


def img_conv_group(
    input: Variable,
    conv_num_filter: Sequence[int],
    pool_size: Ints,
    conv_padding: Ints = 1,
    conv_filter_size: Ints = 3,
    conv_act: str | None = None,
    param_attr: ParamAttrLike | Sequence[ParamAttrLike] = None,
    conv_with_batchnorm: bool | Sequence[bool] = False,
    conv_batchnorm_drop_rate: float | Sequence[float] = 0.0,
    pool_stride: Ints = 1,
    pool_type: str = "max",
    use_cudnn: bool = True,
) -> Any:
    """VGG's block: convolutions, then `pool2d`. A list has an entry for each convolution."""
    given = (
        conv_filter_size,
        conv_padding,
        param_attr,
        conv_with_batchnorm,
        conv_batchnorm_drop_rate,
    )
    count = len(conv_num_filter)
    columns: list[Any] = [x if isinstance(x, list | tuple) else [x] * count for x in given]
    if any(len(column) != count for column in columns):
        arguments.refuse(f"img_conv_group: each list needs {count} entries, as conv_num_filter has")
    x = input
    for filters, size, padding, attr, normed, drop in zip(conv_num_filter, *columns, strict=True):
        act = None if normed else conv_act
        x = layers.conv2d(x, filters, size, padding=padding, param_attr=attr, act=act)
        if normed:
            x = layers.batch_norm(x, conv_act)
            x = layers.dropout(x, drop) if drop else x
    return layers.pool2d(x, pool_size, pool_type, pool_stride)


def sequence_conv_pool(
    input: Variable,
    num_filters: int,
    filter_size: int,
    param_attr: ParamAttrLike = None,
    act: str | None = "sigmoid",
    pool_type: str = "max",
    bias_attr: ParamAttrLike = None,
) -> Any:
    """`sequence_conv`, then `sequence_pool`."""
    attrs: dict[str, Any] = {"param_attr": param_attr, "bias_attr": bias_attr}
    x = layers.sequence_conv(input, num_filters, filter_size, act=act, **attrs)
    return layers.sequence_pool(x, pool_type)


def glu(input: Variable, dim: int = -1) -> Any:
    """The first half of `input` along `dim`, times the sigmoid of the second."""
    values, gates = layers.split(input, 2, dim)
    return values * layers.sigmoid(gates)


def scaled_dot_product_attention(
    queries: Variable,
    keys: Variable,
    values: Variable,
    num_heads: int = 1,
    dropout_rate: float = 0.0,
) -> Any:
    """Attention over [batch, length, width]. Several heads pass each input through an `fc`."""

    def heads(x: Variable) -> Any:
        width = size_of(x, 2)
        x = x if num_heads == 1 else layers.fc(x, width, num_flatten_dims=2)
        split = layers.reshape(x, [0, 0, num_heads, width // num_heads])
        return layers.transpose(split, [0, 2, 1, 3])

    q, k, v = map(heads, (queries, keys, values))
    weights = layers.softmax(layers.matmul(q * k.shape[-1] ** -0.5, k, transpose_y=True))
    weights = layers.dropout(weights, dropout_rate) if dropout_rate else weights
    joined = layers.transpose(layers.matmul(weights, v), [0, 2, 1, 3])
    return layers.reshape(joined, [0, 0, size_of(values, 2)])
