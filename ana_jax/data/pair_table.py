"""Reads a user's table of supervised pairs, with the columns image, image, factor name."""

import collections
import csv
import functools
import io
import os
import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from ana_jax.data import cache
from ana_jax.data.dataset import Dataset
from ana_jax.data.sources.errors import describe_unreadable_files
from ana_jax.data.sources.image_list import read_image_list
from ana_jax.data.sources.layouts import strip_common_directory
from ana_jax.data.sources.listing import IMAGE_SUFFIXES, get_suffix, normalize_path
from ana_jax.errors import UserError

Row = tuple[int, list[str]]  # A line number and its cells.
ImageReference = int | Path  # An image's index in the dataset, or a file outside the dataset.

# Accepts integers as pandas and np.savetxt write them, except 1.000, which may mean 1 or 1000.
_ROW_NUMBER = re.compile(r"(?![1-9]\d{0,2}\.000$)\d+(\.\d*)?([eE][-+]?\d+)?")


def read_pair_table(
    path: Path, dataset: Dataset, factors: Sequence[str]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Reads and validates a table of pairs.

    Args:
        path: A UTF-8 table, delimited by tabs, semicolons, commas or vertical bars.
        dataset: The dataset whose files or row numbers the table refers to.
        factors: The valid factor names.

    Returns:
        The first images, the second images, and each pair's int32 index into `factors`.
    """
    rows = _read_rows(path)
    find_images = _create_image_finder(path.parent, dataset)
    index_by_name = {_normalize_name(name): i for i, name in enumerate(factors)}
    index_by_name |= {name: i for i, name in enumerate(factors)}

    def find_factor(cell: str) -> int | None:
        return index_by_name.get(cell, index_by_name.get(_normalize_name(cell)))

    def is_image(cell: str) -> bool:
        return get_suffix(cell) in IMAGE_SUFFIXES or bool(find_images(cell))

    # Every row before the first one with an image or a factor is a header or a title.
    data_indices = (i for i, row in enumerate(rows) if _is_data_row(row, is_image, find_factor))
    rows = rows[next(data_indices, len(rows)) :]
    if not rows:
        raise UserError("no pairs found; each line needs two images and a factor name")
    *image_columns, factor_column = _detect_columns(rows, is_image, find_factor)

    references, factor_indices = [], []
    for line_number, cells in rows:
        if not all(cells[column] for column in (*image_columns, factor_column)):
            raise UserError(f"line {line_number} needs two images and a factor name")
        if (factor_index := find_factor(cells[factor_column])) is None:
            raise UserError(
                f"line {line_number} names the factor {cells[factor_column]!r}, which is not one "
                f"of {', '.join(factors)}; correct it, or add it to pairs.factors"
            )
        first, second = (
            _get_unique_match(find_images(cells[i]), cells[i], line_number) for i in image_columns
        )
        if first == second:
            raise UserError(f"line {line_number} pairs an image with itself")
        references += [first, second]
        factor_indices.append(factor_index)
    if unused_names := [name for i, name in enumerate(factors) if i not in set(factor_indices)]:
        raise UserError(
            f"no pair has the factor {', '.join(unused_names)}; add pairs, or remove it from "
            "pairs.factors"
        )
    images = _load_images(references, dataset)
    return images[0::2].copy(), images[1::2].copy(), np.array(factor_indices, np.int32)


def _normalize_name(name: str) -> str:
    return normalize_path(name).casefold()


def _read_rows(path: Path) -> list[Row]:
    """Returns the non-empty lines, split at the delimiter that best gives three cells each."""
    try:
        text = path.read_text("utf-8-sig")
        tables = [_split_rows(text, delimiter) for delimiter in "\t;,|"]
    except (UnicodeDecodeError, csv.Error):
        raise UserError("not a UTF-8 text table; save it as CSV UTF-8") from None
    rows = max(tables, key=lambda table: sum(min(len(cells), 3) for _, cells in table))
    column_count = max([3, *(len(cells) for _, cells in rows)])
    return [(number, cells + [""] * (column_count - len(cells))) for number, cells in rows]


def _split_rows(text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    return [(line_number, cells) for line_number, cells in rows if any(cells)]


def _is_data_row(
    row: Row, is_image: Callable[[str], bool], find_factor: Callable[[str], int | None]
) -> bool:
    _, cells = row
    has_factor = sum(map(bool, cells)) > 1 and any(find_factor(cell) is not None for cell in cells)
    return has_factor or any(map(is_image, cells))


def _detect_columns(
    rows: list[Row], is_image: Callable[[str], bool], find_factor: Callable[[str], int | None]
) -> list[int]:
    """Returns the indices of the two image columns and the factor column, from their contents."""
    columns = list(zip(*(cells for _, cells in rows), strict=True))
    nonempty_columns = [i for i, column in enumerate(columns) if any(column)]
    factor_column = max(
        nonempty_columns, key=lambda i: (sum(find_factor(x) is not None for x in columns[i]), i)
    )
    image_columns = [i for i in nonempty_columns if i != factor_column]
    if len(image_columns) > 2:  # The others hold an index or notes.
        image_columns = [i for i in image_columns if 2 * sum(map(is_image, columns[i])) > len(rows)]
    if len(image_columns) != 2:
        raise UserError(
            f"found {len(image_columns)} columns of images; expected two, and one column of "
            "factor names"
        )
    return [*image_columns, factor_column]


def _create_image_finder(
    table_directory: Path, dataset: Dataset
) -> Callable[[str], set[ImageReference]]:
    """Returns a function that maps a cell to every image that it could refer to."""
    image_count = 0 if dataset.images is None else len(dataset.images)
    index_by_name = {name: i for i, name in enumerate(dataset.names)}
    index_by_short_name = {name: i for i, name in enumerate(strip_common_directory(dataset.names))}
    root, real_root = Path(dataset.location), Path(os.path.realpath(dataset.location))

    def find_file(name: str) -> ImageReference | None:
        for variant in (name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD"))):
            path = Path(os.path.abspath(table_directory / os.path.expanduser(variant)))
            if os.path.isfile(path):
                # A file of the dataset is referenced by index, so that it keeps its own crop.
                for base, file in ((root, path), (real_root, path.resolve())):
                    if file.is_relative_to(base):
                        return index_by_name.get(normalize_path(str(file.relative_to(base))), path)
                return path
        return None

    @functools.cache
    def find_images(cell: str) -> set[ImageReference]:
        if not dataset.names and _ROW_NUMBER.fullmatch(cell):
            row = float(cell)
            return {int(row)} if row.is_integer() and row < image_count else set()
        name = normalize_path(cell)
        index = index_by_name.get(name, index_by_short_name.get(name))
        file = find_file(cell.replace("\\", "/"))
        if index is not None and not real_root.is_dir():
            return {index}  # A file of that name is an extracted copy of the archive member.
        return {match for match in (index, file) if match is not None}

    return find_images


def _get_unique_match(matches: set[ImageReference], cell: str, line_number: int) -> ImageReference:
    if not matches:
        raise UserError(
            f"line {line_number}: there is no image {cell!r}; give a path relative to the table's "
            "directory or to the data source, or an array's row number in plain digits"
        )
    if len(matches) > 1:
        raise UserError(
            f"line {line_number}: {cell!r} is ambiguous: it names one file in the table's "
            "directory and another in the data source; give its absolute path"
        )
    return next(iter(matches))


def _load_images(references: list[ImageReference], dataset: Dataset) -> np.ndarray:
    """Copies the dataset's own images, and decodes other files with `dataset.decoding`."""
    image_shape = dataset.train.images.shape[1:]
    images = np.empty((len(references), *image_shape), np.uint8)
    source_indices = {i: ref for i, ref in enumerate(references) if isinstance(ref, int)}
    if source_indices and dataset.images is not None:
        images[list(source_indices)] = dataset.images[np.array(list(source_indices.values()))]
    indices_by_path = collections.defaultdict(list)
    for i, reference in enumerate(references):
        if isinstance(reference, Path):
            indices_by_path[reference].append(i)
    if indices_by_path:
        decoded = read_image_list(list(indices_by_path), image_shape[0], dataset.decoding)
        metadata, external_images = cache.read_into_memory(decoded)
        if metadata.unreadable_files:
            report = describe_unreadable_files(metadata)
            raise UserError(f"{report}\nRepair them, or remove their lines.")
        for image, indices in zip(external_images, indices_by_path.values(), strict=True):
            images[indices] = image
    return images
