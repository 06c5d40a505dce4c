"""Every program times out on an open but unresponsive connection to Redis."""

import json
from contextlib import closing

import pytest

from tests.support.http_client import send_request
from tests.support.process_xml import build_process
from tests.support.project import ProjectFixture
from tests.support.servers import RedisTestServer, find_free_port
from tests.support.silent_proxy import HangInjectionProxy
from tests.support.waiting import wait_until

LOGIN = "ops:secret"


@pytest.fixture
def proxied_project(tmp_path):
    with (
        RedisTestServer() as redis,
        HangInjectionProxy(redis.port) as proxy,
        closing(ProjectFixture(tmp_path, broker=f"redis://127.0.0.1:{proxy.port}/0")) as project,
    ):
        project.proxy = proxy
        project.write_processes(build_process("load"))
        project.run("configure")
        yield project


def test_every_service_replaces_its_unresponsive_connections(proxied_project):
    project, port = proxied_project, find_free_port()
    (worker,) = project.start_workers(1, "--concurrency", 1)
    coordinator = project.start("coordinator")
    flower = project.start("flower", "--port", port, ORCHESTRATOR_FLOWER_LOGIN=LOGIN)
    coordinator.wait_for_output("leads")
    flower.wait_for_output("Flower is at")

    def get_last_heartbeat():
        workers = json.loads(send_request(port, "/workers?json=1", LOGIN).text)["data"]
        return max((time for worker in workers for time in worker["heartbeats"]), default=None)

    wait_until(get_last_heartbeat)
    project.proxy.hang()
    project.proxy.resume()

    coordinator.wait_for_output("The broker is back")
    last_heartbeat = get_last_heartbeat()
    assert project.start("submit-batch").process.wait(20) == 0
    wait_until(lambda: get_last_heartbeat() > last_heartbeat, "Flower to receive an event", 30)
    assert "Traceback" not in worker.output + coordinator.output + flower.output
