"""The geometry of a plan's curve of duration against handlers. Coordinates are percentages."""

from collections.abc import Mapping
from math import ceil, floor, log2, log10
from typing import NamedTuple

_MAX_Y_INTERVAL_COUNT = 5
_SECONDS_BY_UNIT = {"h": 3600, "min": 60, "s": 1}
_MAX_X_INTERVAL_COUNT = 7


class CurveLayout(NamedTuple):
    #: The x and y of each handler count, in ascending order.
    points: dict[int, tuple[float, float]]
    #: Each tick is a position and its label.
    x_ticks: list[tuple[float, int]]
    y_ticks: list[tuple[float, str]]


def lay_out_curve(seconds_by_handler_count: Mapping[int, float]) -> CurveLayout:
    """Return the layout, whose x axis is logarithmic and whose y axis starts at zero."""
    max_exponent = max(1, ceil(log2(max(seconds_by_handler_count))))
    y_labels = _build_duration_ticks(max(seconds_by_handler_count.values()) or 1)
    max_seconds = max(y_labels)

    def get_x(count: int) -> float:
        return round(100 * log2(count) / max_exponent, 2)

    def get_y(seconds: float) -> float:
        return round(100 - 100 * seconds / max_seconds, 2)

    exponents = range(0, max_exponent + 1, ceil(max_exponent / _MAX_X_INTERVAL_COUNT))
    return CurveLayout(
        {
            count: (get_x(count), get_y(seconds))
            for count, seconds in sorted(seconds_by_handler_count.items())
        },
        [(get_x(2**exponent), 2**exponent) for exponent in exponents],
        [(get_y(seconds), label) for seconds, label in y_labels.items()],
    )


def _build_duration_ticks(max_seconds: float) -> dict[float, str]:
    """Return the labels of round durations from zero to at least `max_seconds`, by seconds."""
    unit = next((unit for unit, size in _SECONDS_BY_UNIT.items() if max_seconds >= 3 * size), "s")
    unit_seconds = _SECONDS_BY_UNIT[unit]
    min_step = max_seconds / unit_seconds / _MAX_Y_INTERVAL_COUNT
    steps = (factor * 10.0 ** floor(log10(min_step)) for factor in (1, 2, 5, 10, 20))
    step = next(step for step in steps if step >= min_step)
    values = (index * step for index in range(ceil(max_seconds / unit_seconds / step) + 1))
    return {value * unit_seconds: f"{value:g} {unit}" for value in values}
