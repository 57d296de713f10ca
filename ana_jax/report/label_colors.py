"""Maps labels to colors, for both the globe and the flat map."""

from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import hsv_to_rgb, to_hex
from numpy.typing import ArrayLike

GRAY = "#999999"
_MAX_GROUPS, _MAX_NON_INTEGER_GROUPS = 200, 20
_MAX_LEGEND_LENGTH = 40


class LabelGroup(NamedTuple):
    """The points that share a legend entry."""

    name: str
    indices: np.ndarray
    color: str


def to_strings(values: ArrayLike) -> list[str]:
    """Converts each of (n,) `values` to a string, and decodes bytes as UTF-8."""
    return [
        value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        for value in np.asarray(values)
    ]


def truncate_label(label: str) -> str:
    """Truncates `label` to 40 characters, so that it fits in a legend."""
    return label if len(label) <= _MAX_LEGEND_LENGTH else label[: _MAX_LEGEND_LENGTH - 1] + "…"


def parse_continuous_labels(labels: ArrayLike | None) -> np.ndarray | None:
    """Parses (n,) `labels` as values for a color scale.

    Labels are continuous if they are numbers with over 200 distinct values, or with over 20 that
    are not all integers.

    Returns:
        (n,) floats, with NaN for a blank or non-finite label. None if the labels are categorical.
    """
    values = None if labels is None else _parse_numbers(to_strings(labels))
    if values is None:
        return None
    distinct = np.unique(values[np.isfinite(values)])
    max_groups = _MAX_GROUPS if np.all(distinct == np.round(distinct)) else _MAX_NON_INTEGER_GROUPS
    return np.where(np.isfinite(values), values, np.nan) if len(distinct) > max_groups else None


def group_by_label(labels: ArrayLike | None, point_count: int) -> list[LabelGroup]:
    """Partitions points by their categorical labels.

    Args:
        labels: (point_count,) labels, or None.
        point_count: The number of points.

    Returns:
        At most 200 groups, sorted by label. If there are more labels, the rarest share the last
        group. Without labels, or with over 200 that are all unique, there is one unnamed group.
    """
    ungrouped = [LabelGroup("", np.arange(point_count), _create_palette(1)[0])]
    if labels is None:
        return ungrouped
    names, name_indices, counts = np.unique(
        np.array(to_strings(labels), object), return_inverse=True, return_counts=True
    )
    selected = np.arange(len(names))
    if len(names) > _MAX_GROUPS:
        if counts.max() == 1:
            return ungrouped
        selected = np.sort(np.argsort(-counts, kind="stable")[: _MAX_GROUPS - 1])
    values = _parse_numbers(list(names[selected]))
    if values is not None:
        selected = selected[np.argsort(values)]
    groups = [
        LabelGroup(names[index] or "(blank)", np.flatnonzero(name_indices == index), color)
        for index, color in zip(selected, _create_palette(len(selected)), strict=True)
    ]
    remaining = np.flatnonzero(~np.isin(name_indices, selected))
    if len(remaining):
        groups.append(LabelGroup(f"({len(names) - len(selected):,} others)", remaining, GRAY))
    return groups


def _parse_numbers(texts: list[str]) -> np.ndarray | None:
    try:
        return np.array([float(text or "nan") for text in texts])
    except ValueError:
        return None


def _create_palette(color_count: int) -> list[str]:
    if color_count <= 20:
        dark_then_light = np.r_[0:20:2, 1:20:2]
        return [to_hex(colormaps["tab20"](index)) for index in dark_then_light[:color_count]]
    # A low-discrepancy sequence: no color repeats, and consecutive colors are far apart.
    sequence = np.outer(np.arange(color_count), (0.618034, 0.754878, 0.569840)) % 1
    return [to_hex(rgb) for rgb in hsv_to_rgb((0, 0.5, 0.55) + (1, 0.5, 0.4) * sequence)]
