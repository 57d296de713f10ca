"""The report's two vMF-SNE globes: the codes of real images, and the image changes of each code."""

import dataclasses
import json
import posixpath
from typing import Any, NamedTuple

import numpy as np

from ana_jax.analysis.sampling import (
    select_display_split,
    select_evenly_spaced_indices,
    split_into_batches,
)
from ana_jax.analysis.traversals import generate_traversal_pairs
from ana_jax.data import Dataset, Split
from ana_jax.inference import Model
from ana_jax.report.globe import plot_globe
from ana_jax.report.text import replace_surrogates
from ana_jax.report.tiling import downsample_images
from ana_jax.vmf_sne import VMFSNE

POINT_COUNT = 1024  # The same for every model and both globes, so that vMF-SNE compiles once.
_THUMBNAIL_SIZE, _DIFFERENCE_IMAGE_SIZE = 64, 32
_MAX_DIRECTION_CODES, _MAX_COLORINGS, _MAX_NAME_LENGTH = 64, 6, 120
# A legend of long names beside the globe would leave it too little width.
_BELOW_PLOT = {"orientation": "h", "x": 0.5, "xanchor": "center", "y": 0, "yanchor": "top"}

GlobeData = dict[str, Any]  # The JSON that `drawGlobe` in report.js reads.


@dataclasses.dataclass(frozen=True)
class EncodedSample:
    """Evenly spaced images of a dataset, with their codes.

    Attributes:
        split: The split that the images are from.
        indices: (n,) indices into `split`.
        thumbnails: (n, h, w, c) downsampled images in [0, 1].
        codes: (n, code_size).
        labels: (n,) label indices, or None.
        captions: The lines of each image's caption: its name, and any label.
        metadata: Columns of n values to color by: the label or directory, and known factors.
    """

    split: Split
    indices: np.ndarray
    thumbnails: np.ndarray
    codes: np.ndarray
    labels: np.ndarray | None
    captions: list[list[str]]
    metadata: dict[str, Any]


class _Embedding(NamedTuple):
    indices: np.ndarray  # (n,): the input rows that were embedded.
    points: np.ndarray  # (n, 3) unit vectors.


def encode_sample(model: Model, dataset: Dataset) -> EncodedSample:
    """Encodes up to `POINT_COUNT` images, which are held-out ones if there are enough."""
    split = select_display_split(dataset, POINT_COUNT)
    indices, batches = select_evenly_spaced_indices(split, POINT_COUNT), []
    for batch in split_into_batches(model, indices):
        images = split.images[batch] / np.float32(255)
        batches.append((downsample_images(images, _THUMBNAIL_SIZE), model.encode(images)))
    thumbnails, codes = map(np.concatenate, zip(*batches, strict=True))

    source_indices = indices if split.source_indices is None else split.source_indices[indices]
    names = [
        replace_surrogates(dataset.names[index]) if dataset.names else f"image {index}"
        for index in source_indices
    ]
    captions = [
        [name if len(name) <= _MAX_NAME_LENGTH else "…" + name[-_MAX_NAME_LENGTH:]]
        for name in names
    ]
    directories = [posixpath.dirname(name) for name in names]
    labels = None if split.labels is None else split.labels[indices]
    metadata: dict[str, Any] = {}
    if labels is not None:
        metadata["label"] = [replace_surrogates(dataset.label_names[label]) for label in labels]
        for caption, label_name in zip(captions, metadata["label"], strict=True):
            caption.append(f"label {label_name[:_MAX_NAME_LENGTH]}")
    elif len(set(directories)) > 1:
        metadata["directory"] = [posixpath.basename(directory) for directory in directories]
    if split.factors is not None:
        columns = zip(dataset.factor_names, split.factors[indices].T, strict=True)
        metadata |= dict(list(columns)[:_MAX_COLORINGS])
    return EncodedSample(split, indices, thumbnails, codes, labels, captions, metadata)


