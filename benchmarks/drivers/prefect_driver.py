"""One Prefect flow, with a task for each node on a pool of threads."""

from prefect import flow, task
from prefect.cache_policies import NO_CACHE
from prefect.futures import PrefectFuture
from prefect.task_runners import ThreadPoolTaskRunner

from benchmarks.drivers import read_arguments
from benchmarks.graph import WorkloadGraph
from benchmarks.task import run_node


def main(graph: WorkloadGraph, handler_count: int) -> None:
    # Otherwise Prefect hashes each call's arguments, to look for a stored result.
    node_task = task(run_node, cache_policy=NO_CACHE, persist_result=False)

    @flow(task_runner=ThreadPoolTaskRunner(max_workers=handler_count))
    def replay_graph() -> None:
        futures: dict[str, PrefectFuture[None]] = {}
        for node in graph.sort_topologically():
            predecessor_futures = [futures[predecessor] for predecessor in node.needs]
            futures[node.name] = node_task.submit(
                node.name, node.seconds, wait_for=predecessor_futures
            )
        for future in futures.values():
            future.result()

    replay_graph()


if __name__ == "__main__":
    main(*read_arguments())
