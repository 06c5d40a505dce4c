"""A store on SQL Server, through Microsoft's driver and a scripted server."""

import pyodbc
import pytest
from sqlalchemy import select, update
from sqlalchemy.exc import DBAPIError

from orchestrator.config.project import Project
from orchestrator.databases.base import FROZEN_SESSION_ENDED_MESSAGE, MAX_DEADLOCK_ATTEMPTS
from orchestrator.databases.errors import ErrorCategory
from orchestrator.model.errors import PreconditionError, StoreUnavailableError
from orchestrator.operations.admin import doctor_checks
from orchestrator.store import compiled_statements, lease, tables
from orchestrator.store.deadlocks import retry_on_deadlock
from tests.support.scripted_store import (
    add_store_rules,
    build_response_sequence_step,
    create_store,
    set_permissions,
    set_row_versioning,
)
from tests.support.tds.server import ScriptedSession
from tests.support.tds.tokens import (
    encode_done_token,
    encode_error,
    encode_message,
    encode_print_response,
    encode_result,
    encode_rows,
)
from tests.support.waiting import wait_until

READ = select(tables.batch.c.BatchId).where(tables.batch.c.RunNumber == 1)
WRITE = update(tables.batch).values(RunNumber=2)
READ_PATTERN, WRITE_PATTERN = "^SELECT sprockit.Batch", "^UPDATE sprockit.Batch"
ONE_ROW = encode_result(["BatchId"], [7])
ONE_ROW_UPDATED = encode_done_token(row_count=1)
DEADLOCK = encode_error("Chosen as the deadlock victim.", 1205, 13)
LOCK_TIMEOUT = encode_error("Lock request time out period exceeded.", 1222)
READ_COMMITTED = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCK_TIMEOUT {}"
SNAPSHOT = "SET TRANSACTION ISOLATION LEVEL SNAPSHOT; SET LOCK_TIMEOUT -1"
TRIGGER_COLUMNS = ["name", "table", "action"]


@pytest.fixture
def store(tds_server, tmp_path):
    add_store_rules(tds_server)
    with create_store(tds_server, tmp_path) as store:
        yield store


def read_batch_ids(store):
    with store.connect() as connection:
        return connection.scalars(READ).all()


def update_batches(store):
    with store.connect() as connection:
        return connection.execute(WRITE).rowcount


def list_session_settings(server, pattern):
    """Return the session settings of each request to `server` that matches `pattern`.

    Each item is the SQL that set the isolation level and the lock timeout.
    """
    matching_requests, settings = server.find_requests(pattern), []
    for request in server.requests:
        # A SET inside a remote procedure call would end with that call.
        if "ISOLATION LEVEL" in request.sql and request.procedure is None:
            current_settings = request.sql[request.sql.index("SET TRANSACTION") :]
        elif request in matching_requests:
            settings.append(current_settings)
    return settings


# Isolation


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, READ_COMMITTED.format(100)),
        ({"allows_snapshot": True}, SNAPSHOT),
        ({"is_read_committed_snapshot": True}, READ_COMMITTED.format(-1)),
    ],
)
def test_a_read_uses_row_versions_or_else_a_lock_timeout(store, tds_server, options, expected):
    set_row_versioning(tds_server, **options)

    read_batch_ids(store)

    assert list_session_settings(tds_server, READ_PATTERN) == [expected]


@pytest.mark.parametrize("allows_snapshot", [False, True])
def test_writes_and_transactions_do_not_inherit_read_settings(store, tds_server, allows_snapshot):
    set_row_versioning(tds_server, allows_snapshot=allows_snapshot)

    read_batch_ids(store)
    update_batches(store)
    read_batch_ids(store)
    with store.transaction() as connection:
        connection.execute(select(tables.process.c.ProcessId))

    pattern = f"{WRITE_PATTERN}|^BEGIN|^SELECT sprockit.Process"
    assert list_session_settings(tds_server, pattern) == [READ_COMMITTED.format(-1)] * 3


def test_readpast_never_runs_under_snapshot_isolation(store, tds_server):
    set_row_versioning(tds_server, allows_snapshot=True)

    with store.connect() as connection:
        connection.execute(store.database.skip_uncommitted_rows(READ, tables.batch))

    assert list_session_settings(tds_server, "READPAST") == [READ_COMMITTED.format(-1)]


