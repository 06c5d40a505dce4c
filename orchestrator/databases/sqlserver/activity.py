"""Samples the wait and the blocking chain of an execution's SQL Server session."""

from orchestrator.databases.activity import SAMPLE_TIMEOUT_SECONDS, SessionActivity
from orchestrator.databases.session import Session
from orchestrator.databases.sqlserver.locks import (
    CONTEXT_INFO_PREFIX,
    build_context_info,
    build_holder_condition,
)
from orchestrator.databases.sqlserver.permissions import get_session_permissions
from orchestrator.databases.sqlserver.syntax import SYNTAX
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.samples import BlockingSession

_MAX_STATEMENT_LENGTH = 8000
_NOT_PERMITTED = (297, 300)
SET_SAMPLE_LOCK_TIMEOUT = f"SET LOCK_TIMEOUT {SAMPLE_TIMEOUT_SECONDS * 1000};"
# A parallel request is blocked in one of its tasks, and shows only its wait for that task. Offsets
# are in bytes. The sampling session is listed too, so that a missing permission is an error.
_SESSIONS = """
    SELECT s.session_id, s.context_info, s.login_name, s.program_name,
        COALESCE(r.status, s.status),
        LEFT(SUBSTRING(t.text, COALESCE(r.statement_start_offset, 0) / 2 + 1,
            CASE WHEN r.statement_end_offset > 0
                THEN (r.statement_end_offset - r.statement_start_offset) / 2 + 1
                ELSE {max_length} END), {max_length}),
        COALESCE(w.blocking_session_id, NULLIF(r.blocking_session_id, s.session_id)),
        COALESCE(w.wait_type, r.wait_type),
        COALESCE(NULLIF(r.wait_resource, ''), w.resource_description),
        COALESCE(w.wait_duration_ms, r.wait_time),
        CASE WHEN {is_sampled} THEN 1 ELSE 0 END
    FROM sys.dm_exec_sessions s
    LEFT JOIN sys.dm_exec_requests r ON r.session_id = s.session_id
    LEFT JOIN sys.dm_exec_connections c
        ON c.session_id = s.session_id AND c.parent_connection_id IS NULL
    OUTER APPLY (
        SELECT TOP 1 k.blocking_session_id, k.wait_type, k.resource_description, k.wait_duration_ms
        FROM sys.dm_os_waiting_tasks k
        WHERE k.session_id = s.session_id AND k.blocking_session_id <> s.session_id
        ORDER BY k.wait_duration_ms DESC
    ) w
    OUTER APPLY sys.dm_exec_sql_text(COALESCE(r.sql_handle, c.most_recent_sql_handle)) t
    WHERE {is_sampled} OR s.session_id = @@SPID
        OR s.session_id IN (SELECT blocking_session_id FROM sys.dm_os_waiting_tasks)
        OR s.session_id IN (SELECT blocking_session_id FROM sys.dm_exec_requests)
"""


def read_activity(session: Session, lock_id: int, execution_id: int) -> list[SessionActivity]:
    is_sampled_sql = build_holder_condition("s.session_id", lock_id, execution_id)
    query = _SESSIONS.format(max_length=_MAX_STATEMENT_LENGTH, is_sampled=is_sampled_sql)
    tag_length = len(build_context_info(lock_id, execution_id))
    try:
        rows = session.run_query(SET_SAMPLE_LOCK_TIMEOUT + query)
    except ProcessFailed as error:
        if error.failures[0].number in _NOT_PERMITTED:
            permission = get_session_permissions(session.run_query).view.name
            raise ProcessFailed(f"{error} Grant {permission} to the login.") from None
        raise
    activities = []
    for *row, is_sampled in rows:
        (
            session_id,
            context,
            login,
            application_name,
            status,
            statement,
            blocker_id,
            wait_type,
            resource,
            wait_ms,
        ) = row
        tag = bytes(context or b"")[:tag_length]
        tagged_execution_id = (
            int.from_bytes(tag[-4:]) if tag.startswith(CONTEXT_INFO_PREFIX) else None
        )
        activities.append(
            SessionActivity(
                BlockingSession(
                    session_id,
                    execution_id if is_sampled else tagged_execution_id,
                    login,
                    application_name,
                    status,
                    statement,
                ),
                is_sampled=bool(is_sampled),
                blocked_by=[blocker_id] if blocker_id else [],
                wait_type=wait_type,
                wait_resource=resource,
                wait_seconds=wait_ms / 1000 if wait_type else None,
                is_truncated=len(statement or "") >= _MAX_STATEMENT_LENGTH // 2,
            )
        )
    return [activity.redact_other_session_literals(SYNTAX) for activity in activities]
