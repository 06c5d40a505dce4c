"""A Dagster job with an op for each node. The fork server preloads this module for all steps."""

import gc

from dagster import DagsterInstance, In, JobDefinition, Nothing, OpDefinition, Out, job, op

from benchmarks.drivers import GRAPH_FILE
from benchmarks.graph import WorkloadGraph, WorkloadNode
from benchmarks.task import run_node


def _build_job(graph: WorkloadGraph) -> JobDefinition:
    op_names = graph.build_identifiers()

    @job
    def replay() -> None:
        outputs = {}
        for node in graph.sort_topologically():
            inputs = (
                {"needs": [outputs[predecessor] for predecessor in node.needs]}
                if node.needs
                else {}
            )
            outputs[node.name] = _build_op(op_names[node.name], node)(**inputs)

    return replay


def _build_op(name: str, node: WorkloadNode) -> OpDefinition:
    # `Nothing` orders two ops without storing a value between them.
    @op(name=name, ins={"needs": In(Nothing)} if node.needs else None, out=Out(Nothing))
    def run_op() -> None:
        run_node(node.name, node.seconds)

    return run_op


replay = _build_job(WorkloadGraph.read_json(GRAPH_FILE))
# Dagster imports its storage on first use, which would otherwise be in every step.
DagsterInstance.get().dispose()
# A garbage collection in a step would copy every page that it shares with the fork server.
gc.freeze()
