"""Deadlocks and stalled transactions, on each server that supports the store."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator.config.project import Project
from orchestrator.model.errors import StoreUnavailableError
from orchestrator.store import lease, properties, schema
from orchestrator.store.deadlocks import retry_on_deadlock


@pytest.fixture(params=["postgresql", "sqlserver"])
def project(request, tmp_path, create_database):
    project = Project(tmp_path, store=create_database(request.param))
    schema.open_store(project).disconnect()
    return project


def test_the_victim_of_a_deadlock_runs_again(project):
    names = ["BatchTimeout", "MaxConcurrentHandlers"]
    barrier, attempts = threading.Barrier(2), []

    @retry_on_deadlock
    def write_properties_in_order(first_name, second_name):
        attempts.append(first_name)
        with store.transaction() as connection:
            properties.set_value(connection, first_name, "7")
            if attempts.count(first_name) == 1:
                barrier.wait(60)
            properties.set_value(connection, second_name, "7")

    with schema.open_store(project) as store, ThreadPoolExecutor(2) as threads:
        list(threads.map(write_properties_in_order, names, names[::-1]))

    assert len(attempts) > 2


def test_a_frozen_leaders_transaction_is_terminated_and_cannot_commit(project):
    standby_project = Project(project.root, store=project.store, lease_seconds=1)

    with (
        schema.open_store_read_only(project) as frozen_store,
        schema.open_store(standby_project) as standby_store,
    ):
        with pytest.raises(StoreUnavailableError), frozen_store.transaction() as frozen:
            assert lease.acquire_lease(frozen, "frozen", 1000)
            with standby_store.transaction() as standby:
                assert lease.acquire_lease(standby, "standby", 1000)

        with frozen_store.connect() as connection:
            assert lease.read_lease(connection).holder == "standby"
