"""Builds the SQL for the application locks that prevent concurrent executions of a process.

No inexpensive view reports which session holds an application lock. The holder therefore also locks
resource names that contain its session id, and other sessions test these names to identify the
holder. CONTEXT_INFO only labels the session for administrators and activity samples, since a
procedure can overwrite the value.
"""

CONTEXT_INFO_PREFIX = b"sprockit"

_SET_UP_SESSION = """
SET NOCOUNT ON;
DECLARE @result INT, @resource NVARCHAR(255);
EXEC @result = sp_getapplock N'sprockit {lock_id}', 'Exclusive', 'Session', 0;
IF @result >= 0
BEGIN
    SET @resource = {process_marker};
    EXEC sp_getapplock @resource, 'Exclusive', 'Session', 1000;
    SET @resource = {execution_marker};
    EXEC sp_getapplock @resource, 'Exclusive', 'Session', 1000;
    SET CONTEXT_INFO 0x{context_info};
    EXEC sp_set_session_context N'sprockit.execution', {execution_id};
END
SELECT @result AS lock_result;
"""


def build_setup_sql(lock_id: int, execution_id: int) -> str:
    """Return the batch that acquires the lock `lock_id` and labels the session.

    The batch selects the return code of sp_getapplock.
    """
    return _SET_UP_SESSION.format(
        lock_id=lock_id,
        execution_id=execution_id,
        process_marker=_build_marker_sql("@@SPID", lock_id, None),
        execution_marker=_build_marker_sql("@@SPID", lock_id, execution_id),
        context_info=build_context_info(lock_id, execution_id).hex(),
    )


def build_holder_condition(session_id_sql: str, lock_id: int, execution_id: int | None) -> str:
    """Return a SQL condition that tests whether a session holds the lock `lock_id`.

    `session_id_sql` is the SQL expression for the session's id. Unless `execution_id` is
    None, the session must hold the lock for that execution.
    """
    marker = _build_marker_sql(session_id_sql, lock_id, execution_id)
    return f"APPLOCK_TEST('public', {marker}, 'Shared', 'Session') = 0"


def build_context_info(lock_id: int, execution_id: int) -> bytes:
    return CONTEXT_INFO_PREFIX + lock_id.to_bytes(8) + execution_id.to_bytes(4)


def _build_marker_sql(session_id_sql: str, lock_id: int, execution_id: int | None) -> str:
    execution = f" execution {execution_id}" if execution_id else ""
    return f"CONCAT(N'sprockit {lock_id}{execution} session ', {session_id_sql})"
