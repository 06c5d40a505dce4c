"""Claims, updates and losses of executions, on every database."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import select
from sqlalchemy.exc import IntegrityError

from orchestrator.model.execution import ExecutionUpdate, UpdateResult
from orchestrator.model.execution_log import Event
from orchestrator.model.status import ExecutionStatus
from orchestrator.store import (
    batch_jobs,
    execution_claims,
    execution_log,
    executions,
    lost_executions,
    tables,
)
from orchestrator.store.queries import executions as execution_queries


def test_only_one_of_eight_claims_succeeds_and_only_its_handler_can_send_updates(
    reserved_batch, store
):
    def claim_execution(index):
        with store.connect() as connection:
            handler_id = execution_claims.add_handler(connection, 1, f"handler {index}")
            return handler_id, execution_claims.claim_execution(connection, 1, 1, 1, handler_id)

    with ThreadPoolExecutor(8) as threads:
        claims = dict(threads.map(claim_execution, range(8)))

    (winner,) = (handler_id for handler_id, claim_result in claims.items() if claim_result)
    loser = next(handler_id for handler_id in claims if handler_id != winner)
    end = datetime(2030, 1, 1, 0, 0, 0, 999_999, UTC)
    with store.connect() as connection:
        assert not executions.withdraw_reservation(connection, 1)
        updates = (loser, "Errored"), (winner, "Done"), (winner, "Errored")
        results = [
            execution_claims.record_update(
                connection, ExecutionUpdate(1, handler_id, 1, ExecutionStatus(status), end)
            )
            for handler_id, status in updates
        ]
        assert results == [
            UpdateResult.OWNERSHIP_LOST,
            UpdateResult.ACCEPTED,
            UpdateResult.OWNERSHIP_LOST,
        ]
        (execution,) = execution_queries.list_executions(connection, 1)
    assert (execution.status, execution.start, execution.end) == ("Done", claims[winner][0], end)


@pytest.mark.parametrize("finish_is_first", [True, False])
def test_a_race_between_completion_and_loss_leaves_one_final_status(
    reserved_batch, store, finish_is_first
):
    with store.connect() as connection:
        handler_id = execution_claims.add_handler(connection, 1, "handler")
        start, _ = execution_claims.claim_execution(connection, 1, 1, 1, handler_id)
        (progress,) = executions.load_progress(connection, [1])
        steps = [
            lambda: (
                execution_claims.record_update(
                    connection, ExecutionUpdate(1, handler_id, 1, ExecutionStatus.DONE, start)
                )
                is UpdateResult.ACCEPTED
            ),
            lambda: lost_executions.mark_lost(
                connection, progress, "The heartbeat expired.", start
            ),
        ]

        assert [step() for step in (steps if finish_is_first else steps[::-1])] == [True, False]

        assert execution_queries.list_executions(connection, 1)[0].status == (
            "Done" if finish_is_first else "Lost"
        )


def test_a_unique_index_rejects_a_second_open_execution(reserved_batch, store):
    with pytest.raises(IntegrityError), store.transaction() as connection:
        executions.reserve_executions(
            connection, 1, [(reserved_batch.process_jobs[0], None)], datetime.now(UTC)
        )


def test_a_repeated_statement_keeps_values_of_different_types_and_lengths(reserved_batch, store):
    now = datetime.now(UTC)
    expected = [("short", None), ("é" * 9000, 2**40), ("", 1), ("x" * 3000, None), ("end", 2)]

    with store.transaction() as connection:
        for message, row_count in expected:
            execution_log.add_events(connection, 1, 1, [Event(now, message, row_count)])
        execution_log.add_events(connection, 1, 1, [Event(now, *values) for values in expected])
        columns = tables.event.c
        query = select(columns.Message, columns.RowsAffected).where(columns.ExecutionId == 1)
        rows = connection.execute(query.order_by(columns.EventId)).all()

    assert rows == expected * 2


def test_a_claimed_reservation_is_reported_as_running(reserved_batch, store):
    with store.connect() as connection:
        (before,) = execution_queries.list_process_states(connection, 1)
        handler_id = execution_claims.add_handler(connection, 1, "handler")
        execution_claims.claim_execution(connection, 1, 1, 1, handler_id)
        (after,) = execution_queries.list_process_states(connection, 1)

    assert (before.status, after.status) == ("Reserved", "Running")


def test_events_are_listed_by_time_or_as_a_page_from_the_newest(reserved_batch, store):
    now = datetime.now(UTC)
    events = [Event(now + timedelta(seconds=index), str(index)) for index in (2, 0, 1, 3)]
    with store.connect() as connection:
        execution_log.add_events(connection, 1, 1, events)

        def list_messages(**options):
            events = execution_queries.list_events(connection, 1, process_id=1, **options)
            return [event.message for event in events]

        assert list_messages() == ["0", "1", "2", "3"]
        assert list_messages(newest_first=True, limit=1) == ["3"]
        assert list_messages(newest_first=True, offset=1, limit=2) == ["1", "0"]


@pytest.mark.parametrize("any_store", ["sqlite"], indirect=True)
@pytest.mark.parametrize(("write_all", "expected"), [(False, 0), (True, 5)])
def test_a_state_that_was_modified_in_place_is_stored_only_with_write_all(
    reserved_batch, store, write_all, expected
):
    with store.connect() as connection:
        jobs = batch_jobs.load_jobs(connection, 1)
        jobs[0].state.retry_count = 5

        batch_jobs.replace_jobs(connection, 1, jobs, jobs, write_all=write_all)

        assert batch_jobs.load_jobs(connection, 1)[0].state.retry_count == expected
