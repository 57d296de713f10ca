"""The subspace score, with its chance level and fixed-rank control."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike
from sklearn.cluster import spectral_clustering
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import normalized_mutual_info_score

from ana_jax.errors import UserError
from ana_jax.evaluation.image_inputs import LazyArray, RealImageSample, validate_generator_output
from ana_jax.evaluation.linear_algebra import (
    RANK_CUTOFF,
    compute_row_space,
    compute_self_expression,
    normalize_rows_in_place,
)
from ana_jax.evaluation.validation import check_integer_range

SEQUENCES_PER_CODE = 10
TRAVERSAL_VALUES = (-2.0, -1.0, 0.0, 1.0, 2.0)  # The traversed code's values in each sequence.
CLUSTER_SIZE = SEQUENCES_PER_CODE * len(TRAVERSAL_VALUES)
FIXED_RANK = 64
MAX_CODES = 256
MAX_GENERATED_VALUES = 2**30
_PERMUTATION_COUNT = 20


@dataclasses.dataclass(frozen=True)
class SubspaceScore:
    """The result of `subspace_score`: means over the rounds, each in [0, 1].

    Each `*_std` field is the sample standard deviation over the rounds, or 0 for one round.

    Attributes:
        score: (nmi + closeness) / 2.
        nmi: The normalized mutual information between the clusters of the generated images and the
            indices of the traversed codes.
        nmi_chance: The NMI of the same clusters, with the code indices permuted among sequences.
        closeness: 1 minus the mean distance from a real image to the span of the generated images.
        closeness_fixed_rank: The closeness to the 64 leading singular vectors of the generated
            images. Unlike `closeness`, it is low for a generator of full-rank noise.
        rounds: The number of rounds.
    """

    score: float
    nmi: float
    nmi_chance: float
    closeness: float
    closeness_fixed_rank: float
    score_std: float
    nmi_std: float
    nmi_chance_std: float
    closeness_std: float
    closeness_fixed_rank_std: float
    rounds: int

    def as_dict(self) -> dict[str, float]:
        """Returns the fields as a JSON-serializable dictionary."""
        return dataclasses.asdict(self)


def subspace_score(
    generate: Callable[[np.ndarray], Any],
    real_images: ArrayLike | LazyArray,
    code_size: int = 16,
    noise_size: int = 0,
    num_labels: int = 0,
    rounds: int = 5,
    seed: int = 0,
) -> SubspaceScore:
    """Scores the disentanglement of a generator, without labels.

    Each round traverses every code from -2 to 2 in 10 sequences of 5 images. All images are
    centered on the mean real image and scaled to unit length. Each generated image is approximated
    by at most 50 others, and the coefficients U give the affinity |U| + |U|^T for spectral
    clustering. The score is

        (NMI(clusters, traversed codes) + 1 - d) / 2,

    where d is the mean distance from a real image to the span of the generated images.

    Args:
        generate: Maps a float32 (n, code_size + noise_size + num_labels) array, with one-hot
            labels, to n float32 or float64 images in [0, 1] with the shape of the real images. It
            must be in inference mode. It is always called with n = 50.
        real_images: uint8, or floats in [0, 1]. At most 6,400 are read, in blocks, so this may be a
            memory map or a `LazyArray`.
        code_size: The number of codes, from 2 to 256. Codes and noise are standard normal.
        noise_size: The number of noise inputs, which are constant within a sequence.
        num_labels: The number of classes. The class is constant within a sequence.
        rounds: The number of independent sets of generated images.
        seed: Seeds all sampling and the clustering.

    Returns:
        The score and its components.

    Raises:
        UserError: If an argument or the generator's output is invalid.

    Reference:
        Li, Tang and He 2018, "Unsupervised disentangled representation learning with analogical
        relations", section 3.
    """
    check_integer_range("code_size", code_size, 2, MAX_CODES)
    check_integer_range("noise_size", noise_size, 0, 2**20)
    check_integer_range("num_labels", num_labels, 0, 2**20)
    check_integer_range("rounds", rounds, 1, 1000)
    check_integer_range("seed", seed, 0, 2**32 - 1)
    real_rng, input_rng, permutation_rng = np.random.default_rng(seed).spawn(3)
    real_sample = RealImageSample.from_images(real_images, real_rng)
    if code_size * CLUSTER_SIZE * real_sample.mean.size > MAX_GENERATED_VALUES:
        raise UserError(
            f"code_size={code_size} requires {code_size * CLUSTER_SIZE} generated images of shape "
            f"{real_sample.images.shape[1:]}, which exceeds the limit of "
            f"{MAX_GENERATED_VALUES:,} values; downscale the images"
        )
    results = np.empty((rounds, 5))
    for result in results:
        inputs = sample_traversal_inputs(input_rng, code_size, noise_size, num_labels)
        result[:] = _score_round(
            _generate_samples(generate, inputs, real_sample), real_sample, permutation_rng, seed
        )
    means, stds = results.mean(axis=0), results.std(axis=0, ddof=min(1, rounds - 1))
    fields: list[Any] = [*means.tolist(), *stds.tolist(), int(rounds)]
    return SubspaceScore(*fields)


def sample_traversal_inputs(
    rng: np.random.Generator, code_size: int, noise_size: int, num_labels: int
) -> np.ndarray:
    """Samples the generator's inputs for one round.

    Returns:
        A float32 array of shape (code_size, 50, code_size + noise_size + num_labels). Entry i has
        10 sequences of 5 rows, and only code i changes within a sequence.
    """
    latents = rng.standard_normal((code_size, SEQUENCES_PER_CODE, code_size + noise_size))
    labels = rng.integers(max(num_labels, 1), size=(code_size, SEQUENCES_PER_CODE, 1))
    inputs = np.concatenate([latents, labels == np.arange(num_labels)], axis=2, dtype=np.float32)
    inputs = inputs.repeat(len(TRAVERSAL_VALUES), axis=1)
    code_indices = np.arange(code_size)
    inputs[code_indices, :, code_indices] = np.tile(TRAVERSAL_VALUES, SEQUENCES_PER_CODE)
    return inputs


def _generate_samples(
    generate: Callable[[np.ndarray], Any], inputs: np.ndarray, real_sample: RealImageSample
) -> np.ndarray:
    """Returns flattened float64 images, centered on the real mean and scaled to unit length."""
    samples = np.empty((len(inputs), CLUSTER_SIZE, real_sample.mean.size))
    expected_shape = (CLUSTER_SIZE, *real_sample.images.shape[1:])
    with jax.default_matmul_precision("highest"):  # Accelerators default to lower precision.
        for batch, output in zip(inputs, samples, strict=True):
            images = validate_generator_output(generate(batch), expected_shape)
            np.subtract(images.reshape(output.shape), real_sample.mean, out=output)
    return normalize_rows_in_place(samples.reshape(-1, real_sample.mean.size))


def _score_round(
    samples: np.ndarray, real_sample: RealImageSample, rng: np.random.Generator, seed: int
) -> tuple[float, ...]:
    """Returns one round's values of the first five fields of `SubspaceScore`."""
    gram = samples @ samples.T
    code_indices = np.arange(len(samples)) // CLUSTER_SIZE
    clusters = _cluster_samples(gram, len(samples) // CLUSTER_SIZE, seed)
    sequence_length = len(TRAVERSAL_VALUES)
    permutations = (
        rng.permutation(code_indices[::sequence_length]).repeat(sequence_length)
        for _ in range(_PERMUTATION_COUNT)
    )
    nmi, *permuted_nmis = (
        normalized_mutual_info_score(labels, clusters, average_method="geometric")
        for labels in (code_indices, *permutations)
    )
    basis = compute_row_space(samples, gram)
    closeness, closeness_fixed_rank = _compute_closeness(basis, real_sample)
    return (nmi + closeness) / 2, nmi, np.mean(permuted_nmis), closeness, closeness_fixed_rank


def _cluster_samples(gram: np.ndarray, cluster_count: int, seed: int) -> np.ndarray:
    """Runs sparse subspace clustering (Elhamifar and Vidal 2013), and returns cluster indices."""
    if np.ptp(gram) < RANK_CUTOFF**2:  # All samples are identical.
        return np.zeros(len(gram), int)
    weights = np.abs(compute_self_expression(gram, CLUSTER_SIZE))
    with warnings.catch_warnings():
        # Independent subspaces and unused codes both disconnect the graph, and both are valid.
        warnings.filterwarnings("ignore", "Graph is not fully connected")
        warnings.filterwarnings("ignore", category=ConvergenceWarning)
        return spectral_clustering(weights + weights.T, n_clusters=cluster_count, random_state=seed)


def _compute_closeness(basis: np.ndarray, real_sample: RealImageSample) -> np.ndarray:
    """Returns 1 minus the mean distance to the spans of `basis` and of `basis[:FIXED_RANK]`."""
    distances = []
    for block in real_sample.iter_normalized_blocks():
        squares = np.square(block @ basis.T)
        squared_projections = np.stack([squares.sum(axis=1), squares[:, :FIXED_RANK].sum(axis=1)])
        squared_norms = block.any(axis=1)  # Each row has unit length or is zero.
        distances.append(np.sqrt(np.clip(squared_norms - squared_projections, 0, 1)))
    return 1 - np.concatenate(distances, axis=1).mean(axis=1)
