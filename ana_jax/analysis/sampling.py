"""Deterministic samples of a dataset, encoded one batch at a time."""

import numpy as np

from ana_jax.data import Dataset, Split
from ana_jax.inference import Model


def select_evenly_spaced_indices(split: Split, max_count: int) -> np.ndarray:
    """Returns up to `max_count` indices. Even spacing is unbiased for data sorted by class."""
    count = min(len(split), max_count)
    return np.arange(count) * len(split) // max(count, 1)


def split_into_batches(model: Model, indices: np.ndarray) -> list[np.ndarray]:
    """Splits `indices` by the model's batch size, so that few images are in memory at once."""
    return np.split(indices, range(model.batch_size, len(indices), model.batch_size))


def apply_encoder(model: Model, split: Split, indices: np.ndarray) -> np.ndarray:
    """Returns the encoder's output for the given images: the codes, then any log variances."""
    batches = (split.images[batch] for batch in split_into_batches(model, indices))
    return np.concatenate([model.apply_image_network("encoder", images) for images in batches])


def select_display_split(dataset: Dataset, count: int) -> Split:
    """Returns the held-out split, unless it has fewer than `count` images and `train` has more."""
    is_large_enough = len(dataset.held_out) >= min(count, len(dataset.train))
    return dataset.held_out if is_large_enough else dataset.train


def select_example_images(dataset: Dataset, count: int) -> np.ndarray:
    """Returns `count` float32 images in [0, 1] for display, with repeats if there are too few."""
    split = select_display_split(dataset, count)
    indices = np.resize(select_evenly_spaced_indices(split, count), count)
    return split.images[indices] / np.float32(255)


def append_labels(model: Model, inputs: np.ndarray, labels: np.ndarray | None) -> np.ndarray:
    """`ModelSpec.append_labels` in NumPy, so that a new number of rows compiles nothing."""
    if labels is None:
        return inputs
    return np.c_[inputs, labels[:, None] == np.arange(len(model.label_names))]
