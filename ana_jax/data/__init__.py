"""Reads data sources into uint8 NHWC arrays, independently of any model. See docs/data.md."""

from ana_jax.data.dataset import Dataset, Split
from ana_jax.data.disk_images import DiskImages
from ana_jax.data.images.resize import resample_images
from ana_jax.data.loading import SourceLike, load_dataset, read_images, read_named_images
from ana_jax.data.pairs import Pairs, load_pairs
from ana_jax.data.sources.builtin import register_builtin_datasets
from ana_jax.data.sources.image_list import get_image_items
from ana_jax.data.sources.resolve import resolve_source
from ana_jax.registry import DATASETS

register_dataset = DATASETS.register

register_builtin_datasets()

__all__ = [
    "Dataset",
    "DiskImages",
    "Pairs",
    "SourceLike",
    "Split",
    "get_image_items",
    "load_dataset",
    "load_pairs",
    "read_images",
    "read_named_images",
    "register_dataset",
    "resample_images",
    "resolve_source",
]
