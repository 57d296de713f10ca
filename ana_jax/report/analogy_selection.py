"""Selects real images for a : b :: c : ?, such that a and b differ mainly in one code."""

import numpy as np
from scipy.spatial.distance import cdist

_CANDIDATE_COUNT = 8


def select_analogy(codes: np.ndarray, labels: np.ndarray | None, code: int) -> tuple[int, int, int]:
    """Selects the three inputs of an analogy.

    From a to b, `code` increases by up to 2 standard deviations while the other codes change
    little. c is close to a in `code` and far from a in the other codes, but is not an outlier.

    Args:
        codes: (n, code_size): the codes of the candidate images.
        labels: (n,) labels, if there are any. a and b then have the same label.
        code: The index of the code that changes.

    Returns:
        The row indices of a, b and c.
    """
    values, other_codes = codes[:, code], np.delete(codes, code, 1)
    distances = cdist(other_codes, other_codes)
    increases, max_increase = values[None] - values[:, None], 2 * values.std()
    pair_scores = np.minimum(increases, max_increase) - distances
    np.fill_diagonal(pair_scores, -np.inf)
    if labels is not None:
        pair_scores[labels[None] != labels[:, None]] = -np.inf
    a, b = divmod(int(pair_scores.argmax()), len(codes))
    nearest = [index for index in np.argsort(np.abs(values - values[a])) if index not in (a, b)]
    excess_distances = distances[a] - distances.mean(1)
    c = max(nearest[:_CANDIDATE_COUNT], key=lambda index: excess_distances[index], default=a)
    return a, b, int(c)
