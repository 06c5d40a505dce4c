"""A Luigi task for each node."""

import sys
from pathlib import Path

import luigi

from benchmarks.drivers import read_arguments
from benchmarks.graph import WorkloadGraph
from benchmarks.task import run_node

# By default an idle worker sleeps for seconds, and a task rechecks its dependencies before running.
_WORKER_SETTINGS = {"wait_interval": "0.01", "wait_jitter": "0", "check_unfulfilled_deps": "false"}


def main(graph: WorkloadGraph, handler_count: int) -> None:
    markers = {
        name: Path(f"{identifier}.done") for name, identifier in graph.build_identifiers().items()
    }

    class NodeTask(luigi.Task):
        name = luigi.Parameter()

        def requires(self) -> list[luigi.Task]:
            return [NodeTask(predecessor) for predecessor in graph.nodes[self.name].needs]

        def complete(self) -> bool:
            return markers[self.name].exists()

        def run(self) -> None:
            run_node(self.name, graph.nodes[self.name].seconds)
            markers[self.name].touch()

    for setting, value in _WORKER_SETTINGS.items():
        luigi.configuration.get_config().set("worker", setting, value)
    # Luigi traverses the graph recursively, so a long chain would exceed the recursion limit.
    sys.setrecursionlimit(sys.getrecursionlimit() + len(graph.nodes))
    sink_tasks = [NodeTask(name) for name in graph.list_sinks()]
    if not luigi.build(
        sink_tasks, workers=handler_count, local_scheduler=True, log_level="WARNING"
    ):
        sys.exit(1)


if __name__ == "__main__":
    main(*read_arguments())
