"""Formats numbers and user text for display."""

import html
import math
import numbers


def format_number(value: float) -> str:
    """Formats `value` with 3 significant digits, or as an integer if it is one or in [1e3, 1e9)."""
    if isinstance(value, numbers.Integral) or 1000 <= abs(value) < 1e9:
        return f"{value:,.0f}"
    if value and abs(value) < 1e-3 and math.isfinite(value):
        return f"{value:.1e}"
    return f"{value:#.3g}".rstrip(".") if value else "0"


def replace_surrogates(text: str) -> str:
    """Replaces each lone surrogate with "?". A file name that is not valid UTF-8 has them."""
    return text.encode(errors="replace").decode()


def escape_unprintable(text: str) -> str:
    """Replaces line breaks and other unprintable characters with their backslash escapes."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def escape_plotly_text(text: str) -> str:
    """Escapes a label for Plotly, which parses a subset of HTML with no entity for quotes."""
    return html.escape(text, quote=False)
