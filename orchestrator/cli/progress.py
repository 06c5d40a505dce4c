"""Displays a batch's progress: live on a terminal, and as plain lines on any other stream."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta, tzinfo
from typing import TextIO

lazy from rich.console import Console, Group
lazy from rich.live import Live
lazy from rich.progress_bar import ProgressBar
lazy from rich.table import Table
lazy from rich.text import Text

from orchestrator.cli.output import strip_control_codes, write_progress
from orchestrator.model.execution_log import (
    ROWS_WRITTEN_PROPERTY,
    describe_transfer_progress,
    get_count,
)
from orchestrator.model.formatting import (
    format_count,
    format_duration,
    format_local_time,
    get_first_line,
)
from orchestrator.model.status import ExecutionStatus
from orchestrator.operations.reports.forecast import Forecast
from orchestrator.services.batch_follower import BatchProgress
from orchestrator.store.queries.executions import Execution

_MAX_RUNNING_ROW_COUNT = 12
#: On a plain stream, a smaller change of the expected end is not printed.
_MIN_FORECAST_CHANGE = timedelta(seconds=10)
#: On a plain stream, the time between two lines about the rows of a running transfer.
_TRANSFER_LINE_INTERVAL = timedelta(seconds=30)
_STYLE_BY_STATUS = {"Done": "green", "Skipped": "dim", "Stopped": "yellow"}


@contextmanager
def open_progress_display(
    stream: TextIO, timezone: tzinfo
) -> Iterator[Callable[[BatchProgress], None]]:
    """Yield a function that writes each `BatchProgress` to `stream`."""
    if stream.isatty() and os.environ.get("TERM") != "dumb":
        with _open_live_display(stream, timezone) as show_progress:
            yield show_progress
        return

    printed_end = None
    overdue_names: set[str] = set()
    #: By execution id, the number of `_TRANSFER_LINE_INTERVAL`s that have been reported.
    interval_counts: dict[int, int] = {}

    def show_lines(progress: BatchProgress) -> None:
        nonlocal printed_end
        lines = [
            _format_execution(execution, timezone)
            for execution in sorted((*progress.ended, *progress.started), key=_get_event_time)
        ]
        now = datetime.now(UTC)
        for execution in progress.running:
            interval_count = (now - _get_event_time(execution)) // _TRANSFER_LINE_INTERVAL
            rows_text = _format_transfer_suffix(execution)
            if rows_text and interval_count > interval_counts.get(execution.id, 0):
                interval_counts[execution.id] = interval_count
                lines.append(_format_status(execution, now, timezone) + rows_text)
        forecast = progress.forecast
        if forecast and forecast.overdue_seconds:
            if not overdue_names.issuperset(forecast.overdue_seconds):
                overdue_names.update(forecast.overdue_seconds)
                lines.append(forecast.describe_overdue_work() or "")
        elif (
            (expected_end := forecast and forecast.end)
            and expected_end > now
            and abs(expected_end - (printed_end or now)) >= _MIN_FORECAST_CHANGE
        ):
            printed_end = expected_end
            lines.append(f"Expected to end at {format_local_time(expected_end, timezone)}")
        if lines:
            write_progress("\n".join(lines), stream)

    yield show_lines


@contextmanager
def _open_live_display(
    stream: TextIO, timezone: tzinfo
) -> Iterator[Callable[[BatchProgress], None]]:
    started_at = time.monotonic()
    console = Console(file=stream, highlight=False)

    def show_progress(progress: BatchProgress) -> None:
        lines = Text()
        for execution in progress.ended:
            lines.append(strip_control_codes(_format_execution(execution, timezone)) + "\n")
        for status in ExecutionStatus:
            lines.highlight_regex(
                rf"(?m)(?<=^.{{10}}){status}", _STYLE_BY_STATUS.get(status, "bold red")
            )
        if lines:
            console.print(lines, end="")
        forecast = progress.forecast
        headline = Table.grid(padding=(0, 2))
        failures = f", {progress.failed_count:,} failed" if progress.failed_count else ""
        headline.add_row(
            ProgressBar(progress.process_count, progress.done_count, width=30),
            f"{progress.done_count:,} of {progress.process_count:,} done{failures}, "
            f"{len(progress.running):,} running, "
            + format_duration(time.monotonic() - started_at)
            + _format_remaining_time(forecast and forecast.end),
        )
        running_rows = [
            Text(
                f"  {_format_elapsed_time(execution):>12}  {strip_control_codes(execution.label)}"
                + _format_transfer_suffix(execution)
                + _format_process_forecast(forecast, execution.process),
                no_wrap=True,
                overflow="ellipsis",
            )
            for execution in progress.running[:_MAX_RUNNING_ROW_COUNT]
        ]
        live.update(Group(headline, *running_rows), refresh=True)

    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as live:
        yield show_progress


def _get_event_time(execution: Execution) -> datetime:
    return execution.end or execution.start or datetime.now(UTC)


def _format_remaining_time(end: datetime | None) -> str:
    seconds = (end - datetime.now(UTC)).total_seconds() if end else 0
    return f", about {format_duration(seconds)} left" if seconds >= 1 else ""


def _format_process_forecast(forecast: Forecast | None, process_name: str) -> str:
    if seconds := forecast and forecast.overdue_seconds.get(process_name):
        return f", overdue by {format_duration(seconds)}"
    return _format_remaining_time(forecast and forecast.get_process_end(process_name))


def _format_elapsed_time(execution: Execution) -> str:
    return format_duration(max(0, (datetime.now(UTC) - _get_event_time(execution)).total_seconds()))


def _format_transfer_suffix(execution: Execution) -> str:
    text = describe_transfer_progress(execution.properties)
    return f": {text}" if text else ""


def _format_status(execution: Execution, event_time: datetime, timezone: tzinfo) -> str:
    return f"{event_time.astimezone(timezone):%H:%M:%S}  {execution.status:<8}  {execution.label}"


def _format_execution(execution: Execution, timezone: tzinfo) -> str:
    line = _format_status(execution, _get_event_time(execution), timezone)
    if execution.end and execution.status != ExecutionStatus.SKIPPED:
        details = format_duration(execution.seconds)
        row_count = get_count(execution.properties, ROWS_WRITTEN_PROPERTY)
        # The rows of a failed execution have been rolled back.
        if row_count is not None and execution.status == ExecutionStatus.DONE:
            details += f", {format_count(row_count, 'row')}"
        line += f" ({details})"
    return f"{line}: {get_first_line(execution.error)}" if execution.error else line
