"""Sweeps: their grids, their members and their results."""

import csv
import logging

import jax
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ana_jax
from ana_jax import UserError, presets, sweep
from ana_jax.experiments.grid import Grid
from ana_jax.report import sweep_results
from ana_jax.storage import Workdir


def read_results(directory):
    with open(directory / "results.csv", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(("method", "models_per_device"), [("anavae", 2), ("anagan", 1)])
def test_member_matches_single_run(commands, tmp_path, method, models_per_device):
    from_start = "--config.analogy.start=0"
    grid = "--seeds=3", "--vary=analogy.weight=1,2", f"--models_per_device={models_per_device}"
    sweep.main(commands.build_flags(tmp_path / "sweep", from_start, *grid, method=method, steps=6))
    member_flags = "--config.seed=2", "--config.analogy.weight=2"
    commands.train_model(tmp_path / "single", from_start, *member_flags, method=method, steps=6)
    member = tmp_path / "sweep" / "analogy.weight=2.0,seed=2"
    assert commands.read_losses(member) == pytest.approx(
        commands.read_losses(tmp_path / "single"), rel=1e-5, abs=1e-5
    )
    assert len({row["final_loss"] for row in read_results(tmp_path / "sweep")}) == 6
    commands.train_model(member, from_start, *member_flags, method=method, steps=7)
    assert Workdir(member).step == 7


def test_seeds_and_weights_share_one_program(commands, tmp_path, caplog):
    grid = "--seeds=2", "--vary=vae.beta=1,4", "--vary=vae.tc_weight=1,2"
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        sweep.main(commands.build_flags(tmp_path, *grid, method="vae"))
    assert len(read_results(tmp_path)) == 8
    assert sum(line.startswith("Compiling jit(_run_steps)") for line in caplog.messages) == 1


def test_diverging_member_stops_no_other_and_sweep_resumes(commands, tmp_path, capsys):
    flags = commands.build_flags(
        tmp_path, "--config.analogy.start=0", "--vary=analogy.weight=3e38,1", steps=6
    )
    sweep.main(flags)
    failed, finished = read_results(tmp_path)
    assert "non-finite" in failed["status"]
    assert finished["status"] == "finished"
    assert "0 of 1 finished" in capsys.readouterr().out
    assert (tmp_path / "results.png").stat().st_size > 1000
    written = (tmp_path / finished["member"] / "metrics.jsonl").read_bytes()
    sweep.main([*flags, "--seeds=2"])
    assert [row["status"] == "finished" for row in read_results(tmp_path)] == [
        False,
        False,
        True,
        True,
    ]
    assert (tmp_path / finished["member"] / "metrics.jsonl").read_bytes() == written
    with pytest.raises(UserError, match=r"no best member.*such as .*seed=0$"):
        ana_jax.load(tmp_path)
    with pytest.raises(SystemExit, match="holds other files"):
        sweep.main([*flags, f"--workdir={tmp_path / finished['member']}"])


def test_best_member_has_highest_agreement(commands, tmp_path, capsys):
    flags = "--config.eval.rounds=1", "--config.train.learning_rate=0.01", "--config.vae.beta=0"
    sweep.main(commands.build_flags(tmp_path, "--seeds=3", *flags, method="vae", steps=30))
    best = max(read_results(tmp_path), key=lambda row: float(row["agreement"]))["member"]
    assert f"needs no labels: {best}\n" in capsys.readouterr().out
    assert f'/report.html">{best}</a>' in (tmp_path / "index.html").read_text()
    assert f"seed={ana_jax.load(tmp_path).config.seed}" == best


def test_members_are_divided_over_processes(commands, tmp_path):
    def build_flags(name):
        return commands.build_flags(tmp_path / name, "--seeds=2", method="vae", steps=4)

    for process in commands.start_two_processes(build_flags("two"), command="sweep"):
        commands.wait_for_exit(process)
    sweep.main(build_flags("one"))
    for seed in "seed=0", "seed=1":
        expected = pytest.approx(commands.read_losses(tmp_path / "one" / seed), rel=1e-5)
        assert commands.read_losses(tmp_path / "two" / seed) == expected


@pytest.mark.parametrize(
    ("seeds", "vary", "cause"),
    [
        (1, ["vae.beta"], "KEY=A,B"),
        (1, ["vae.bta=1,2"], "Did you mean vae.beta"),
        (1, ["vae.beta=1,x"], "must be a number"),
        (1, ["vae.beta=1,-1"], "at least 0"),
        (1, ["seed=1,2"], "by --seeds"),
        (0, [], "from 1 to"),
        (10**9, [], "from 1 to"),
    ],
)
def test_invalid_grid_is_refused(seeds, vary, cause):
    with pytest.raises(UserError, match=cause):
        Grid.from_flags(presets.load("mnist_vae"), seeds, vary)


@given(st.sets(st.text("aA./ _é<", min_size=1).map(str.strip).filter(bool), min_size=1, max_size=5))
def test_each_value_gets_distinct_safe_directory_name(sources):
    members = Grid.from_flags(
        presets.load("mnist_vae"), 1, ["data.source=" + ",".join(sources)]
    ).members
    assert {config.data.source for config in members.values()} == sources
    assert len({name.lower() for name in members}) == len(sources)
    assert all(name.isascii() and not set(name) & set("/ <") for name in members)


def test_summary_has_medians_and_table_escapes_formulas():
    rows = [
        {"member": "m", "status": "finished", "data.source": "=cmd()", "seed": i, "mig": mig}
        for i, mig in enumerate([0.1, 0.7, 0.2])
    ]
    assert sweep_results.format_summary(rows, ["data.source"]).split()[-4:] == [
        "mig",
        "0.2",
        "0.1",
        "0.7",
    ]
    assert sweep_results.format_csv(rows).splitlines()[1] == "m,finished,'=cmd(),0,0.1"
