"""Disentanglement metrics of arrays and callables, computed on the host in float64.

See docs/scores.md.
"""

from ana_jax.evaluation.known_factors import DCI, dci, factor_scores, factor_vae_score, mig, sap
from ana_jax.evaluation.selection import agreement
from ana_jax.evaluation.subspace import SubspaceScore, subspace_score

__all__ = [
    "DCI",
    "SubspaceScore",
    "agreement",
    "dci",
    "factor_scores",
    "factor_vae_score",
    "mig",
    "sap",
    "subspace_score",
]
