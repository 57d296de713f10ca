"""Reads a list of image files or Pillow images, or a single Pillow image."""

import io
import os
from collections.abc import Sequence
from typing import IO, Any

from PIL import ExifTags, Image

from ana_jax.data.images.decode import get_exif_orientation
from ana_jax.data.metadata import DecodedSource, Decoding
from ana_jax.data.sources.image_files import read_image_files
from ana_jax.data.sources.listing import FileEntry, FileListing, open_unbuffered

ImageItem = str | os.PathLike[str] | Image.Image
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


def get_image_items(source: Any) -> Sequence[ImageItem]:
    """Returns the items of a list of paths or Pillow images, or of a single Pillow image.

    The result is empty for any other kind of source.
    """
    if isinstance(source, Image.Image):
        return [source]
    items = source if isinstance(source, list | tuple) else ()
    return items if all(isinstance(x, str | os.PathLike | Image.Image) for x in items) else ()


def read_image_list(
    items: Sequence[ImageItem], image_size: int | None, decoding: Decoding
) -> DecodedSource:
    """Reads `items` in the given order, by the rules for image files."""
    files = [
        FileEntry(f"image {i}" if isinstance(item, Image.Image) else os.fspath(item), item)
        for i, item in enumerate(items)
    ]
    return read_image_files(FileListing(files, [], _open_item), {}, image_size, decoding)


def _open_item(item: ImageItem) -> IO[bytes]:
    if not isinstance(item, Image.Image):
        return open_unbuffered(os.path.expanduser(item))
    item.load()  # This applies a TIFF's orientation and removes its orientation tag.
    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = get_exif_orientation(item)
    item.save(file, "PNG" if item.mode in _PNG_MODES else "TIFF", exif=exif, compress_level=0)
    file.seek(0)
    return file
