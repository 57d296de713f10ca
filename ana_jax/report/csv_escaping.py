"""Escapes user text in a CSV file, so that a spreadsheet does not evaluate it as a formula."""

_FORMULA_PREFIXES = tuple("=+-@\t\r")


def escape_csv_formula(text: str, prefix: str = "'") -> str:
    """Returns `text`, with `prefix` prepended if it starts like a formula."""
    return prefix + text if text.startswith(_FORMULA_PREFIXES) else text
