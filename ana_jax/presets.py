"""Presets, which combine any dataset with any method, and config files."""

import difflib
import runpy
import sys
import traceback
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from ana_jax.config import get_default_config, updated
from ana_jax.errors import UserError

_GAN = {"model.base": "gan", "train.learning_rate": 2e-5}
_NO_ANALOGY = {"analogy.weight": 0.0}
METHODS: dict[str, dict[str, Any]] = {
    "anavae": {},
    "vae": _NO_ANALOGY,
    "betavae": _NO_ANALOGY | {"vae.beta": 20.0},
    "dipvae": _NO_ANALOGY | {"vae.dip_weight": 10.0},
    "tcvae": _NO_ANALOGY | {"vae.tc_weight": 5.0},
    "anagan": _GAN,
    "infogan": _GAN | _NO_ANALOGY | {"gan.info_weight": 1.0},
}


class DatasetPreset(NamedTuple):
    """The settings for one dataset. A method's settings take precedence over `overrides`."""

    overrides: dict[str, Any]
    vae_code_size: int
    gan_code_size: int
    gan_noise_size: int


_MNIST = {"data.source": "mnist", "model.networks": "mnist"}
_SYNTHETIC = {
    "data.image_size": 32,
    "model.width": 0.25,
    "train.epochs": 4.0,
    "train.learning_rate": 1e-3,
}
DATASETS = {
    "mnist": DatasetPreset(_MNIST, 16, 8, 16),
    "mnist_labels": DatasetPreset(_MNIST | {"data.labels": True}, 8, 4, 16),
    "celeba": DatasetPreset({"data.source": "celeba"}, 32, 32, 64),
    "flowers": DatasetPreset({"data.source": "flowers"}, 64, 32, 64),
    "cub": DatasetPreset({"data.source": "cub"}, 64, 32, 64),
    "chairs": DatasetPreset({"data.source": "chairs"}, 32, 32, 64),
    "sprites": DatasetPreset(_SYNTHETIC | {"data.source": "sprites"}, 8, 8, 8),
    "scenes": DatasetPreset(_SYNTHETIC | {"data.source": "scenes"}, 8, 8, 8),
}


def build_preset(dataset: str, method: str) -> ConfigDict:
    """Returns the preset `<dataset>_<method>`."""
    preset = DATASETS[dataset]
    if METHODS[method].get("model.base") == "gan":
        sizes = {"model.code_size": preset.gan_code_size, "gan.noise_size": preset.gan_noise_size}
    else:
        sizes = {"model.code_size": preset.vae_code_size}
    return updated(get_default_config(), preset.overrides | sizes | METHODS[method])


def list_config_files() -> dict[str, Path]:
    """Returns the files of configs/, inside an installed package or beside a checked-out one."""
    package = Path(__file__).parent
    parent = package if (package / "configs").is_dir() else package.parent
    return {path.stem: path for path in sorted(parent.glob("configs/*.py"))}


def list_presets() -> list[str]:
    """Returns the sorted names that `load` accepts."""
    combinations = (f"{dataset}_{method}" for dataset in DATASETS for method in METHODS)
    return sorted({*list_config_files(), *combinations})


def load(name_or_file: str) -> ConfigDict:
    """Returns the config of a preset, or of a Python file that defines `get_config()`.

    The file is executed, so it can register components, and import the modules beside it.

    Raises:
        UserError: There is no such preset or file, or the file raised an exception.
    """
    path = Path(name_or_file)
    if path.is_file():
        return _run_config_file(path)
    if path.stem in list_presets() and path.parent in (Path(), Path("configs")):
        file = list_config_files().get(path.stem)
        return _run_config_file(file) if file else build_preset(*path.stem.rsplit("_", 1))
    matches = difflib.get_close_matches(path.stem, list_presets(), n=3)
    suggestions = ", ".join(matches or ["quickstart", "mnist_anavae"])
    raise UserError(f"{name_or_file!r} is neither a file nor a preset. Try {suggestions}.")


def _run_config_file(path: Path) -> ConfigDict:
    directory = str(path.resolve().parent)
    sys.path.append(directory)
    try:
        namespace = runpy.run_path(str(path))
        if "get_config" not in namespace:
            raise UserError("a config file must define get_config()")
        if not isinstance(config := namespace["get_config"](), ConfigDict | dict):
            raise UserError(f"get_config() must return a ConfigDict, not {config!r}")
        return updated(config, {})
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        raise UserError(f"{path}{''.join(lines[-1:])}: {cause}") from error
    finally:
        sys.path.remove(directory)
