"""Compares decoded files with independent decoders: libpng, libtiff, libwebp and libjpeg."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from ana_jax.data import load_dataset, read_images
from ana_jax.errors import UserError


def compute_expected_pixels(samples, white=255, max_alpha=255):
    """Returns the center square of straight-alpha samples over white, as floats in [0, 255]."""
    samples = np.atleast_3d(samples).astype(float)
    color = samples / white
    if samples.shape[2] in (2, 4):
        alpha = samples[..., -1:] / max_alpha
        color = color[..., :-1] * alpha + 1 - alpha
    side = min(color.shape[:2])
    top, left = ((length - side) // 2 for length in color.shape[:2])
    return 255 * color[top : top + side, left : left + side]


def compute_absolute_error(path, expected):
    """Compares at the size of the center square, so that nothing is resampled."""
    return np.abs(read_images(path, len(expected))[0] - expected)


def convert_cmyk_to_rgb(cmyk):
    return (255 - cmyk[..., :3].astype(float)) * (255 - cmyk[..., 3:]) / 255


@pytest.fixture
def sample_directory(shared_data):
    return shared_data / "awkward-images"


def test_pngsuite_matches_libpng(sample_directory):
    paths = sorted((sample_directory / "pngsuite").glob("*.png"))
    assert len(paths) > 150
    mismatches = []
    for path in paths:
        samples = imagecodecs.png_decode(path.read_bytes())
        max_value = np.iinfo(samples.dtype).max
        if (
            compute_absolute_error(
                path, compute_expected_pixels(samples, max_value, max_value)
            ).max()
            > 1.01
        ):
            mismatches.append(path.name)
    assert not mismatches


def test_pillow_samples_match_other_decoders(sample_directory):
    def read_tiff(path):
        return tifffile.imread(path, key=0)

    def read_premultiplied_tiff(path):
        samples = read_tiff(path).astype(float)
        return compute_expected_pixels(samples[..., :3] + 65535 - samples[..., 3:], 65535)

    def read_webp(path):
        return compute_expected_pixels(imagecodecs.webp_decode(path.read_bytes(), index=0))

    def read_jpeg(path):
        return imagecodecs.jpeg8_decode(path.read_bytes())

    references = {
        "16bit*.tif": lambda path: compute_expected_pixels(
            read_tiff(path), 1023
        ),  # Their maximum is 694.
        "tiff_16bit_RGB.tiff": lambda path: compute_expected_pixels(read_tiff(path), 65535),
        "tiff_16bit_RGBa.tiff": read_premultiplied_tiff,
        "tiff_strip_cmyk_jpeg.tif": lambda path: compute_expected_pixels(
            convert_cmyk_to_rgb(read_tiff(path))
        ),
        # Adobe stores CMYK inverted.
        "pil_sample_cmyk.jpg": lambda path: compute_expected_pixels(
            convert_cmyk_to_rgb(255 - read_jpeg(path))
        ),
        "pil_sample_rgb.jpg": lambda path: compute_expected_pixels(read_jpeg(path)),
        "app13-multiple.jpg": lambda path: compute_expected_pixels(read_jpeg(path)),
        "*.webp": read_webp,
    }
    directory = sample_directory / "pillow"
    errors = {
        path.name: compute_absolute_error(path, reference(path)).max()
        for pattern, reference in references.items()
        for path in directory.glob(pattern)
    }
    assert set(errors) == {path.name for path in directory.glob("*.*")}
    assert max(errors.values()) <= 1.5, errors


@pytest.mark.parametrize(("size", "tolerance"), [(24, 1), (64, 1), (450, 0.01)])
def test_exif_samples_are_oriented(sample_directory, size, tolerance):
    images = read_images(sample_directory / "exif-orientation", size).astype(float)
    # Tags 2, 4, 5 and 7 are also mirrored after the rotation.
    rotation_counts = {1: 0, 2: 0, 3: 2, 4: 2, 5: -1, 6: -1, 7: 1, 8: 1}
    for tag, image in zip(rotation_counts, images, strict=True):
        data = (sample_directory / f"exif-orientation/Landscape_{tag}.jpg").read_bytes()
        rotated = np.rot90(imagecodecs.jpeg8_decode(data), rotation_counts[tag])
        oriented = compute_expected_pixels(rotated[:, ::-1] if tag in (2, 4, 5, 7) else rotated)
        expected = Image.fromarray(oriented.round().astype(np.uint8)).resize((size, size))
        assert np.abs(image - np.asarray(expected)).mean() < tolerance
        assert np.corrcoef(image.ravel(), images[0].ravel())[0, 1] > 0.95


def test_mixed_directory_loads_with_one_value_range(sample_directory):
    dataset = load_dataset(sample_directory)
    assert len(dataset.names) == len(list(sample_directory.rglob("*.*")))
    assert dataset.decoding["integer_range"] == [0, 65535]
    assert load_dataset(sample_directory / "pillow/16bit.cropped.tif").decoding[
        "integer_range"
    ] == [0, 1023]


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_at_indivisible_size(tmp_path, generate_noise, orientation, suffix):
    stored = Image.fromarray(generate_noise(6, 8, 3)).resize((281, 203))
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = tmp_path / f"photo.{suffix}"
    stored.save(path, exif=exif, **({} if suffix == "tif" else {"quality": 95}))
    stored.info["exif"] = exif.tobytes()
    oriented = np.asarray(ImageOps.exif_transpose(stored))
    expected = Image.fromarray(compute_expected_pixels(oriented).round().astype(np.uint8)).resize(
        (12, 12)
    )
    assert np.abs(read_images(path, 12)[0] - np.asarray(expected, float)).mean() < 3.5


@pytest.mark.parametrize(
    ("channels", "options"),
    [
        (1, {}),
        (1, {"byteorder": ">"}),
        (3, {}),
        (3, {"byteorder": ">"}),
        (3, {"compression": "lzw", "predictor": True}),
        (3, {"compression": "zlib", "byteorder": ">"}),
        (3, {"tile": (16, 16)}),
        (3, {"planarconfig": "separate"}),
        (3, {"planarconfig": "separate", "compression": "zlib"}),
        (1, None),
        (3, None),
    ],
)
def test_12_bit_samples_keep_precision(tmp_path, channels, options):
    samples = np.random.default_rng(0).integers(0, 4096, (20, 20, channels), np.uint16)
    if options is None:
        (path := tmp_path / "a.png").write_bytes(imagecodecs.png_encode(samples.squeeze()))
    else:
        planes = np.moveaxis(samples, 2, 0) if "planarconfig" in options else samples.squeeze()
        photometric = "rgb" if channels == 3 else "minisblack"
        tifffile.imwrite(path := tmp_path / "a.tif", planes, photometric=photometric, **options)
    assert compute_absolute_error(path, compute_expected_pixels(samples, 4095)).max() <= 0.51


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_high_bit_depth_tiff_is_oriented_once(tmp_path, generate_noise, channels, compression):
    image, tag = generate_noise(9, 9, channels).squeeze(), (274, "H", 1, 6)
    samples = image.astype(np.uint16) * 257
    tifffile.imwrite(tmp_path / "a.tif", samples, extratags=[tag], compression=compression)
    assert (
        compute_absolute_error(
            tmp_path / "a.tif", compute_expected_pixels(np.rot90(image, -1))
        ).max()
        < 0.01
    )


def test_16_bit_cmyk_matches_reference(tmp_path, generate_noise):
    cmyk = generate_noise(9, 9, 4)
    tifffile.imwrite(tmp_path / "a.tif", cmyk.astype(np.uint16) * 257, photometric="separated")
    assert (
        compute_absolute_error(
            tmp_path / "a.tif", compute_expected_pixels(convert_cmyk_to_rgb(cmyk))
        ).max()
        <= 1
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_miniswhite_tiff_is_inverted(tmp_path, dtype):
    max_value = np.iinfo(dtype).max
    tifffile.imwrite(
        tmp_path / "a.tif", np.eye(8, dtype=dtype) * max_value, photometric="miniswhite"
    )
    assert (
        compute_absolute_error(tmp_path / "a.tif", compute_expected_pixels(1 - np.eye(8), 1)).max()
        == 0
    )


def test_bit_depth_is_inferred_once_per_dataset(tmp_path, save_image):
    save_image(tmp_path / "all/bright.png", np.full((8, 8), 4095, np.uint16))
    dark_path = save_image(tmp_path / "all/dim.png", np.full((8, 8), 200, np.uint16))
    save_image(tmp_path / "all/plain.png", 77)
    dataset = load_dataset(tmp_path / "all", image_size=8)
    assert dataset.images[:][:, 0, 0, 0].tolist() == [255, 12, 77]
    assert read_images(dark_path, 8).max() == 200
    assert read_images(dark_path, 8, decoding=dataset.decoding).max() == 12
    out_of_range_path = save_image(tmp_path / "brighter.png", np.full((8, 8), 60000, np.uint16))
    with pytest.raises(UserError, match=r"brighter.png: values range .* were in \[0, 4095\]"):
        read_images(out_of_range_path, decoding=dataset.decoding)


def test_float_tiffs_follow_array_range_rules(tmp_path, save_image):
    save_image(tmp_path / "a.tif", np.full((8, 8), -1, np.float32))
    save_image(tmp_path / "b.tif", np.full((8, 8), 0.6, np.float32))
    assert read_images(tmp_path, 8)[:, 0, 0, 0].tolist() == [0, 204]
    save_image(tmp_path / "c.tif", np.full((8, 8), 900, np.float32))
    with pytest.raises(UserError, match=r"c\.tif: values range from -1 to 900"):
        read_images(tmp_path, 8)


@pytest.mark.parametrize("suffix", ["gif", "png", "webp", "tif"])
def test_animation_gives_first_frame(tmp_path, suffix):
    red, blue = (Image.new("RGB", (16, 16), color) for color in ("red", "blue"))
    red.save(tmp_path / f"a.{suffix}", save_all=True, append_images=[blue])
    assert np.abs(read_images(tmp_path, 8) - np.array([255, 0, 0])).max() <= 3


def test_transparent_color_does_not_affect_resize(tmp_path, save_image):
    rgba = np.zeros((32, 32, 4), np.uint8)
    rgba[::2] = 255  # white stripes, and transparent black between them
    assert read_images(save_image(tmp_path / "a.png", rgba), 8).min() == 255


@pytest.mark.parametrize("exif", [b"Exif\0\0II*\0\xff\xff\xff\xff", b"Exif\0\0garbage!"])
@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_corrupt_exif_is_ignored(tmp_path, save_image, suffix, exif):
    assert (read_images(save_image(tmp_path / f"a.{suffix}", 90, exif=exif), 8) == 90).all()
