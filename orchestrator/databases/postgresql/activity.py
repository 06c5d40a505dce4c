"""Samples the wait and the blocking chain of an execution's PostgreSQL session."""

import re

from orchestrator.databases.activity import SAMPLE_TIMEOUT_SECONDS, SessionActivity
from orchestrator.databases.postgresql.session import APPLICATION_NAME_PREFIX
from orchestrator.databases.postgresql.syntax import SYNTAX
from orchestrator.databases.session import Session
from orchestrator.model.samples import BlockingSession

_EXECUTION_APPLICATION_NAME = re.compile(rf"{APPLICATION_NAME_PREFIX}(\d{{1,9}})")
_HIDDEN_STATEMENT = "<insufficient privilege>"
_PERMISSION_HINT = (
    "Grant pg_read_all_stats to the login, to see what other logins' sessions are doing."
)
# pg_blocking_pids briefly locks the lock table, so it is called only for sessions in the chain.
_BLOCKING_CHAIN_SQL = """
    WITH RECURSIVE locks AS MATERIALIZED (SELECT * FROM pg_locks),
    here AS (SELECT oid FROM pg_database WHERE datname = current_database()),
    chain (pid, is_sampled, blockers) AS (
        SELECT pid, true, pg_blocking_pids(pid) FROM locks
        WHERE locktype = 'advisory' AND granted AND objsubid = 1 AND database = (TABLE here)
            AND (classid::bigint << 32) + objid::bigint = $1
        UNION
        SELECT blocker, false, pg_blocking_pids(blocker) FROM chain, unnest(blockers) blocker
    )
    SELECT a.pid, a.usename, a.application_name, a.state, a.query, c.is_sampled, c.blockers,
        a.wait_event_type || ':' || a.wait_event,
        l.mode || ' on ' || CASE WHEN l.database = (TABLE here) AND l.relation IS NOT NULL
            THEN l.relation::regclass::text ELSE l.locktype END,
        extract(epoch FROM clock_timestamp() - l.waitstart)::float,
        octet_length(a.query) + 4 >= pg_size_bytes(current_setting('track_activity_query_size'))
    FROM chain c JOIN pg_stat_activity a USING (pid)
    LEFT JOIN locks l ON l.pid = a.pid AND NOT l.granted
    ORDER BY c.is_sampled
"""


def read_activity(session: Session, lock_id: int, execution_id: int) -> list[SessionActivity]:
    session.run_query(f"SET statement_timeout = '{SAMPLE_TIMEOUT_SECONDS}s'; SET jit = off")
    activities = []
    for pid, login, application_name, state, statement, *wait_fields in session.run_query(
        _BLOCKING_CHAIN_SQL, lock_id ^ execution_id
    ):
        name_match = _EXECUTION_APPLICATION_NAME.fullmatch(application_name or "")
        is_hidden = statement == _HIDDEN_STATEMENT
        owner_execution_id = int(name_match[1]) if name_match else None
        details = BlockingSession(
            pid,
            owner_execution_id,
            login,
            application_name,
            state,
            None if is_hidden else statement,
        )
        activities.append(
            SessionActivity(details, *wait_fields)._replace(
                hint=_PERMISSION_HINT if is_hidden else None
            )
        )
    return [activity.redact_other_session_literals(SYNTAX) for activity in activities]
