"""Recovery from a single failure of an in-process coordinator."""

from datetime import timedelta
from unittest.mock import Mock

import pytest
from sqlalchemy import update

from orchestrator.config.project import Project
from orchestrator.config.settings_reloader import SettingsReloader
from orchestrator.coordinator.loop import Coordinator
from orchestrator.model.errors import PreconditionError, StoreUnavailableError
from orchestrator.operations.batches.request import BatchRequest
from orchestrator.operations.batches.submit import start_batch
from orchestrator.services.batch_supervisor import BatchSupervisor
from orchestrator.state import averages
from orchestrator.store import batches, lease, processes, tables
from orchestrator.store.schema import open_store
from tests.support.process_xml import build_process
from tests.support.waiting import wait_until


@pytest.fixture
def settings(local):
    local.configure(build_process("a"))
    return SettingsReloader(Project.load(local.root))


@pytest.fixture
def store(settings):
    with open_store(settings.current) as store:
        yield store


def inject_one_error(monkeypatch, owner, name, error):
    original = getattr(owner, name)

    def raise_error_once(*_, **__):
        monkeypatch.setattr(owner, name, original)
        raise error

    monkeypatch.setattr(owner, name, raise_error_once)


def test_the_dashboard_replaces_a_failed_coordinator(settings, store, monkeypatch):
    inject_one_error(monkeypatch, Coordinator, "_run_iteration", PreconditionError("Injected."))
    batch = start_batch(settings.current, store, BatchRequest())
    supervisor = BatchSupervisor(settings, store)

    def is_done():
        with store.connect() as connection:
            return batches.find_batch(connection, batch.id).status == "Done"

    supervisor.follow_batch(batch)
    try:
        assert wait_until(is_done, "the batch to end")
    finally:
        supervisor.close()


def test_averages_are_updated_after_an_outage(settings, store, monkeypatch):
    inject_one_error(monkeypatch, averages, "update_averages", StoreUnavailableError("Injected."))
    batch = start_batch(settings.current, store, BatchRequest())

    Coordinator(settings, store, lambda: [batch.id]).run()

    with store.connect() as connection:
        assert processes.load_processes(connection)[0].average_seconds is not None


def test_a_coordinator_exits_although_averages_cannot_be_updated(settings, store, monkeypatch):
    update_averages = Mock(side_effect=StoreUnavailableError("Injected."))
    monkeypatch.setattr(averages, "update_averages", update_averages)
    batch = start_batch(settings.current, store, BatchRequest())

    Coordinator(settings, store, lambda: [batch.id]).run()

    assert update_averages.call_count == 3


def test_a_lease_that_expires_during_the_lock_keeps_its_holder(store):
    with store.write_transaction() as (connection, now):
        lease.acquire_lease(connection, "leader", 30)
        connection.execute(update(tables.lease).values(RenewedDateTime=now - timedelta(seconds=31)))

        lease.extend_vacant_lease(connection, now - timedelta(seconds=10), 30)

        assert lease.read_lease(connection).holder == "leader"
