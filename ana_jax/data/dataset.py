"""A dataset: decoded images with their labels and factors, split into training and held-out."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ana_jax.data import cache
from ana_jax.data.disk_images import DiskImages
from ana_jax.data.images.channels import get_nhwc_shape, view_as_nhwc
from ana_jax.data.metadata import SourceMetadata
from ana_jax.data.sources.annotations import decode_text, parse_factors, parse_labels
from ana_jax.data.sources.arrays import read_array
from ana_jax.data.sources.base import Source
from ana_jax.data.sources.errors import prefix_errors
from ana_jax.errors import UserError

Images = np.ndarray | DiskImages
# What a dataset is read from: an absolute path or `tfds:NAME`, or else an opened source.
Origin = str | Source

_HELD_OUT_FRACTION = 0.05
_MAX_HELD_OUT_COUNT = 5000


@dataclasses.dataclass(frozen=True, eq=False)
class Split:
    """The training or held-out part of a dataset.

    Attributes:
        images: Square uint8 NHWC images. `images[indices]` returns an array.
        labels: (n,) int32 class indices, or None.
        factors: (n, F) known factor values, or None.
        source_indices: (n,) indices of these images in the source's own order.
    """

    images: Images
    labels: np.ndarray | None = None
    factors: np.ndarray | None = None
    source_indices: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.images)


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """A source's images, split for training. `load_dataset` and `from_arrays` create one.

    Attributes:
        train: The images to train on.
        held_out: The source's own test split, or else a fixed 5% of the images, at most 5,000.
        label_names: The name of each class. Empty unless labels were requested.
        factor_names: The name of each column of a split's `factors`.
        decoding: The JSON-serializable value range, channel count and crop, with which further
            images can be read in the same way.
        fingerprint: A hash of the images, their order and their labels, but not their location.
        source: The dataset's name or absolute path. Empty for an array or a list.
        images: All the images, in the source's own order.
        names: The file name of each of `images`. Empty unless they come from files.
        origin: What `load_dataset` reads when this dataset is its source. None after the
            constructor or `dataclasses.replace`, in which case it reads the two splits.
    """

    train: Split
    held_out: Split
    label_names: tuple[str, ...]
    factor_names: tuple[str, ...]
    decoding: dict[str, Any]
    fingerprint: str
    source: str = ""
    images: Images | None = None
    names: tuple[str, ...] = dataclasses.field(default=(), repr=False)
    origin: Origin | None = dataclasses.field(default=None, init=False, repr=False)

    @property
    def location(self) -> str:
        """The path or built-in name behind `source`, which may be a name that a user registered."""
        if self.origin is None:
            return self.source
        return self.origin if isinstance(self.origin, str) else self.origin.location

    @classmethod
    def from_arrays(
        cls,
        images: ArrayLike,
        labels: ArrayLike | None = None,
        factors: ArrayLike | None = None,
        factor_names: Sequence[str] | None = None,
    ) -> "Dataset":
        """Creates a dataset from arrays, as `load_dataset` would from the same arrays in an .npz.

        The dataset keeps the original pixels, so that `load_dataset(dataset, image_size=...)`
        resizes them only once.

        Args:
            images: (n, h, w), (n, h, w, c) or (n, c, h, w), with 1 to 4 channels.
            labels: (n,) integers or strings, or (n, classes) one-hot rows. Classes are numbered in
                the sorted order of their values.
            factors: (n, F) or (n,) finite values of known factors.
            factor_names: F distinct names. By default `factor_0`, `factor_1`, and so on.

        Returns:
            The dataset. Square images keep their size, and others become 64x64.

        Raises:
            UserError: An argument is invalid. The message names it.

        >>> dataset = Dataset.from_arrays(np.zeros((40, 8, 8)), labels=["dog", "cat"] * 20)
        >>> len(dataset.train), len(dataset.held_out), dataset.label_names
        (38, 2, ('cat', 'dog'))
        """
        array = _convert_argument("images", images)
        with prefix_errors("images"):
            image_count = get_nhwc_shape(array.shape)[0]
            if not image_count:
                raise UserError("the array holds no images")
        annotations = _parse_annotations(image_count, labels, factors, factor_names)
        with prefix_errors("images"):
            metadata, decoded = cache.read_into_memory(read_array(array, None, {}, **annotations))
        if array.dtype == np.uint8 and np.array_equal(view_as_nhwc(array), decoded):
            array = decoded  # The conversion was lossless, so no second copy is needed.
        elif array.flags.writeable:
            array = array.copy()  # The caller may modify the array later.
        origin = Source(functools.partial(read_array, array, **annotations))
        return create_dataset("", origin, metadata, decoded, include_labels=labels is not None)


def create_dataset(
    source_name: str,
    origin: Origin,
    metadata: SourceMetadata,
    images: Images,
    *,
    include_labels: bool,
) -> Dataset:
    """Splits decoded images into training and held-out sets, and computes their fingerprint."""
    labels = metadata.labels if include_labels else None
    is_test = _sample_held_out_mask(len(images)) if metadata.is_test is None else metadata.is_test

    def create_split(indices: np.ndarray) -> Split:
        return Split(
            images.select_rows(indices) if isinstance(images, DiskImages) else images[indices],
            None if labels is None else labels[indices],
            None if metadata.factors is None else metadata.factors[indices],
            indices,
        )

    held_out_indices = np.flatnonzero(is_test)
    train_indices = np.flatnonzero(~is_test) if len(images) > 1 else held_out_indices
    dataset = Dataset(
        train=create_split(train_indices),
        held_out=create_split(held_out_indices),
        label_names=metadata.label_names if include_labels else (),
        factor_names=metadata.factor_names,
        decoding=metadata.decoding,
        fingerprint=cache.hash_values(
            metadata.content_hash,
            metadata.shape,
            held_out_indices.tolist(),
            None if labels is None else labels.tolist(),
        ),
        source=source_name,
        images=images,
        names=metadata.file_names,
    )
    # Not a constructor argument: `dataclasses.replace` must not copy it to a modified dataset.
    object.__setattr__(dataset, "origin", origin)
    return dataset


def _sample_held_out_mask(image_count: int) -> np.ndarray:
    """Marks 5% of the images, from 1 to 5,000. NumPy never changes RandomState's stream."""
    held_out_count = min(max(1, int(image_count * _HELD_OUT_FRACTION)), _MAX_HELD_OUT_COUNT)
    return np.random.RandomState(0).permutation(image_count) < held_out_count


