"""Encodes images with a trained model, and writes a table of their names and codes."""

import argparse
import csv
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ana_jax.cli.process import configure_runtime, run_command
from ana_jax.errors import UserError

if TYPE_CHECKING:
    from ana_jax.inference import Model

_DELIMITERS = {".csv": ",", ".tsv": "\t"}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m ana_jax.encode", description=__doc__)
    add_flag = parser.add_argument
    add_flag("images", help="a directory, an archive, an image, an array file or a dataset's name")
    add_flag(
        "--workdir", required=True, metavar="DIR", help="a run, or a sweep for its best member"
    )
    add_flag(
        "--out", type=Path, default="codes.csv", metavar="FILE", help=".csv or .tsv (codes.csv)"
    )
    add_flag("--config", metavar="FILE", help="a config file that registers a custom architecture")
    add_flag("--skip_unreadable", action="store_true", help="list corrupt files and skip them")
    args = parser.parse_args(argv)
    with run_command():
        configure_runtime()
        if args.config:
            from ana_jax import presets

            presets.load(args.config)
        write_codes(args.images, args.workdir, args.out.expanduser(), args.skip_unreadable)


def write_codes(source: str, workdir: str, output_path: Path, skip_unreadable: bool) -> None:
    """Writes a row for each image of `source`. `output_path` is replaced atomically."""
    if output_path.suffix.lower() not in _DELIMITERS or output_path.is_dir():
        raise UserError(f"--out must name a .csv or .tsv file, not {output_path}")

    from ana_jax import data
    from ana_jax.inference import load

    model = load(workdir)
    names, images = data.read_named_images(
        source, model.spec.image_size, decoding=model.decoding, skip_unreadable=skip_unreadable
    )
    output_path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = output_path.with_name(f".{output_path.name}.partial")
    try:
        with open(
            partial_path, "w", newline="", encoding="utf-8", errors="backslashreplace"
        ) as file:
            writer = csv.writer(file, delimiter=_DELIMITERS[output_path.suffix.lower()])
            writer.writerows(_generate_rows(model, names, images))
        partial_path.replace(output_path)
    finally:
        partial_path.unlink(missing_ok=True)
    print(f"Wrote {model.code_size} codes for each of {len(names):,} images to {output_path}")


def _generate_rows(model: "Model", names: Sequence[str], images: Any) -> Iterator[list[str]]:
    """Yields the header, then the rows. Text that starts like a formula gets a prefix."""
    from ana_jax.progress import create_progress_bar
    from ana_jax.report.csv_escaping import escape_csv_formula

    label_names = [escape_csv_formula(name) for name in model.label_names]
    code_columns = [f"code_{index}" for index in range(model.code_size)]
    yield ["name", *["label"] * bool(label_names), *code_columns]
    with create_progress_bar(total=len(names), desc="Encoding", delay=1, leave=False) as bar:
        for start in range(0, len(names), model.batch_size):
            codes, labels = model.encode_and_classify(images[start : start + model.batch_size])
            for index, row in enumerate(codes):
                # The prefixed path still names the same file.
                path = escape_csv_formula(names[start + index], "./")
                label = [] if labels is None else [label_names[labels[index]]]
                yield [path, *label, *map(str, row)]
            bar.update(len(codes))
