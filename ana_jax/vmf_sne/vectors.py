"""Reading of vectors and their labels from .npy, .npz, CSV and TSV files."""

import contextlib
import itertools
import re
import statistics
import zipfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ana_jax.errors import UserError
from ana_jax.vmf_sne.vector_tables import LABEL_NAME_PATTERN, iter_records, read_table

_TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".vec")
_HEADER_PATTERNS = {"label": LABEL_NAME_PATTERN, "name": re.compile(r"(?i)names?|texts?|title")}


class Vectors(NamedTuple):
    """The result of `read_vectors`."""

    values: Any  # (n, d), an array or a SciPy sparse matrix
    labels: np.ndarray | None  # (n,) values that select the points' colors
    names: np.ndarray | None  # (n,) values that identify individual points
    ignored_columns: list[str]  # The columns of a table that are excluded from `values`.


def read_vectors(
    path: Path,
    *,
    labels: str | None = None,
    names: str | None = None,
    array: str | None = None,
    ignore: Collection[str] = (),
    keep: Collection[str] = (),
) -> Vectors:
    """Reads a file with one vector per row.

    Args:
        path: A .npy, .npz, .csv, .tsv, .tab, .txt or .vec file.
        labels: A column name, an array name in the .npz file, or the path of a file with one entry
            per row. The default is a column or array with a name such as "label" or "class".
        names: Specified like `labels`. The default is a table's first other metadata column.
        array: The name of the vectors in an .npz file that has several matrices.
        ignore: Names of table columns to exclude from the vectors.
        keep: Names of table columns to include, even if they resemble IDs or labels.

    Returns:
        The vectors, with their labels and names if there are any.

    Raises:
        UserError: If a file is missing, malformed or ambiguous.
    """
    if not path.is_file():
        raise UserError(f"{path} is not a file. Give a .npy, .npz, .csv or .tsv file of vectors.")
    is_table = path.suffix.lower() in _TABLE_SUFFIXES
    if is_table:
        values, columns = read_table(path, {*ignore, *filter(None, (labels, names))}, keep)
    elif path.suffix.lower() in (".npy", ".npz"):
        values, columns = _read_numpy_file(path, array)
    else:
        raise UserError(f"{path} is not a .npy, .npz, .csv or .tsv file. Save it as one of those.")
    for name in ignore:
        if name not in columns:
            raise UserError(f"{path} has no column {name!r} to ignore. Check its spelling.")

    candidates = [name for name in columns if name not in ignore]
    labels = labels or next(filter(LABEL_NAME_PATTERN.fullmatch, candidates), None)
    if is_table:
        names = names or next((name for name in candidates if name != labels), None)
    label_values, name_values = (
        None if name is None else _resolve_column(name, role, path, columns, values.shape[0])
        for name, role in ((labels, "label"), (names, "name"))
    )
    return Vectors(values, label_values, name_values, list(columns) if is_table else [])


@contextlib.contextmanager
def _translate_numpy_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise UserError(
            f"{path} is corrupt, or contains pickled objects, which are not safe to load. "
            "Save it again with numpy.save, as numbers or as strings (astype(str))."
        ) from None


def _read_numpy_file(path: Path, array_name: str | None) -> tuple[Any, dict[str, np.ndarray]]:
    """Returns the matrix of vectors, and the other arrays that have one entry per row."""
    with _translate_numpy_errors(path), path.open("rb") as file:
        contents = np.load(file, allow_pickle=False)
        if isinstance(contents, np.ndarray):
            arrays = {path.stem: contents}
        elif {"format", "shape", "data"} <= set(contents):
            from scipy.sparse import load_npz

            matrix = load_npz(path).tocsr()
            matrix.check_format()
            return matrix, {}
        else:
            arrays = {}
            for name in contents:
                with contextlib.suppress(ValueError):  # A pickled array is an error only if used.
                    arrays[name] = np.asarray(contents[name])

    matrix_names = [
        name for name, array in arrays.items() if _is_matrix(array) and array_name in (None, name)
    ]
    if len(matrix_names) != 1:
        listing = ", ".join(f"{name} {array.shape} {array.dtype}" for name, array in arrays.items())
        remedy = (
            "Choose one with --array=NAME" if matrix_names else "Save one of shape (rows, columns)"
        )
        qualifier = f" named {array_name!r}" if array_name else ""
        raise UserError(
            f"{path} has {len(matrix_names) or 'no'} numeric matrices{qualifier}; it contains "
            f"{listing or 'only pickled objects'}. {remedy}."
        )
    values = arrays[matrix_names[0]]
    column_shapes = (len(values),), (len(values), 1)
    columns = {
        name: array.ravel() for name, array in arrays.items() if array.shape in column_shapes
    }
    for name, column in columns.items():  # For example, "labels" indexes "label_names".
        class_names = arrays.get(name.removesuffix("s") + "_names", np.empty(0))
        is_indexable = class_names.ndim == 1 and column.dtype.kind in "iu"
        if is_indexable and np.all((column >= 0) & (column < len(class_names))):
            columns[name] = class_names[column]
    return values, columns


