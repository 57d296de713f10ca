"""Process-wide settings. The commands apply them; importing the package never does."""

import contextlib
import ctypes
import os
import platform
import sys
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from ana_jax.errors import Interrupted, UserError

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # From glibc's malloc.h.
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def cache_dir() -> Path:
    """Returns the directory for downloads, decoded images and compiled programs."""
    return Path(os.environ.get("ANA_JAX_CACHE") or platformdirs.user_cache_dir("ana_jax"))


def keep_freed_memory() -> None:
    """Makes glibc reuse large blocks, so that XLA's scratch memory causes no page faults per call.

    Only the main thread's heap holds blocks over 64 MB, so this also makes JAX run CPU programs on
    the calling thread. Call it before JAX's first computation.
    """
    import jax

    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_MAX, 0)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, -1)  # Never trim.
        jax.config.update("jax_cpu_enable_async_dispatch", False)


def return_freed_memory() -> None:
    """Returns the heap's free pages to the operating system, to limit fragmentation."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)


def use_compile_cache() -> None:
    """Caches compiled programs on disk, unless JAX's compilation cache is already configured."""
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_dir() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)


@contextlib.contextmanager
def short_errors() -> Iterator[None]:
    """Exits with one line and no traceback on a UserError, an OSError or an interrupt."""
    try:
        yield
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
    except Interrupted as interrupt:
        print(interrupt, file=sys.stderr)
        sys.exit(128 + interrupt.signal)
    except KeyboardInterrupt:
        sys.exit(130)
