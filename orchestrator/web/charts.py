"""The geometry of small charts. Coordinates are percentages, so a chart fits any width."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from orchestrator.model.status import DisplayStatus, ProcessStatus

#: A chart has at least this many slots, so that a few columns stay narrow.
_MIN_SLOT_COUNT = 20
_MIN_COLUMN_HEIGHT = 1.5
_COLUMN_WIDTH_RATIO = 0.78
#: Each status fills at least this fraction of a progress bar, so that a single failure is visible.
_MIN_SEGMENT_FRACTION = 1 / 200
_SEGMENT_ORDER = (
    ProcessStatus.DONE,
    DisplayStatus.SKIPPED,
    ProcessStatus.ERRORED,
    ProcessStatus.STOPPED,
    ProcessStatus.BLOCKED,
    ProcessStatus.RUNNING,
    ProcessStatus.RESERVED,
    ProcessStatus.READY,
    DisplayStatus.TO_BE_SKIPPED,
    ProcessStatus.NOT_READY,
)


class Rectangle(NamedTuple):
    x: float
    width: float
    y: float = 0
    height: float = 100


def lay_out_columns(values: Iterable[float]) -> list[Rectangle]:
    """Return a column rectangle for each of `values`.

    A column extends up from zero for a positive value, and down for a negative one.
    """
    values = list(values)
    top, bottom = max([0, *values]), min([0, *values])
    scale, slot_width = 100 / (top - bottom or 1), 100 / max(len(values), _MIN_SLOT_COUNT)
    columns = []
    for index, value in enumerate(values):
        height = max(abs(value) * scale, _MIN_COLUMN_HEIGHT)
        y = min(100 - height, (top - max(value, 0)) * scale if top != bottom else 100)
        coordinates = index * slot_width, slot_width * _COLUMN_WIDTH_RATIO, y, height
        columns.append(Rectangle(*(round(coordinate, 2) for coordinate in coordinates)))
    return columns


def lay_out_progress_bar(status_counts: Mapping[str, int]) -> dict[str, Rectangle]:
    """Return adjacent segments by status, with widths in proportion to `status_counts`."""
    min_weight = sum(status_counts.values()) * _MIN_SEGMENT_FRACTION
    weights = {
        status: max(status_counts[status], min_weight)
        for status in _SEGMENT_ORDER
        if status_counts.get(status)
    }
    segments: dict[str, Rectangle] = {}
    x = 0.0
    for status, weight in weights.items():
        width = 100 * weight / sum(weights.values())
        segments[status] = Rectangle(round(x, 2), round(width, 2))
        x += width
    return segments
