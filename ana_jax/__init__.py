"""Finds the independent factors of variation in unlabelled images.

Public names are imported on first use, so that `--help` does not wait for JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ana_jax import config, evaluation, presets, runtime
    from ana_jax.analysis import Analysis, register_metric
    from ana_jax.data import Dataset, read_images, register_dataset
    from ana_jax.errors import UserError
    from ana_jax.evaluation import subspace_score
    from ana_jax.experiments.run import train
    from ana_jax.inference import Model, load
    from ana_jax.methods import StepContext, Term, register_loss
    from ana_jax.networks import Architecture, Network, register_architecture
    from ana_jax.report import picture
    from ana_jax.settings import Setting
    from ana_jax.vmf_sne import VMFSNE

__version__ = "0.1.0"
__all__ = [
    "VMFSNE",
    "Analysis",
    "Architecture",
    "Dataset",
    "Model",
    "Network",
    "Setting",
    "StepContext",
    "Term",
    "UserError",
    "config",
    "evaluation",
    "load",
    "picture",
    "presets",
    "read_images",
    "register_architecture",
    "register_dataset",
    "register_loss",
    "register_metric",
    "runtime",
    "subspace_score",
    "train",
]

_NAMES_BY_MODULE = {
    "analysis": ("Analysis", "register_metric"),
    "data": ("Dataset", "read_images", "register_dataset"),
    "errors": ("UserError",),
    "evaluation": ("subspace_score",),
    "experiments.run": ("train",),
    "inference": ("Model", "load"),
    "methods": ("StepContext", "Term", "register_loss"),
    "networks": ("Architecture", "Network", "register_architecture"),
    "report": ("picture",),
    "settings": ("Setting",),
    "vmf_sne": ("VMFSNE",),
}


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(importlib.import_module(f"ana_jax.{module}"), name)
    if name in __all__:
        return importlib.import_module(f"ana_jax.{name}")
    raise AttributeError(f"module 'ana_jax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
