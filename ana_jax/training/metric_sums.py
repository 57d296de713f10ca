"""A chunk's metrics, reduced on the device to a sum for each row of the log."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from ana_jax.methods.context import Arrays

NO_FAILURE = 2**31 - 1


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class MetricTable:
    """(slots, metrics) `values`, which are NaN where a slot's phase lacks the metric."""

    names: tuple[str, ...] = dataclasses.field(metadata={"static": True})
    values: Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class MetricSums:
    """Interval i holds the steps of the chunk's i-th row of the log, which may be incomplete.

    Attributes:
        names: The metrics.
        totals: (2, intervals, metrics): the sum of each metric's finite values, and their count.
        failure_step: The first step whose loss was not finite, or NO_FAILURE.
    """

    names: tuple[str, ...] = dataclasses.field(metadata={"static": True})
    totals: Array
    failure_step: Array


def tabulate_metrics(parts: list[Arrays]) -> MetricTable:
    """Joins the metrics of consecutive slots. Each part has scalars, or a row for each slot."""
    names = tuple(sorted(set().union(*parts)))
    columns = [[part.get(name, jnp.nan * part["loss"]) for part in parts] for name in names]
    return MetricTable(names, jnp.stack([jnp.hstack(column) for column in columns], 1))


def sum_metrics(table: MetricTable, steps: Array, is_active: Array, log_every: int) -> MetricSums:
    """Sums the active slots of `table`, whose `steps` are consecutive, by interval of the log."""
    names, values = table.names, table.values
    log_every = min(log_every, NO_FAILURE)
    interval_count = (len(steps) - 2) // log_every + 2
    intervals = jax.nn.one_hot(steps // log_every - steps[0] // log_every, interval_count, axis=0)
    is_valid = jnp.isfinite(values) & is_active[:, None]
    terms = jnp.stack([jnp.where(is_valid, values, 0), is_valid])
    has_failed = is_active & ~is_valid[:, names.index("loss")]
    return MetricSums(
        names,
        jnp.sum(terms[:, None] * intervals[None, :, :, None], 2),
        jnp.where(has_failed, steps, NO_FAILURE).min(),
    )
