"""Correlates each unsupervised score with DCI, over the models of `disentanglement`."""

import collections
import itertools
from collections.abc import Callable, Sequence

import numpy as np
from scipy.stats import rankdata, spearmanr, zscore

from ana_jax.analysis.code_usage import encode_for_agreement
from ana_jax.analysis.sampling import select_evenly_spaced_indices
from ana_jax.evaluation import agreement
from ana_jax.inference import Model, load
from benchmarks.study import RECIPE_METHODS, ScoredRun, parse_study_flags

Scorer = Callable[[np.ndarray], np.ndarray]  # Maps the indices of models to their scores.

_IMAGE_COUNT, _GROUP_COUNT, _GROUP_SIZE = 3000, 8, 12
_MIN_MODELS_PER_ROW = 5


def compute_udr(first_codes: np.ndarray, second_codes: np.ndarray) -> float:
    """Computes the UDR score of Duan et al. (2020), with rank correlations.

    With R the absolute correlations between two models' codes, this is the mean of max(R)^2 /
    sum(R) over the rows of R, averaged with the same mean over its columns.

    Args:
        first_codes: (images, codes): the active codes of one model.
        second_codes: The active codes of another model, for the same images.
    """
    if not (first_codes.size and second_codes.size):
        return 0.0
    first, second = (zscore(rankdata(codes, axis=0)) for codes in (first_codes, second_codes))
    correlations = abs(first.T @ second) / len(first)
    means = [np.mean(correlations.max(axis) ** 2 / correlations.sum(axis)) for axis in (0, 1)]
    return float(np.mean(means))


def generate_fixed_code_groups(model: Model, active_codes: Sequence[int]) -> np.ndarray:
    """Returns uint8 images: for each of `active_codes`, groups within which it is constant."""
    shape = len(active_codes), _GROUP_COUNT, _GROUP_SIZE, model.code_size + model.noise_size
    latents = np.random.default_rng(0).standard_normal(shape)
    for groups, code in zip(latents, active_codes, strict=True):
        groups[..., code] = groups[:, :1, code]
    return (255 * model.generate(latents.reshape(-1, shape[-1]))).round().astype(np.uint8)


def compute_factor_vae_score(codes: np.ndarray) -> float:
    """Computes the FactorVAE score of one model, with another model's codes as the factors.

    Args:
        codes: (images, codes): the active codes of the other's `generate_fixed_code_groups`.
    """
    if not codes.size:
        return 0.0
    groups = (codes / codes.std(0)).reshape(-1, _GROUP_COUNT, _GROUP_SIZE, codes.shape[1])
    votes = np.eye(codes.shape[1])[groups.var(2).argmin(2)].sum(1)
    return float(votes.max(0).sum() / votes.sum())


def build_scorers(runs: Sequence[ScoredRun]) -> dict[str, Scorer]:
    """Returns functions that each score a subset of `runs`, independently of the other runs."""
    dataset = runs[0].run.dataset
    models = [load(run.workdir) for run, _ in runs]
    code_usages = [run.workdir.read_scores()["codes"] for run, _ in runs]
    images = dataset.train.images[select_evenly_spaced_indices(dataset.train, _IMAGE_COUNT)]
    active_codes, agreement_codes = [], []
    for model, usage in zip(models, code_usages, strict=True):
        active_codes.append(model.encode(images)[:, usage["active"]])
        agreement_codes.append(encode_for_agreement(model, dataset, usage))
    udr_scores, factor_vae_scores = np.full((2, len(models), len(models)), np.nan)
    for i, model in enumerate(models):
        generated_images = generate_fixed_code_groups(model, code_usages[i]["active"])
        for j in set(range(len(models))) - {i}:
            udr_scores[i, j] = compute_udr(active_codes[i], active_codes[j])
            codes = models[j].encode(generated_images)[:, code_usages[j]["active"]]
            factor_vae_scores[i, j] = compute_factor_vae_score(codes)
    similarities = factor_vae_scores + factor_vae_scores.T

    def get_scores(name: str) -> np.ndarray:
        return np.array([scores.get(name, np.nan) for _, scores in runs])

    return {
        "Agreement": lambda indices: agreement([agreement_codes[index] for index in indices]),
        "UDR": lambda indices: np.nanmedian(udr_scores[np.ix_(indices, indices)], 1),
        "ModelCentrality": lambda indices: np.nanmean(similarities[np.ix_(indices, indices)], 1),
        "Subspace score": lambda indices: get_scores("subspace_score")[indices],
        "Reconstruction": lambda indices: -get_scores("reconstruction_error")[indices],
    }


def main(argv: Sequence[str] | None = None) -> None:
    study, methods_by_dataset = parse_study_flags("selection", __doc__, argv)
    lines = []
    for dataset, methods in methods_by_dataset.items():
        runs: list[ScoredRun] = []
        indices_by_row = collections.defaultdict(list)
        for method in methods:
            results = study.evaluate_method(dataset, method)
            for run in itertools.chain(results.runs, *results.tuning_runs.values()):
                indices_by_row[method].append(len(runs))
                if method in RECIPE_METHODS:
                    indices_by_row["The recipe and its ablations"].append(len(runs))
                indices_by_row["Pooled"].append(len(runs))
                runs.append(run)
        dci_scores = np.array([scores["dci_disentanglement"] for _, scores in runs])
        scorers = build_scorers(runs)
        lines += ["", f"| `{dataset}` | Models | DCI | {' | '.join(scorers)} |"]
        lines.append("|---" + "|--:" * (2 + len(scorers)) + "|")
        for name in sorted(indices_by_row, key="Pooled".__eq__):
            if len(indices := np.array(indices_by_row[name])) < _MIN_MODELS_PER_ROW:
                continue
            dci = dci_scores[indices]
            cells = [name, str(len(indices)), f"{dci.min():.2f} to {dci.max():.2f}"]
            cells += [f"{spearmanr(scorer(indices), dci)[0]:.2f}" for scorer in scorers.values()]
            lines.append(f"| {' | '.join(cells)} |")
    print("\n".join(lines))
