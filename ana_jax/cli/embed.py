"""Maps vectors to the sphere with vMF-SNE, and writes embedding.npy, map.png and globe.html."""

import argparse
import io
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ana_jax.cli.process import configure_runtime, run_command
from ana_jax.errors import UserError

_READER_FLAGS = {"labels", "names", "array", "ignore", "keep"}


def main(argv: Sequence[str] | None = None) -> None:
    parser = _create_parser()
    parameters = vars(parser.parse_args(argv))
    source, output_directory = parameters.pop("vectors"), parameters.pop("out")
    reader_options = {name: parameters.pop(name) for name in _READER_FLAGS & parameters.keys()}
    for name, kernel in ("kappa", "vmf"), ("radius", "heavy"):
        if name in parameters and parameters.get("kernel", "heavy") != kernel:
            parser.error(f"--{name} applies only with --kernel={kernel}")
    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe's encoding may lack a column name's text.
        sys.stdout.reconfigure(errors="backslashreplace")
    with run_command():
        configure_runtime()
        embed_vectors(source, output_directory, reader_options, parameters)


def embed_vectors(
    source: Path, output_directory: Path, reader_options: dict[str, Any], parameters: dict[str, Any]
) -> None:
    """Reads `source` with the options of `read_vectors`, and fits `VMFSNE(**parameters)` to it."""
    import numpy as np

    from ana_jax.vmf_sne.vectors import read_vectors

    paths = [output_directory / name for name in ("embedding.npy", "map.png", "globe.html")]
    embedding_path, map_path, globe_path = paths
    if source.resolve() == embedding_path.resolve():
        raise UserError(f"The result would overwrite {source}. Choose another --out.")
    vectors = read_vectors(source, **reader_options)
    row_count, column_count = vectors.values.shape
    ignored = ", ".join(vectors.ignored_columns)
    note = f" (ignored columns: {ignored})" if vectors.ignored_columns else ""
    print(f"{row_count:,} vectors of {column_count:,} values{note}", flush=True)
    output_directory.mkdir(parents=True, exist_ok=True)

    from ana_jax.report.globe import plot_globe, render_globe_page
    from ana_jax.report.sphere_map import plot_sphere_map
    from ana_jax.vmf_sne import VMFSNE

    estimator = VMFSNE(**parameters)
    try:
        points = estimator.fit_transform(vectors.values)
    except ValueError as error:
        raise UserError(f"cannot map {source}: {error}") from error
    print(f"KL divergence {estimator.kl_divergence_:.4f} at perplexity {estimator.perplexity_:.3g}")

    np.save(embedding_path, points)
    with warnings.catch_warnings(record=True) as caught:  # There is one per missing character.
        warnings.simplefilter("always")
        plot_sphere_map(points, vectors.labels).savefig(map_path, bbox_inches="tight")
    if any("Glyph" in str(warning.message) for warning in caught):
        print(
            "Some labels in map.png have characters that its fonts lack. See globe.html for them."
        )
    globe = plot_globe(points, vectors.labels, vectors.names)
    globe_path.write_text(render_globe_page(globe, source.name), encoding="utf-8")
    print("Wrote", ", ".join(map(str, paths)))


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m ana_jax.embed", description=__doc__, argument_default=argparse.SUPPRESS
    )
    parser.add_argument(
        "vectors", type=Path, help=".npy, .npz, CSV or TSV, with one vector per row"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="output directory")

    add_flag = parser.add_argument_group("input").add_argument
    add_flag("--labels", metavar="NAME_OR_FILE", help="column, array or file to color by")
    add_flag("--names", metavar="NAME_OR_FILE", help="column, array or file to show on hover")
    add_flag("--array", metavar="NAME", help="the .npz file's array of vectors, if it has several")
    add_flag("--ignore", action="append", metavar="COLUMN", help="ignore a column; may be repeated")
    add_flag("--keep", action="append", metavar="COLUMN", help="use a column that looks like an id")

    group = parser.add_argument_group("map")

    def add_parameter(name: str, *aliases: str, **options: Any) -> None:
        flags = dict.fromkeys((f"--{name.replace('_', '-')}", f"--{name}", *aliases))
        group.add_argument(*flags, metavar="X" if "type" in options else None, **options)

    add_parameter("kernel", choices=("heavy", "vmf"), help="heavy-tailed (default), or the paper's")
    add_parameter(
        "perplexity", type=float, help="effective neighbors (30, or fewer for small data)"
    )
    add_parameter("radius", type=float, help="of the heavy kernel (0.4 sqrt(rows), from 2 to 60)")
    add_parameter("kappa", type=float, help="concentration of the vmf kernel (2)")
    add_parameter("max_iter", type=int, help="steps of gradient descent (500)")
    add_parameter("early_exaggeration", type=float, help="early attraction (4 to 12, by size)")
    add_parameter("learning_rate", type=float, help="step size (the number of rows)")
    add_parameter("init", choices=("pca", "random"), help="the initial embedding (pca)")
    add_parameter(
        "method", choices=("auto", "exact", "fast"), help="auto is exact up to 1,200 rows"
    )
    add_parameter("random_state", "--seed", type=int, help="the seed (0)")
    return parser
