"""Text tables with one vector per row: detection of the delimiter, header and numeric columns."""

import array
import csv
import itertools
import re
import statistics
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ana_jax.errors import UserError

LABEL_NAME_PATTERN = re.compile(r"(?i)labels?|class(es)?|targets?|category|cluster|group")
_ID_NAME_PATTERN = re.compile(
    r"(?i:|ids?|idx|index|row|name|#|no\.?|unnamed: ?\d+|.*[_ .-]id)|.*[a-z]I[dD]"
)
# Matches more than `float` parses, so that "12%" raises an error instead of being ignored as text.
_NUMERIC_PATTERN = re.compile(
    r"(?i)[-+\u2212($€£\s]*(nan|inf|[.,]?\d[\d\s.,']*(e[-+]?\d+)?)[\s%)€]*"
)
_TOTAL_PATTERN = re.compile(r"(?i)(grand )?totals?:?|sum|all|")
_MISSING_VALUES = {"", "na", "n/a", "#n/a", "null", "none", "?", "-"}
_SWAP_COMMA_AND_POINT = str.maketrans(",.", ".,")
_SAMPLE_ROW_COUNT = 200  # The format is inferred from this many rows.

Record = tuple[int, list[str]]  # A line number and its cells.


class Table(NamedTuple):
    """The result of `read_table`."""

    values: np.ndarray  # (rows, feature columns)
    metadata_columns: dict[str, np.ndarray]  # The other columns as text, by name. IDs are first.


