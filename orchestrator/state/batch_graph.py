"""Loads a batch's jobs together with the graph that orders them."""

from typing import NamedTuple

from sqlalchemy import Connection

from orchestrator.graph.dag import Graph
from orchestrator.model.batch import BatchContext
from orchestrator.model.job import BatchJob
from orchestrator.store import batch_jobs, batches
from orchestrator.store.definition_cache import get_graph


class BatchGraph(NamedTuple):
    """A batch as it is stored. `jobs` has one job for each process of `graph`, by its index."""

    jobs: list[BatchJob]
    graph: Graph
    context: BatchContext


def load_batch_graph(connection: Connection, batch_id: int) -> BatchGraph:
    jobs = batch_jobs.load_jobs(connection, batch_id)
    context = batches.load_context(connection, batch_id)
    return BatchGraph(jobs, get_graph([job.definition for job in jobs], context.scopes), context)
