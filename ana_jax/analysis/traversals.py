"""How each code changes the generated image."""

from collections.abc import Iterator

import numpy as np

from ana_jax.analysis.sampling import append_labels, select_example_images, split_into_batches
from ana_jax.data import Dataset
from ana_jax.inference import Model


def generate_traversal_pairs(
    model: Model, codes: np.ndarray, sample_indices: np.ndarray
) -> Iterator[np.ndarray]:
    """Yields batches of image pairs, (2, n, h, w, c), with one code at -1 and then at 1.

    Args:
        model: The model.
        codes: (pairs,): the code that changes in each pair.
        sample_indices: (pairs,): which of a fixed sequence of prior samples gives its other inputs.
    """
    shape = sample_indices.max() + 1, model.code_size + model.noise_size
    samples = np.random.default_rng(0).standard_normal(shape, np.float32)
    labels = np.arange(len(samples)) % max(len(model.label_names), 1)
    samples = append_labels(model, samples, labels)
    for batch in split_into_batches(model, np.arange(len(codes))):
        latents = np.stack([samples[sample_indices[batch]]] * 2)
        latents[:, np.arange(len(batch)), codes[batch]] = [[-1], [1]]
        yield np.stack([model.generate(side) for side in latents])


def compute_code_effects(model: Model) -> np.ndarray:
    """Returns (code_size,): the root mean square change of a pixel as a code goes from -1 to 1."""
    sample_count = np.clip(1024 // model.code_size, 4, 32)
    codes, sample_indices = np.divmod(np.arange(model.code_size * sample_count), sample_count)
    pairs = generate_traversal_pairs(model, codes, sample_indices)
    squares = np.concatenate([np.mean((high - low) ** 2, (1, 2, 3)) for low, high in pairs])
    return np.sqrt(squares.reshape(-1, sample_count).mean(1, np.float64))


def select_traversal_images(model: Model, dataset: Dataset) -> np.ndarray:
    """Returns six real images to traverse from: codes near zero, and the sharpest first."""
    images = select_example_images(dataset, 24)
    largest_codes = np.abs(model.encode(images)).max(1)
    images = images[largest_codes.argsort(kind="stable")[:12]]
    sharpness = (np.diff(model.reconstruct(images), axis=2) ** 2).mean((1, 2, 3))
    return images[np.argsort(-sharpness, kind="stable")[:6]]
