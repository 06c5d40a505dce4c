"""Estimates the durations of processes, and derives their start order."""

from collections.abc import Iterable, Sequence
from datetime import datetime, tzinfo
from statistics import fmean
from typing import NamedTuple

from orchestrator.graph.dag import Graph
from orchestrator.model.process import Definition


class DurationSample(NamedTuple):
    batch_start: datetime
    seconds: float


def compute_rolling_average(
    samples: Iterable[DurationSample], days_mask: int, timezone: tzinfo
) -> float | None:
    """Return the mean duration of the `samples` whose batch started on a day in `days_mask`.

    The least significant bit of `days_mask` is Sunday. Return None if no sample matches.
    """
    included = [
        sample.seconds
        for sample in samples
        if days_mask >> (sample.batch_start.astimezone(timezone).isoweekday() % 7) & 1
    ]
    return fmean(included) if included else None


def get_expected_seconds(definition: Definition, average_seconds: float | None) -> float:
    if not definition.traits.is_runnable:
        return 0.0
    return definition.estimate_seconds if average_seconds is None else average_seconds


def estimate_fan_out_seconds(target_seconds: Sequence[float], max_parallelism: int) -> float:
    """Return the minimum duration in seconds of a process with targets.

    `target_seconds` holds the duration of each target. `max_parallelism` is the maximum
    number of concurrent targets, or 0 for no limit.
    """
    return max(*target_seconds, sum(target_seconds) / (max_parallelism or len(target_seconds)))


def compute_start_ranks(graph: Graph, seconds: Sequence[float]) -> list[int]:
    """Return the start rank of each process. The ready process of lowest rank starts first."""
    weights = graph.compute_branch_weights(seconds)
    order = sorted(
        range(len(graph)),
        # Rounded so that sums that differ only by floating-point error count as a tie.
        key=lambda process: (
            graph.definitions[process].priority,
            -round(weights[process], 9),
            -seconds[process],
        ),
    )
    return sorted(range(len(graph)), key=order.__getitem__)
