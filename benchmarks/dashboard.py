"""Times every page and API call over HTTP, and counts their queries, on a small and a large store.

Exit codes: 0 if every response is within the time limit and has the same query count at both sizes;
otherwise 1.
"""

import argparse
import gc
import html
import json
import os
import re
import secrets
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from http import HTTPStatus
from pathlib import Path
from statistics import median
from typing import NamedTuple
from urllib.parse import urlencode

from sqlalchemy import Engine, event

from benchmarks.engines.loopback import is_http_ready
from benchmarks.history import HistoryBuilder, get_process_name, write_project
from benchmarks.machine import describe_machine
from orchestrator.cli.main import GC_THRESHOLD
from orchestrator.config.access import TOKEN_VARIABLE
from orchestrator.config.project import Project
from orchestrator.model.status import BatchStatus
from orchestrator.store import batches, lease, services
from orchestrator.store.schema import open_store
from orchestrator.store.store import Store
from orchestrator.web import background_cache
from orchestrator.web.auth import DashboardAuthenticator
from orchestrator.web.server import DashboardServer
from tests.support.dashboard import FORM_HEADERS
from tests.support.http_client import send_request
from tests.support.servers import PostgresqlTestServer, find_free_port
from tests.support.waiting import wait_until

_LIMIT_MS = 300
_PROJECT_PATHS = (
    "/ /processes /resources /resource?name=dw.dbo.t3 /graph /workers /activity /schedules /alerts "
    "/properties /docs /submit /healthz /metrics /openapi.json /api/batches /api/processes "
    "/api/lineage?name=dw.dbo.t3 /api/workers /api/pools /api/activity /api/schedules /api/alerts "
    "/api/properties /freshness /grid /grid?search=table_0&page=2 /graph?search=load&size=200"
)
_BATCH_PATHS = (
    "/ /workers /batches/ID /batches/ID/timeline /batches/ID/graph /batches/ID/events "
    "/batches/ID/activity /batches/ID/restart /batches/ID/stop /batches/ID/rewind?process=LAST "
    "/batches/ID/skip?process=LAST /process?name=FIRST /process?name=LAST /api/batches/ID "
    "/api/batches/ID/executions /api/batches/ID/events /api/batches/ID/why?process=LAST "
    "/api/batches/ID/logs?process=FIRST /batches/ID/report /batches/ID/timeline?search=table_0 "
    "/batches/ID/graph?search=LAST /freshness /grid"
)
_PLAN_PATHS = "/plan /plan?handlers=4&select=%2BLAST /plan?skip_unchanged=true"
_TOKEN = secrets.token_hex()


class RequestTiming(NamedTuple):
    median_ms: float
    slowest_ms: float
    #: The CPU time of this process, which is both server and client. Machine load barely affects
    #: it.
    cpu_ms: float
    query_count: int


