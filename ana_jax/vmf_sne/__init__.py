"""vMF-SNE: embedding of unit vectors on the sphere (Wang and Wang, ICASSP 2016)."""

from ana_jax.vmf_sne.estimator import VMFSNE

__all__ = ["VMFSNE"]
