"""The models that `disentanglement` and `selection` compare, trained and scored on demand."""

import argparse
import dataclasses
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ana_jax import presets
from ana_jax.analysis import Analysis, flatten_scores
from ana_jax.cli.process import configure_runtime
from ana_jax.config import flatten_config, get_default_config, updated
from ana_jax.experiments.evaluate import write_scores
from ana_jax.experiments.prepare import prepare_runs
from ana_jax.inference import load
from ana_jax.training.groups import train_runs
from ana_jax.training.run_state import RunState
from benchmarks.training_cases import Overrides

DATASETS = "scenes", "sprites"
TUNING_SEEDS, CANDIDATE_WEIGHTS = (100, 101), (2, 4, 8, 16)
FIRST_RECIPE_SEED = 15  # Seeds 0 to 14 and 100 to 105 were used to design the recipe.

_VAE = flatten_config({"vae": get_default_config().vae.to_dict()})
# GANs use batch norm and the optimizer settings of their own presets.
_GAN = _VAE | {"model.base": "gan", "model.networks": "dcgan", "gan.noise_size": 8}
_GAN |= {"train.learning_rate": 1e-3, "train.adam_b1": 0.5}
# Overrides of `recommended`, by method and candidate weight. Workdir names contain both keys.
METHODS: dict[str, dict[str, Overrides]] = {
    "VAE": {"": _VAE},
    "beta-VAE": {str(beta): _VAE | {"vae.beta": beta} for beta in CANDIDATE_WEIGHTS},
    "beta-TCVAE": {str(beta): _VAE | {"vae.tc_weight": beta - 1} for beta in CANDIDATE_WEIGHTS},
    "DIP-VAE": {"": _VAE | {"vae.dip_weight": 10}},
    "AnaVAE": {"": _VAE | {"analogy.weight": 1}},
    "InfoGAN": {"": _GAN | {"gan.info_weight": 1}},
    "AnaGAN": {"": _GAN | {"analogy.weight": 1}},
    "recommended": {"": {}},
}
# The recipe without one component, on the dataset that the component was designed for.
ABLATIONS: dict[str, tuple[str, Overrides]] = {
    "no-overlap": ("scenes", {"vae.overlap_weight": 0}),
    "no-tc": ("scenes", {"vae.tc_weight": 0}),
    "full-kl": ("scenes", {"vae.beta": 1}),
    "no-release": ("scenes", {"vae.release": 0}),
    "no-mismatch": ("sprites", {"vae.mismatch_weight": 0}),
    "no-profile": ("sprites", {"vae.profile_weight": 0}),
    "no-size": ("sprites", {"vae.size_weight": 0}),
}
METHODS |= {name: {"": overrides} for name, (_, overrides) in ABLATIONS.items()}
RECIPE_METHODS = "recommended", *ABLATIONS
# "no-mismatch" uses every seed, because it affects only a few of them.
_THREE_SEED_METHODS = {"InfoGAN", "AnaGAN", *ABLATIONS} - {"no-mismatch"}


class ScoredRun(NamedTuple):
    run: RunState
    scores: dict[str, float]  # The result of `flatten_scores`.


class MethodResults(NamedTuple):
    best_weight: str  # Empty if the method has no weight to tune.
    runs: list[ScoredRun]  # With `best_weight`, on seeds other than TUNING_SEEDS.
    tuning_runs: dict[str, list[ScoredRun]]  # By candidate weight.


@dataclasses.dataclass(frozen=True)
class Study:
    """Each model has its own workdir, so a study can be resumed, or divided among processes.

    Attributes:
        directory: The parent of the workdirs, which are named DATASET/METHODWEIGHT/SEED.
        step_count: Overrides `train.steps`, if set.
        seed_count: The maximum number of seeds of a method, excluding TUNING_SEEDS.
    """

    directory: str
    step_count: int | None
    seed_count: int

    def train_and_score(
        self, dataset: str, method: str, weight: str, seeds: Iterable[int]
    ) -> list[ScoredRun]:
        """Returns a finished run for each of `seeds`, except those that diverge."""
        overrides = METHODS[method][weight] | {"data.source": dataset}
        overrides |= {"train.steps": self.step_count} if self.step_count else {}
        base_config = presets.load("recommended")
        configs = [updated(base_config, overrides | {"seed": seed}) for seed in seeds]
        parent = f"{self.directory}/{dataset}/{method}{weight}"
        runs = prepare_runs(configs, [f"{parent}/{config.seed}" for config in configs])
        train_runs(runs)
        return [ScoredRun(run, _read_or_write_scores(run)) for run in runs if not run.failure]

    def evaluate_method(self, dataset: str, method: str) -> MethodResults:
        """Selects the weight with the best mean DCI + MIG on TUNING_SEEDS, and tests it."""
        tuning_runs = {
            weight: self.train_and_score(dataset, method, weight, TUNING_SEEDS)
            for weight in METHODS[method]
            if weight
        }
        mean_scores = {
            weight: np.mean([scores["dci_disentanglement"] + scores["mig"] for _, scores in runs])
            for weight, runs in tuning_runs.items()
        }
        best_weight = max(mean_scores, key=mean_scores.__getitem__, default="")
        seed_count = min(self.seed_count, 3) if method in _THREE_SEED_METHODS else self.seed_count
        first_seed = FIRST_RECIPE_SEED if method in RECIPE_METHODS else 0
        seeds = range(first_seed, first_seed + seed_count)
        runs = self.train_and_score(dataset, method, best_weight, seeds)
        return MethodResults(best_weight, runs, tuning_runs)


def _read_or_write_scores(run: RunState) -> dict[str, float]:
    with run.workdir.directory.acquire_lock():
        if not (scores := run.workdir.read_scores()):
            analysis = Analysis(load(run.workdir), run.dataset, rounds=1)
            scores = write_scores(run.workdir, analysis, run.config)
    return flatten_scores(scores)


def parse_study_flags(
    suite: str, description: str, argv: Sequence[str] | None
) -> tuple[Study, dict[str, list[str]]]:
    """Configures the runtime. Returns the study that `argv` selects, and its methods by dataset."""
    parser = argparse.ArgumentParser(f"python -m benchmarks {suite}", description=description)
    parser.add_argument("--workdir", default="runs/study")
    parser.add_argument("--datasets", nargs="+", default=list(DATASETS), help="with known factors")
    parser.add_argument("--only", nargs="+", choices=list(METHODS), default=list(METHODS))
    parser.add_argument("--steps", type=int, help="(default: train.steps of `recommended`)")
    parser.add_argument("--seeds", type=int, default=5, help="(GANs and most ablations: up to 3)")
    args = parser.parse_args(argv)
    configure_runtime()
    methods_by_dataset = {
        dataset: [
            method
            for method in args.only
            if method not in ABLATIONS or ABLATIONS[method][0] == dataset
        ]
        for dataset in args.datasets
    }
    return Study(args.workdir, args.steps, args.seeds), methods_by_dataset
