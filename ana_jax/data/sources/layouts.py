"""Infers classes, a test split and crops from file names.

Recognizes the directory layouts of CelebA, Chairs, CUB and Oxford Flowers.
"""

import functools
import io
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ana_jax.data.images.decode import CropFunction
from ana_jax.data.images.resize import Box, get_center_square
from ana_jax.data.sources.annotations import encode_labels
from ana_jax.data.sources.listing import get_base_name
from ana_jax.errors import UserError

SIDECAR_NAMES = ("imagelabels.mat", "bounding_boxes.txt", "images.txt")
Sidecars = Mapping[str, bytes]  # The contents of those of `SIDECAR_NAMES` that exist, by name.

# For each named crop: the file name pattern, the (width, height) of the images, the crop's side.
_FIXED_CROPS = {
    "celeba": (re.compile(r"\d{6}\.(jpg|png)"), (178, 218), 148),
    "chairs": (re.compile(r"image_\d{3}_p\d{3}_t\d{3}_r\d{3}\.png"), (600, 600), 400),
}
_FLOWERS_FILE_NAME = re.compile(r"image_(\d{5})\.jpg")
_TRAIN_DIRECTORIES = {"train", "training"}
_TEST_DIRECTORIES = {"test", "testing", "val", "valid", "validation"}


def detect_crop(names: Sequence[str], first_dimensions: tuple[int, int] | None) -> str:
    """Returns "celeba", "chairs" or "centre", from the base names and the first image's size."""
    for crop_name, (pattern, dimensions, _) in _FIXED_CROPS.items():
        if first_dimensions == dimensions and all(
            pattern.fullmatch(get_base_name(name)) for name in names
        ):
            return crop_name
    return "centre"


def create_crop_function(crop_name: str, bounding_box: Sequence[float] | None) -> CropFunction:
    """Returns one image's crop. An image that `crop_name` does not apply to gets the center square.

    Args:
        crop_name: The "crop" value of a decoding.
        bounding_box: The image's (x, y, width, height) box in CUB, or None.
    """
    if crop_name == "cub" and bounding_box is not None:
        return functools.partial(_get_square_around_box, bounding_box)
    _, dimensions, side = _FIXED_CROPS.get(crop_name, (None, None, None))
    return lambda w, h: get_center_square(w, h, side if (w, h) == dimensions else None)


def parse_cub_boxes(names: Sequence[str], sidecars: Sidecars) -> dict[str, list[float]]:
    """Returns the (x, y, width, height) bounding box of each CUB image. Empty for other data."""
    if not {"images.txt", "bounding_boxes.txt"} <= set(sidecars):
        return {}
    paths_by_id = _parse_id_table(sidecars["images.txt"])
    boxes_by_id = _parse_id_table(sidecars["bounding_boxes.txt"])
    ids_by_name = {get_base_name(path): image_id for image_id, path in paths_by_id.items()}
    boxes = {}
    for name in names:
        if image_id := ids_by_name.get(get_base_name(name)):
            try:
                x, y, width, height = map(float, boxes_by_id[image_id].split())
            except (KeyError, ValueError):
                raise UserError(
                    f"bounding_boxes.txt has no box for {name}; download it again"
                ) from None
            boxes[name] = [x, y, width, height]
    return boxes


def _parse_id_table(table: bytes) -> dict[str, str]:
    return dict(re.findall(r"^(\d+)[ \t]+(.*\S)", table.decode("utf-8-sig", "replace"), re.M))


def _get_square_around_box(bounding_box: Sequence[float], width: int, height: int) -> Box:
    """Returns a concentric square of 1.5 times the longer side, moved and shrunk to fit."""
    x, y, box_width, box_height = bounding_box
    if x + box_width / 2 > width or y + box_height / 2 > height:
        raise UserError(
            "its bounding box is outside the image; bounding_boxes.txt does not apply to resized "
            "copies, so move it away from them"
        )
    side = max(1, min(round(1.5 * max(box_width, box_height)), width, height))
    left = min(max(round(x + (box_width - side) / 2), 0), width - side)
    top = min(max(round(y + (box_height - side) / 2), 0), height - side)
    return left, top, left + side, top + side


def strip_common_directory(names: Sequence[str]) -> list[str]:
    """Removes the leading directories that all of `names` share."""
    prefix_length = os.path.commonprefix(list(names)).rfind("/") + 1  # noqa: RUF071
    return [name[prefix_length:] for name in names]


def infer_split_and_labels(names: Sequence[str], sidecars: Sidecars) -> dict[str, Any]:
    """Returns the `is_test` and label fields of `SourceMetadata`.

    Args:
        names: Paths of the form [train or test/]CLASS/.../FILE.
        sidecars: May hold the labels of Oxford Flowers.
    """
    paths = strip_common_directory(names)
    top_directories = [path.partition("/")[0].lower() for path in paths]
    distinct_directories = set(top_directories)
    fields: dict[str, Any] = {}
    if (
        distinct_directories <= _TRAIN_DIRECTORIES | _TEST_DIRECTORIES
        and distinct_directories & _TRAIN_DIRECTORIES
        and distinct_directories & _TEST_DIRECTORIES
    ):
        fields["is_test"] = np.array([name in _TEST_DIRECTORIES for name in top_directories])
        paths = strip_common_directory([path.partition("/")[2] for path in paths])
    unlabeled_names = [name for name, path in zip(names, paths, strict=True) if "/" not in path]
    if not unlabeled_names:
        return fields | encode_labels(np.array([path.partition("/")[0] for path in paths]))
    if all(_FLOWERS_FILE_NAME.fullmatch(path) for path in paths):
        return fields | _read_flowers_labels([int(path[6:11]) for path in paths], sidecars)
    reason = (
        f"{unlabeled_names[0]} is not in a class directory; sort the images into two or more "
        "directories"
    )
    return fields | {"no_labels_reason": reason}


def _read_flowers_labels(image_numbers: list[int], sidecars: Sidecars) -> dict[str, Any]:
    if "imagelabels.mat" not in sidecars:
        reason = "Flowers' imagelabels.mat is neither in the source nor in its parent directory"
        return {"no_labels_reason": reason}
    from scipy import io as scipy_io

    try:
        labels = scipy_io.loadmat(io.BytesIO(sidecars["imagelabels.mat"]))["labels"].ravel()
        return encode_labels(labels[np.array(image_numbers) - 1].astype(int))
    except (scipy_io.matlab.MatReadError, OSError, ValueError, LookupError) as error:
        return {"no_labels_reason": f"imagelabels.mat is corrupt ({error}); download it again"}
