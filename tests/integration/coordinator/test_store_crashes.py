"""A crash of a PostgreSQL store, which undoes the ticks that did not wait for a log flush."""

import json
import math
import signal
from contextlib import closing

import psutil
import pytest

from orchestrator.broker.broker import Broker
from orchestrator.config.project import Project
from orchestrator.config.settings_reloader import SettingsReloader
from orchestrator.coordinator import leader
from orchestrator.coordinator.executors.celery import CeleryExecutor
from orchestrator.model.batch import BatchRun
from orchestrator.operations.batches.submit import start_batch
from orchestrator.operations.definitions.configure import configure_processes
from orchestrator.state.averages import AverageUpdateQueue
from orchestrator.store import batches, lease, schema, services
from orchestrator.store.services import ServiceType
from tests.support.process_xml import build_process, build_python
from tests.support.project_files import write_file
from tests.support.servers import PostgresqlTestServer
from workers.celery.handler import CeleryHandler


class SteppedFleet:
    """A leader and a handler in the test's process. Only a leader's first tick is a poll."""

    def __init__(self, project, store):
        self._project, self._store = project, store
        self._broker = Broker(project, "installation")
        self._executor = CeleryExecutor(project, self._broker)
        self._handler = CeleryHandler(project, store, self._broker)
        self._leader = None

    def close(self):
        self._handler.close()
        self._executor.close()

    def replace_leader(self, worker_queue):
        settings = SettingsReloader(self._project)
        self._leader = leader.Leader(settings, self._executor, AverageUpdateQueue())
        with self._store.transaction() as connection:
            services.record_heartbeat(connection, "worker", ServiceType.WORKER, 1, [worker_queue])
            lease.acquire_lease(connection, "leader", 600)

    def run_tick(self):
        """Run a tick, and return the ids in the message that it publishes, or None."""
        with self._store.transaction() as connection:
            reservations = self._leader.run_tick(
                connection,
                *lease.renew_lease(connection, "leader"),
                may_start=True,
                can_expire_heartbeats=False,
            )
        self._executor.dispatch_reservations(reservations)
        for key in self._broker.redis.keys(f"{self._broker.key_prefix}*"):
            (_, *ids), _, _ = json.loads(json.loads(self._broker.redis.rpop(key))["body"])
            return ids
        return None

    def handle_message(self, ids):
        """Return the status of the execution that the message `ids` has run, or None."""
        update = self._handler.handle_message(BatchRun(*ids[:2]), *ids[2:])
        return update and update.status


@pytest.fixture(scope="module")
def server():
    with PostgresqlTestServer(fsync=False) as server:
        yield server


@pytest.fixture
def project(tmp_path, server, redis_server, monkeypatch):
    monkeypatch.setattr(leader, "POLL_INTERVAL_SECONDS", math.inf)
    store_url = server.build_url(server.create_database())
    return Project(tmp_path, store=store_url, broker=redis_server.url)


@pytest.fixture
def store(project):
    with schema.open_store(project) as store:
        yield store


@pytest.fixture
def stepped_fleet(project, store):
    with closing(SteppedFleet(project, store)) as stepped_fleet:
        stepped_fleet.replace_leader("default")
        yield stepped_fleet


def submit_processes(project, store, **attributes_by_name):
    processes = (
        build_process(name, build_python("gc:isenabled"), **attributes)
        for name, attributes in attributes_by_name.items()
    )
    write_file(project.root / "processes/all.xml", f"<Processes>{''.join(processes)}</Processes>")
    configure_processes(project, store)
    start_batch(project, store)


def crash_after_tick(server, store, stepped_fleet):
    """Run a tick while only commits flush the log, crash `server`, and return the tick's result."""
    with server.connect() as admin:
        # After a checkpoint, the log has no record of ids that a sequence has allocated ahead.
        admin.execute("CHECKPOINT")
        query = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'"
        log_writer = psutil.Process(*admin.execute(query).fetchone())
    log_writer.suspend()
    try:
        return stepped_fleet.run_tick()
    finally:
        server.process.send_signal(signal.SIGQUIT)
        log_writer.kill()
        server.stop()
        server.start()
        store.disconnect()


def test_a_crash_does_not_undo_the_end_of_a_batch(server, project, store, stepped_fleet):
    submit_processes(project, store, a={})
    assert stepped_fleet.handle_message(stepped_fleet.run_tick()) == "Done"

    crash_after_tick(server, store, stepped_fleet)

    with store.connect() as connection:
        assert batches.find_batch(connection, 1).status == "Done"


def test_the_message_of_an_undone_tick_cannot_claim_a_process_of_another_queue(
    server, project, store, stepped_fleet
):
    submit_processes(project, store, a={"writes": ["t"]}, b={"reads": ["t"]}, c={"queue": "gpu"})
    assert stepped_fleet.handle_message(stepped_fleet.run_tick()) == "Done"
    stale_ids = crash_after_tick(server, store, stepped_fleet)
    stepped_fleet.replace_leader("gpu")
    gpu_ids = stepped_fleet.run_tick()
    # The execution id of b is now that of c.
    assert stale_ids[:3] == gpu_ids[:3]

    assert stepped_fleet.handle_message(stale_ids) is None

    assert stepped_fleet.handle_message(gpu_ids) == "Done"
    stepped_fleet.replace_leader("default")
    assert stepped_fleet.handle_message(stepped_fleet.run_tick()) == "Done"
    assert stepped_fleet.run_tick() is None
    with store.connect() as connection:
        assert batches.find_batch(connection, 1).status == "Done"
