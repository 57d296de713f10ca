"""Negative log-likelihoods and divergences that several terms and scores share."""

import chex
import jax
import jax.numpy as jnp
import optax
from jax import Array

from ana_jax.networks.linear import run_unfused


def compute_bernoulli_cross_entropy(logits: Array, images: Array) -> Array:
    """Returns -log p(x | z) = sum over pixels of softplus(l) - x l.

    Args:
        logits: (n, ...) pixel logits l.
        images: (n, ...) pixels x in [0, 1].

    Returns:
        (n,) nats.
    """
    chex.assert_equal_shape([logits, images])
    logits, images = (x.reshape(len(x), -1) for x in (logits, images))
    return jnp.sum(run_unfused(jax.nn.softplus, logits) - images * logits, 1)


def compute_gaussian_kl(mean: Array, log_variance: Array) -> Array:
    """Returns KL(N(m, v) || N(0, 1)) = (m^2 + v - log v - 1) / 2, elementwise."""
    return (mean**2 + jnp.exp(log_variance) - log_variance - 1) / 2


def compute_code_error(predictions: Array, codes: Array) -> Array:
    """Returns the batch mean of |predictions - codes|^2 / 2, for two (n, size) arrays.

    It is the negative log-likelihood of the codes under N(predictions, I), up to a constant.
    """
    chex.assert_equal_shape([predictions, codes])
    return jnp.sum((predictions - codes) ** 2, 1).mean() / 2


def compute_classification_loss(logits: Array, targets: Array) -> tuple[Array, Array]:
    """Returns the mean cross-entropy and the accuracy of (n, classes) logits for (n,) targets."""
    chex.assert_shape(targets, logits.shape[:1])
    # The gradient with one-hot targets is elementwise; with integer targets it is a scatter.
    loss = optax.softmax_cross_entropy(logits, jax.nn.one_hot(targets, logits.shape[1]))
    return loss.mean(), (logits.argmax(1) == targets).mean()
