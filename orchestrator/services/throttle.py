"""Limits how often a costly periodic task, such as a forecast, runs."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

_MAX_CPU_FRACTION = 0.02
#: A batch that ends sooner than this never runs the task.
_INITIAL_DELAY_SECONDS = 1.0


class CpuThrottle:
    """Spaces the runs of one task, so that they use at most `_MAX_CPU_FRACTION` of a core."""

    def __init__(self, min_interval_seconds: float) -> None:
        self._min_interval_seconds = min_interval_seconds
        self._next_due_at = time.monotonic() + _INITIAL_DELAY_SECONDS

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next_due_at

    @contextmanager
    def measure_run(self) -> Iterator[None]:
        """Delay the next run in proportion to the duration of the `with` block."""
        started_at = time.monotonic()
        yield
        ended_at = time.monotonic()
        interval_seconds = (ended_at - started_at) / _MAX_CPU_FRACTION
        self._next_due_at = ended_at + max(self._min_interval_seconds, interval_seconds)
