"""Checks of gradients, losses and ops. A failure is an AssertionError that says where to look."""

from opcompiler.testing.gradients import check_grad
from opcompiler.testing.losses.check import check_loss
from opcompiler.testing.ops import check_op
from opcompiler.testing.report import LossWarning

__all__ = ["LossWarning", "check_grad", "check_loss", "check_op"]
