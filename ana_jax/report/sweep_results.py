"""A sweep's results.csv, summary.txt and results.png.

Each function takes `rows`, one per member. A row has "member", "status", "seed", the value of each
of the sweep's `varied_keys`, and the member's scores by their flat names.
"""

import collections
import csv
import io
import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ana_jax.report.csv_escaping import escape_csv_formula
from ana_jax.report.fonts import configure_user_text
from ana_jax.report.text import escape_unprintable, replace_surrogates

FINISHED = "finished"
Rows = Sequence[dict[str, Any]]

_MIN_NAME_WIDTH, _MIN_VALUE_WIDTH = 31, 10
_MAX_PLOT_COLUMNS, _TITLE_WIDTH, _MAX_TITLE_LINES = 4, 32, 4


def format_csv(rows: Rows) -> str:
    """Returns results.csv, with an empty cell for each score that a member lacks."""
    buffer, columns = io.StringIO(), _get_column_names(rows)
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(map(_escape_cell, columns))
    writer.writerows([_escape_cell(row.get(name)) for name in columns] for row in rows)
    return replace_surrogates(buffer.getvalue())


def format_summary(rows: Rows, varied_keys: Sequence[str]) -> str:
    """Returns summary.txt: for each setting, every score's median and range over the seeds."""
    lines, score_names = [], get_score_names(rows, varied_keys)
    for label, group in _group_by_setting(rows, varied_keys).items():
        failed = [row for row in group if row["status"] != FINISHED]
        lines.append(f"{label}: {len(group) - len(failed)} of {len(group)} finished")
        lines += [f"  seed {row['seed']}: {row['status']}" for row in failed]
        lines += _format_statistics(group, score_names)
    if best_member := find_best_member(rows):
        lines.append(f"Best by agreement, which needs no labels: {best_member}")
    return "\n".join(lines)


def find_best_member(rows: Rows) -> str | None:
    """Returns the member with the highest "agreement", or None if none has a nonzero one."""
    candidates = [row for row in rows if row.get("agreement")]
    return max(candidates, key=lambda row: row["agreement"])["member"] if candidates else None


def plot_scores(rows: Rows, varied_keys: Sequence[str]) -> Figure:
    """Plots a panel per score, with a point per member and a tick at each setting's median."""
    groups = _group_by_setting(rows, varied_keys)
    score_names = get_score_names(rows, varied_keys) or ["no scores"]
    titles = [_wrap_title(name) for name in score_names]
    column_count = min(len(score_names), _MAX_PLOT_COLUMNS)
    row_count = math.ceil(len(score_names) / column_count)
    wrapped_title_height = 0.15 * max(title.count("\n") for title in titles)
    panel_height = min(0.9 + 0.25 * len(groups), 20) + wrapped_title_height
    figure_size = 2 + 2.6 * column_count, row_count * panel_height
    figure = Figure(figure_size, dpi=110, layout="constrained")
    panels = figure.subplots(row_count, column_count, sharey=True, squeeze=False).ravel()
    panels[0].set_yticks(range(len(groups)), list(map(escape_unprintable, groups)))
    panels[0].set_ylim(len(groups) - 0.5, -0.5)
    for panel, name, title in zip(panels, score_names, titles, strict=False):
        for y, group in enumerate(groups.values()):
            if values := _get_values(group, name):
                panel.plot(values, [y] * len(values), "o", color="C0", alpha=0.5, markersize=5)
                panel.plot(np.median(values), y, "|", color="black", markersize=14)
        panel.locator_params("x", nbins=4)
        panel.tick_params(labelsize=8)
        panel.spines[["top", "right"]].set_visible(False)
        configure_user_text([panel.set_title(title, fontsize=9), *panel.get_yticklabels()])
    for panel in panels[len(score_names) :]:
        panel.set_visible(False)
    return figure


def get_score_names(rows: Rows, varied_keys: Sequence[str]) -> list[str]:
    """Returns the names of the columns that hold scores, in order of first appearance."""
    other_columns = "member", "status", "seed", *varied_keys
    return [name for name in _get_column_names(rows) if name not in other_columns]


def _format_statistics(group: Rows, score_names: Sequence[str]) -> list[str]:
    """Returns the lines of one setting's table. Its columns widen to fit long names and values."""
    table = [
        [escape_unprintable(name), *(f"{value:.4g}" for value in np.quantile(values, (0.5, 0, 1)))]
        for name in score_names
        if (values := _get_values(group, name))
    ]
    if not table:
        return []
    name_width = max(_MIN_NAME_WIDTH, *(len(row[0]) for row in table))
    value_width = max(_MIN_VALUE_WIDTH, *(len(cell) + 1 for row in table for cell in row[1:]))
    return [
        f"  {name:<{name_width}}" + "".join(cell.rjust(value_width) for cell in cells)
        for name, *cells in [["", "median", "lowest", "highest"], *table]
    ]


def _wrap_title(name: str) -> str:
    lines = textwrap.wrap(escape_unprintable(name), _TITLE_WIDTH)
    if len(lines) > _MAX_TITLE_LINES:  # The last line stays: it has the key of a metric's dict.
        lines[_MAX_TITLE_LINES - 2 : -1] = ["…"]
    return "\n".join(lines)


def _get_column_names(rows: Rows) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def _group_by_setting(rows: Rows, varied_keys: Sequence[str]) -> dict[str, Rows]:
    groups = collections.defaultdict(list)
    for row in rows:
        groups[" ".join(f"{key}={row[key]}" for key in varied_keys) or "all seeds"].append(row)
    return dict(groups)


def _get_values(group: Rows, name: str) -> list[float]:
    return [row[name] for row in group if row.get(name) is not None]


def _escape_cell(value: Any) -> Any:
    return escape_csv_formula(value) if isinstance(value, str) else value
