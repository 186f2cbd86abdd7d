"""Cross entropies that stay finite for any logit."""

import jax.numpy as jnp
from jax import Array


def sigmoid_cross_entropy(logits: Array, labels: Array) -> Array:
    """The loss of each logit. Its gradient is sigmoid(logits) - labels, at 0 too."""
    # One comparison picks the side for both terms; max and abs would disagree about 0.
    positive = logits >= 0
    tail = jnp.log1p(jnp.exp(jnp.where(positive, -logits, logits)))
    return jnp.where(positive, logits, 0) - logits * labels + tail
