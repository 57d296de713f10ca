"""A model and its dataset, with the results that metrics and figures share."""

import dataclasses
import functools

import numpy as np

from ana_jax.analysis.code_usage import measure_code_usage
from ana_jax.analysis.sampling import apply_encoder, select_evenly_spaced_indices
from ana_jax.analysis.traversals import compute_code_effects, select_traversal_images
from ana_jax.data import Dataset
from ana_jax.errors import UserError
from ana_jax.inference import Model

_FACTOR_IMAGE_COUNT = 15_000  # The 10,000 training and 5,000 test points of disentanglement_lib.


@dataclasses.dataclass(frozen=True, eq=False)
class Analysis:
    """The argument of a metric. Each property is computed once, on first use.

    Attributes:
        model: The trained model.
        dataset: The data that it was trained on, with the held-out split.
        rounds: The value of `eval.rounds`.
    """

    model: Model
    dataset: Dataset
    rounds: int = 1

    @functools.cached_property
    def code_effects(self) -> np.ndarray:
        """(code_size,): the root mean square change of a pixel as a code goes from -1 to 1."""
        return compute_code_effects(self.model)

    @functools.cached_property
    def code_usage(self) -> dict[str, list]:
        """The "active" codes, with each code's "effect" and, for a VAE, its "kl"."""
        return measure_code_usage(self.model, self.dataset, self.code_effects)

    @functools.cached_property
    def traversal_images(self) -> np.ndarray:
        """(6, h, w, c) real images in [0, 1], from which traversals start."""
        return select_traversal_images(self.model, self.dataset)

    @functools.cached_property
    def codes_and_factors(self) -> tuple[np.ndarray, np.ndarray]:
        """(n, code_size) codes and (n, factors) known factors of up to 15,000 images.

        The held-out images come first, then training images.
        """
        codes, factors, remaining = [], [], _FACTOR_IMAGE_COUNT
        for split in self.dataset.held_out, self.dataset.train:
            if split.factors is None:
                raise UserError("the dataset has no known factors")
            indices = select_evenly_spaced_indices(split, remaining)
            codes.append(apply_encoder(self.model, split, indices)[:, : self.model.code_size])
            factors.append(split.factors[indices])
            remaining -= len(indices)
        return np.concatenate(codes), np.concatenate(factors)
