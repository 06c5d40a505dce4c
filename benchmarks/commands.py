"""Times commands on a small project, a large project, and a large project with a long history."""

import argparse
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from statistics import median

from sqlalchemy import func, select

from benchmarks.history import HistoryBuilder, get_process_name, write_project
from benchmarks.machine import describe_machine
from benchmarks.workspace import BenchmarkWorkspace, Command, open_temporary_workspace
from orchestrator.config.project import Project
from orchestrator.model.status import BatchStatus
from orchestrator.store import tables
from orchestrator.store.schema import open_store
from orchestrator.store.store import Store
from tests.support.project import COMMAND
from tests.support.servers import PostgresqlTestServer

_BASELINE = "import sqlalchemy"
_AFTER_SUCCESS = (
    *("--help", "status", "executions", "events", "logs FIRST", "report", "activity", "plan"),
    *("graph", "lineage dw.dbo.t3", "validate", "configure", "schedules", "alerts", "workers"),
    *("watermark list", "property list", "freshness"),
)
_AFTER_FAILURE = ("status", "why LAST", "skip LAST", "rewind FIRST")

#: The label and the seconds of each run.
Timings = Iterator[tuple[str, float]]


class _CommandTimer:
    def __init__(
        self, workspace: BenchmarkWorkspace, store: Store, size: int, repeats: int
    ) -> None:
        self._workspace, self._store, self._repeats = workspace, store, repeats
        self._placeholders = {"FIRST": get_process_name(0), "LAST": get_process_name(size - 1)}

    def time_command(self, label: str, command: Command) -> Timings:
        for _ in range(self._repeats):
            yield label, self._workspace.run(command)

    def time_commands(self, lines: tuple[str, ...], suffix: str = "") -> Timings:
        for line in lines:
            arguments = [self._placeholders.get(argument, argument) for argument in line.split()]
            yield from self.time_command(line + suffix, [COMMAND, *arguments])

    def time_batch_overhead(self, command: str, count: int) -> Timings:
        for _ in range(count):
            startup_seconds, shutdown_seconds = self._time_one_batch(command)
            yield f"{command}, to the first start", startup_seconds
            yield f"{command}, from the last end", shutdown_seconds

    def _time_one_batch(self, command: str) -> tuple[float, float]:
        columns = tables.execution.c
        with self._store.connect() as connection:
            last_execution_id = connection.scalar(select(func.max(columns.ExecutionId)))
        started_at = time.time()
        ended_at = started_at + self._workspace.run([COMMAND, command])
        query = select(func.min(columns.StartDateTime), func.max(columns.EndDateTime))
        with self._store.connect() as connection:
            first_start, last_end = connection.execute(
                query.where(columns.ExecutionId > last_execution_id)
            ).one()
        return first_start.timestamp() - started_at, ended_at - last_end.timestamp()


def _measure_commands(
    server: PostgresqlTestServer | None, size: int, batch_count: int, options: argparse.Namespace
) -> Timings:
    with open_temporary_workspace(600) as workspace:
        write_project(workspace.directory, size)
        url = server.build_url(server.create_database()) if server else "sqlite:///store.db"
        workspace.environment["ORCHESTRATOR_STORE"] = url
        project = replace(Project.load(workspace.directory), store=url, broker=None)
        with open_store(project) as store:
            history, timer = (
                HistoryBuilder(project, store),
                _CommandTimer(workspace, store, size, options.repeats),
            )
            history.add_done_batches(batch_count)
            print(f"{size:,} processes, {history.count_executions():,} executions", file=sys.stderr)
            yield from timer.time_command(_BASELINE, [sys.executable, "-c", _BASELINE])
            yield from timer.time_commands(tuple(options.command or _AFTER_SUCCESS))
            yield from timer.time_batch_overhead("submit-batch", options.repeats)
            if options.command:
                return
            history.add_batch(0.2, BatchStatus.ERRORED)
            yield from timer.time_commands(_AFTER_FAILURE, ", after a failure")
            yield from timer.time_batch_overhead("restart", 1)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.commands", description=__doc__)
    parser.add_argument("--processes", type=int, default=5000)
    parser.add_argument("--batches", type=int, default=200)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--store", choices=["sqlite", "postgresql"], action="append")
    parser.add_argument(
        "--command",
        choices=_AFTER_SUCCESS,
        action="append",
        help="time only this command and submit-batch",
    )
    options = parser.parse_args()
    print(describe_machine())
    sizes = (20, 1), (options.processes, 1), (options.processes, options.batches)
    with PostgresqlTestServer() as server:
        for store_type in options.store or ["sqlite", "postgresql"]:
            store_server = server if store_type == "postgresql" else None
            timings = [_measure_commands(store_server, *size, options) for size in sizes]
            runs_by_label = defaultdict(list)
            # The sizes alternate, so that a change in the machine's speed affects each equally.
            for runs in zip(*timings, strict=True):
                labels, seconds = zip(*runs, strict=True)
                runs_by_label[labels[0]].append(seconds)
            print(f"\n{'Seconds on ' + store_type:<40}   Small   Large History   Ratio")
            for label, rows in runs_by_label.items():
                small, large, history = map(median, zip(*rows, strict=True))
                cells = (f"{value:8.2f}" for value in (small, large, history, history / large))
                print(f"{label:<40}{''.join(cells)}")


if __name__ == "__main__":
    main()
