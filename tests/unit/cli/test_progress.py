"""The row counts of transfers in the progress display."""

import io
from datetime import UTC, datetime, timedelta

import pytest

from orchestrator.cli.progress import open_progress_display
from orchestrator.services.batch_follower import BatchProgress
from orchestrator.store.queries.executions import Execution


class TerminalStream(io.StringIO):
    def isatty(self):
        return True


def build_execution(status, elapsed_seconds, written_count=1200):
    now = datetime.now(UTC)
    properties = {
        "TransferRowsRead": "5000",
        "TransferRowsWritten": str(written_count),
        "TransferRowsPerSecond": "2500",
    }
    start, end = now - timedelta(seconds=elapsed_seconds), None if status == "Running" else now
    return Execution(1, "copy", None, status, start, end, None, None, None, properties)


def render_progress(stream, *executions):
    with open_progress_display(stream, UTC) as show_progress:
        for execution in executions:
            running, ended = ([], [execution]) if execution.end else ([execution], [])
            show_progress(BatchProgress(1, 0, 0, running, [], ended, None))
    return stream.getvalue()


@pytest.mark.parametrize(
    ("written_count", "expected"),
    [(1200, "copy: 1,200 rows written, 2,500 rows/s"), (0, "copy: 5,000 rows read, 2,500 rows/s")],
)
def test_a_terminal_shows_the_rows_and_the_rate(monkeypatch, written_count, expected):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")

    assert expected in render_progress(
        TerminalStream(), build_execution("Running", 1, written_count)
    )


def test_a_plain_stream_gets_one_line_for_each_interval():
    executions = [build_execution("Running", seconds, seconds) for seconds in (5, 31, 40, 61)]

    lines = render_progress(io.StringIO(), *executions).splitlines()

    assert [line[10:] for line in lines] == [
        "Running   copy: 31 rows written, 2,500 rows/s",
        "Running   copy: 61 rows written, 2,500 rows/s",
    ]


@pytest.mark.parametrize(
    ("status", "written_count", "expected"),
    [
        ("Done", 1200, " s, 1,200 rows)"),
        ("Done", 1, " s, 1 row)"),
        ("Done", 0, " s, 0 rows)"),
        ("Done", "many", " s)"),
        ("Errored", 1200, " s)"),
    ],
)
def test_only_a_successful_execution_shows_its_row_count(status, written_count, expected):
    output = render_progress(io.StringIO(), build_execution(status, 2, written_count))

    assert output.rstrip().endswith(expected)
