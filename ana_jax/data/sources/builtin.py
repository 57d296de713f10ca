"""Registers the built-in datasets."""

import functools
from typing import NoReturn

from ana_jax.data import cache
from ana_jax.data.metadata import DecodedSource, Decoding
from ana_jax.data.sources import downloads, synthetic
from ana_jax.data.sources.base import Source
from ana_jax.data.sources.resolve import open_location
from ana_jax.errors import UserError
from ana_jax.registry import DATASETS


def register_builtin_datasets() -> None:
    """Adds the synthetic and public datasets to the registry."""
    for names, loader in (
        (synthetic.NAMES, synthetic.open_synthetic),
        (downloads.CATALOG, _open_download),
        (downloads.MANUAL_DOWNLOADS, _raise_manual_download_error),
    ):
        for name in names:
            DATASETS.register(name)(functools.partial(loader, name))


def _open_download(name: str) -> Source:
    """Opens a public dataset. Its files are downloaded only on a cache miss."""
    checksums = [sha256 for _, sha256 in downloads.CATALOG[name].values()]
    return Source(functools.partial(_read_download, name), cache.hash_values(checksums), name)


def _read_download(name: str, image_size: int | None, decoding: Decoding) -> DecodedSource:
    return open_location(str(downloads.download_dataset(name))).reader(image_size, decoding)


def _raise_manual_download_error(name: str) -> NoReturn:
    raise UserError(
        f"this dataset must be downloaded manually; download {downloads.MANUAL_DOWNLOADS[name]} "
        "and pass that file or its extracted directory, as in --config.data.source=PATH"
    )