def test_a_blocked_read_is_repeated_with_longer_timeouts_until_it_succeeds(store, tds_server):
    timeouts = [LOCK_TIMEOUT] * (MAX_DEADLOCK_ATTEMPTS + 1)
    tds_server.add_rule(READ_PATTERN, build_response_sequence_step(*timeouts, ONE_ROW))

    assert read_batch_ids(store) == [7]
    expected = [READ_COMMITTED.format(timeout) for timeout in (100, 200, 400, 800, 800)]
    assert list_session_settings(tds_server, READ_PATTERN)[:5] == expected


def test_reads_fall_back_to_locking_when_snapshot_isolation_is_turned_off(store, tds_server):
    set_row_versioning(tds_server, allows_snapshot=True)
    error = encode_error("Snapshot isolation is not allowed in this database.", 3952)
    tds_server.add_rule(READ_PATTERN, build_response_sequence_step(error, ONE_ROW))

    assert read_batch_ids(store) == [7]
    assert list_session_settings(tds_server, READ_PATTERN) == [SNAPSHOT, READ_COMMITTED.format(100)]


@pytest.mark.parametrize(
    ("is_dedicated", "expected"),
    [(1, ["ALTER DATABASE CURRENT SET ALLOW_SNAPSHOT_ISOLATION ON"]), (0, [])],
)
def test_only_a_database_without_other_tables_is_altered(store, tds_server, is_dedicated, expected):
    tds_server.add_rule("is_ms_shipped", encode_result(["is_dedicated"], [is_dedicated]))

    with store.connect() as connection:
        store.database.prepare_store(connection)

    assert [request.sql for request in tds_server.find_requests("^ALTER")] == expected


@pytest.mark.parametrize(
    "step",
    [encode_error("ALTER DATABASE statement failed.", 5069), ScriptedSession.wait_for_cancel],
    ids=["denied", "blocked"],
)
def test_the_store_works_if_the_database_cannot_be_altered(store, tds_server, step):
    tds_server.add_rule("is_ms_shipped", encode_result(["is_dedicated"], [1]))
    tds_server.add_rule("^ALTER", step)
    tds_server.add_rule(READ_PATTERN, ONE_ROW)

    with store.connect() as connection:
        store.database.prepare_store(connection)

    assert read_batch_ids(store) == [7]


# Deadlocks


@pytest.mark.parametrize(
    "failure",
    [
        DEADLOCK,
        encode_rows(["BatchId"], [1]) + DEADLOCK,
        encode_rows(["BatchId"], [1]) + encode_message("NULL eliminated.", 8153, 10) + DEADLOCK,
    ],
    ids=["at once", "after a row", "after a warning"],
)
def test_a_deadlocked_read_is_repeated(store, tds_server, failure):
    tds_server.add_rule(READ_PATTERN, build_response_sequence_step(failure, ONE_ROW))

    assert read_batch_ids(store) == [7]


def test_a_deadlocked_write_outside_a_transaction_is_repeated(store, tds_server):
    tds_server.add_rule(WRITE_PATTERN, build_response_sequence_step(DEADLOCK, ONE_ROW_UPDATED))

    assert update_batches(store) == 1


@retry_on_deadlock
def update_in_transaction(store):
    with store.transaction() as connection:
        connection.execute(READ)
        connection.execute(WRITE)


def test_a_deadlocked_transaction_is_repeated_from_its_start(store, tds_server):
    tds_server.add_rule(WRITE_PATTERN, build_response_sequence_step(DEADLOCK, ONE_ROW_UPDATED))

    update_in_transaction(store)

    requests = tds_server.find_requests(r"^BEGIN|^COMMIT|ROLLBACK|sprockit\.Batch")
    assert [request.sql.split()[0] for request in requests] == [
        *("BEGIN", "SELECT", "UPDATE", "IF"),
        *("BEGIN", "SELECT", "UPDATE", "COMMIT"),
    ]


