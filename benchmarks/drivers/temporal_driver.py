"""One Temporal workflow, with an activity for each node on a pool of threads."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks.drivers import read_arguments
from benchmarks.graph import WorkloadGraph, WorkloadNode
from benchmarks.task import run_node

_QUEUE = "nodes"
_ACTIVITY_TIMEOUT = timedelta(hours=1)

_node_activity = activity.defn(run_node)


@workflow.defn
class ReplayWorkflow:
    @workflow.run
    async def replay_graph(self) -> None:
        tasks: dict[str, asyncio.Task[None]] = {}
        graph, _ = read_arguments()
        for node in graph.sort_topologically():
            predecessor_tasks = [tasks[name] for name in node.needs]
            tasks[node.name] = asyncio.create_task(_run_after(node, predecessor_tasks))
        await asyncio.gather(*tasks.values())


async def _run_after(node: WorkloadNode, predecessor_tasks: list[asyncio.Task[None]]) -> None:
    await asyncio.gather(*predecessor_tasks)
    await workflow.execute_activity(
        _node_activity, args=[node.name, node.seconds], start_to_close_timeout=_ACTIVITY_TIMEOUT
    )


async def main(_: WorkloadGraph, handler_count: int) -> None:
    client = await Client.connect(os.environ["TEMPORAL_ADDRESS"])
    async with Worker(
        client,
        task_queue=_QUEUE,
        workflows=[ReplayWorkflow],
        activities=[_node_activity],
        activity_executor=ThreadPoolExecutor(handler_count),
        max_concurrent_activities=handler_count,
        # The default sandbox imports the workflow's modules again for each run.
        workflow_runner=UnsandboxedWorkflowRunner(),
    ):
        await client.execute_workflow(ReplayWorkflow.replay_graph, id="replay", task_queue=_QUEUE)


if __name__ == "__main__":
    asyncio.run(main(*read_arguments()))
