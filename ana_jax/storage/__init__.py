"""The files of a workdir: metadata, checkpoints and metrics."""

from ana_jax.storage.metadata import RunMetadata
from ana_jax.storage.workdir import Workdir

__all__ = ["RunMetadata", "Workdir"]
