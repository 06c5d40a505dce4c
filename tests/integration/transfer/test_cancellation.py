"""A timeout while a stream is blocked in its source or in its destination."""

from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from orchestrator.model.kinds import ProcessKind
from orchestrator.model.status import ExecutionStatus
from tests.support.transfers import build_copy

_WAITING_SESSIONS = """
    SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'
"""
_POLL_COUNT, _POLL_SECONDS = 600, 0.05


@pytest.mark.parametrize(
    ("kind", "side"), [(ProcessKind.SQL, "source"), (ProcessKind.COPY, "sink")]
)
def test_a_timeout_cancels_the_blocked_session_of_a_stream(piped, kind, side):
    lock_sql = "pg_advisory_xact_lock(1)::text"
    piped.run_sql(
        f"CREATE TABLE copied (id text, note text DEFAULT {lock_sql})",
        "INSERT INTO copied VALUES ('old')",
        on="sink",
    )
    copy = build_copy(f"SELECT {lock_sql} AS id", kind=kind, mode="replace")
    with ThreadPoolExecutor(1) as executor, piped.open_connection(side) as blocker:
        blocker.exec_driver_sql(f"SELECT {lock_sql}")
        future = executor.submit(piped.try_transfer, copy)
        for _ in range(_POLL_COUNT):
            if wait([future], _POLL_SECONDS).done:
                break
            if piped.run_sql(_WAITING_SESSIONS, on=side):
                piped.context.request_stop(ExecutionStatus.TIMED_OUT)
                piped.context.enforce_stop()
        assert future.result(timeout=0).startswith("Timed out")
    assert piped.read_rows("id") == [("old",)]
