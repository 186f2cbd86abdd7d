"""Losses, built from ordinary ops in the program that their arguments belong to."""

from opcompiler.losses.classification import (
    binary_hinge_loss,
    cross_entropy,
    ctc_loss,
    hinge_loss,
    log_loss,
    sigmoid_cross_entropy,
    sigmoid_focal_loss,
    unreduced_hinge_loss,
)
from opcompiler.losses.collection import add_loss, get_losses, get_total_loss
from opcompiler.losses.overlap import ciou_loss, dice_loss, diou_loss, giou_loss, iou_loss
from opcompiler.losses.regression import (
    absolute_difference,
    huber_loss,
    mean_squared_error,
    normalize_moments,
    sum_of_squares,
)
from opcompiler.losses.sdca import sdca_linear_loss, sdca_unregularized_loss
from opcompiler.losses.weighting import compute_weighted_loss

__all__ = [
    "absolute_difference",
    "add_loss",
    "binary_hinge_loss",
    "ciou_loss",
    "compute_weighted_loss",
    "cross_entropy",
    "ctc_loss",
    "dice_loss",
    "diou_loss",
    "get_losses",
    "get_total_loss",
    "giou_loss",
    "hinge_loss",
    "huber_loss",
    "iou_loss",
    "log_loss",
    "mean_squared_error",
    "normalize_moments",
    "sdca_linear_loss",
    "sdca_unregularized_loss",
    "sigmoid_cross_entropy",
    "sigmoid_focal_loss",
    "sum_of_squares",
    "unreduced_hinge_loss",
]