class DashboardTimer:
    def __init__(self, port: int, size: int, repeats: int) -> None:
        self._port, self._size, self._repeats = port, size, repeats
        self._query_count = 0
        self.timings: dict[str, RequestTiming] = {}

    def count_query(self, *_: object) -> None:
        self._query_count += threading.current_thread().name != background_cache.THREAD_NAME

    def time_get_requests(self, state: str, paths: str, batch_id: int) -> None:
        for path in paths.split():
            self._time_request(
                f"{state} GET {path}", self._fill_placeholders(path, batch_id), self._repeats
            )

    def time_post_request(self, state: str, path: str, batch_id: int, **body: str) -> None:
        """Time one POST. It is not repeated, because it changes the store."""
        text = self._fill_placeholders(json.dumps(body), batch_id)
        self._time_request(
            f"{state} POST {path}", self._fill_placeholders(path, batch_id), 1, "POST", text
        )

    def time_plan_requests(self) -> None:
        """Time the request that starts each simulation, and those that show its result."""
        for path in _PLAN_PATHS.split():
            self._time_request(f"First GET {path}", self._fill_placeholders(path, 0), 1)
            self.time_get_requests("Later", path, 0)

    def time_confirmation(self, state: str, path: str, batch_id: int, **fields: str) -> None:
        """Open the confirmation page at `path`, and time one POST of its form."""
        body = self._fill_placeholders(urlencode(fields), batch_id)
        url = f"{self._fill_placeholders(path, batch_id)}?{body}"
        page = send_request(self._port, url, Authorization=f"Bearer {_TOKEN}")
        action = html.unescape(re.findall(r'method="post" action="([^"]+)"', page.text)[-1])
        self.time_form_request(f"{state} POST {path}", action, body)

    def time_form_request(
        self, label: str, url: str, body: str, expected_status: int = HTTPStatus.SEE_OTHER
    ) -> None:
        self._time_request(label, url, 1, "POST", body, expected_status, **FORM_HEADERS)

    def _fill_placeholders(self, text: str, batch_id: int) -> str:
        names = {
            "ID": str(batch_id),
            "FIRST": get_process_name(0),
            "LAST": get_process_name(self._size - 1),
        }
        for placeholder, value in names.items():
            text = text.replace(placeholder, value)
        return text

    def _time_request(
        self, label, path, repeats, method="GET", body=None, expected_status=None, **headers
    ) -> None:
        wall_ms, cpu_ms = [], []
        headers = {
            "Content-Type": "application/json",
            "Authorization": f"Bearer {_TOKEN}",
        } | headers
        for _ in range(repeats):
            self._query_count = 0
            started_at, initial_cpu_seconds = time.perf_counter(), time.process_time()
            reply = send_request(self._port, path, method=method, body=body, **headers)
            wall_ms.append(1000 * (time.perf_counter() - started_at))
            cpu_ms.append(1000 * (time.process_time() - initial_cpu_seconds))
            _join_background_threads()
            if reply.status not in ((expected_status,) if expected_status else range(200, 300)):
                raise SystemExit(f"{label} returned {reply.status}: {reply.text[:500]}")
        self.timings[label] = RequestTiming(
            median(wall_ms), max(wall_ms), median(cpu_ms), self._query_count
        )


def _join_background_threads() -> None:
    for thread in threading.enumerate():
        if thread.name == background_cache.THREAD_NAME:
            thread.join()


def _count_threads() -> int:
    """Return the thread count, excluding AnyIO's request thread pool.

    The idle threads of that pool do not exit.
    """
    return sum(not thread.name.startswith("AnyIO") for thread in threading.enumerate())


@contextmanager
def _serve_dashboard(project: Project, store: Store) -> Iterator[int]:
    os.environ[TOKEN_VARIABLE] = _TOKEN
    server = DashboardServer(project, store, DashboardAuthenticator("127.0.0.1", project.root))
    port = find_free_port()
    initial_thread_count = _count_threads()
    thread = threading.Thread(target=server.run, args=("127.0.0.1", port))
    thread.start()
    try:
        wait_until(lambda: is_http_ready(port, "/healthz"), "the server to start")
        wait_until(lambda: _count_threads() <= initial_thread_count + 1, "the server to warm up")
        yield port
    finally:
        server.shut_down()
        thread.join()