@pytest.mark.parametrize("operation", [update_batches, update_in_transaction])
def test_a_deadlock_on_every_attempt_is_reported(store, tds_server, operation):
    tds_server.add_rule(WRITE_PATTERN, DEADLOCK)

    with pytest.raises(StoreUnavailableError, match="deadlock victim"):
        operation(store)
    assert len(tds_server.find_requests(WRITE_PATTERN)) == MAX_DEADLOCK_ATTEMPTS


# Errors

PARTIAL_RESPONSES = pytest.mark.parametrize(
    "prefix",
    [b"", ONE_ROW, ONE_ROW_UPDATED, encode_print_response("Audited.")],
    ids=["nothing", "result", "row count", "message"],
)
EXECUTORS = pytest.mark.parametrize(
    "execute",
    [
        lambda connection: connection.execute(WRITE),
        lambda connection: compiled_statements.execute_write(connection, WRITE, {}),
    ],
    ids=["sqlalchemy", "direct"],
)


@PARTIAL_RESPONSES
@EXECUTORS
def test_an_error_fails_a_statement_regardless_of_the_preceding_results(
    store, tds_server, prefix, execute
):
    tds_server.add_rule(WRITE_PATTERN, prefix, encode_error("Rejected by a trigger.", 50000))

    with (
        pytest.raises(PreconditionError, match="Rejected") as raised,
        store.connect() as connection,
    ):
        execute(connection)
    assert not isinstance(raised.value, StoreUnavailableError)


@PARTIAL_RESPONSES
@EXECUTORS
def test_a_write_whose_connection_drops_fails_and_is_sent_once(store, tds_server, prefix, execute):
    tds_server.add_rule(WRITE_PATTERN, prefix, ScriptedSession.disconnect)

    with pytest.raises(StoreUnavailableError, match="08S01"), store.connect() as connection:
        execute(connection)
    assert len(tds_server.find_requests(WRITE_PATTERN)) == 1


def test_a_commit_whose_connection_drops_after_a_message_fails(store, tds_server):
    tds_server.add_rule("^COMMIT", encode_print_response("Audited."), ScriptedSession.disconnect)

    with pytest.raises(StoreUnavailableError):
        update_in_transaction(store)


def test_the_next_statement_after_a_lost_connection_reconnects(store, tds_server):
    tds_server.add_rule(READ_PATTERN, ONE_ROW)
    read_batch_ids(store)
    tds_server.sessions[0].kill()

    with pytest.raises(StoreUnavailableError):
        read_batch_ids(store)
    assert read_batch_ids(store) == [7]


@pytest.mark.parametrize(
    ("state", "number", "is_transient", "is_disconnect"),
    [
        ("IMC01", 0, True, True),
        ("IMC06", 0, True, True),
        ("08S01", 10054, True, True),
        ("HY000", 596, True, True),
        ("42000", 4060, True, False),
        ("42000", 40501, True, False),
        ("25000", 3906, True, False),
        ("42000", 229, False, False),
        ("28000", 18456, False, False),
    ],
)
def test_driver_errors_are_classified(store, state, number, is_transient, is_disconnect):
    error = pyodbc.Error(state, f"[{state}] Key (1205) failed. ({number}) (SQLExecDirectW)")
    wrapped_error = DBAPIError(None, None, error)

    with store.connect() as connection:
        assert connection.dialect.is_disconnect(error, None, None) == is_disconnect
    assert store.database.classify_error(wrapped_error).is_transient == is_transient
    assert store.database.classify_error(wrapped_error) is not ErrorCategory.DEADLOCK


# Triggers


def test_the_row_count_of_a_trigger_does_not_replace_that_of_the_statement(store, tds_server):
    tds_server.add_rule(
        WRITE_PATTERN, encode_done_token(row_count=1), encode_done_token(row_count=0)
    )

    assert update_batches(store) == 0


def test_the_error_that_a_trigger_causes_names_the_trigger(store, tds_server):
    tds_server.add_rule("^UPDATE sprockit.Lease", encode_error("No triggers allowed.", 334, 15))
    tds_server.add_rule(
        "sys.triggers", encode_result(TRIGGER_COLUMNS, ["tr_audit", "Lease", "UPDATE"])
    )

    with (
        pytest.raises(PreconditionError, match=r"sprockit\.tr_audit"),
        store.transaction() as connection,
    ):
        lease.lock_lease(connection)


