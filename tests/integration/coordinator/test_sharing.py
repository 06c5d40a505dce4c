"""Pools, queues and concurrent batches."""

import signal
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.support.process_xml import build_process
from tests.support.project import ProjectFixture
from tests.support.store_templates import create_postgresql_store
from tests.support.waiting import wait_until


def get_wait_reasons(project, *arguments):
    rows = project.run_json("status", *arguments)["processes"]
    return {p["name"]: p["waiting_for"] for p in rows if p["waiting_for"]}


@pytest.fixture(scope="module", params=["local", "fleet"])
def full_pool(request, tmp_path_factory, postgresql, redis_server):
    """A batch in which `holder` fills a pool until the four processes outside it have ended."""
    urls = ()
    if request.param == "fleet":
        urls = postgresql.build_url(create_postgresql_store(postgresql)), redis_server.url
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"), *urls)) as project:
        project.write_settings("[pools]\nSource = 1\nother = 2")
        project.configure(
            build_process("holder", pools="source", priority=1),
            build_process("both", pools="other, SOURCE", priority=2, writes=["t"]),
            build_process("later", reads=["t"]),
            *(build_process(f"free{n}", pools="other") for n in range(4)),
        )
        project.block_steps("holder")
        batch = project.start("submit-batch")

        wait_until(lambda: len(project.trace.ends) == 4)
        recording.wait_reasons = get_wait_reasons(project)
        project.unblock_steps("holder")
        assert batch.wait() == 0
        recording.trace = project.trace
    return recording


@pytest.mark.xdist_group("full_pool")
def test_status_names_the_holder_of_a_full_pool(full_pool):
    assert full_pool.wait_reasons == {
        "both": "pool 'source', held by holder",
        "later": "both, which waits for pool 'source', held by holder",
    }


@pytest.mark.xdist_group("full_pool")
def test_a_full_pool_delays_only_its_users(full_pool):
    trace = full_pool.trace

    assert sorted(trace.ends[:4]) == [f"free{n}" for n in range(4)]
    assert trace.has_run_before("holder", "both")
    assert trace.get_peak_concurrency({"both", *(f"free{n}" for n in range(4))}) <= 2


@pytest.mark.parametrize("fault", ["timeout", "kill"])
def test_a_pool_slot_is_never_leaked(local, fault):
    local.write_settings("[pools]\none = 1")
    timeout = 0.5 if fault == "timeout" else 100
    local.configure(
        build_process("a", pools="one", timeout=timeout), build_process("b", pools="one")
    )
    local.block_steps("a")
    batch = local.start("submit-batch")
    if fault == "kill":
        local.wait_until_steps_start("a")
        local.get_handler("a").kill()

    assert batch.wait() == 1
    assert local.get_statuses() == {"a": "Errored", "b": "Done"}


@pytest.fixture(scope="module")
def gpu_queue(tmp_path_factory, postgresql, redis_server):
    """A batch that waits for a worker of the queue `gpu`, which joins and then leaves."""
    store = postgresql.build_url(create_postgresql_store(postgresql))
    recording = SimpleNamespace()
    with closing(
        ProjectFixture(tmp_path_factory.mktemp("project"), store, redis_server.url)
    ) as fleet:
        # The `installed` mark does not apply to module-scoped fixtures.
        fleet.fork_server = None
        fleet.write_settings("[pools]\none = 1")
        fleet.run("property", "set", "MaxConcurrentHandlers", 1)
        fleet.write_processes(
            build_process("gpu", queue="GPU", pools="one", priority=1),
            build_process("plain", pools="one"),
        )
        fleet.start_workers(1)
        fleet.block_steps("gpu")
        batch = fleet.start("submit-batch", "processes")

        wait_until(lambda: fleet.trace.ends == ["plain"])
        batch.wait_for_output("queue 'gpu'")
        recording.trace_without_worker = fleet.trace
        recording.wait_reasons = get_wait_reasons(fleet)
        recording.doctor_output = fleet.run("doctor", exit_code=3).stdout

        (joined,) = fleet.start_workers(1, "--queue", "gpu", "--queue", "big", "--concurrency", 2)
        fleet.wait_until_steps_start("gpu")
        recording.handler_parent_pid = fleet.get_handler("gpu").ppid()
        recording.worker_pid = joined.process.pid

        def list_workers():
            rows = fleet.run_json("workers")
            return sorted(
                (w["slots"], w["queues"], [r["process"] for r in w["running"]]) for w in rows
            )

        recording.workers = list_workers()
        joined.process.send_signal(signal.SIGTERM)
        wait_until(lambda: list_workers() == [(0, [], ["gpu"]), (1, ["default"], [])])
        recording.draining_output = fleet.run("workers").stdout
        fleet.unblock_steps("gpu")
        recording.exit_codes = batch.wait(), joined.wait()
    return recording


