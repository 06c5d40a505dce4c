"""A DBOS workflow that enqueues each node when its predecessors have finished."""

import os

from dbos import DBOS, Queue, WorkflowHandle

from benchmarks.drivers import read_arguments
from benchmarks.graph import WorkloadGraph
from benchmarks.task import run_node

_QUEUE = "nodes"
# The default of one second would add to the latency of every edge.
_POLL_SECONDS = 0.005

# A workflow with no steps is the minimum that DBOS can record for a node.
_node_workflow = DBOS.workflow()(run_node)


def main(graph: WorkloadGraph, handler_count: int) -> None:
    @DBOS.workflow()
    def replay_graph() -> None:
        _enqueue_nodes_in_order(graph, queue)

    DBOS(
        config={
            "name": "replay",
            "application_version": "1",
            "system_database_url": os.environ["DBOS_SYSTEM_DATABASE_URL"],
            "enable_otlp": False,
            "log_level": "WARNING",
        }
    )
    DBOS.listen_queues([_QUEUE])
    DBOS.launch()
    try:
        queue = DBOS.register_queue(
            _QUEUE,
            worker_concurrency=handler_count,
            polling_interval_sec=_POLL_SECONDS,
            on_conflict="always_update",
        )
        replay_graph()
    finally:
        DBOS.destroy()


def _enqueue_nodes_in_order(graph: WorkloadGraph, queue: Queue) -> None:
    sorter = graph.create_sorter()
    sorter.prepare()
    sinks = set(graph.list_sinks())
    handles: dict[str, WorkflowHandle[None]] = {}
    # Each wait is a durable step, so wait only for nodes that have successors.
    watched_names: dict[str, str] = {}

    def enqueue_ready_nodes() -> None:
        for name in sorter.get_ready():
            handles[name] = queue.enqueue(_node_workflow, name, graph.nodes[name].seconds)
            if name not in sinks:
                watched_names[handles[name].workflow_id] = name

    enqueue_ready_nodes()
    while watched_names:
        watched_handles = [handles[name] for name in watched_names.values()]
        finished_handle = DBOS.wait_first(watched_handles, polling_interval_sec=_POLL_SECONDS)
        sorter.done(watched_names.pop(finished_handle.workflow_id))
        enqueue_ready_nodes()
    for name, handle in handles.items():
        if name in sinks:
            handle.get_result(polling_interval_sec=_POLL_SECONDS)


if __name__ == "__main__":
    main(*read_arguments())
