"""An interactive globe of points on the sphere, which Plotly draws with WebGL."""

import textwrap
from typing import Any

import numpy as np
import plotly.graph_objects as go
from markupsafe import Markup
from numpy.typing import ArrayLike
from plotly.offline import get_plotlyjs

from ana_jax.report.label_colors import (
    GRAY,
    group_by_label,
    parse_continuous_labels,
    to_strings,
    truncate_label,
)
from ana_jax.report.templating import render_template
from ana_jax.report.text import escape_plotly_text

_PLOTLY_CONFIG = {
    "displaylogo": False,
    "responsive": True,
    "modeBarButtons": [["resetCameraLastSave3d", "toImage"]],
}
_SPHERE_VERTEX_COUNT = 1500


def plot_globe(
    points: np.ndarray, labels: ArrayLike | None = None, names: ArrayLike | None = None
) -> go.Figure:
    """Plots points on a globe. A point's tooltip shows its label, name and row index.

    Args:
        points: (n, 3) unit vectors.
        labels: (n,) classes or continuous values, which set the colors.
        names: (n,) names.

    Returns:
        A figure whose first trace is the sphere. Each point's `customdata` is its row index, for
        pages that handle `plotly_hover`.
    """
    point_count = len(points)
    columns = [to_strings(column) for column in (labels, names) if column is not None]
    tooltips = np.array([_format_tooltip(fields) for fields in zip(*columns, strict=True)], object)
    # Plotly draws a circle with 19 triangles and a square with 6. At a few pixels they look alike.
    marker = {
        "size": np.clip(250 / point_count**0.5, 1.5, 8),
        "symbol": "square" if point_count > 5000 else "circle",
    }

    def create_trace(indices: np.ndarray, style: dict[str, Any], name: str = "") -> go.Scatter3d:
        x, y, z = points[indices].astype(np.float32).T
        return go.Scatter3d(
            x=x,
            y=y,
            z=z,
            mode="markers",
            marker=marker | style,
            name=escape_plotly_text(truncate_label(name)),
            showlegend=bool(name),
            customdata=indices.astype(np.int32),
            text=tooltips[indices] if columns else None,
            hovertemplate="%{text}" * bool(columns) + "row %{customdata:d}<extra></extra>",
        )

    values = parse_continuous_labels(labels)
    if values is None:
        traces = [
            create_trace(group.indices, {"color": group.color}, group.name)
            for group in group_by_label(labels, point_count)
        ]
    else:
        present, missing = np.flatnonzero(~np.isnan(values)), np.flatnonzero(np.isnan(values))
        style = {"color": values[present], "colorscale": "Viridis", "colorbar": {"len": 0.6}}
        traces = [create_trace(present, style), create_trace(missing, {"color": GRAY})]

    axis = {"visible": False, "range": (-1.05, 1.05), "showspikes": False}
    scene = {
        **dict.fromkeys(("xaxis", "yaxis", "zaxis"), axis),
        "aspectmode": "manual",
        "aspectratio": dict.fromkeys("xyz", 1.9),
        # Zooming scales the globe, so a camera at the default distance would end up inside it.
        "camera": {"projection": {"type": "orthographic"}, "eye": dict.fromkeys("xyz", 57)},
        "dragmode": "orbit",
    }
    layout = {
        "scene": scene,
        "template": "none",
        "margin": dict.fromkeys("lrtb", 0),
        "showlegend": True,
        "legend": {"itemsizing": "constant", "y": 0.5, "maxheight": 0.85},
        "hoverlabel": {"align": "left"},
    }
    return go.Figure([_create_sphere_mesh(), *traces], layout)


def render_globe_page(figure: go.Figure, title: str) -> str:
    """Returns a self-contained HTML page that the `figure` of `plot_globe` fills."""
    element = figure.to_html(
        _PLOTLY_CONFIG, include_plotlyjs=False, full_html=False, div_id="globe"
    )
    return render_template(
        "globe.html", title=title, plotly_script=render_plotly_script(), globe=Markup(element)
    )


def render_plotly_script() -> Markup:
    """Returns plotly.js as an inline script element, so that a page needs no network."""
    return Markup(f"<script>{get_plotlyjs()}</script>")


def _format_tooltip(fields: tuple[str, ...]) -> str:
    lines = []
    for field in fields:
        lines += [field] if len(field) <= 60 else textwrap.wrap(field[:1000], 60, max_lines=6)
    return "".join(escape_plotly_text(line) + "<br>" for line in lines)


def _create_sphere_mesh() -> go.Mesh3d:
    """Returns an opaque sphere just inside the points, which occludes those on the far side."""
    heights = np.linspace(-1, 1, _SPHERE_VERTEX_COUNT)
    angles = np.arange(_SPHERE_VERTEX_COUNT) * np.pi * (3 - 5**0.5)  # A Fibonacci lattice.
    radii = np.sqrt(1 - heights**2)
    vertices = [radii * np.cos(angles), radii * np.sin(angles), heights]
    x, y, z = 0.985 * np.array(vertices, np.float32)
    lighting = {"ambient": 0.9, "diffuse": 0.1, "specular": 0, "fresnel": 0}
    return go.Mesh3d(
        x=x, y=y, z=z, alphahull=0, color="#f1f3f6", lighting=lighting, hoverinfo="skip"
    )
