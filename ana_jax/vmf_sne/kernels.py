"""The two similarity kernels of the embedding.

Both are functions of u = scale * |y_i - y_j|^2, where |y_i - y_j|^2 = 2 (1 - cos) on the sphere:

    vmf     k = exp(-u),      scale = kappa / 2     proportional to exp(kappa cos)
    heavy   k = 1 / (1 + u),  scale = R^2           t-SNE's kernel on a sphere of radius R

They use the chord length because float32 cannot resolve 1 - cos between nearby points.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import roots_legendre


class Kernel(NamedTuple):
    """A kernel k(u) with k(0) = 1. The functions of u accept NumPy and JAX arrays.

    Attributes:
        compute_value: Returns k(u).
        compute_cost: Returns -ln k(u).
        compute_cost_derivative: Returns -d ln k / du.
        get_resolution: Maps a scale to the numbers of harmonic degrees and grid rows that it needs.
    """

    compute_value: Callable[[Any], Any]
    compute_cost: Callable[[Any], Any]
    compute_cost_derivative: Callable[[Any], Any]
    get_resolution: Callable[[float], tuple[float, float]]


KERNELS = {
    "heavy": Kernel(
        compute_value=lambda u: 1 / (1 + u),
        compute_cost=lambda u: u.__array_namespace__().log1p(u),
        compute_cost_derivative=lambda u: 1 / (1 + u),
        get_resolution=lambda scale: (6.8 * math.sqrt(scale) + 8,) * 2,
    ),
    "vmf": Kernel(
        compute_value=lambda u: u.__array_namespace__().exp(-u),
        compute_cost=lambda u: u,
        compute_cost_derivative=lambda u: 1.0,
        get_resolution=lambda scale: (8 * math.sqrt(scale) + 6, max(32, 72 * math.sqrt(scale) - 8)),
    ),
}


def compute_spectra(kernel: Kernel, scales: np.ndarray, degree_count: int) -> np.ndarray:
    """Computes the eigenvalues of `kernel` on the spherical harmonics.

    By the Funk-Hecke theorem, k_l = 2 pi * integral of k(t) P_l(t) over the cosine t in [-1, 1].
    The Gauss-Legendre quadrature is in float64, because the significant terms span many orders of
    magnitude.

    Returns:
        k_l for each of `scales` and each l < `degree_count`: float32 (len(scales), degree_count).
    """
    cosines, weights = roots_legendre(2 * degree_count)
    values = kernel.compute_value(np.outer(scales, 2 * (1 - cosines)))
    legendre = np.polynomial.legendre.legvander(cosines, degree_count - 1)
    return (2 * np.pi * (values * weights) @ legendre).astype(np.float32)
