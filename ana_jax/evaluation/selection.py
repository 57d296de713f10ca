"""Unsupervised model selection, by the number of codes that a model shares with other models.

Models that recover the true factors have the same codes, up to a permutation and a transformation
of each code. Entangled models each mix the factors differently.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import rel_entr
from scipy.stats import rankdata

from ana_jax.errors import UserError
from ana_jax.evaluation.validation import convert_to_array

MIN_MODELS = 3  # The pairwise score is symmetric, so two models would always tie.
_BIN_COUNT, _MAX_PEERS = 12, 64


def agreement(codes: Sequence[ArrayLike]) -> np.ndarray:
    """Scores each model by the approximate number of its codes with a unique match in another.

    Each code is put into 12 bins by rank. For n images, the similarity of two codes is
    max(I - 11^2 / 2n, 0) / ln 12, where I is their mutual information and 11^2 / 2n is its expected
    value under independence. A match therefore need not be linear or monotonic. A code contributes
    b^1.5 / s, where b is the maximum and s the sum of its similarities to the other model's codes.
    The totals of the two models are averaged, and a model's score is the mean over up to 64 others.

    Args:
        codes: For each of at least 3 models, its (images, active codes) for the same images.

    Returns:
        The scores, of shape (models,). Higher is better.

    Raises:
        UserError: If there are too few models, or an array is not a finite matrix with one row for
            each image.
    """
    tables = [convert_to_array(table, f"codes[{i}]", float) for i, table in enumerate(codes)]
    _check_tables(tables)
    bins = [(rankdata(table, "min", axis=0) - 1) * _BIN_COUNT // len(table) for table in tables]
    peer_count = min(len(tables), _MAX_PEERS)
    peers = {j: _encode_one_hot(bins[j]) for j in np.arange(peer_count) * len(tables) // peer_count}
    scores = []
    for i, one_hot in enumerate(map(_encode_one_hot, bins)):
        pair_scores = [_score_pair(one_hot, peer) for j, peer in peers.items() if j != i]
        scores.append(np.mean(pair_scores))
    return np.array(scores)


def _check_tables(tables: Sequence[np.ndarray]) -> None:
    if len(tables) < MIN_MODELS:
        raise UserError(f"agreement needs at least {MIN_MODELS} models, not {len(tables)}")
    for index, table in enumerate(tables):
        if table.ndim != 2 or not len(table):
            raise UserError(
                f"codes[{index}] must have shape (images, codes) with at least 1 image, "
                f"not {table.shape}"
            )
        if len(table) != len(tables[0]):
            raise UserError(
                f"codes[{index}] has {len(table)} rows, but codes[0] has {len(tables[0])}; "
                "encode the same images with every model"
            )
        if not np.isfinite(table).all():
            raise UserError(f"codes[{index}] contains NaN or infinite values; exclude that model")


def _encode_one_hot(bin_indices: np.ndarray) -> np.ndarray:
    return (bin_indices[..., None] == np.arange(_BIN_COUNT)).astype(np.float32)


def _compute_similarities(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Maps one-hot (images, A, bins) and (images, B, bins) to (A, B) similarities in [0, 1]."""
    joint = np.tensordot(first, second, (0, 0)).astype(float) / len(first)
    marginal_product = joint.sum(1, keepdims=True) * joint.sum(3, keepdims=True)
    information = rel_entr(joint, marginal_product).sum((1, 3))
    chance_level = (_BIN_COUNT - 1) ** 2 / (2 * len(first))
    return np.maximum(information - chance_level, 0) / np.log(_BIN_COUNT)


def _score_pair(first: np.ndarray, second: np.ndarray) -> float:
    similarities = _compute_similarities(first, second)
    totals = (
        np.sum(similarities.max(axis, initial=0) ** 1.5 / similarities.sum(axis).clip(1e-9))
        for axis in (0, 1)
    )
    return sum(totals) / 2
