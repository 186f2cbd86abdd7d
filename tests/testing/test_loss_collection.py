"""The collection of losses with planted bugs. benchmarks/checkers.py compares others on it."""

import functools

import pytest
from loss_collection import LOSSES

from opcompiler.testing import check_grad, check_loss

# These are finite, differentiable and plausible. They are just other formulas.
NEED_A_REFERENCE = [
    "focal/alpha_swapped",
    "distillation/no_temperature_squared",
    "huber_with_decay/no_abs",
    "vae/divergence_sign",
    "dice/no_factor_two",
    "ciou/negative_overlap",
    "info_nce/normalized_over_batch",
    "info_nce/self_masked_with_zero",
    "arcface/margin_unused",
    "weighted_sigmoid_cross_entropy/kink_at_zero",
]
BUGS = {f"{loss.name}/{bug}": (loss, bug) for loss in LOSSES for bug in loss.bugs}


def check(loss, bug=None, **options):
    function = functools.partial(loss.function, bug=bug)
    check_grad(function, loss.feed)
    return check_loss(function, loss.feed, strict=True, **loss.roles, **options)


@pytest.mark.parametrize("loss", LOSSES, ids=lambda loss: loss.name)
def test_a_correct_loss_passes_strictly_and_matches_its_reference(loss):
    assert "reference" in check(loss, reference=loss.reference).checked


@pytest.mark.parametrize("name", BUGS)
def test_a_bug_is_found(name):
    loss, bug = BUGS[name]
    reference = loss.reference if name in NEED_A_REFERENCE else None
    with pytest.raises(AssertionError, match=reference and "^reference: "):
        check(loss, bug, reference=reference)