# Frozen sessions

FROZEN_SESSION = encode_result(["session_id"], [77])
FROZEN_LEADER = encode_result(["Holder"], ["etl on host-1"])


def end_frozen_sessions(store):
    with store.connect() as connection:
        return store.database.end_frozen_sessions(connection, 30)


def test_a_frozen_session_is_killed(store, tds_server):
    tds_server.add_rule("dm_exec_sessions", FROZEN_SESSION)

    assert end_frozen_sessions(store) == FROZEN_SESSION_ENDED_MESSAGE
    assert [request.sql for request in tds_server.find_requests("^KILL")] == ["KILL 77"]


def test_a_denied_kill_names_the_missing_permission(store, tds_server):
    set_permissions(tds_server, can_view=True, can_kill=False)
    tds_server.add_rule("dm_exec_sessions", FROZEN_SESSION)
    tds_server.add_rule("^KILL", encode_error("No permission to use KILL.", 6102, 14))

    assert "Grant ALTER ANY CONNECTION to the login" in end_frozen_sessions(store)


def test_missing_permissions_are_not_reported_while_nothing_is_frozen(store, tds_server):
    set_permissions(tds_server, can_view=False, can_kill=False)

    assert end_frozen_sessions(store) is None


def test_a_standby_that_cannot_see_a_frozen_leader_logs_the_missing_permissions(
    tds_server, tmp_path, caplog
):
    add_store_rules(tds_server)
    set_permissions(tds_server, can_view=False, can_kill=False)
    tds_server.add_rule("READUNCOMMITTED", FROZEN_LEADER)

    def block_until_logged(session):
        wait_until(lambda: caplog.messages, "a warning")

    tds_server.add_rule(WRITE_PATTERN, block_until_logged)

    with create_store(tds_server, tmp_path, lease_seconds=1) as store:
        update_batches(store)

    (message,) = caplog.messages
    assert "etl on host-1" in message
    assert "Grant VIEW SERVER STATE and ALTER ANY CONNECTION" in message


# Doctor


@pytest.fixture
def writable_store(store, tds_server):
    tds_server.add_rule("^SELECT sprockit.Service", encode_result(["ServiceName"], ["doctor"]))
    return store


def test_doctor_rolls_back_what_it_writes(writable_store, tds_server):
    assert doctor_checks.check_store_access(writable_store).status == "ok"

    requests = tds_server.find_requests("^BEGIN|^INSERT|^COMMIT|ROLLBACK")
    assert [request.sql.split()[0] for request in requests] == ["BEGIN", "INSERT", "IF"]


def test_doctor_fails_if_a_transaction_loses_its_writes(store):
    status, message = doctor_checks.check_store_access(store)

    assert (status, "no batch can run" in message) == ("failed", True)


def test_doctor_names_only_the_triggers_that_break_the_store(writable_store, tds_server):
    triggers = ["tr_started", "Batch", "INSERT"], ["tr_ended", "Batch", "UPDATE"]
    tds_server.add_rule("sys.triggers", encode_result(TRIGGER_COLUMNS, *triggers))

    status, message = doctor_checks.check_store_access(writable_store)

    assert status == "failed"
    assert "enabled: sprockit.tr_started (INSERT on Batch). " in message


def test_doctor_names_the_permission_that_the_store_needs_on_azure(writable_store, tds_server):
    tds_server.add_rule("'EngineEdition'", encode_result(["edition", "version"], [5, 12]))
    set_permissions(tds_server, can_view=True, can_kill=False)

    status, message = doctor_checks.check_store_access(writable_store)

    assert (status, message.endswith("Grant it KILL DATABASE CONNECTION.")) == ("warning", True)


def test_doctor_names_the_permissions_that_a_connection_needs(tds_server, tmp_path):
    add_store_rules(tds_server)
    set_permissions(tds_server, can_view=False, can_kill=False)
    project = Project(tmp_path, connections={"warehouse": tds_server.build_url()})

    status, message = doctor_checks.check_database(project, "warehouse")

    assert status == "warning"
    assert message.endswith("Grant it VIEW SERVER STATE and ALTER ANY CONNECTION.")
