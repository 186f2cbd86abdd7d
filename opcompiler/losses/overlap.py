"""Losses on how far a prediction overlaps the truth: Dice for masks, and IoU for boxes."""

import math
from collections.abc import Callable
from typing import NamedTuple

from opcompiler import layers
from opcompiler.building import arguments
from opcompiler.building.arguments import Tensor
from opcompiler.building.variable import Variable
from opcompiler.losses.collection import LOSSES
from opcompiler.losses.weighting import BY_NONZERO, finish, float_types


def dice(input: Variable, truth: Variable, epsilon: float) -> Variable:
    """1 less the Dice coefficient of each example, for a `truth` that is one-hot."""
    axes = range(1, input.ndim or 0)
    shared, total = (layers.reduce_sum(x, axes) for x in (input * truth, input + truth))
    return 1 - 2 * shared / (total + epsilon)


def dice_loss(
    input: Tensor,
    label: Tensor,
    epsilon: float = 1e-5,
    *,
    weights: Tensor = 1.0,
    scope: str | None = None,
    loss_collection: str | None = LOSSES,
    reduction: str = "mean",
) -> Variable:
    """1 less the Dice coefficient of each example. `epsilon` is added to its divisor.

    `input` is probabilities of [batch, ..., classes], and `label` class numbers of [batch, ..., 1].
    """
    epsilon = arguments.number(epsilon, "epsilon", "[0, inf)")
    with arguments.building(scope or "dice_loss", input, label):
        input = arguments.tensor(input, "input")
        if (input.ndim or 0) < 2:
            arguments.refuse(f"input is {input!r}, expected the shape [batch, ..., classes]")
        dtype, working = float_types(input)
        label = arguments.shaped(arguments.integers(label, "label"), "label", ["...", 1])
        truth = layers.one_hot(label, layers.shape(input)[-1:])
        input, truth = arguments.alike(working, input=input, label=truth)
        return finish(dice(input, truth, epsilon), weights, loss_collection, reduction, dtype)


class _Boxes(NamedTuple):
    """Opposite corners, each as [..., 2]."""

    low: Variable
    high: Variable

    @property
    def size(self) -> Variable:
        return self.high - self.low


def _area(size: Variable) -> Variable:
    return size[..., :1] * size[..., 1:]


def _squared_length(vector: Variable) -> Variable:
    return layers.reduce_sum(layers.square(vector), -1, keep_dim=True)


def _intersection(p: _Boxes, g: _Boxes) -> Variable:
    """The area that the boxes share. At a tie, as in Paddle, the gradient goes to `g`."""
    size = layers.elementwise_min(p.high, g.high) - layers.elementwise_max(p.low, g.low)
    return _area(layers.relu(size))


def _hull(p: _Boxes, g: _Boxes) -> Variable:
    """The size of the smallest box around both."""
    return layers.elementwise_max(p.high, g.high) - layers.elementwise_min(p.low, g.low)


def _iou_and_union(p: _Boxes, g: _Boxes, eps: float) -> tuple[Variable, Variable]:
    shared = _intersection(p, g)
    union = _area(p.size) + _area(g.size) - shared + eps
    return shared / union, union


def _iou_and_distance(p: _Boxes, g: _Boxes, eps: float) -> tuple[Variable, Variable]:
    """The distance is between the centres, over the hull's diagonal, and squared."""
    between = (p.low + p.high) * 0.5 - (g.low + g.high) * 0.5
    p = _Boxes(p.low, layers.elementwise_max(p.low, p.high))
    distance = (_squared_length(between) + eps) / (_squared_length(_hull(p, g)) + eps)
    return _iou_and_union(p, g, eps)[0], distance


def _aspect(size: Variable) -> Variable:
    """atan(width / height), or its limit if the height is 0. For a point it is a constant 0."""
    width, height = size[..., :1], size[..., 1:]
    one = layers.ones_like(width)
    sign, is_point = layers.where(height < 0, -one, one), _squared_length(size) < 1e-30
    width = layers.where(is_point, layers.zeros_like(width), width * sign)
    height = layers.where(is_point, one, height * sign)
    return size.block.emit("atan2", {"X1": width, "X2": height})


