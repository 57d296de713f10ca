"""Lists of files and of Pillow images."""

import numpy as np
import pytest
from PIL import ExifTags, Image

from ana_jax import UserError, read_images
from ana_jax.data import load_dataset

RGBA_IMAGE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (12, 20, 4), np.uint8))


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        *((mode, "png") for mode in ("1", "L", "LA", "P", "RGBA")),
        *((mode, "jpg") for mode in ("RGB", "CMYK")),
        *((mode, "tif") for mode in ("RGB", "CMYK", "F", "I;16")),
    ],
)
def test_pillow_image_matches_its_file(tmp_path, mode, suffix):
    path, exif = tmp_path / f"a.{suffix}", Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    (RGBA_IMAGE.convert("L") if mode == "I;16" else RGBA_IMAGE).convert(mode).save(path, exif=exif)
    with Image.open(path) as image:
        np.testing.assert_array_equal(read_images(image, 12), read_images(path, 12))


def test_file_list_matches_its_directory(tmp_path):
    paths = [tmp_path / name for name in ("cats/a.png", "cats/b.png", "dogs/a.png")]
    for i, path in enumerate(paths):
        path.parent.mkdir(exist_ok=True)
        RGBA_IMAGE.resize((10 + i, 20 - i)).save(path)
    from_list, from_directory = (load_dataset(source, labels=True) for source in (paths, tmp_path))
    assert (from_list.fingerprint, from_list.label_names) == (
        from_directory.fingerprint,
        ("cats", "dogs"),
    )
    np.testing.assert_array_equal(read_images(paths[::-1]), from_directory.images[:][::-1])


def test_invalid_list_raises(tmp_path):
    with pytest.raises(UserError, match=r"1 of 2 image files.*\n.*gone.png: No such file"):
        read_images([RGBA_IMAGE, tmp_path / "gone.png"])
    with pytest.raises(UserError, match="Is a directory"):
        read_images([tmp_path])
    with pytest.raises(UserError, match="differ in shape"):
        read_images([np.zeros((8, 8, 3)), np.zeros((9, 8, 3))])


def test_real_jpeg_and_webp_files_match_pillow_images(shared_data):
    paths = sorted((shared_data / "awkward-images").rglob("*.[jw][pe]*[gp]"))
    assert len(paths) > 8
    for path in paths:
        with Image.open(path) as image:
            difference = read_images(image, 32).astype(int) - read_images(path, 32)
        assert abs(difference).mean() < 1.5, path.name
