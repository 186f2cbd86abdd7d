"""Eighteen losses in plain JAX with fifty planted bugs, to measure a loss checker on.

`loss.function(**loss.feed)` is the correct loss, and `loss.function(**loss.feed, bug=name)` has
the one bug that `loss.bugs[name]` describes. A description that ends in a URL names the public
report of that mistake; the code here is not taken from the report.

A model wrote the collection without seeing the checker.
"""

from . import classification, embeddings, images, regression
from .common import Loss

__all__ = ["LOSSES", "Loss"]

LOSSES = [*classification.LOSSES, *regression.LOSSES, *images.LOSSES, *embeddings.LOSSES]
