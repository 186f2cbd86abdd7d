"""The members of `paddle.nn.functional` and `paddle.static.nn`."""

import inspect
from collections.abc import Sequence
from typing import Any

from opcompiler import fluid, layers
from opcompiler.building.layer_helper import ParamAttrLike
from opcompiler.building.variable import Variable
from opcompiler.fluid._modules import public
from opcompiler.fluid.layers._derived import derive
from opcompiler.ir.dtypes import DTypeLike
from opcompiler.layers._base import op

_ACTIVATIONS = """
elu(x, alpha=1.0, name=None)
gelu(x, approximate=False, name=None)
hardsigmoid(x, slope=0.1666667, offset=0.5, name=None): hard_sigmoid
hardswish(x, name=None): hard_swish
leaky_relu(x, negative_slope=0.01, name=None): alpha=negative_slope
log_sigmoid(x, name=None): logsigmoid
one_hot(x, num_classes, name=None): one_hot_v2 depth=num_classes depth_tensor=num_classes
relu(x, name=None)
relu6(x, name=None)
sigmoid(x, name=None)
silu(x, name=None)
softplus(x, beta=1, threshold=20, name=None)
swish(x, name=None)
tanh(x, name=None)
"""

# Paddle 2 kept these layers of fluid's, with their arguments.
_KEPT = """
batch_norm bilinear_tensor_product case cond conv2d conv2d_transpose conv3d conv3d_transpose
crf_decoding group_norm instance_norm layer_norm multi_box_head nce prelu py_func row_conv
sequence_concat sequence_conv sequence_enumerate sequence_expand sequence_expand_as
sequence_first_step sequence_last_step sequence_pad sequence_pool sequence_reshape sequence_reverse
sequence_slice sequence_softmax sequence_unpad spectral_norm switch_case while_loop StaticRNN
"""


def softmax(
    x: Variable, axis: int = -1, dtype: DTypeLike | None = None, name: str | None = None
) -> Any:
    """The softmax along `axis`, in `dtype` if one is given."""
    return op("softmax", {"X": x if dtype is None else x.astype(dtype)}, name, axis=axis)


def log_softmax(
    x: Variable, axis: int = -1, dtype: DTypeLike | None = None, name: str | None = None
) -> Any:
    """The logarithm of `softmax`."""
    return op("log_softmax", {"X": x if dtype is None else x.astype(dtype)}, name, axis=axis)


def fc(
    x: Variable | Sequence[Variable],
    size: int,
    num_flatten_dims: int = 1,
    weight_attr: ParamAttrLike = None,
    bias_attr: ParamAttrLike = None,
    activation: str | None = None,
    name: str | None = None,
) -> Variable:
    """A fully connected layer."""
    return layers.fc(x, size, num_flatten_dims, weight_attr, bias_attr, activation, name)


def _todays(names: str) -> dict[str, Any]:
    """Layers of fluid's, building with Paddle 2's meaning."""
    return {name: inspect.unwrap(x) for name, x in public(fluid.layers, names).items()}


FUNCTIONAL: dict[str, Any] = dict(derive(_ACTIVATIONS), softmax=softmax, log_softmax=log_softmax)
FUNCTIONAL |= _todays("softmax_with_cross_entropy square_error_cost label_smooth log_loss")
STATIC: dict[str, Any] = dict(_todays(_KEPT), fc=fc, embedding=inspect.unwrap(fluid.embedding))
