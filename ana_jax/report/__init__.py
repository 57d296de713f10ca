"""Figures and HTML pages. Importing this package loads neither Plotly nor Matplotlib."""

from ana_jax.report.tiling import picture

__all__ = ["picture"]
