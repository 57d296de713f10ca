"""Writes golden/ with the code of commit 6b2107d. It documents the fixtures; no test runs it.

    PYTHONPATH=CHECKOUT_OF_6b2107d python write_golden_runs.py OUTPUT_DIRECTORY

Each run is copied at step 6 of 9, and the original goes on to give the next three steps' metrics.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
from ana_jax.training.workdir import Workdir
from PIL import Image

import ana_jax
from ana_jax import cli, experiment, main

STORED_STEP = 6
COMMON = "train.steps=9 train.log_every=1 train.checkpoint_every=6 train.batch_size=8 eval.rounds=0"
RUNS = {
    "recommended": "recommended data.source=scenes data.image_size=8 model.width=0.03125",
    "labelled_vae": "celeba_anavae data.source=labelled.npz data.labels=True model.width=0.03125 "
    "model.code_size=4 pairs.factors=row pairs.per_factor=8 pairs.batch_size=4",
    "gan": "mnist_anagan data.source=labelled.npz data.image_size=8 model.width=0.03125 "
    "model.code_size=4 train.learning_rate=0.002",
    "image_directory": "celeba_dipvae data.source=photos data.image_size=12 model.width=0.03125 "
    "model.code_size=3",
}
NAMED_COMMANDS = [
    "quickstart",
    "mnist_anavae",
    "mnist_anagan train.epochs=2 seed=3",
    "celeba_anavae_pod",
    "flowers_tcvae train.precision=float32",
    "flowers_tcvae train.precision=bfloat16",
    "scenes_anavae pairs.factors=scale,viewpoint train.log_every=7",
    "recommended data.source=sprites",
]


def build_flags(command):
    preset, *overrides = command.split()
    return [f"--config={preset}", *(f"--config.{override}" for override in overrides)]


def write_data():
    rng = np.random.default_rng(0)
    factors = np.indices((4, 4, 2)).reshape(3, -1).T
    images = rng.integers(0, 64, (len(factors), 16, 16, 1), np.uint8)
    for image, (row, column, label) in zip(images, factors, strict=True):
        image[4 * row : 4 * row + 4, 4 * column : 4 * column + 4] = 150 + 100 * label
    names = ["row", "column", "label"]
    np.savez_compressed(
        "labelled.npz", images=images, labels=factors[:, 2], factors=factors, factor_names=names
    )
    for index in range(12):
        path = Path("photos", f"class{index % 2}", f"{index}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        coarse = Image.fromarray(rng.integers(0, 256, (3, 3, 3), np.uint8))
        coarse.resize((14 + index, 20), Image.Resampling.NEAREST).save(path)


def write_run(name, command):
    save = Workdir.save

    def save_and_copy(workdir, step, state):
        save(workdir, step, state)
        if step == STORED_STEP:
            shutil.copytree(workdir.path, name, ignore=shutil.ignore_patterns("events.*", ".lock"))

    Workdir.save = save_and_copy
    main.main([*build_flags(f"{command} {COMMON}"), "--workdir=original"])
    Workdir.save = save
    rows = Workdir("original").metrics()
    shutil.rmtree("original")
    lines = [json.dumps(row) + "\n" for row in rows[:STORED_STEP]]
    Path(name, "metrics.jsonl").write_text("".join(lines))

    model = ana_jax.load(name)
    images = model.read_images(model.config.data.source)[:4]
    np.savez_compressed(
        f"{name}.npz", images=images, codes=model.encode(images), samples=model.sample(4)
    )
    return {"flags": build_flags(f"{command} {COMMON}"), "metrics": rows[STORED_STEP:]}


def get_default_workdir(flags):
    args = cli.parse(cli.parser("main", ""), flags)
    return cli.default_workdir(args.config, cli.load_config(args))


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    experiment.draw = lambda *args: None
    write_data()
    expected = {
        "runs": {name: write_run(name, command) for name, command in RUNS.items()},
        "default_workdirs": [
            [flags, get_default_workdir(flags)] for flags in map(build_flags, NAMED_COMMANDS)
        ],
    }
    Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n")
