"""Invariants of the order of the data, and of the division of steps into chunks."""

import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ana_jax.methods import Schedule
from ana_jax.training.chunks import plan_chunks
from ana_jax.training.sampler import ShardedSampler


@given(st.integers(1, 200), st.integers(1, 40), st.integers(0, 99), st.integers(0, 5))
def test_epoch_covers_every_image_and_needs_no_history(count, batch_size, seed, epoch):
    length = -(-count // batch_size)
    items = ShardedSampler(count, batch_size, seed).get_indices(
        range(epoch * length, (epoch + 1) * length)
    )
    assert set(items.ravel()) == set(range(count))
    from_start = ShardedSampler(count, batch_size, seed).get_indices(range((epoch + 1) * length))
    np.testing.assert_array_equal(items, from_start[-length:])


def test_each_epoch_and_seed_shuffles_differently():
    first, second = np.split(ShardedSampler(640, 8, 0).get_indices(range(160)), 2)
    assert np.mean(first == second) < 0.1
    assert np.mean(first == ShardedSampler(640, 8, 1).get_indices(range(80))) < 0.1


@given(st.integers(0, 2000), st.integers(1, 5), st.integers(1, 60), st.integers(1, 500), st.data())
def test_chunks_cover_schedule_and_stop_at_checkpoints(
    steps, critic_steps, steps_per_call, checkpoint_every, data
):
    start, analogy_start = (data.draw(st.integers(0, steps)) for _ in range(2))
    schedule, covered = Schedule(steps, analogy_start, critic_steps, steps // 10), []
    for chunk in plan_chunks(schedule, start, steps_per_call, checkpoint_every):
        phases = [phase for phase, count in chunk.cycle for _ in range(count)]
        slots = zip(itertools.cycle(phases), chunk.slot_steps, chunk.is_active, strict=False)
        actual = [(step, phase) for phase, step, is_active in slots if is_active]
        assert actual == [(step, schedule.get_phase(step)) for step in chunk.steps]
        assert set(chunk.slot_steps) == set(chunk.steps)
        assert len(chunk.is_active) % len(phases) == 0
        assert all(step % checkpoint_every and step != analogy_start for step in chunk.steps[1:])
        covered += chunk.steps
    assert covered == list(range(start, steps))


def test_paper_gan_schedule_compiles_two_programs_and_pads_little():
    chunks = list(plan_chunks(Schedule(375_000, 187_500, 3, 2500), 0, 100, 20_000))
    assert len({(chunk.cycle, len(chunk.is_active)) for chunk in chunks}) == 2
    assert sum(len(chunk.is_active) for chunk in chunks) < 1.01 * 375_000
