"""The phase of each step of a run."""

import dataclasses
import math

from ml_collections import ConfigDict

from ana_jax.methods.context import Phase
from ana_jax.methods.spec import get_base_traits

_WARMUP_CRITIC_STEPS, _WARMUP_GENERATOR_UPDATES = 100, 25


@dataclasses.dataclass(frozen=True)
class Schedule:
    """Steps count from 0. Only `steps` changes when a run is extended.

    config.json stores the field names.

    Attributes:
        steps: The total number of steps.
        analogy_start: The first step of analogical training, or None if there is none.
        critic_steps: Steps per generator update.
        critic_warmup: The number of initial steps with 100 steps per generator update.
    """

    steps: int
    analogy_start: int | None
    critic_steps: int = 1
    critic_warmup: int = 0

    @classmethod
    def from_config(cls, config: ConfigDict, image_count: int) -> "Schedule":
        """Returns the schedule of a new run on `image_count` training images."""
        steps = config.train.steps
        if steps is None:
            steps_per_epoch = math.ceil(image_count / config.train.batch_size)
            steps = math.ceil(config.train.epochs * steps_per_epoch)
        analogy_start = round(config.analogy.start * steps) if config.analogy.weight else None
        if (critic_steps := get_base_traits(config).critic_steps) is None:
            return cls(steps, analogy_start)
        warmup = min(_WARMUP_CRITIC_STEPS * _WARMUP_GENERATOR_UPDATES, steps // 10)
        return cls(steps, analogy_start, critic_steps, warmup)

    def get_phase(self, step: int) -> Phase:
        period = _WARMUP_CRITIC_STEPS if step < self.critic_warmup else self.critic_steps
        is_analogical = self.analogy_start is not None and step >= self.analogy_start
        return Phase(is_analogical, updates_generator=(step + 1) % period == 0)
