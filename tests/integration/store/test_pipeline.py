"""Queued writes, prepared statements and log flushes, on a store in PostgreSQL."""

from datetime import UTC, datetime

import pytest
from sqlalchemy import bindparam, insert, select
from sqlalchemy.exc import IntegrityError

from orchestrator.config.project import Project
from orchestrator.model.errors import PreconditionError, StoreUnavailableError
from orchestrator.store import compiled_statements, schema, tables
from orchestrator.store.tables import stale_resource

INSERT = insert(stale_resource)
SELECT = select(stale_resource).order_by(stale_resource.c.ResourceDigest)


@pytest.fixture
def store(tmp_path, create_database):
    project = Project(tmp_path, store=create_database("postgresql"))
    with schema.open_store(project) as pooled_store, pooled_store.with_one_connection() as store:
        yield store


def queue_inserts(connection, *digests):
    rows = [{"ResourceDigest": digest} for digest in digests]
    compiled_statements.execute_many(connection, INSERT, rows)


def load_digests(store):
    with store.connect() as connection:
        return [digest for (digest,) in compiled_statements.fetch_rows(connection, SELECT, {})]


def test_any_later_statement_sees_the_queued_writes(store):
    with store.transaction() as connection:
        queue_inserts(connection, "a")
        assert connection.scalars(SELECT).all() == ["a"]
        queue_inserts(connection, "b")
        assert compiled_statements.fetch_rows(connection, SELECT, {}) == [["a"], ["b"]]


def test_a_write_outside_a_transaction_is_not_queued(store):
    with store.connect() as connection, pytest.raises(IntegrityError):
        queue_inserts(connection, "a", "a")


@pytest.mark.parametrize("row_count", [1, 2500])
def test_an_exception_rolls_back_sent_and_queued_writes(store, row_count):
    with pytest.raises(KeyError), store.transaction() as connection:
        queue_inserts(connection, *map(str, range(row_count)))
        queue_inserts(connection, "last")
        raise KeyError

    assert load_digests(store) == []


def test_the_commit_raises_the_error_of_a_queued_write_and_leaves_the_store_usable(store):
    with pytest.raises(IntegrityError), store.transaction() as connection:
        queue_inserts(connection, "a", "a")

    with store.transaction() as connection:
        queue_inserts(connection, "b")
    assert load_digests(store) == ["b"]


def test_a_value_that_cannot_be_sent_rolls_back_the_transaction(store):
    with pytest.raises(PreconditionError, match="NUL"), store.transaction() as connection:
        queue_inserts(connection, "a")
        queue_inserts(connection, "b\0")

    assert load_digests(store) == []


def test_statements_are_prepared_again_after_the_driver_deallocates_them(store):
    with store.transaction() as connection:
        queue_inserts(connection, "a")
        connection.connection.driver_connection.execute("SELECT 1", prepare=True)
        connection.exec_driver_sql("DROP TABLE IF EXISTS missing")
        assert connection.exec_driver_sql("SELECT name FROM pg_prepared_statements").all() == []
        queue_inserts(connection, "b")

    assert load_digests(store) == ["a", "b"]


def test_a_terminated_session_is_reported_as_unavailable_and_replaced(store, postgresql):
    with pytest.raises(StoreUnavailableError), store.transaction() as connection:
        pid = connection.exec_driver_sql("SELECT pg_backend_pid()").scalar()
        with postgresql.connect() as admin:
            admin.execute("SELECT pg_terminate_backend(%s, 10000)", [pid])
        queue_inserts(connection, "a")

    assert load_digests(store) == []


def test_the_date_style_and_time_zone_of_the_database_change_no_timestamp(store):
    timestamp = datetime(2030, 1, 2, tzinfo=UTC)
    with store.connect() as connection:
        for setting in ("DateStyle = 'SQL, DMY'", "TimeZone = 'Asia/Kathmandu'"):
            name = connection.engine.url.database
            connection.exec_driver_sql(f"ALTER DATABASE {name} SET {setting}")
    store.disconnect()

    with store.connect() as connection:
        query = select(bindparam("time", type_=tables.lease.c.RenewedDateTime.type))
        assert connection.scalar(query, {"time": timestamp}) == timestamp
        rows = compiled_statements.fetch_rows(connection, query, {"time": timestamp})
        assert rows == [[timestamp]]


def test_a_deferred_log_flush_applies_to_one_transaction(store):
    settings = []
    for is_deferred in (True, False):
        with store.transaction() as connection:
            if is_deferred:
                compiled_statements.defer_log_flush(connection)
            settings.append(connection.exec_driver_sql("SHOW synchronous_commit").scalar())

    assert settings == ["off", "on"]
