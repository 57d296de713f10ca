"""The built-in loss terms, one to a file with its settings.

They are summed in this order of registration. Another order would round differently, and so
change seeded results.
"""

# isort: off
from ana_jax.methods.losses import (
    encoder_regression,
    infogan,
    dip,
    total_correlation,
    crossover,
    labels,
    analogy,
    supervised_relation,
    supervised_pair,
)

__all__ = [
    "analogy",
    "crossover",
    "dip",
    "encoder_regression",
    "infogan",
    "labels",
    "supervised_pair",
    "supervised_relation",
    "total_correlation",
]
