"""Sprite sheets, chance levels, training curves, analogy selection and number formatting."""

import base64
import io
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ana_jax.report.analogy_selection import select_analogy
from ana_jax.report.charts import plot_training_curves
from ana_jax.report.score_table import compute_chance_closeness
from ana_jax.report.text import format_number
from ana_jax.report.tiling import MAX_TILE_SIZE, downsample_images, encode_sprite_sheet


def test_package_import_loads_no_plotting_library():
    script = "import sys, ana_jax.report; assert not {'plotly', 'matplotlib'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", script], check=True)


@given(st.integers(1, 30), st.integers(8, 150), st.sampled_from([1, 3]), st.integers(1000, 10**5))
def test_sprite_sheet_fits_max_bytes_and_keeps_order(image_count, size, channels, max_bytes):
    expected_means = np.linspace(0.1, 0.9, image_count)
    noise = np.random.default_rng(0).uniform(-0.1, 0.1, (image_count, size, size, channels))
    sheet = encode_sprite_sheet(expected_means[:, None, None, None] + noise, max_bytes)
    content = base64.b64decode(sheet.data_uri.partition(",")[2])
    assert len(content) <= max_bytes
    assert sheet.tile_size <= min(size, MAX_TILE_SIZE)
    pixels = np.asarray(Image.open(io.BytesIO(content)).convert("L")) / 255
    means = pixels.reshape(-1, sheet.tile_size, sheet.column_count, sheet.tile_size).mean((1, 3))
    np.testing.assert_allclose(means.ravel()[:image_count], expected_means, atol=0.04)


def test_downsampling_matches_pillow():
    image = np.random.default_rng(0).random((90, 90), np.float32)
    expected = Image.fromarray(image).reduce(3)
    np.testing.assert_allclose(downsample_images(image[..., None], 32)[..., 0], expected, atol=1e-6)


@pytest.mark.parametrize("rank", [8, 40, 80])
def test_chance_closeness_matches_random_subspace(rank):
    basis, targets = np.random.default_rng(0).normal(size=(60, rank)), np.eye(60)
    residuals = targets - basis @ np.linalg.lstsq(basis, targets)[0]
    expected = 1 - np.linalg.norm(residuals, axis=0).mean()
    assert compute_chance_closeness(rank, 60) == pytest.approx(expected, abs=0.01)


def test_long_curve_is_downsampled_to_means():
    rows = [{"step": step, "loss": step % 2, "new_term": np.nan} for step in range(1, 60_001)]
    ((title, figure),) = plot_training_curves(rows, {"loss": "Total loss"}, None)
    assert title == "Total loss"
    np.testing.assert_allclose(figure.data[0].y, np.full(300, 0.5))
    np.testing.assert_allclose(figure.data[0].x[[0, -1]], [100.5, 59_900.5])


def test_curves_with_equal_titles_are_all_plotted():
    rows = [{"step": 1, "Total loss": 2.0, "loss": 1.0}]
    curves = plot_training_curves(rows, {"loss": "Total loss"}, None)
    assert [figure.data[0].y[0] for _, figure in curves] == [1, 2]


def test_analogy_changes_one_code_within_one_label():
    codes = np.array([[-1, 0], [1, 0.3], [1, 0], [-0.9, 3], [2, -3], [-1, 0.5]])
    assert select_analogy(codes, None, 0)[:2] == (0, 2)
    assert select_analogy(codes, np.array([0, 0, 1, 0, 0, 2]), 0) == (0, 1, 3)
    assert select_analogy(codes[:1], None, 0) == (0, 0, 0)


def test_numbers_are_formatted_compactly():
    values = 0.0, 7, 0.5, 112.34, 1665.2, -0.04813, 2.5e-5, 3e12, np.inf
    expected = "0 7 0.500 112 1,665 -0.0481 2.5e-05 3.00e+12 inf"
    assert " ".join(map(format_number, values)) == expected
