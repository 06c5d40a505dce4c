"""Fixtures for a store that is opened in the test process, parametrized over the dialects."""

import pytest

from orchestrator.config.project import Project
from orchestrator.operations.batches.submit import start_batch
from orchestrator.operations.definitions.configure import configure_processes
from orchestrator.state.active_batch import ActiveBatch
from orchestrator.store import (
    schema,
)
from tests.support.process_xml import build_process


@pytest.fixture
def store_project(any_store):
    return Project(any_store.root, store=any_store.store)


@pytest.fixture
def store(store_project):
    with schema.open_store(store_project) as store:
        yield store


@pytest.fixture
def reserved_batch(any_store, store_project, store):
    """A batch of one process, whose execution 1 is reserved and unclaimed."""
    any_store.write_processes(build_process("a"))
    configure_processes(store_project, store)
    batch = start_batch(store_project, store)
    with store.write_transaction() as (connection, now):
        active_batch = ActiveBatch.load(connection, batch)
        active_batch.open_executions(connection, [(active_batch.state.reserve_job(), None)], now)
        active_batch.save_changes(connection, now)
    return active_batch
