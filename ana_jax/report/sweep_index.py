"""A sweep's index.html, which compares its members and links to their reports."""

import math
import re
from collections.abc import Sequence
from urllib.parse import quote

from ana_jax.report.sweep_results import FINISHED, Rows, find_best_member, get_score_names
from ana_jax.report.templating import render_template


def render_index(rows: Rows, varied_keys: Sequence[str], title: str) -> str:
    """Renders the page, for the directory that holds results.csv, summary.txt and results.png.

    Args:
        rows: For each member, its directory name ("member"), "seed" and "status", the value of
            each of `varied_keys`, and its scores.
        varied_keys: The config keys that the sweep varies, besides the seed.
        title: The page's heading.

    Returns:
        The HTML.
    """
    score_names = get_score_names(rows, varied_keys)
    members = [
        {
            "name": row["member"],
            "url": "./" + quote(row["member"], safe="/=,", errors="surrogateescape"),
            "failure": "" if row["status"] == FINISHED else row["status"],
            "settings": {key: row[key] for key in (*varied_keys, "seed")},
            "scores": {name: row[name] for name in score_names if _is_finite(row.get(name))},
        }
        for row in rows
    ]
    best_name = find_best_member(rows)
    return render_template(
        "index.html",
        title=title,
        varied_keys=varied_keys,
        # A column header may wrap after each "_" or "/".
        score_columns=[(name, re.split(r"(?<=[_/])", name)) for name in score_names],
        members=members,
        finished_count=sum(not member["failure"] for member in members),
        best_member=next((member for member in members if member["name"] == best_name), None),
    )


def _is_finite(value: float | None) -> bool:
    return value is not None and math.isfinite(value)
