"""Measures the idle CPU of a coordinator and a worker, and their memory over many batches."""

import argparse
import time

import psutil

from benchmarks.graph import WorkloadGraph, WorkloadNode
from benchmarks.machine import describe_machine
from benchmarks.sampling import find_command_process, get_cpu_seconds, get_rss_megabytes
from benchmarks.services import start_services
from benchmarks.workspace import open_temporary_workspace
from orchestrator.config.project import Project
from orchestrator.model.status import BatchStatus
from orchestrator.operations.batches.request import BatchRequest
from orchestrator.operations.batches.submit import start_batch
from orchestrator.store import batches
from orchestrator.store.schema import open_store
from orchestrator.store.store import Store
from tests.support.waiting import wait_until

_HANDLER_COUNT = 4
_PROCESS_COUNT = 50
_REPORT_COUNT = 5


def _get_process_tree(service: str) -> list[psutil.Process]:
    parent = find_command_process(service)
    return [parent, *parent.children(recursive=True)]


def _run_batch(project: Project, store: Store) -> None:
    batch_id = start_batch(project, store, BatchRequest(detach=True)).id
    with store.connect() as connection:
        wait_until(lambda: batches.find_batch(connection, batch_id).end, "the batch to end")
        if (status := batches.find_batch(connection, batch_id).status) is not BatchStatus.DONE:
            raise SystemExit(f"Batch {batch_id} ended {status}.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.idle", description=__doc__)
    parser.add_argument("--batches", type=int, default=200)
    parser.add_argument("--idle-seconds", type=float, default=60)
    options, services = parser.parse_args(), ("coordinator", "worker")
    print(describe_machine())
    with open_temporary_workspace(600) as workspace:
        start_services(
            workspace,
            WorkloadGraph(WorkloadNode(f"p{n}") for n in range(_PROCESS_COUNT)),
            1,
            _HANDLER_COUNT,
        )
        project = Project(workspace.directory, store=workspace.environment["ORCHESTRATOR_STORE"])
        with open_store(project) as store:
            for count in range(1, options.batches + 1):
                _run_batch(project, store)
                if count % max(1, options.batches // _REPORT_COUNT) == 0:
                    sizes = (
                        f"{s} {sum(map(get_rss_megabytes, _get_process_tree(s))):.1f} MB"
                        for s in services
                    )
                    print(f"After {count} batches: {', '.join(sizes)}", flush=True)
        process_trees = {service: _get_process_tree(service) for service in services}
        initial_cpu_seconds = {
            service: sum(map(get_cpu_seconds, process_tree))
            for service, process_tree in process_trees.items()
        }
        time.sleep(options.idle_seconds)
        for service, process_tree in process_trees.items():
            core_share = (
                sum(map(get_cpu_seconds, process_tree)) - initial_cpu_seconds[service]
            ) / options.idle_seconds
            print(f"Idle {service}, in {len(process_tree)} processes: {core_share:.2%} of a core")


if __name__ == "__main__":
    main()