def iter_records(path: Path, delimiter: str | None) -> Iterator[Record]:
    """Yields the non-blank rows of a UTF-8 file. If `delimiter` is None, each line is one cell."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        lines = (line.strip(" \t\r\n") + "\n" for line in file) if delimiter == " " else file
        try:
            for line_number, row in _parse_lines(lines, delimiter):
                cells = [cell.strip() for cell in row]
                if any(cells):
                    yield line_number, cells
        except UnicodeDecodeError:
            raise UserError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None


def _parse_lines(lines: Iterator[str], delimiter: str | None) -> Iterator[Record]:
    """Parses strict CSV, but splits a line that is invalid CSV without interpreting its quotes.

    Word vector files have a row for the quotation mark, and TSV files often do not escape it. A
    non-strict parser would merge the following rows into one cell.
    """
    if delimiter is None:
        yield from enumerate(([line] for line in lines), 1)
        return
    line_number = 1
    while True:
        lines, fallback_lines = itertools.tee(lines)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            yield line_number, next(reader)
            line_number += reader.line_num
        except csv.Error:
            yield line_number, next(fallback_lines).split(None if delimiter == " " else delimiter)
            lines, line_number = fallback_lines, line_number + 1
        except StopIteration:
            return


def read_table(path: Path, ignore: Collection[str] = (), keep: Collection[str] = ()) -> Table:
    """Reads a table, and separates its feature columns from its text, ID and label columns.

    A column's name is its header cell or, without a header, its index counted from 1.

    Args:
        path: A UTF-8 file, delimited by tabs, semicolons, commas or spaces.
        ignore: Names of columns to exclude from the features.
        keep: Names of columns to include in the features, even if they resemble IDs or labels.

    Raises:
        UserError: If the table is malformed or ambiguous.
    """
    delimiter, sample = _detect_delimiter(path)
    width = statistics.mode(len(cells) for _, cells in sample[::-1])
    body = [cells for _, cells in sample if len(cells) == width]
    is_numeric = [_is_numeric_column(column) for column in zip(*(body[1:] or body), strict=True)]
    header, body_start = _detect_header(path, sample, is_numeric)
    names = header or _format_range(1, width)
    body = [cells for _, cells in sample[body_start:] if len(cells) == width]

    feature_indices = []
    for index, name in enumerate(names):
        # In an interior column, a name such as "class" is a word whose count is a feature.
        is_near_edge = min(index, width - 1 - index) < 3
        is_excluded = name in ignore or (is_near_edge and _is_id_or_label_name(name))
        if name in keep or (is_numeric[index] and not is_excluded):
            feature_indices.append(index)
    if len(feature_indices) < 2 or not body:
        raise _create_no_vectors_error(path)
    has_decimal_commas = _has_decimal_commas(
        path, [cells[index] for cells in body for index in feature_indices]
    )

    flat_values = array.array("d")
    metadata_indices = sorted(set(range(width)).difference(feature_indices))
    metadata: dict[int, list[str]] = {index: [] for index in metadata_indices}
    first_feature_cells = []
    for line_number, cells in itertools.islice(iter_records(path, delimiter), body_start, None):
        if len(cells) < width or any(cells[width:]):
            raise UserError(
                f"{path}, line {line_number}: {len(cells)} cells, but other rows have {width}. "
                "Correct or remove that line."
            )
        feature_cells = [cells[index] for index in feature_indices]
        if has_decimal_commas:
            feature_cells = [cell.translate(_SWAP_COMMA_AND_POINT) for cell in feature_cells]
        try:
            flat_values.extend(map(float, feature_cells))
        except ValueError:
            index = feature_indices[len(flat_values) % len(feature_indices)]
            raise UserError(
                f"{path}, line {line_number}, column {names[index]!r}: {cells[index]!r} is not a "
                f"valid number. Correct it, or exclude the column with --ignore={names[index]}."
            ) from None
        first_feature_cells.append(cells[feature_indices[0]])
        for index, column in metadata.items():
            column.append(cells[index])

    values = np.frombuffer(flat_values).reshape(-1, len(feature_indices))
    if names[feature_indices[0]] not in keep and _has_leading_id_column(values):
        metadata[feature_indices.pop(0)], values = first_feature_cells, values[:, 1:]
    has_total_label = any(_TOTAL_PATTERN.fullmatch(column[-1]) for column in metadata.values())
    if has_total_label and np.allclose(values[:-1].sum(0), values[-1], 1e-2):
        raise UserError(
            f"{path}, line {line_number}: this is the total of the rows above. Remove it."
        )
    _reject_class_columns(path, values, [names[index] for index in feature_indices], keep)
    order = sorted((i for i in metadata if any(metadata[i])), key=lambda i: (not names[i], i))
    return Table(values, {names[i] or str(i + 1): np.array(metadata[i], object) for i in order})


def _create_no_vectors_error(path: Path) -> UserError:
    return UserError(
        f"{path} has no vectors. Each row must have at least 2 numbers, delimited by commas, "
        "semicolons, tabs or spaces."
    )


def _detect_delimiter(path: Path) -> tuple[str, list[Record]]:
    """Returns the first delimiter that splits rows into numbers, and the first records."""
    for delimiter in "\t;, ":  # A comma may be a decimal separator, so it follows tab and ";".
        sample = list(itertools.islice(iter_records(path, delimiter), _SAMPLE_ROW_COUNT))
        numeric_row_count = sum(sum(map(_is_numeric, cells)) >= 2 for _, cells in sample)
        if 3 * numeric_row_count > len(sample):
            return delimiter, sample
    raise _create_no_vectors_error(path)


def _is_numeric(cell: str) -> bool:
    return len(cell) < 100 and bool(_NUMERIC_PATTERN.fullmatch(cell))


def _is_numeric_column(column: tuple[str, ...]) -> bool:
    cells = [cell for cell in column if cell.lower() not in _MISSING_VALUES]
    return bool(cells) and 2 * sum(map(_is_numeric, cells)) >= len(cells)


def _is_id_or_label_name(name: str) -> bool:
    return bool(_ID_NAME_PATTERN.fullmatch(name) or LABEL_NAME_PATTERN.fullmatch(name))


def _detect_header(
    path: Path, sample: list[Record], is_numeric: list[bool]
) -> tuple[list[str] | None, int]:
    """Returns the column names, if any, and the number of records before the first vector."""
    width = len(is_numeric)
    for index, (line_number, cells) in enumerate(sample):
        is_title = sum(map(bool, cells)) < max(2, width / 2) and not _is_numeric(cells[0])
        if is_title and sum(map(_is_numeric, cells)) < 2:
            continue
        if cells[0].isdigit() and cells[1:] == [str(width - 1)] and not is_numeric[0]:
            return None, index + 1  # word2vec's first line has the row and column counts.
        names = [""] * (len(cells) == width - 1) + cells  # R writes no header cell for row names.
        if len(names) != width:
            if any(map(_is_numeric, cells)):
                break
            continue
        headers = list(itertools.compress(names, is_numeric))
        words = [h for h in headers if not _is_numeric(h) and h.lower() not in _MISSING_VALUES]
        if 2 * len(words) >= len(headers):
            return names, index + 1

        # Column names can be numeric, such as pandas' default names or a spectrum's wavelengths.
        numbers = [float(header) for header in headers if re.fullmatch(r"\d+(\.\d+)?", header)]
        if len(numbers) < max(2, sum(map(_is_numeric, headers))) or np.any(np.diff(numbers) <= 0):
            break
        is_range = headers[-len(numbers) :] in [_format_range(i, len(numbers)) for i in (0, 1)]
        has_known_name = any(map(_is_id_or_label_name, names[:-1] + words))
        has_fractions_below = any(
            "." in cell or "," in cell
            for _, row in sample[index + 1 :]
            for cell in itertools.compress(row, is_numeric)
        )
        if has_known_name or (is_range and (len(numbers) >= 8 or has_fractions_below)):
            return names, index + 1
        if is_range and numbers[0] == 0:
            raise UserError(
                f"{path}, line {line_number}: this may be a vector or the column indices. "
                "Start the table with a header of column names."
            )
        break
    return None, index


def _format_range(start: int, length: int) -> list[str]:
    return [str(number) for number in range(start, start + length)]


def _has_decimal_commas(path: Path, cells: list[str]) -> bool:
    comma_cells = [cell for cell in cells if "," in cell]
    if len(comma_cells) <= sum("." in cell for cell in cells):
        return False
    if all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell) for cell in comma_cells):
        raise UserError(
            f"{path}: the comma in {comma_cells[0]!r} may be a decimal or a thousands separator. "
            "Save the numbers with a decimal point and no thousands separator."
        )
    return True


def _find_integer_columns(values: np.ndarray) -> np.ndarray:
    """Returns a boolean mask over the columns of `values`."""
    return np.array([np.all(column == np.round(column)) for column in values.T])


def _has_leading_id_column(values: np.ndarray) -> bool:
    """Tests whether column 0 has consecutive integers, or unique integers beside non-integers."""
    column = values[:, 0]
    if min(values.shape) < 3 or not _find_integer_columns(values[:, :1])[0]:
        return False
    if len(set(column)) < len(column):
        return False
    is_consecutive = len(column) >= 5 and bool(np.all(np.diff(column) == 1))
    return is_consecutive or not _find_integer_columns(values).all()


def _reject_class_columns(
    path: Path, values: np.ndarray, names: list[str], keep: Collection[str]
) -> None:
    """Raises `UserError` if only the first or last column varies over integers.

    Class indices would dominate the features, and give a plausible but incorrect embedding.
    """
    is_candidate = _find_integer_columns(values) & (values.min(axis=0) < values.max(axis=0))
    if len(names) <= 2 or is_candidate[1:-1].any() or _find_integer_columns(values[:, 1:-1]).all():
        return
    for name in itertools.compress(names, is_candidate):
        if name not in keep:
            raise UserError(
                f"{path}: column {name!r} has only integers, unlike the other columns. "
                f"Specify its role with --labels={name}, --ignore={name} or --keep={name}."
            )