def _convert_argument(name: str, values: Any) -> np.ndarray:
    """Converts to an array. Object arrays, such as pandas uses for strings, get a plain dtype."""
    try:
        array = np.asarray(values)
        return np.asarray(array.tolist()) if array.dtype.kind in "OT" else array
    except ValueError:
        raise UserError(f"the elements of {name} differ in shape") from None


def _parse_annotations(
    image_count: int,
    labels: ArrayLike | None,
    factors: ArrayLike | None,
    factor_names: Sequence[str] | None,
) -> dict[str, Any]:
    """Returns the label and factor fields of `SourceMetadata` for `Dataset.from_arrays`."""
    fields: dict[str, Any] = {"no_labels_reason": "Dataset.from_arrays was called with labels=None"}
    if labels is not None:
        fields = parse_labels([_convert_argument("labels", labels)], [image_count])
        if "no_labels_reason" in fields:
            raise UserError(fields["no_labels_reason"])
    name_array = _convert_argument("factor_names", () if factor_names is None else factor_names)
    names = [str(name) for name in decode_text(name_array).ravel()]
    if factors is not None:
        fields |= parse_factors(_convert_argument("factors", factors), image_count, names)
    elif names:
        raise UserError(f"factor_names={names} was given, but factors is None")
    return fields