@pytest.mark.xdist_group("gpu_queue")
def test_a_queue_without_workers_delays_no_other_work(gpu_queue):
    assert gpu_queue.trace_without_worker.ends == ["plain"]


@pytest.mark.xdist_group("gpu_queue")
def test_a_queue_without_workers_is_reported(gpu_queue):
    assert gpu_queue.wait_reasons == {"gpu": "a worker for queue 'gpu': none is running"}
    assert "gpu" in gpu_queue.doctor_output


@pytest.mark.xdist_group("gpu_queue")
def test_work_goes_to_a_worker_of_its_queue(gpu_queue):
    assert gpu_queue.handler_parent_pid == gpu_queue.worker_pid


@pytest.mark.xdist_group("gpu_queue")
def test_workers_are_listed_with_their_slots_queues_and_processes(gpu_queue):
    assert gpu_queue.workers == [(1, ["default"], []), (2, ["big", "gpu"], ["gpu"])]


@pytest.mark.xdist_group("gpu_queue")
def test_a_terminated_worker_is_listed_as_leaving_while_it_drains(gpu_queue):
    assert "Leaving" in gpu_queue.draining_output
    assert gpu_queue.exit_codes == (0, 0)


def test_a_reservation_whose_worker_took_other_work_is_withdrawn(fleet):
    fleet.run("property", "set", "MaxConcurrentHandlers", 2)
    fleet.write_processes(
        build_process("a", priority=1),
        build_process("gpu", queue="gpu"),
        build_process("b", priority=200),
    )
    fleet.block_steps("a")
    fleet.start_workers(1, "--queue", "gpu", "--queue", "default", "--concurrency", 1)
    batch = fleet.start("submit-batch", "processes")
    fleet.wait_until_steps_start("a")

    fleet.start_workers(1, "--concurrency", 1)

    wait_until(lambda: fleet.trace.ends == ["b"])
    wait_until(
        lambda: get_wait_reasons(fleet) == {"gpu": "a free handler on a worker of queue 'gpu'"}
    )
    fleet.unblock_steps("a")
    assert batch.wait() == 0


def test_concurrent_batches_never_access_each_others_outputs_during_a_write(project):
    project.configure(
        build_process("load", writes=["db.dbo.Orders"], reads=["raw"], group="night"),
        build_process("read", reads=["orders"], group="hour"),
        build_process("overwrite", writes=["RAW"], group="hour"),
        build_process("unrelated", reads=["other"], group="hour"),
    )
    project.block_steps("load")
    night = project.start("submit-batch", "--group", "night")
    project.wait_until_steps_start("load")
    hour = project.start("submit-batch", "--group", "hour")

    wait_until(lambda: project.trace.ends == ["unrelated"])
    assert get_wait_reasons(project, "--group", "hour") == {
        "read": "db.dbo.orders, being written by load of batch 1",
        "overwrite": "raw, in use by load of batch 1",
    }
    project.unblock_steps("load")
    assert (night.wait(), hour.wait()) == (0, 0)
    assert project.trace.has_run_before("load", "read")
    assert project.trace.has_run_before("load", "overwrite")


def test_a_worker_of_an_older_version_reports_the_mismatch_and_claims_no_execution(fleet):
    fleet.write_processes(build_process("a"))
    fleet.run("configure")
    (worker,) = fleet.start_workers(1)

    fleet.run_query(
        "UPDATE sprockit.Property SET PropertyValue = '99.0.0' "
        "WHERE PropertyName = 'SprockitVersion'"
    )

    assert worker.wait() == 3
    assert "Install 99.0.0 here" in worker.output
    assert fleet.run_json("workers") == []
    assert "takes no work" in fleet.run("worker", exit_code=3).stderr