def _box_loss(
    each: Callable[[_Boxes, _Boxes], Variable],
    pbox: Tensor,
    gbox: Tensor,
    weights: Tensor,
    scope: str,
    loss_collection: str | None,
    reduction: str,
) -> Variable:
    with arguments.building(scope, pbox, gbox):
        pbox = arguments.shaped(pbox, "pbox", ["...", 4])
        if pbox.ndim is None:
            arguments.refuse(f"pbox is {pbox!r}, expected a known number of axes")
        dtype, working = float_types(pbox)
        both = arguments.alike(working, pbox=pbox, gbox=gbox)
        losses = each(*(_Boxes(x[..., :2], x[..., 2:]) for x in both))
        return finish(losses, weights, loss_collection, reduction, dtype)


def iou_loss(
    pbox: Tensor,
    gbox: Tensor,
    weights: Tensor = 1.0,
    *,
    loss_square: bool = False,
    eps: float = 1e-9,
    scope: str | None = None,
    loss_collection: str | None = LOSSES,
    reduction: str = BY_NONZERO,
) -> Variable:
    """1 - IoU of each predicted box and its true one, or with `loss_square` 1 - IoU ** 2.

    Boxes are [..., 4], as x1, y1, x2, y2, and the losses are [..., 1]. `eps` is added to divisors.
    """
    eps = arguments.number(eps, "eps", "(0, inf)")

    def each(p: _Boxes, g: _Boxes) -> Variable:
        shared, areas = _intersection(p, g), [layers.relu(_area(x.size)) for x in (p, g)]
        iou = shared / (areas[0] + areas[1] - shared + eps)
        return 1 - (layers.square(iou) if loss_square else iou)

    return _box_loss(each, pbox, gbox, weights, scope or "iou_loss", loss_collection, reduction)


def giou_loss(
    pbox: Tensor,
    gbox: Tensor,
    weights: Tensor = 1.0,
    *,
    eps: float = 1e-10,
    scope: str | None = None,
    loss_collection: str | None = LOSSES,
    reduction: str = BY_NONZERO,
) -> Variable:
    """`iou_loss`, plus the share of the smallest box around both that neither covers."""
    eps = arguments.number(eps, "eps", "(0, inf)")

    def each(p: _Boxes, g: _Boxes) -> Variable:
        (iou, union), hull = _iou_and_union(p, g, eps), _area(_hull(p, g)) + eps
        return 1 - iou + (hull - union) / hull

    return _box_loss(each, pbox, gbox, weights, scope or "giou_loss", loss_collection, reduction)


def diou_loss(
    pbox: Tensor,
    gbox: Tensor,
    weights: Tensor = 1.0,
    *,
    eps: float = 1e-10,
    scope: str | None = None,
    loss_collection: str | None = LOSSES,
    reduction: str = BY_NONZERO,
) -> Variable:
    """`iou_loss`, plus (the distance of the centres / the diagonal of the box around both) ** 2."""
    eps = arguments.number(eps, "eps", "(0, inf)")

    def each(p: _Boxes, g: _Boxes) -> Variable:
        iou, distance = _iou_and_distance(p, g, eps)
        return 1 - iou + distance

    return _box_loss(each, pbox, gbox, weights, scope or "diou_loss", loss_collection, reduction)


def ciou_loss(
    pbox: Tensor,
    gbox: Tensor,
    weights: Tensor = 1.0,
    *,
    eps: float = 1e-10,
    scope: str | None = None,
    loss_collection: str | None = LOSSES,
    reduction: str = BY_NONZERO,
) -> Variable:
    """`diou_loss`, plus a term for unlike aspect ratios, whose weight gets no gradient."""
    eps = arguments.number(eps, "eps", "(0, inf)")

    def each(p: _Boxes, g: _Boxes) -> Variable:
        iou, distance = _iou_and_distance(p, g, eps)
        unlike = 4 / math.pi**2 * layers.square(_aspect(g.size) - _aspect(p.size))
        # Rounding can take the IoU of equal boxes above 1, and the divisor then through 0.
        weight = layers.stop_gradient(unlike / (layers.relu(1 - iou) + unlike + eps))
        return 1 - iou + weight * unlike + distance

    return _box_loss(each, pbox, gbox, weights, scope or "ciou_loss", loss_collection, reduction)
