"""Compares vMF-SNE with openTSNE at their defaults: time, peak memory and embedding quality.

Each fit runs in a new process with no compile cache, and its time includes the imports.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.measurement import read_peak_memory, run_in_subprocess

METHODS = ("ana_jax", "openTSNE")
NEIGHBOR_COUNT, MAX_QUERY_COUNT = 10, 10_000


def load_mnist_vectors(source: str, row_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns `row_count` random digits, reduced by PCA to 50 dimensions, and their labels.

    Rows beyond 70,000 are copies, translated by up to a pixel, with noise to keep them distinct.
    """
    from sklearn.decomposition import PCA

    from ana_jax.data import load_dataset

    dataset, rng = load_dataset(source, labels=True), np.random.default_rng(0)
    splits = dataset.train, dataset.held_out
    images = np.concatenate([split.images[:] for split in splits])
    labels = np.concatenate([np.asarray(split.labels) for split in splits])
    indices = rng.permutation(len(images))[:row_count]
    images, labels = images[indices].astype(np.float32) / 255, labels[indices]
    pca = PCA(50, random_state=0)
    copies = [pca.fit_transform(images.reshape(len(images), -1))]
    for index in range(1, -(-row_count // len(images))):
        translated = np.roll(images, ((index + 1) % 3 - 1, (index // 3 + 1) % 3 - 1), (1, 2))
        noise = rng.normal(0, 0.1, copies[0].shape).astype(np.float32)
        copies.append(pca.transform(translated.reshape(len(images), -1)) + noise)
    return np.concatenate(copies)[:row_count], np.resize(labels, row_count)


def compute_neighbor_scores(
    vectors: np.ndarray, embedding: np.ndarray, labels: np.ndarray
) -> tuple[float, float]:
    """Scores an embedding by exact 10-nearest-neighbor searches, at up to 10,000 points.

    Args:
        vectors: Shape (n, dimensions).
        embedding: Shape (n, 2) or (n, 3).
        labels: Shape (n,).

    Returns:
        The accuracy: the percentage of points whose label is the mode of their neighbors' labels in
        `embedding`. And the recall: the percentage of cosine neighbors in `vectors` that are also
        neighbors in `embedding`.
    """
    from sklearn.neighbors import NearestNeighbors
    from sklearn.preprocessing import normalize

    queries = np.random.default_rng(0).permutation(len(embedding))[:MAX_QUERY_COUNT]

    def find_neighbors(points: np.ndarray) -> np.ndarray:
        indices = NearestNeighbors().fit(points).kneighbors(points[queries], NEIGHBOR_COUNT + 1)[1]
        query_last = np.argsort(indices == queries[:, None], axis=1, kind="stable")
        return np.take_along_axis(indices, query_last[:, :NEIGHBOR_COUNT], axis=1)

    expected = find_neighbors(normalize(vectors))
    actual = find_neighbors(embedding.astype(np.float64))
    classes = np.unique(labels, return_inverse=True)[1]
    predictions = [np.bincount(row).argmax() for row in classes[actual]]
    is_preserved = (expected[:, :, None] == actual[:, None, :]).any(axis=2)
    return 100 * np.mean(predictions == classes[queries]), 100 * is_preserved.mean()


def fit_embedding(method: str, vectors: np.ndarray, seed: int) -> tuple[np.ndarray, float, int]:
    """Returns the embedding, the seconds and the peak bytes. It must run in a new process."""
    start_time = time.perf_counter()
    if method == "openTSNE":
        # Disables an optional dependency that is slow to import and to compile.
        sys.modules["pynndescent"] = None  # type: ignore[assignment]
        from openTSNE import TSNE

        embedding = np.array(TSNE(metric="cosine", n_jobs=-1, random_state=seed).fit(vectors))
    else:
        from ana_jax import VMFSNE

        embedding = VMFSNE(random_state=seed).fit_transform(vectors)
    seconds = time.perf_counter() - start_time
    return embedding, seconds, read_peak_memory()


def compare_methods(
    name: str, vectors: np.ndarray, labels: np.ndarray, methods: Sequence[str], seed_count: int
) -> None:
    """Prints a table row for each of `methods`, with medians over `seed_count` fits."""
    results: dict[str, list[tuple[float, ...]]] = {method: [] for method in methods}
    for seed in range(seed_count):
        for method in methods:
            embedding, seconds, peak_bytes = run_in_subprocess(
                fit_embedding, method, vectors, seed, tune_allocator=False
            )
            scores = compute_neighbor_scores(vectors, embedding, labels)
            results[method].append((seconds, peak_bytes / 1e9, *scores))
    medians = {
        method: [statistics.median(column) for column in zip(*rows, strict=True)]
        for method, rows in results.items()
    }
    for method, (seconds, gigabytes, accuracy, recall) in medians.items():
        speedup = f"{medians['openTSNE'][0] / seconds:.2f}x" if "openTSNE" in medians else ""
        print(
            f"| {name} | {len(vectors):,} | {method} | {seconds:.1f} | {speedup} | {gigabytes:.2f} "
            f"| {accuracy:.2f} | {recall:.2f} |",
            flush=True,
        )


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks vmf_sne", description=__doc__)
    parser.add_argument("--mnist", default="mnist", help="its name, or a directory of IDX files")
    parser.add_argument("--rows", type=int, nargs="*", default=[10_000], help="MNIST sample sizes")
    parser.add_argument("--vectors", type=Path, help="an additional file of labeled vectors")
    parser.add_argument("--labels", help="the labels of --vectors, as for ana_jax.embed")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seeds", type=int, default=3, help="the number of fits in a median")
    args = parser.parse_args(argv)

    print("| Data | Points | Method | Seconds | Speed | Peak GB | Accuracy, % | Recall, % |")
    print("|---|--:|---" + "|--:" * 5 + "|")
    if args.vectors:
        from ana_jax.vmf_sne.vectors import read_vectors

        vectors, labels, *_ = read_vectors(args.vectors, labels=args.labels)
        if labels is None:
            parser.error(f"--vectors={args.vectors} has no labels. Specify them with --labels.")
        vectors = vectors.astype(np.float32)
        compare_methods(args.vectors.stem, vectors, labels, args.methods, args.seeds)
    for row_count in args.rows:
        vectors, labels = load_mnist_vectors(args.mnist, row_count)
        compare_methods("MNIST", vectors, labels, args.methods, args.seeds)
