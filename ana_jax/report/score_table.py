"""The report's table of built-in scores, each with its chance level and a description."""

import math
from typing import Any, NamedTuple

from ana_jax.analysis.scores import Scores
from ana_jax.evaluation.subspace import CLUSTER_SIZE, FIXED_RANK


class ScoreRow(NamedTuple):
    name: str
    value: float
    chance_level: float | None
    description: str
    lower_is_better: bool

    @property
    def bar_maximum(self) -> float:
        """The value at the right end of the row's bar."""
        return (max(self.value, self.chance_level or 0) or 1) if self.lower_is_better else 1


_METRIC_HEADINGS = {
    "factors": "Known factors",
    "held_out": "Held-out images",
    "relation": "Analogical training",
    "subspace": "Subspace score of Li et al. (2018)",
}
_LOWER_IS_BETTER = ("reconstruction_error", "negative_elbo")
# For each metric, the display name and description of each key of its result.
_DESCRIPTIONS: dict[str, dict[str, tuple[str, str]]] = {
    "factors": {
        "mig": (
            "MIG",
            "High when each factor has much more mutual information with one code than with any "
            "other.",
        ),
        "dci_disentanglement": ("DCI disentanglement", "High when each code predicts one factor."),
        "dci_completeness": ("DCI completeness", "High when each factor needs only one code."),
        "dci_informativeness": (
            "DCI informativeness",
            "How well all the codes together predict the factors, even if they are entangled.",
        ),
        "sap": (
            "SAP",
            "The gap between the two codes that best predict a factor. Even perfect codes score "
            "far below 1 on factors with many values.",
        ),
        "factor_vae": (
            "FactorVAE score",
            "How often the code with the lowest variance identifies the fixed factor. Entangled "
            "codes can reach 0.8.",
        ),
    },
    "held_out": {
        "reconstruction_error": (
            "Reconstruction error",
            "Mean squared error of pixel values in [0, 1]; lower is better. Chance is always "
            "predicting the mean image. A GAN is not trained to reconstruct, and may do worse.",
        ),
        "negative_elbo": (
            "Negative ELBO",
            "In nats per image; lower is better. Chance is a decoder that ignores its codes.",
        ),
    },
    "relation": {
        "accuracy": (
            "Accuracy of R",
            "How often the relation classifier R identifies the changed code in a new pair. High "
            "means that the codes have distinct effects, not that each matches a true factor.",
        ),
    },
    "subspace": {
        "score": (
            "Subspace score",
            "The mean of NMI and closeness. It is unreliable: check its components, and do not "
            "select a model by it. Chance is this model's score with its codes shuffled.",
        ),
        "nmi": (
            "NMI",
            "Whether generated images cluster by the traversed code. Only the excess over chance "
            "is informative.",
        ),
        "closeness": (
            "Closeness",
            "How close real images are to the span of the generated ones. Chance is the same "
            "number of random directions, which with enough codes span the whole space.",
        ),
        "closeness_fixed_rank": (
            "Fixed-rank closeness",
            f"Closeness to the {FIXED_RANK} leading directions only, which noise cannot inflate. "
            "It increases as the images become more realistic.",
        ),
    },
}


def build_score_table(scores: Scores, code_size: int, dimension: int) -> dict[str, list[ScoreRow]]:
    """Builds the rows of the built-in metrics.

    Args:
        scores: The contents of scores.json.
        code_size: The number of codes.
        dimension: The number of values in an image.

    Returns:
        The rows of each metric that `scores` has, by the metric's heading.
    """
    # The chance levels that scores.json does not store as KEY_chance.
    chance_levels = dict.fromkeys(("mig", "dci_disentanglement", "dci_completeness", "sap"), 0.0)
    chance_levels["closeness"] = compute_chance_closeness(code_size * CLUSTER_SIZE, dimension)
    chance_levels["closeness_fixed_rank"] = compute_chance_closeness(FIXED_RANK, dimension)
    if subspace := scores.get("subspace"):
        chance_levels["score"] = (subspace["nmi_chance"] + subspace["closeness"]) / 2
    if "relation" in scores:
        chance_levels["accuracy"] = scores["relation"]["chance"]

    def build_row(metric: str, key: str) -> ScoreRow:
        result: dict[str, Any] = scores[metric]
        name, description = _DESCRIPTIONS[metric][key]
        chance_level = result.get(f"{key}_chance", chance_levels.get(key))
        return ScoreRow(name, result[key], chance_level, description, key in _LOWER_IS_BETTER)

    return {
        heading: [build_row(metric, key) for key in _DESCRIPTIONS[metric] if key in scores[metric]]
        for metric, heading in _METRIC_HEADINGS.items()
        if metric in scores
    }


def compute_chance_closeness(rank: int, dimension: int) -> float:
    """Returns 1 - sqrt(1 - rank / dimension), the closeness of a unit vector to a random subspace.

    On average, the projection onto that subspace keeps rank / dimension of the squared norm.
    """
    return 1 - math.sqrt(max(1 - rank / dimension, 0))
