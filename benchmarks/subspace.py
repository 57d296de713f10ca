"""Times one round of the subspace score in ana_jax and in scikit-learn."""

import argparse
import statistics
import warnings
from collections.abc import Callable, Sequence

import numpy as np
import scipy.special
from sklearn.decomposition import PCA
from sklearn.linear_model import orthogonal_mp_gram

from ana_jax.data import load_dataset
from ana_jax.evaluation import subspace_score
from ana_jax.evaluation.linear_algebra import compute_self_expression
from ana_jax.evaluation.subspace import sample_traversal_inputs
from benchmarks import subspace_reference as reference
from benchmarks.measurement import read_peak_memory, time_call

ImageGenerator = Callable[[np.ndarray], np.ndarray]

_CASES = {  # The image shape and the code size.
    "mnist": ((28, 28, 1), 16),
    "small": ((32, 32, 3), 10),
    "colour": ((64, 64, 3), 32),
    "wide": ((64, 64, 3), 64),
}
_EXAMPLE_CODE_SIZE = 16


def build_random_generator(image_shape: tuple[int, ...], latent_size: int) -> ImageGenerator:
    """Returns a small untrained network. Its images have full rank, the slowest case to score."""
    rng = np.random.default_rng(0)
    hidden_weights = rng.standard_normal((latent_size, 128), np.float32) / latent_size**0.5
    output_weights = rng.standard_normal((128, np.prod(image_shape)), np.float32) / 4

    def generate_images(latents: np.ndarray) -> np.ndarray:
        logits = np.tanh(latents @ hidden_weights) @ output_weights
        return scipy.special.expit(logits).reshape(-1, *image_shape)

    return generate_images


def _fit_with_shared_gram(gram: np.ndarray, target_indices: Sequence[int]) -> None:
    """Runs scikit-learn's fastest method: one Gram matrix, with the target's entries zeroed."""
    for index in target_indices:
        masked_gram, products = gram.copy(order="K"), gram[index].copy()
        masked_gram[index], masked_gram[:, index], products[index] = 0, 0, 0
        orthogonal_mp_gram(
            masked_gram, products, n_nonzero_coefs=reference.MAX_ATOMS, copy_Gram=False
        )


def _time_peers(
    generator: ImageGenerator, real: np.ndarray, code_size: int, fit_count: int
) -> tuple[float, float]:
    """Returns the seconds of a round with separate fits, and with a shared Gram matrix.

    The time of all fits is extrapolated from `fit_count` of them.
    """
    rng = np.random.default_rng(0)
    latents = sample_traversal_inputs(rng, code_size, 0, 0).reshape(-1, code_size)
    common_seconds, (samples, real) = time_call(
        lambda: reference.normalize_images(generator(latents), real / 255)
    )
    indices = np.linspace(0, len(samples) - 1, min(fit_count, len(samples))).astype(int).tolist()
    scale = len(samples) / len(indices)
    separate_seconds = scale * min(
        time_call(reference.fit_coefficients, samples, indices, precompute=precompute)[0]
        for precompute in (False, True)
    )
    gram_seconds, gram = time_call(lambda: np.asfortranarray(samples @ samples.T))
    shared_seconds = gram_seconds + scale * time_call(_fit_with_shared_gram, gram, indices)[0]
    common_seconds += time_call(reference.compute_closeness, samples, real)[0]
    coefficients = compute_self_expression(gram, reference.MAX_ATOMS)
    common_seconds += time_call(reference.compute_nmi, coefficients, 0)[0]
    return common_seconds + separate_seconds, common_seconds + shared_seconds


def _print_example_scores(source: str, round_count: int) -> None:
    """Scores generators of known quality against the held-out images of `source`."""
    real, rng = load_dataset(source).held_out.images[:], np.random.default_rng(0)
    image_shape, code_size = real.shape[1:], _EXAMPLE_CODE_SIZE
    pca = PCA(code_size, whiten=True, random_state=0).fit(real.reshape(len(real), -1) / 255)
    rotation = np.linalg.qr(rng.standard_normal((code_size, code_size)))[0]

    def generate_noise(latents: np.ndarray) -> np.ndarray:
        return rng.random((len(latents), *image_shape))

    def invert_pca(latents: np.ndarray) -> np.ndarray:
        return pca.inverse_transform(latents).clip(0, 1).reshape(-1, *image_shape)

    print("| Generator | Codes | Score | NMI | Chance | Closeness | Fixed rank | Largest s.d. |")
    print("|---" * 8 + "|")
    for name, generator, size in (
        ("Uniform noise", generate_noise, code_size),
        ("Uniform noise", generate_noise, code_size // 2),
        ("Principal components, clipped to [0, 1]", invert_pca, code_size),
        ("The same, codes under a random rotation", lambda z: invert_pca(z @ rotation), code_size),
    ):
        values = list(subspace_score(generator, real, size, rounds=round_count).as_dict().values())
        means = " | ".join(f"{value:.2f}" for value in values[:5])
        print(f"| {name} | {size} | {means} | {max(values[5:10]):.3f} |")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks subspace", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=_CASES, default=["mnist", "small", "colour"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--fits", type=int, default=16, help="peer fits to time; 0 skips the peers")
    parser.add_argument(
        "--examples", metavar="SOURCE", help="instead, score noise and PCA, in --repeats rounds"
    )
    args = parser.parse_args(argv)
    if args.examples:
        _print_example_scores(args.examples, args.repeats)
        return
    warnings.filterwarnings("ignore", "Graph is not fully connected")
    print("| Images | Codes | ana_jax | scikit-learn loop | With a shared Gram matrix |")
    print("|---|---|---|---|---|")
    for image_shape, code_size in (_CASES[case] for case in args.cases):
        generator = build_random_generator(image_shape, code_size)
        batches = np.random.default_rng(1).standard_normal((64, 100, code_size), np.float32)
        real = np.concatenate([(255 * generator(z)).round().astype(np.uint8) for z in batches])
        seconds = statistics.median(
            time_call(subspace_score, generator, real, code_size, rounds=1)[0]
            for _ in range(args.repeats)
        )
        peer_seconds = _time_peers(generator, real, code_size, args.fits) if args.fits else ()
        peer_cells = [f"{peer:.1f} s ({peer / seconds:.1f}x)" for peer in peer_seconds] or ["", ""]
        cells = ["x".join(map(str, image_shape)), str(code_size), f"{seconds:.2f} s", *peer_cells]
        print(f"| {' | '.join(cells)} |")
    if not args.fits:
        print(f"\nPeak memory of the process: {read_peak_memory() / 1e9:.2f} GB")