def _is_matrix(array: np.ndarray) -> bool:
    return array.ndim == 2 and array.shape[1] > 1 and array.dtype.kind in "biuf"


def _resolve_column(
    name: str, role: str, vectors_path: Path, columns: dict[str, np.ndarray], row_count: int
) -> np.ndarray:
    """Returns `columns[name]`, or else the `row_count` entries of the file at the path `name`."""
    if name in columns:
        return columns[name]
    path = Path(name)
    if not path.is_file():
        raise UserError(
            f"{name!r} is neither a file nor a column of {vectors_path} (metadata columns: "
            f"{', '.join(map(repr, columns)) or 'none'}). Give a column, or a file with one entry "
            "per row. Object arrays are not read: convert them with astype(str)."
        )
    if path.suffix.lower() == ".npy":
        with _translate_numpy_errors(path), path.open("rb") as file:
            entries = np.lib.format.read_array(file, allow_pickle=False).squeeze()
    elif path.suffix.lower() == ".npz":
        raise UserError(f"{path} may contain several arrays. Save the {role}s as .npy or text.")
    else:
        entries = np.array(_read_text_column(path, role, columns, row_count), object)
    if entries.shape != (row_count,):
        size = " x ".join(map(str, entries.shape)) or 1
        raise UserError(f"{path} has {size} entries for {row_count} vectors. Give one per vector.")
    return entries


def _read_text_column(
    path: Path, role: str, columns: dict[str, np.ndarray], row_count: int
) -> list[str]:
    """Reads a text file's lines or a table's column, joined by ID to `columns` where possible."""
    table = _read_text_rows(path)
    width = len(table[0])
    header = next((cells for cells in table if all(cells[1:])), table[0])  # Titles have blanks.
    role_indices = [i for i, name in enumerate(header) if _HEADER_PATTERNS[role].fullmatch(name)]
    if width > 2 and not role_indices:
        raise UserError(f"{path} has {width} columns. Give the one to use the header {role!r}.")

    for key_index in range(width if width > 1 else 0):
        value_index = role_indices[0] if role_indices else 1 - key_index
        if key_index == value_index:
            continue
        entries_by_id = {cells[key_index]: cells[value_index] for cells in table}
        for name, values in columns.items():
            ids = list(map(str, values))
            missing_ids = [row_id for row_id in ids if row_id not in entries_by_id]
            if len(set(ids)) == row_count and 2 * len(missing_ids) < row_count:
                if missing_ids or len(entries_by_id) < len(table):
                    cause = f"no entry for {missing_ids[0]!r}" if missing_ids else "duplicate IDs"
                    raise UserError(f"{path} has {cause}. Give one row for each {name!r}.")
                return [entries_by_id[row_id] for row_id in ids]

    has_header = (bool(role_indices) or len(table) == row_count + 1) and table[0] not in table[1:]
    return [cells[role_indices[0] if role_indices else -1] for cells in table[has_header:]]


def _read_text_rows(path: Path) -> list[list[str]]:
    """Reads rows of equal length, skipping any title. Only .csv and .tsv files have columns."""
    for delimiter in {".csv": "\t;,", ".tsv": "\t"}.get(path.suffix.lower(), [None]):
        records = list(iter_records(path, delimiter))
        if not records:
            raise UserError(f"{path} is empty. Give one entry per line.")
        width = statistics.mode(len(cells) for _, cells in records)
        if width > 1:
            break
    if width == 1 and any(len(cells) > 1 for _, cells in records):  # The text contains commas.
        records = list(iter_records(path, None))
    records = list(itertools.dropwhile(lambda record: len(record[1]) < width, records))
    for line_number, cells in records:
        if len(cells) != width:
            raise UserError(
                f"{path}, line {line_number}: {len(cells)} cells, but other rows have {width}. "
                "Correct that line."
            )
    return [cells for _, cells in records]
