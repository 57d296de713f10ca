"""What is computed from a trained model. Importing this registers the built-in metrics."""

from ana_jax.analysis import metrics
from ana_jax.analysis.analysis import Analysis
from ana_jax.analysis.scores import compute_scores, flatten_scores, register_metric

__all__ = ["Analysis", "compute_scores", "flatten_scores", "metrics", "register_metric"]
