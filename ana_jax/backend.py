"""The platform that programs are traced for, which selects layers, defaults and XLA options."""

import contextlib
from typing import Any

import jax

# A user context is part of jit's cache key, so a trace for one platform never serves another.
_PLATFORM_OVERRIDE = jax.make_user_context(None)


def get_platform() -> str:
    """Returns "cpu", "gpu" or "tpu": JAX's default backend, unless `use_platform` overrides it."""
    return _PLATFORM_OVERRIDE.value or jax.default_backend()


def is_cpu() -> bool:
    return get_platform() == "cpu"


def use_platform(platform: str) -> contextlib.AbstractContextManager[Any]:
    """Selects the code paths of `platform` in this thread, whichever device runs them.

    Export, compilation for an absent GPU, and CPU tests of the accelerator paths need this.
    """
    return _PLATFORM_OVERRIDE(platform)
