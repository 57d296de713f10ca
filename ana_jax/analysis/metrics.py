"""The built-in metrics. Each one's result is an entry of scores.json."""

from typing import Any

import jax
import numpy as np
from scipy.special import entr

from ana_jax.analysis.analysis import Analysis
from ana_jax.analysis.sampling import (
    append_labels,
    select_evenly_spaced_indices,
    split_into_batches,
)
from ana_jax.analysis.scores import register_metric
from ana_jax.errors import UserError
from ana_jax.evaluation import factor_scores, subspace_score
from ana_jax.methods.likelihoods import compute_bernoulli_cross_entropy, compute_gaussian_kl
from ana_jax.methods.losses.analogy import AnalogyLoss

_HELD_OUT_IMAGE_COUNT, _RELATION_PAIR_COUNT = 10_000, 2048


@register_metric("held_out")
def score_held_out_images(analysis: Analysis) -> dict[str, float]:
    """Returns the mean squared error of a pixel in [0, 1], and a VAE's negative ELBO in nats.

    Each has a chance level: the score of a model that always outputs the mean of these images.
    """
    model, split, rng = analysis.model, analysis.dataset.held_out, np.random.default_rng(0)
    has_posterior = model.spec.traits.has_gaussian_posterior
    indices = select_evenly_spaced_indices(split, _HELD_OUT_IMAGE_COUNT)
    results, moments = [], np.zeros((2, *model.image_shape))
    for batch in split_into_batches(model, indices):
        images = split.images[batch] / np.float32(255)
        moments += [(images**power).sum(0, np.float64) / len(indices) for power in (1, 2)]
        labels = None if split.labels is None else split.labels[batch]
        outputs = model.apply_image_network("encoder", images)
        mean, log_variance = np.split(outputs, [model.code_size], 1)
        squared_error = (model.decode(mean, labels=labels) - images) ** 2
        result = {"reconstruction_error": squared_error.mean((1, 2, 3))}
        if has_posterior:
            codes = mean + np.exp(log_variance / 2) * rng.standard_normal(mean.shape, np.float32)
            logits = model.apply_network("generator", append_labels(model, codes, labels))
            result |= _compute_elbo_terms(logits, images, mean, log_variance)
        results.append(result)
    means = {name: float(np.concatenate([x[name] for x in results]).mean()) for name in results[0]}
    if not np.isfinite(list(means.values())).all():
        raise UserError("the model's outputs are not finite")
    mean_image = moments[0].clip(0, 1)
    means["reconstruction_error_chance"] = max(float(np.mean(moments[1] - mean_image**2)), 0)
    if has_posterior:
        means["negative_elbo_chance"] = float(np.sum(entr(mean_image) + entr(1 - mean_image)))
    return {"images": len(indices), **means}


@jax.jit
def _compute_elbo_terms(logits: Any, images: Any, mean: Any, log_variance: Any) -> dict[str, Any]:
    reconstruction = compute_bernoulli_cross_entropy(logits, images)
    kl = compute_gaussian_kl(mean, log_variance).sum(1)
    return {"negative_elbo": reconstruction + kl, "reconstruction": reconstruction, "kl": kl}


@register_metric("codes")
def get_code_usage(analysis: Analysis) -> dict[str, list]:
    """Returns the active codes, with each code's effect and KL."""
    return analysis.code_usage


@register_metric("subspace")
def score_subspaces(analysis: Analysis) -> dict[str, Any]:
    """Returns the subspace score of Li et al. (2018), with its parts and chance levels."""
    model, images = analysis.model, analysis.dataset.train.images
    sizes = model.code_size, model.noise_size, len(model.label_names)
    return subspace_score(model.generate, images, *sizes, analysis.rounds).as_dict()


@register_metric("relation")
def score_relation_classifier(analysis: Analysis) -> dict[str, Any] | None:
    """Returns the accuracy on new pairs, and a confusion matrix with a row for each true code."""
    model = analysis.model
    if not isinstance(term := model.method.terms.get("analogy"), AnalogyLoss):
        return None
    confusion = np.zeros((model.code_size, model.code_size), int)
    batch_count = -(-_RELATION_PAIR_COUNT // len(term.shifted_codes))
    # Not under jit: each model has its own term, so each member of a sweep would compile again.
    for key in jax.random.split(jax.random.key(2**31 - 1), batch_count):
        random_inputs = term.sample_random_inputs(key)
        latents = np.asarray(term.build_latents(None, random_inputs))
        logits = jax.numpy.asarray(model.apply_network("generator", latents))
        pairs = np.asarray(term.build_pairs(logits, random_inputs))
        outputs = model.apply_network("relation", pairs, postprocess=lambda y: y["main"])
        np.add.at(confusion, (term.shifted_codes, outputs.argmax(1)), 1)
    return {
        "accuracy": float(np.trace(confusion) / confusion.sum()),
        "chance": 1 / model.code_size,
        "confusion": confusion.tolist(),
    }


@register_metric("factors")
def score_known_factors(analysis: Analysis) -> dict[str, Any] | None:
    """Returns MIG, DCI, SAP and the FactorVAE score, if the dataset has known factors."""
    if not (names := analysis.dataset.factor_names):
        return None
    codes, factors = analysis.codes_and_factors
    scores = factor_scores(codes, factors, factor_names=names)
    # At chance, a discrete factor is predicted to be its mode, and a continuous one has R^2 = 0.
    mode_frequencies = [
        np.unique(column, return_counts=True)[1].max() / len(factors)
        for name, column in zip(names, factors.T, strict=True)
        if name not in scores["constant_factors"] + scores["continuous_factors"]
    ]
    factor_count = len(scores["factor_names"])
    return scores | {
        "dci_informativeness_chance": float(sum(mode_frequencies) / factor_count),
        "factor_vae_chance": 1 / factor_count,
    }
