"""A flat, equal-area map of points on the sphere."""

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from ana_jax.report.fonts import configure_user_text
from ana_jax.report.label_colors import (
    GRAY,
    group_by_label,
    parse_continuous_labels,
    truncate_label,
)

_MAX_LEGEND_ROWS = 25


def plot_sphere_map(points: np.ndarray, labels: ArrayLike | None = None) -> Figure:
    """Plots (n, 3) unit vectors in the Mollweide projection, colored by their (n,) `labels`."""
    order = np.random.default_rng(0).permutation(len(points))  # No class is drawn over the others.
    x, y, z = rotate_away_from_seam(points)[order].T
    coordinates = np.arctan2(y, x), np.arcsin(np.clip(z, -1, 1))
    marker_size = np.clip(30_000 / len(points), 0.2, 30)

    figure = Figure(figsize=(10, 5), dpi=160)
    axes = figure.add_axes((0, 0, 1, 1), projection="mollweide", axisbelow=True)
    axes.grid(color="0.92")
    axes.tick_params(labelbottom=False, labelleft=False)
    axes.spines[:].set_color("0.7")

    values = parse_continuous_labels(labels)
    if values is not None:
        colormap = colormaps["viridis"].with_extremes(bad=GRAY)
        markers = axes.scatter(
            *coordinates, marker_size, values[order], cmap=colormap, lw=0, plotnonfinite=True
        )
        figure.colorbar(markers, ax=axes, shrink=0.6)
        return figure

    groups, colors = group_by_label(labels, len(points)), np.empty((len(points), 4))
    for group in groups:
        colors[group.indices] = to_rgba(group.color)
    axes.scatter(*coordinates, marker_size, colors[order], lw=0)
    if groups[0].name:
        legend = axes.legend(
            [Line2D([], [], color=group.color, marker="o", ls="") for group in groups],
            [truncate_label(group.name) for group in groups],
            loc="center left",
            bbox_to_anchor=(1, 0.5),
            ncols=-(-len(groups) // _MAX_LEGEND_ROWS),
            fontsize=9 if len(groups) <= _MAX_LEGEND_ROWS else 7,
            frameon=False,
        )
        configure_user_text(legend.get_texts())
    return figure


def rotate_away_from_seam(points: np.ndarray) -> np.ndarray:
    """Rotates (n, 3) `points` so that few are near longitude 180, where the map is discontinuous.

    The projection's distortion is also largest there. The best of 500 random rotations is used.
    """
    rotations = Rotation.random(500, np.random.default_rng(0)).as_matrix()
    sample = points[:: len(points) // 2000 + 1]
    x, y, z = np.einsum("tij,nj->itn", rotations, sample)
    squared_sines = np.where(x < 0, y**2, 1 - z**2)  # Of each point's angle to the seam.
    return points @ rotations[np.exp(-squared_sines / 0.01).sum(axis=1).argmin()].T
