"""Tests that the dashboard supervises all its batches with one coordinator."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator.model.status import BatchStatus
from orchestrator.operations.batches.request import BatchRequest
from orchestrator.operations.batches.submit import start_batch
from orchestrator.services.batch_supervisor import BatchSupervisor
from orchestrator.store import batches
from tests.support.waiting import wait_until


@pytest.fixture
def supervisor(settings, store, coordinators):
    supervisor = BatchSupervisor(settings, store)
    yield supervisor
    supervisor.abort()
    supervisor.close()


@pytest.fixture
def running_batches(settings, store):
    return [start_batch(settings.current, store, BatchRequest(group)) for group in "abc"]


def list_stopping_ids(store):
    with store.connect() as connection:
        return [batch.id for batch in batches.list_running_batches(connection) if batch.stop_status]


def test_several_batches_share_one_coordinator(supervisor, running_batches, coordinators):
    for batch in running_batches:
        supervisor.follow_batch(batch)

    (coordinator,) = wait_until(lambda: coordinators)
    assert coordinator.get_batch_ids() == {1, 2, 3}


def test_a_batch_that_has_ended_is_no_longer_followed(
    supervisor, running_batches, coordinators, store
):
    for batch in running_batches:
        supervisor.follow_batch(batch)
    (coordinator,) = wait_until(lambda: coordinators)

    with store.write_transaction() as (connection, now):
        batches.end_batch(connection, 2, BatchStatus.DONE, now)

    wait_until(lambda: coordinator.get_batch_ids() == {1, 3}, "batch 2 to be dropped")


def test_a_stop_without_a_leader_gets_a_stop_only_coordinator(
    supervisor, running_batches, coordinators
):
    supervisor.finish_stop(running_batches[0])

    (coordinator,) = wait_until(lambda: coordinators)
    assert (coordinator.may_start, coordinator.get_batch_ids()) == (False, {1})


def test_closing_stops_and_waits_for_only_the_owned_batches(
    supervisor, running_batches, coordinators, store
):
    supervisor.follow_batch(running_batches[0], is_owned=False)
    supervisor.follow_batch(running_batches[1])
    (coordinator,) = wait_until(lambda: coordinators)

    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(supervisor.close)
        try:
            assert wait_until(lambda: list_stopping_ids(store)) == [2]
            assert coordinator.get_batch_ids() == {2}
            assert (coordinator.exit_reason, future.done()) == (None, False)
        finally:
            supervisor.abort()
