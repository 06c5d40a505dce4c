"""Measures throughput and coordinator CPU time with many handlers on one coordinator."""

import argparse
import math
import sys

from benchmarks.errors import EngineError
from benchmarks.graph import WorkloadGraph, WorkloadNode
from benchmarks.sampling import find_command_process, get_cpu_seconds, measure_peak_usage
from benchmarks.services import start_services
from benchmarks.task import TRACE_FILE
from benchmarks.trace import TaskTrace
from benchmarks.workspace import BenchmarkWorkspace, open_temporary_workspace
from tests.support.project import COMMAND

_CONNECTION_COUNT_QUERY = (
    "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'orchestrator store'"
)
_BATCH_DURATION_QUERY = "SELECT EndDateTime - StartDateTime FROM sprockit.Batch"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--processes", type=int, default=2000)
    parser.add_argument("--seconds", type=float, default=1)
    parser.add_argument("--handlers", type=int, default=64)
    parser.add_argument("--workers", type=int, default=4)
    options = parser.parse_args()
    if options.handlers % options.workers:
        parser.error("--handlers must be a multiple of --workers")
    try:
        with open_temporary_workspace(600) as workspace:
            _measure_batch(workspace, options)
    except EngineError as error:
        sys.exit(str(error))


def _measure_batch(workspace: BenchmarkWorkspace, options: argparse.Namespace) -> None:
    process_count, handler_count = options.processes, options.handlers
    graph = WorkloadGraph(
        WorkloadNode(f"p{n}", seconds=options.seconds) for n in range(process_count)
    )
    server = start_services(workspace, graph, options.workers, handler_count)
    coordinator = find_command_process("coordinator")

    def count_connections() -> int:
        with server.connect() as connection:
            return connection.execute(_CONNECTION_COUNT_QUERY).fetchone()[0]

    initial_cpu_seconds = get_cpu_seconds(coordinator)
    command_seconds, peak_connection_count = measure_peak_usage(
        lambda: workspace.run([COMMAND, "submit-batch"]), count_connections, interval_seconds=1
    )
    cpu_seconds_per_process = (get_cpu_seconds(coordinator) - initial_cpu_seconds) / process_count
    trace = TaskTrace(workspace.directory / TRACE_FILE)
    trace.validate(graph, handler_count)
    span_seconds, ideal_seconds = (
        trace.span_seconds,
        math.ceil(process_count / handler_count) * options.seconds,
    )
    with server.connect(workspace.environment["ORCHESTRATOR_STORE"].rpartition("/")[2]) as store:
        (batch_duration,) = store.execute(_BATCH_DURATION_QUERY).fetchone()
    print(f"First start to last end: {span_seconds:.2f} s")
    print(
        f"The batch: {batch_duration.total_seconds():.2f} s; "
        f"the whole command: {command_seconds:.2f} s"
    )
    if ideal_seconds:
        print(f"Ideal: {ideal_seconds:g} s, so {span_seconds / ideal_seconds - 1:.1%} over")
    print(f"Store connections at most: {peak_connection_count}, for {handler_count} handlers")
    print(f"Processes a second: {process_count / span_seconds:.0f}")
    print(
        f"Coordinator's CPU for each: {cpu_seconds_per_process * 1000:.2f} ms, "
        f"or {1 / cpu_seconds_per_process:,.0f} a second on a core"
    )


if __name__ == "__main__":
    main()