def measure_requests(
    url: str | None, size: int, batch_count: int, repeats: int
) -> dict[str, RequestTiming]:
    with ExitStack() as cleanup:
        directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="dashboard-")))
        write_project(directory, size)
        project = replace(
            Project.load(directory), lease_seconds=3600, broker=None, settings_files=None
        )
        project = replace(project, store=url or f"sqlite:///{directory}/store.db")
        store = cleanup.enter_context(open_store(project))
        history = HistoryBuilder(project, store)
        done_id = history.add_done_batches(batch_count)
        print(f"{size:,} processes, {history.count_executions():,} executions", file=sys.stderr)
        with store.transaction() as connection:
            # An inactive service that holds the lease keeps a running batch unchanged.
            services.record_heartbeat(connection, "benchmark", services.ServiceType.COORDINATOR)
            lease.acquire_lease(connection, "benchmark", project.lease_seconds)
            if url:
                # Autovacuum would have analyzed a store with this much history.
                connection.exec_driver_sql("ANALYZE")
        client = DashboardTimer(
            cleanup.enter_context(_serve_dashboard(project, store)), size, repeats
        )
        event.listen(Engine, "before_cursor_execute", count := client.count_query)
        cleanup.callback(event.remove, Engine, "before_cursor_execute", count)

        def stop_batch(batch_id: int) -> None:
            with store.write_transaction() as (connection, now):
                batches.end_batch(connection, batch_id, BatchStatus.STOPPED, now)

        client.time_get_requests("Any", _PROJECT_PATHS, done_id)
        client.time_plan_requests()
        client.time_form_request("Any POST /login", "/login", f"token={_TOKEN}")
        client.time_form_request("Any POST /logout", "/logout", "")
        client.time_form_request("Preview POST /submit", "/submit", "dry_run=true", HTTPStatus.OK)
        client.time_get_requests("Done", _BATCH_PATHS, done_id)
        client.time_get_requests(
            "Errored", _BATCH_PATHS, failed_id := history.add_batch(0.2, BatchStatus.ERRORED)
        )
        client.time_post_request("Errored", "/api/batches/ID/rewind", failed_id, process="FIRST")
        client.time_post_request("Errored", "/api/batches/ID/skip", failed_id, process="LAST")
        client.time_post_request("Errored", "/api/batches/ID/restart", failed_id)
        stop_batch(failed_id)
        client.time_post_request("Any", "/api/batches", failed_id)
        stop_batch(failed_id + 1)
        client.time_get_requests(
            "Running", _BATCH_PATHS, running_id := history.add_batch(0.2, BatchStatus.RUNNING)
        )
        client.time_post_request("Running", "/api/batches/ID/stop", running_id)
        stop_batch(running_id)
        failed_id = history.add_batch(0.2, BatchStatus.ERRORED)
        client.time_confirmation("Errored", "/batches/ID/rewind", failed_id, process="FIRST")
        client.time_confirmation("Errored", "/batches/ID/skip", failed_id, process="LAST")
        client.time_confirmation("Errored", "/batches/ID/restart", failed_id)
        client.time_get_requests("Restarted", "/batches/ID/timeline /batches/ID/report", failed_id)
        client.time_confirmation("Running", "/batches/ID/stop", failed_id)
        stop_batch(failed_id)
        client.time_confirmation("Any", "/submit", failed_id, abandon="true")
        stop_batch(failed_id + 1)
        return client.timings


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.dashboard", description=__doc__)
    parser.add_argument("--processes", type=int, default=5000)
    parser.add_argument("--batches", type=int, default=200)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--store", choices=["sqlite", "postgresql"], action="append")
    options, violation_count = parser.parse_args(), 0
    gc.set_threshold(GC_THRESHOLD)
    print(describe_machine())
    for store_type in options.store or ["sqlite", "postgresql"]:
        with ExitStack() as cleanup:
            server = (
                cleanup.enter_context(PostgresqlTestServer())
                if store_type == "postgresql"
                else None
            )
            small_timings, large_timings = (
                measure_requests(server and server.build_url(server.create_database()), *size)
                for size in ((100, 3, 1), (options.processes, options.batches, options.repeats))
            )
        print(f"\n{store_type}, load {os.getloadavg()[0]:.2f}")
        print(f"{'Batch and request':<56} median ms  slowest    CPU  queries (when small)")
        for label, (median_ms, slowest_ms, cpu_ms, query_count) in large_timings.items():
            is_violation = median_ms >= _LIMIT_MS or query_count != small_timings[label].query_count
            violation_count += is_violation
            figures = (
                f"{median_ms:9.0f} {slowest_ms:8.0f} {cpu_ms:6.0f} "
                f"{query_count:8} ({small_timings[label].query_count})"
            )
            print(f"{label:<56} {figures}{'  <-' * is_violation}", flush=True)
    return int(bool(violation_count))


if __name__ == "__main__":
    sys.exit(main())
