"""Reproduces Table I of Wang and Wang (2016): vMF clusters, embedded by t-SNE and by vMF-SNE."""

import argparse
from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import entr
from scipy.stats import vonmises_fisher
from sklearn.manifold import TSNE
from sklearn.metrics import confusion_matrix, pairwise_distances_argmin
from sklearn.preprocessing import normalize
from tqdm import tqdm

from ana_jax.vmf_sne import VMFSNE

POINT_COUNT, DIMENSION_COUNT, PERPLEXITY = 800, 50, 40
CASES = [(cluster_count, kappa) for cluster_count in (4, 16) for kappa in (10, 20, 30, 40)]
ESTIMATOR_FACTORIES: dict[str, Callable[[int], TSNE | VMFSNE]] = {
    "t-SNE": lambda seed: TSNE(perplexity=PERPLEXITY, random_state=seed),
    "vMF kernel": lambda seed: VMFSNE(kernel="vmf", perplexity=PERPLEXITY, random_state=seed),
    "Heavy kernel, R = 2": lambda seed: VMFSNE(radius=2, perplexity=PERPLEXITY, random_state=seed),
}
PAPER_SCORES = {  # The published accuracies in %, and entropies, in the order of CASES.
    "Paper's t-SNE": (
        (42, 85.38, 97.38, 99.75, 15.5, 38.25, 68.25, 91.25),
        (0.6556, 0.4725, 0.3804, 0.3485, 0.3152, 0.2812, 0.2312, 0.1964),
    ),
    "Paper's vMF-SNE": (
        (64.13, 92.63, 98.5, 99.95, 16.88, 40.75, 55.13, 60.63),
        (0.5922, 0.4187, 0.3676, 0.3466, 0.2975, 0.2608, 0.2383, 0.2187),
    ),
}


def sample_clusters(
    cluster_count: int, kappa: float, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns points of equally sized vMF clusters, their labels, and the random centers."""
    rng, cluster_size = np.random.default_rng([cluster_count, seed]), POINT_COUNT // cluster_count
    centers = normalize(rng.normal(size=(cluster_count, DIMENSION_COUNT)))
    clusters = [
        vonmises_fisher(mean, kappa).rvs(cluster_size, random_state=rng) for mean in centers
    ]
    return np.concatenate(clusters), np.repeat(np.arange(cluster_count), cluster_size), centers


def score_embedding(embedding: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """Returns `score_nearest_center` for the class centroids of an (n, 2) or (n, 3) embedding."""
    centroids = np.stack([embedding[labels == label].mean(axis=0) for label in np.unique(labels)])
    is_spherical = embedding.shape[1] == 3
    centers = normalize(centroids) if is_spherical else centroids
    return score_nearest_center(embedding, labels, centers)


def score_nearest_center(
    points: np.ndarray, labels: np.ndarray, centers: np.ndarray
) -> tuple[float, float]:
    """Returns the accuracy in %, and the entropy, of assigning each point to its nearest center.

    The entropy is -(1 / C) sum c ln c, over the C x C confusion matrix c, normalized to sum to 1.
    """
    predictions = pairwise_distances_argmin(points, centers)
    confusion = confusion_matrix(labels, predictions, normalize="all")
    return 100 * np.trace(confusion), entr(confusion).sum() / len(confusion)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks vmf_table", description=__doc__)
    parser.add_argument("--seeds", type=int, default=10, help="the number of datasets per column")
    seed_count = parser.parse_args(argv).seeds

    scores = np.zeros((len(ESTIMATOR_FACTORIES) + 1, 2, len(CASES), seed_count))
    for column, seed in tqdm(list(np.ndindex(len(CASES), seed_count)), disable=None):
        cluster_count, kappa = CASES[column]
        points, labels, centers = sample_clusters(cluster_count, kappa, seed)
        scores[-1, :, column, seed] = score_nearest_center(points, labels, centers)
        for row, create_estimator in enumerate(ESTIMATOR_FACTORIES.values()):
            embedding = create_estimator(seed).fit_transform(points)
            scores[row, :, column, seed] = score_embedding(embedding, labels)

    names = *ESTIMATOR_FACTORIES, "True centres, no map"
    rows = dict(zip(names, scores.mean(axis=-1), strict=True)) | PAPER_SCORES
    headings = " | ".join(f"{cluster_count} / {kappa}" for cluster_count, kappa in CASES)
    for metric_index, (title, format_spec) in enumerate(
        [("Accuracy, %", ".2f"), ("Entropy", ".4f")]
    ):
        print(f"\n| {title} | {headings} |")
        print("|---" + "|--:" * len(CASES) + "|")
        for name, values in rows.items():
            print(f"| {name} |", *(f"{value:{format_spec}} |" for value in values[metric_index]))
    print(f"\nColumns are clusters / kappa. Measured rows are means of {seed_count} seeds.")