def build_data_globe(sample: EncodedSample, codes: np.ndarray) -> GlobeData | None:
    """Embeds the centered codes of real images.

    Args:
        sample: The images. Each column of its metadata is a coloring.
        codes: Code indices. The value of each of the first 6 is another coloring.

    Returns:
        The globe, or None if there are fewer than 2 codes or 4 nonzero vectors.
    """
    embedding = _embed_vectors(sample.codes - sample.codes.mean(0, np.float64))
    if embedding is None:
        return None
    values = sample.codes.astype(float).round(2)
    code_colorings = {f"code {code}": values[:, code] for code in codes[:_MAX_COLORINGS]}
    return _build_globe_data(embedding, sample.metadata | code_colorings, sample.captions)


def build_direction_globe(model: Model, codes: np.ndarray) -> tuple[GlobeData | None, np.ndarray]:
    """Embeds the differences between generated images with one code at 1 and at -1.

    Args:
        model: The model.
        codes: Code indices, of which the first 64 are used.

    Returns:
        The globe, or None if fewer than 4 differences are nonzero, and (POINT_COUNT, 2, h, w, c)
        thumbnails of the image pairs.
    """
    codes = codes[:_MAX_DIRECTION_CODES]
    sample_indices, code_ranks = np.divmod(np.arange(POINT_COUNT), len(codes))
    point_codes = codes[code_ranks]
    thumbnails, differences = [], []
    for pairs in generate_traversal_pairs(model, point_codes, sample_indices):
        thumbnails.append(downsample_images(pairs.swapaxes(0, 1), _THUMBNAIL_SIZE))
        differences.append(downsample_images(pairs[1] - pairs[0], _DIFFERENCE_IMAGE_SIZE))
    embedding = _embed_vectors(np.concatenate(differences).reshape(POINT_COUNT, -1))
    captions = [[f"code {code}, from \N{MINUS SIGN}1 to 1"] for code in point_codes]
    globe = _build_globe_data(embedding, {"code": point_codes}, captions) if embedding else None
    return globe, np.concatenate(thumbnails)


def _embed_vectors(vectors: np.ndarray) -> _Embedding | None:
    """Embeds the nonzero rows. Returns None if there are fewer than 4 of them, or 2 columns."""
    indices = np.flatnonzero(np.abs(vectors).max(1) > 1e-7)
    if len(indices) < 4 or vectors.shape[1] < 2:
        return None
    return _Embedding(indices, VMFSNE(verbose=False).fit_transform(vectors[indices]))


def _build_globe_data(
    embedding: _Embedding, colorings: dict[str, Any], captions: list[list[str]]
) -> GlobeData:
    """Builds a figure per coloring. Point i has thumbnail `tileIndices[i]` and `captions[i]`."""
    indices, points = embedding
    figures = []
    for name, values in colorings.items():
        figure = plot_globe(points, np.asarray(values)[indices])
        # The page shows a thumbnail instead of Plotly's tooltip.
        figure.update_traces(hoverinfo="none", hovertemplate=None, text=None, customdata=None)
        for trace in figure.select_traces({"type": "scatter3d"}):
            trace.marker.size = 4.5
            if trace.marker.colorscale:
                trace.marker.colorbar.update(_BELOW_PLOT, thickness=8, outlinewidth=0, ypad=4)
        figure.update_layout(legend=_BELOW_PLOT | {"maxheight": 0.2}, margin_b=44)
        # The camera starts above the first point. On the direction globe, that point is in the
        # cluster of the code with the largest effect.
        eye = figure.layout.scene.camera.eye
        eye.x, eye.y, eye.z = (np.linalg.norm([eye.x, eye.y, eye.z]) * points[0]).tolist()
        figures.append({"name": name, "figure": json.loads(figure.to_json())})
    return {
        "colorings": figures,
        "points": points.astype(float).round(4).tolist(),
        "tileIndices": indices.tolist(),
        "captions": [captions[index] for index in indices],
    }
