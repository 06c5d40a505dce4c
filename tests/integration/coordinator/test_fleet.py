"""Behaviour that is specific to Celery workers and Flower."""

import json
import urllib.error
import urllib.parse
import urllib.request
from base64 import b64encode
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest

from tests.support.process_xml import build_process
from tests.support.project import ProjectFixture
from tests.support.servers import find_free_port
from tests.support.waiting import wait_until

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@pytest.fixture(scope="module")
def late_workers(tmp_path_factory, postgresql, redis_server):
    """A batch that is submitted before its two workers start."""
    store = postgresql.build_url(postgresql.create_database())
    recording = SimpleNamespace()
    with closing(
        ProjectFixture(tmp_path_factory.mktemp("project"), store, redis_server.url)
    ) as fleet:
        names = ["a", "b", "c", "d"]
        fleet.write_processes(*map(build_process, names))
        fleet.block_steps(*names)
        batch = fleet.start("submit-batch", "processes")
        batch.wait_for_output("No worker is running")
        recording.waiting_processes = fleet.run_json("status")["processes"]

        workers = fleet.start_workers(2, "--concurrency", 1)
        fleet.wait_until_steps_start("a", "b")

        pids = [fleet.get_pid(name) for name in "ab"]
        recording.owners = {psutil.Process(pid).parent().ppid() for pid in pids}
        recording.worker_pids = {worker.process.pid for worker in workers}
        fleet.unblock_steps(*names)
        assert batch.wait() == 0
        recording.trace = fleet.trace
    return recording


@pytest.mark.xdist_group("late_workers")
def test_work_waits_for_a_worker(late_workers):
    assert {p["waiting_for"] for p in late_workers.waiting_processes} == {
        "a worker for queue 'default': none is running"
    }


@pytest.mark.xdist_group("late_workers")
def test_work_is_distributed_over_the_fleet(late_workers):
    assert late_workers.owners == late_workers.worker_pids
    assert late_workers.trace.get_peak_concurrency() == 2


def test_a_workers_default_concurrency_is_the_handler_limit(fleet):
    fleet.run("property", "set", "MaxConcurrentHandlers", 3)

    (worker,) = fleet.start_workers(1)

    assert "with 3 handlers" in worker.output


@pytest.mark.empty_store
def test_a_worker_never_creates_the_store(fleet):
    assert "no store" in fleet.run("worker", exit_code=3).stderr


def test_a_worker_needs_a_broker(fleet):
    fleet.run("upgrade")

    assert "No broker" in fleet.run("worker", exit_code=2, ORCHESTRATOR_BROKER="").stderr


def start_flower(fleet):
    """Start Flower, and return its command, its port and a function that requests its JSON."""
    port = find_free_port()
    flower = fleet.start("flower", "--port", port, FLOWER_UNAUTHENTICATED_API="true")
    flower.wait_for_output("Flower is at")
    login = b"admin:" + (fleet.root / ".orchestrator/flower-token").read_bytes().strip()
    headers = {"Authorization": f"Basic {b64encode(login).decode()}"}

    def fetch_json(path, **form):
        data = urllib.parse.urlencode(form).encode() if form else None
        request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", data, headers)
        with _DIRECT.open(request) as response:
            return json.load(response)

    return flower, port, fetch_json


@pytest.fixture(scope="module")
def flower_run(tmp_path_factory, postgresql, redis_server):
    """A Flower that monitors a batch with one failed process and one done process."""
    store = postgresql.build_url(postgresql.create_database())
    recording = SimpleNamespace()
    with closing(
        ProjectFixture(tmp_path_factory.mktemp("project"), store, redis_server.url)
    ) as fleet:
        # The `installed` mark does not apply to module-scoped fixtures.
        fleet.fork_server = None
        fleet.configure(build_process("load orders"), build_process("load stock"))
        fleet.inject_failure("load orders")
        flower, port, fetch_json = start_flower(fleet)
        wait_until(lambda: len(fetch_json("/workers?json=1")["data"]) == 2)
        fleet.run("submit-batch", exit_code=1)

        expected = {"load orders": "FAILURE", "load stock": "SUCCESS"}
        wait_until(
            lambda: {t["name"]: t["state"] for t in fetch_json("/api/tasks").values()} == expected
        )
        recording.tasks = fetch_json("/api/tasks")
        order = {"order[0][column]": 0, "columns[0][data]": "name"}
        recording.task_rows = fetch_json("/tasks/datatable", draw=1, start=0, length=9, **order)[
            "data"
        ]
        recording.connections = psutil.Process(flower.process.pid).net_connections()
        worker = fetch_json("/workers?json=1")["data"][0]["hostname"]
        with pytest.raises(urllib.error.HTTPError) as rejection:
            fetch_json(f"/api/worker/shutdown/{worker}", confirm=1)
        with rejection.value:
            recording.shutdown_status = rejection.value.code
        recording.port_error = fleet.run("flower", "--port", port, exit_code=3).stderr
    return recording


@pytest.mark.xdist_group("flower_run")
def test_flower_shows_process_names_and_failures(flower_run):
    states = {task["name"]: task["state"] for task in flower_run.tasks.values()}

    assert states == {"load orders": "FAILURE", "load stock": "SUCCESS"}


@pytest.mark.xdist_group("flower_run")
def test_flower_listens_only_on_loopback(flower_run):
    assert {c.laddr.ip for c in flower_run.connections if c.status == "LISTEN"} == {"127.0.0.1"}


@pytest.mark.xdist_group("flower_run")
def test_flower_is_read_only(flower_run):
    assert flower_run.shutdown_status == 403


@pytest.mark.xdist_group("flower_run")
def test_flower_reports_a_port_that_is_in_use(flower_run):
    assert "--port" in flower_run.port_error


@pytest.mark.xdist_group("flower_run")
def test_flower_lists_the_error_of_a_failed_task(flower_run):
    (task,) = [task for task in flower_run.task_rows if task["state"] == "FAILURE"]

    assert "Errored: " in task["result"]


def test_a_killed_worker_is_lost_in_flower_and_in_the_worker_list(fleet):
    fleet.write_settings("lease_seconds = 2")
    fleet.write_processes(build_process("load"))
    fleet.run("configure")
    _, _, fetch_json = start_flower(fleet)
    (worker,) = fleet.start_workers(1, "--concurrency", 1)
    (name,) = [row["name"] for row in fleet.run_json("workers")]
    fleet.block_steps("load")
    fleet.start("submit-batch")
    wait_until(lambda: [row["active"] for row in fetch_json("/workers?json=1")["data"]] == [1])
    assert "stats" in fetch_json(f"/api/workers?refresh=1&workername={name}")[name]

    worker.kill()

    wait_until(lambda: [task["state"] for task in fetch_json("/api/tasks").values()] == ["LOST"])
    (row,) = fetch_json("/workers?json=1")["data"]
    assert (row["hostname"], row["status"], row["active"]) == (name, False, 0)
    assert [(row["name"], row["status"]) for row in fleet.run_json("workers")] == [(name, "Lost")]
    assert "No worker is running" in fleet.run("workers").stdout
