"""The interface that all readers share."""

import dataclasses
from collections.abc import Callable

from ana_jax.data.metadata import DecodedSource, Decoding

Reader = Callable[[int | None, Decoding], DecodedSource]  # Takes image_size and decoding.

BLOCK_BYTES = 4 << 20  # Images are converted and written in blocks of about this size.


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    """An opened source, which has not been decoded yet.

    Attributes:
        reader: Decodes the source. It is not called if the cache has a matching entry.
        cache_key: Changes when the data does. None if the source is not worth caching.
        location: The built-in name, `tfds:NAME` or absolute path. Empty for data in memory.
    """

    reader: Reader
    cache_key: str | None = None
    location: str = ""


def get_rows_per_block(row_bytes: int) -> int:
    """Returns how many rows of `row_bytes` bytes fit in a block, at least 1."""
    return max(1, BLOCK_BYTES // row_bytes)
