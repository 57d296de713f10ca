"""Turns read failures into messages that name the source and the cause."""

import contextlib
import lzma
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterator

from ana_jax.data import cache
from ana_jax.data.metadata import SourceMetadata
from ana_jax.errors import UserError

CORRUPT_FILE_ERRORS = (
    EOFError,
    struct.error,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    tarfile.TarError,
)
_MAX_LISTED_FILES = 20


@contextlib.contextmanager
def prefix_errors(source_name: str) -> Iterator[None]:
    """Re-raises read failures as a UserError that starts with `source_name`, unless it is empty."""
    if not source_name:
        yield
        return
    try:
        yield
    except UserError as error:
        raise UserError(f"{source_name}: {error}") from None
    except (*CORRUPT_FILE_ERRORS, OSError) as error:
        # gzip, bz2 and HDF5 report corruption as an OSError without an errno.
        if isinstance(error, OSError) and error.errno:
            raise UserError(f"{source_name}: {error}") from None
        cause = " ".join(str(error).split())
        raise UserError(
            f"{source_name}: truncated or corrupt ({cause}); download or copy it again"
        ) from None


def describe_unreadable_files(metadata: SourceMetadata) -> str:
    """Counts and lists the unreadable files. A list of more than 20 is also written to a file."""
    failures = metadata.unreadable_files
    lines = list(failures[:_MAX_LISTED_FILES])
    if len(failures) > _MAX_LISTED_FILES:
        path = cache.create_cache_directory("unreadable") / f"{cache.hash_values(failures)}.txt"
        path.write_text("\n".join(failures) + "\n", "utf-8", "backslashreplace")
        lines.append(f"and {len(failures) - _MAX_LISTED_FILES} more, all listed in {path}")
    heading = f"{len(failures)} of {len(failures) + metadata.shape[0]} image files cannot be read:"
    return "\n  ".join([heading, *lines])
