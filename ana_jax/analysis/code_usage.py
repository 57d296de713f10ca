"""Which codes a model uses."""

import jax
import numpy as np

from ana_jax.analysis.sampling import apply_encoder, select_evenly_spaced_indices
from ana_jax.data import Dataset
from ana_jax.inference import Model
from ana_jax.methods.likelihoods import compute_gaussian_kl

_KL_IMAGE_COUNT, _MIN_ACTIVE_KL, _MIN_ACTIVE_RELATIVE_EFFECT = 1024, 0.01, 0.1
_AGREEMENT_IMAGE_COUNT, _MAX_AGREEMENT_CODES, _MIN_AGREEMENT_KL = 3000, 64, 0.1


def measure_code_usage(model: Model, dataset: Dataset, effects: np.ndarray) -> dict[str, list]:
    """Returns the "active" codes, with each code's "effect" and, given a posterior, its "kl".

    A code is active if its KL exceeds 0.01 nats or, without a posterior, if its effect exceeds a
    tenth of the largest.
    """
    usage = {"effect": effects.tolist()}
    is_active = effects > _MIN_ACTIVE_RELATIVE_EFFECT * effects.max()
    if model.spec.traits.has_gaussian_posterior:
        indices = select_evenly_spaced_indices(dataset.train, _KL_IMAGE_COUNT)
        mean, log_variance = np.split(apply_encoder(model, dataset.train, indices), 2, 1)
        kl = np.asarray(jax.jit(compute_gaussian_kl)(mean, log_variance)).mean(0)
        usage["kl"], is_active = kl.tolist(), kl > _MIN_ACTIVE_KL
    return {"active": np.flatnonzero(is_active).tolist(), **usage}


def encode_for_agreement(model: Model, dataset: Dataset, usage: dict[str, list]) -> np.ndarray:
    """Returns a model's (images, codes) input to `evaluation.agreement`.

    The codes are the active ones of `usage` with the largest effects, and any KL over 0.1 nats.
    """
    kl = usage.get("kl")
    codes = [code for code in usage["active"] if not kl or kl[code] > _MIN_AGREEMENT_KL]
    codes = sorted(codes, key=lambda code: -usage["effect"][code])[:_MAX_AGREEMENT_CODES]
    indices = select_evenly_spaced_indices(dataset.train, _AGREEMENT_IMAGE_COUNT)
    return apply_encoder(model, dataset.train, indices)[:, codes]
