"""The image grids in figures/: samples, reconstructions and traversals."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

from ana_jax.analysis import Analysis
from ana_jax.analysis.sampling import select_example_images
from ana_jax.inference import Model
from ana_jax.report.tiling import downsample_images, picture

_MAX_CODES = 64
_MIN_TILE_SIZE = 56
_ROW_LABEL_WIDTH = 26
_MAX_BATCH_PIXELS = 2**24


def save_grids(analysis: Analysis, directory: Path) -> None:
    """Writes samples.png, reconstructions.png, traversals.png and traversals.gif to `directory`."""
    directory.mkdir(exist_ok=True)
    model = analysis.model
    codes = np.argsort(-analysis.code_effects, kind="stable")[:_MAX_CODES]
    samples = model.sample(60).reshape(6, 10, *model.image_shape)
    _draw_grid(samples).save(directory / "samples.png")
    real_images = select_example_images(analysis.dataset, 10)
    pairs = np.stack([real_images, model.reconstruct(real_images)])
    _draw_grid(pairs).save(directory / "reconstructions.png")
    start_images = analysis.traversal_images
    traversals = generate_traversals(model, start_images[0], codes, np.linspace(-2, 2, 9))
    _draw_grid(traversals, codes).save(directory / "traversals.png")

    # A frame has a row for each of 4 images, and a column for each of the first 10 codes.
    values = np.linspace(-2, 2, 13)
    animated = np.stack(
        [generate_traversals(model, image, codes[:10], values) for image in start_images[:4]]
    )
    frames = [_draw_grid(animated[:, :, index]) for index in range(len(values))]
    _save_animation(frames, directory / "traversals.gif")


def generate_traversals(
    model: Model, image: np.ndarray, codes: np.ndarray, values: ArrayLike
) -> np.ndarray:
    """Returns `Model.traverse` downsampled for display, as (codes, values, h, w, c).

    The codes are processed in batches, so that few full-size images are in memory at once.
    """
    batch_size = max(1, _MAX_BATCH_PIXELS // (np.size(values) * model.image_shape[0] ** 2))
    batches = np.split(codes, range(batch_size, len(codes), batch_size))
    traversals = [downsample_images(model.traverse(image, batch, values)) for batch in batches]
    return np.concatenate(traversals)


def _draw_grid(images: np.ndarray, row_labels: np.ndarray | None = None) -> Image.Image:
    """Tiles (rows, columns, h, w, c) `images` at a legible size, each with a white border."""
    scale = -(-_MIN_TILE_SIZE // images.shape[2])
    images = downsample_images(images).repeat(scale, 2).repeat(scale, 3)
    grid = picture(np.pad(images, [(0, 0)] * 2 + [(1, 1)] * 2 + [(0, 0)], constant_values=1))
    if row_labels is None:
        return grid
    canvas = Image.new(grid.mode, (grid.width + _ROW_LABEL_WIDTH, grid.height), "white")
    canvas.paste(grid, (_ROW_LABEL_WIDTH, 0))
    for row, label in enumerate(row_labels):
        center = _ROW_LABEL_WIDTH / 2, (row + 0.5) * grid.height / len(images)
        ImageDraw.Draw(canvas).text(center, str(label), "black", anchor="mm", font_size=13)
    return canvas


def _save_animation(frames: list[Image.Image], path: Path) -> None:
    """Writes a GIF that plays `frames` forward and then backward."""
    if frames[0].mode == "RGB":
        # One shared palette is much faster to compute than one per frame, and does not flicker.
        pixels = np.vstack([np.asarray(frame)[::5, ::5] for frame in frames])
        palette = Image.fromarray(pixels).quantize()
        frames = [frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames]
    frames[0].save(path, append_images=frames[1:] + frames[-2:0:-1], duration=120, loop=0)
