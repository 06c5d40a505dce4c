"""Finds how a batch's duration depends on the number of handlers, with few simulations."""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from math import ceil

from orchestrator.scheduling.simulation import SimulatedInterval

#: The recommendation is the lowest handler count within this fraction of the minimum duration.
_RECOMMENDATION_TOLERANCE = 0.05
#: The table of handler counts ends once the duration is within this fraction of the minimum.
_TABLE_TOLERANCE = 0.01
#: Handlers that are idle for less than this fraction of the time are saturated.
_SATURATION_TOLERANCE = 0.02
#: An inexact recommendation is a multiple of the next power of two divided by this.
_SEARCH_RESOLUTION = 16
_POWERS_OF_TWO = [1 << exponent for exponent in range(11)]


class HandlerCountSearch:
    def __init__(
        self,
        simulate_batch: Callable[[int], Iterable[SimulatedInterval]],
        *,
        work_seconds: float,
        fixed_seconds: float,
        is_exact: bool,
    ) -> None:
        """`simulate_batch` takes a handler count.

        `work_seconds` is the total handler time, and `fixed_seconds` is added to every duration.
        Unless `is_exact`, the recommendation is rounded up, and the table does not simulate a
        count that is below a saturated one.
        """
        self._simulate_batch = simulate_batch
        self._work_seconds, self._fixed_seconds = work_seconds, fixed_seconds
        self._is_exact = is_exact
        self._makespans: dict[int, float] = {}

    def simulate_seconds(self, count: int) -> float:
        if count not in self._makespans:
            self._makespans[count] = compute_makespan(self._simulate_batch(count))
        return self._makespans[count] + self._fixed_seconds

    def find_recommended_count(self) -> int:
        """Return the lowest count whose duration is within `_RECOMMENDATION_TOLERANCE`."""
        max_seconds = self._get_max_seconds(_RECOMMENDATION_TOLERANCE)
        high = self._find_power_of_two(max_seconds)
        low = max(high // 2 + 1, self._compute_min_count(max_seconds))
        step = 1 if self._is_exact else max(1, high // _SEARCH_RESOLUTION)
        counts = range(high, low - 1, -step)[::-1]
        index = bisect_left(counts, True, key=lambda n: self.simulate_seconds(n) <= max_seconds)
        return counts[index]

    def build_table(self, *counts: int) -> dict[int, float]:
        """Return the duration for each of `counts`, and for the powers of two that matter."""
        last_power = self._find_power_of_two(self._get_max_seconds(_TABLE_TOLERANCE))
        table, is_saturated = {}, False
        for count in sorted({*counts, *(n for n in _POWERS_OF_TWO if n <= last_power)})[::-1]:
            min_makespan = self._work_seconds / count
            if is_saturated and count not in self._makespans:
                table[count] = min_makespan + self._fixed_seconds
            else:
                table[count] = self.simulate_seconds(count)
                is_saturated |= not self._is_exact and (
                    self._makespans[count] <= min_makespan * (1 + _SATURATION_TOLERANCE)
                )
        return dict(sorted(table.items()))

    def _get_max_seconds(self, tolerance: float) -> float:
        return self.simulate_seconds(_POWERS_OF_TWO[-1]) * (1 + tolerance)

    def _compute_min_count(self, max_seconds: float) -> int:
        """Return a count below which the work alone takes longer than `max_seconds`."""
        available_seconds = max_seconds - self._fixed_seconds
        # The rounding keeps a floating-point error from excluding an exact fit.
        return ceil(round(self._work_seconds / available_seconds, 6)) if available_seconds else 1

    def _find_power_of_two(self, max_seconds: float) -> int:
        """Return the lowest power of two whose duration is at most `max_seconds`."""
        min_count = self._compute_min_count(max_seconds)
        return next(
            count
            for count in _POWERS_OF_TWO
            if count >= min_count and self.simulate_seconds(count) <= max_seconds
        )


def compute_makespan(intervals: Iterable[SimulatedInterval]) -> float:
    return max((interval.end for interval in intervals), default=0)
