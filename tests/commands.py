"""Runs the commands on a model so small that its compilation, which is cached, is most of it."""

import gc
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import chex
import numpy as np

from ana_jax import main
from ana_jax.storage import Workdir

ROOT = Path(__file__).parent.parent


class TinyCommands:
    def __init__(self, directory):
        self.data_path = directory / "images.npy"
        np.save(self.data_path, np.random.default_rng(0).integers(0, 256, (100, 8, 8), np.uint8))

    def build_flags(self, workdir, *extra_flags, method="anavae", steps=12):
        overrides = {
            "data.source": self.data_path,
            "data.image_size": 8,
            "model.networks": "dcgan",  # At this size, it has the fewest layers.
            "model.width": 0.05,
            "model.code_size": 4,
            "train.steps": steps,
            "train.batch_size": 8,
            "train.log_every": 1,
            "eval.rounds": 0,
        }
        flags = [f"--config.{key}={value}" for key, value in overrides.items()]
        return [f"--config=mnist_{method}", f"--workdir={workdir}", *flags, *extra_flags]

    def train_model(self, workdir, *extra_flags, **options):
        main.main(self.build_flags(workdir, *extra_flags, **options))

    def start_process(self, flags, device_count=2, command="main", prelude=""):
        """Starts a command that writes no report, after the Python code in `prelude`."""
        code = f"""
import gc, sys, types
gc.set_threshold{gc.get_threshold()}
evaluate = sys.modules["ana_jax.experiments.evaluate"] = types.ModuleType("evaluate")
evaluate.evaluate_and_report = lambda *args: None
{prelude}
from ana_jax.{command} import main
main()
"""
        return subprocess.Popen(
            [sys.executable, "-c", code, *flags],
            cwd=ROOT,
            env=os.environ | {"JAX_NUM_CPU_DEVICES": str(device_count)},
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )

    @staticmethod
    def build_cluster_flags():
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            return [f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", "--num_processes=2"]

    def start_two_processes(self, flags, **options):
        flags = [*flags, *self.build_cluster_flags()]
        return [self.start_process([*flags, f"--process_id={i}"], 1, **options) for i in range(2)]

    @staticmethod
    def wait_for_exit(process, expected_status=0):
        """Returns the process's output."""
        try:
            output = process.communicate(timeout=900)[0]
        finally:
            process.kill()
        assert process.returncode == expected_status, output
        return output

    @staticmethod
    def wait_for_step(workdir, step, process):
        while (Workdir(workdir).step or 0) < step:
            assert process.poll() is None, process.communicate()[0]
            time.sleep(0.02)

    @staticmethod
    def restore_state(location):
        workdir = Workdir(location)
        return workdir.restore_state(workdir.read_metadata().build_method().get_state_shapes())

    @staticmethod
    def read_losses(workdir, name="loss"):
        return [row[name] for row in Workdir(workdir).read_metrics() if name in row]

    def assert_runs_equal(self, actual, expected):
        assert self.read_losses(actual) == self.read_losses(expected)
        chex.assert_trees_all_equal(self.restore_state(actual), self.restore_state(expected))
