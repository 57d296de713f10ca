"""The renderers of the synthetic datasets."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ana_jax.data.synthetic import WORLDS, scenes, sprites
from ana_jax.errors import UserError

DOCS_IMAGE_DIRECTORY = Path(__file__).parents[2] / "docs" / "images"
BASE_POINTS = {"sprites": (2, 3, 7, 10, 10), "scenes": (1, 6, 0, 5, 0, 4)}
parametrize_datasets = pytest.mark.parametrize("name", WORLDS)


def sample_points(dataset, count):
    return np.random.default_rng(0).integers(
        dataset.factor_sizes, size=(count, len(dataset.factor_sizes))
    )


def render_traversal_grid(name):
    """Renders the figure in the documentation: one row for each factor, across its range."""
    dataset, count = WORLDS[name], len(BASE_POINTS[name])
    points = np.tile(BASE_POINTS[name], (count, 8, 1))
    for factor, size in enumerate(dataset.factor_sizes):
        points[factor, :, factor] = np.linspace(0, size - 1, 8).round()
    tiles = dataset.render(points.reshape(-1, count), 64)
    tiles = np.pad(tiles, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=255)
    return np.vstack([np.hstack(row) for row in np.split(tiles, count)]).squeeze()


def test_factor_grids_are_unchanged():
    assert {n: (w.factor_names, w.factor_sizes, w.version) for n, w in WORLDS.items()} == {
        "sprites": (("shape", "scale", "orientation", "x", "y"), (3, 6, 15, 20, 20), 1),
        "scenes": (
            ("floor_hue", "wall_hue", "object_hue", "scale", "shape", "viewpoint"),
            (10, 10, 10, 8, 4, 15),
            1,
        ),
    }


@parametrize_datasets
def test_images_match_documentation(name):
    error = np.abs(
        render_traversal_grid(name)
        - np.asarray(Image.open(DOCS_IMAGE_DIRECTORY / f"{name}.png"), int)
    )
    assert error.mean() < 0.05
    assert (error > 1).mean() < 5e-4  # rounding may move a single ray across an edge


@parametrize_datasets
def test_every_factor_step_is_visible_at_32_pixels(name):
    dataset = WORLDS[name]
    for start, (factor, size) in itertools.product(
        sample_points(dataset, 6), enumerate(dataset.factor_sizes)
    ):
        points = np.tile(start, (size, 1))
        points[:, factor] = np.arange(size)
        images = dataset.render(points, 32).reshape(size, -1).astype(int)
        differences = np.abs(images[:, None] - images[None]).max(axis=2)
        assert differences[~np.eye(size, dtype=bool)].min() >= 20


@parametrize_datasets
def test_image_is_independent_of_batch(name):
    dataset = WORLDS[name]
    points = sample_points(dataset, 300)
    points[100:, 3:] = points[100, 3:]  # more than one batch of a single geometry
    images = dataset.render(points, 32)
    assert (images.shape, images.dtype) == ((300, 32, 32, dataset.channels), np.uint8)
    for row in (0, 150, 299):
        np.testing.assert_array_equal(dataset.render(points[[row]], 32)[0], images[row])
    assert dataset.render(points[:0], 32).shape == (0, 32, 32, dataset.channels)


@parametrize_datasets
def test_small_images_match_downscaled_large_images(name):
    dataset = WORLDS[name]
    points = sample_points(dataset, 12)
    halved = dataset.render(points, 64).reshape(12, 32, 2, 32, 2, -1).mean(axis=(2, 4))
    assert np.abs(halved - dataset.render(points, 32)).mean() < 1


@pytest.mark.parametrize(
    ("name", "function"), [("sprites", sprites._render_batch), ("scenes", scenes._shade_batch)]
)
def test_any_image_count_compiles_once(name, function):
    dataset, initial_cache_size = WORLDS[name], function._cache_size()
    for count in (1, 5, 700):
        assert dataset.render(np.zeros((count, len(BASE_POINTS[name])), int), 17).shape[:2] == (
            count,
            17,
        )
    assert function._cache_size() == initial_cache_size + 1


def test_sprite_area_and_centroid_match_factors():
    points = sample_points(WORLDS["sprites"], 200)
    coverage = WORLDS["sprites"].render(points, 64)[..., 0] / 255
    area = coverage.sum(axis=(1, 2))
    np.testing.assert_allclose(area, np.pi * (32 * 0.19 * (1 + points[:, 1] / 5)) ** 2, rtol=0.01)
    centroids = np.stack([coverage.sum(axis) @ np.arange(64) / area for axis in (1, 2)], axis=1)
    np.testing.assert_allclose(centroids, 31.5 + 32 * 0.88 * (points[:, 3:] / 19 - 0.5), atol=0.1)


@pytest.mark.parametrize(("factor", "pixel"), [(0, (30, 16)), (1, (6, 1)), (2, (15, 16))])
def test_each_hue_spans_red_to_violet_on_its_surface(factor, pixel):
    points = np.tile([4, 4, 4, 5, 0, 7], (10, 1))
    points[:, factor] = np.arange(10)
    colors = WORLDS["scenes"].render(points, 32)[:, *pixel]
    hues = np.asarray(Image.fromarray(colors[None]).convert("HSV"))[0, :, 0] * (360 / 255)
    np.testing.assert_allclose(hues, np.linspace(0, 270, 10), atol=4)


@pytest.mark.parametrize(
    "points", [[[3, 0, 0, 0, 0]], [[0, -1, 0, 0, 0]], [[0.5, 0, 0, 0, 0]], [[0, 0]], [0] * 5]
)
def test_points_outside_grid_raise(points):
    with pytest.raises(UserError, match="integer array"):
        WORLDS["sprites"].render(points, 32)


def test_zero_image_size_raises():
    with pytest.raises(UserError, match="image_size"):
        WORLDS["sprites"].render([[0] * 5], 0)
