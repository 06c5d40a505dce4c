"""`doctor`, and each service at start-up, report a broker or a store that cannot work."""

import os

import pytest

from tests.support.process_xml import build_process
from tests.support.servers import RedisTestServer, find_free_port
from tests.support.waiting import wait_until


def get_failure(project, check_name, **environment):
    checks = project.run_json("doctor", exit_code=3, **environment)["checks"]
    (check,) = (check for check in checks if check["name"] == check_name)
    assert check["status"] == "failed", check
    return check["message"]


def run_failing_service(project, *arguments, **environment):
    """Start the service given by `arguments`, assert exit code 3, and return its output."""
    service = project.start(*arguments, **environment)
    assert service.process.wait(20) == 3, service.output
    assert "Traceback" not in service.output
    return service.output


@pytest.fixture(scope="module")
def cluster():
    with RedisTestServer("--cluster-enabled", "yes", "--cluster-port", find_free_port()) as server:
        with server.create_client() as client:
            client.execute_command("CLUSTER ADDSLOTS", *range(16384))
            wait_until(lambda: client.cluster("INFO")["cluster_state"] == "ok")
        yield server


@pytest.fixture(params=["cluster", "cluster, database 1", "replica"])
def unusable_broker(request, redis_server):
    """Yield the URL of a Redis cluster or replica, and the expected error text."""
    if request.param == "replica":
        with RedisTestServer("--replicaof", "127.0.0.1", redis_server.port) as replica:
            yield replica.url, "read-only replica"
    else:
        url = request.getfixturevalue("cluster").url
        yield url if request.param == "cluster" else url.removesuffix("0") + "1", "cluster mode"


def test_a_redis_cluster_or_replica_is_reported_as_unusable(local, unusable_broker):
    url, expected = unusable_broker
    local.configure(build_process("load"))
    local.environment["ORCHESTRATOR_BROKER"] = url

    assert expected in get_failure(local, "broker")
    assert expected in run_failing_service(local, "worker")
    assert expected in run_failing_service(local, "flower", "--port", find_free_port())
    for command in ("coordinator", "submit-batch"):
        local.start(command).wait_for_output(expected)


def test_a_worker_recovers_after_redis_is_temporarily_a_replica(local):
    with RedisTestServer() as redis, RedisTestServer() as primary, redis.create_client() as client:
        local.configure(build_process("load"))
        local.environment["ORCHESTRATOR_BROKER"] = redis.url
        (worker,) = local.start_workers(1, "--concurrency", 1)

        client.replicaof("127.0.0.1", primary.port)
        worker.wait_for_output("read-only replica")
        client.replicaof("NO", "ONE")

        local.run("submit-batch")
        assert "Traceback" not in worker.output


def test_a_read_only_store_is_reported_and_can_still_be_read(fleet):
    fleet.write_processes(build_process("load"))
    fleet.run("configure")
    database = fleet.store.rpartition("/")[2]
    fleet.run_query(f"ALTER DATABASE {database} SET default_transaction_read_only = on")

    assert "read-only" in get_failure(fleet, "store access")
    for command in ("worker", "coordinator", "submit-batch", "configure"):
        assert "read-only" in run_failing_service(fleet, command)
    assert fleet.run_json("graph")["processes"][0]["name"] == "load"


def test_a_sqlite_version_before_3_35_is_reported_as_unsupported(local):
    # Python is often linked statically, so an older library cannot be loaded in its place.
    patch = local.write_file(
        "old-sqlite/sitecustomize.py",
        "import sqlite3\n"
        "for module in (sqlite3, sqlite3.dbapi2):\n"
        "    module.sqlite_version, module.sqlite_version_info = '3.34.1', (3, 34, 1)\n",
    )
    python_path = [str(patch.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    local.environment["PYTHONPATH"] = os.pathsep.join(python_path)
    local.write_processes(build_process("load"))

    assert "SQLite 3.35" in get_failure(local, "store")
    assert "uses 3.34.1" in local.run("configure", exit_code=3).stderr
