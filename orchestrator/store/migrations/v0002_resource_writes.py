"""Fills ResourceWrite from the executions of a store of format 0001.

It needs the current model to resolve resource names. So it runs after the last migration, in the
same transaction, and uses the current tables.
"""

from collections.abc import Iterator
from itertools import groupby

from sqlalchemy import Connection, func, select

from orchestrator.graph.dag import Graph
from orchestrator.graph.target_resources import TargetResolver
from orchestrator.model.execution import Effect
from orchestrator.model.names import normalize_name
from orchestrator.model.resource_writes import OUTCOME_BY_EFFECT, ResourceWrite, WriteOutcome
from orchestrator.model.status import ExecutionStatus
from orchestrator.model.targets import Target
from orchestrator.store import batches, resource_writes
from orchestrator.store.definition_cache import get_definition
from orchestrator.store.executions import BATCH_TARGET_JOIN
from orchestrator.store.store import iter_chunks
from orchestrator.store.tables import batch_target, execution, process_definition


class _CatalogNameResolver(TargetResolver):
    """Matches a target by its database's name, since scopes of format 0001 have no servers."""

    def _find_database_key(self, target: Target) -> str | None:
        own_scope = self.scopes.by_name.get(normalize_name(target.connection))
        own_key = own_scope.database if own_scope else None
        if target.database is None:
            return own_key
        scope = self.scopes.by_name.get(normalize_name(target.database))
        keys = [scope.database, *scope.overlaps] if scope else []
        if own_key in keys:
            return own_key
        return keys[0] if len(keys) == 1 else None


def fill_resource_writes(connection: Connection) -> None:
    """Record the latest writes of each process, definition version and target."""
    columns = execution.c
    has_written = (columns.EndStatus == ExecutionStatus.DONE.value) | columns.Effect.in_(
        [effect.value for effect in OUTCOME_BY_EFFECT]
    )
    query = (
        select(func.max(columns.ExecutionId))
        .where(has_written, columns.EndDateTime.is_not(None), columns.ExecutionResult.is_(None))
        .group_by(*columns["ProcessId", "DefinitionVersion", "Target", "EndStatus", "Effect"])
    )
    for execution_ids in iter_chunks(sorted(connection.scalars(query))):
        resource_writes.add_writes(connection, list(_build_writes(connection, execution_ids)))
    resource_writes.mark_superseded(connection)


def _build_writes(connection: Connection, execution_ids: list[int]) -> Iterator[ResourceWrite]:
    columns = execution.c
    query = (
        select(
            *columns["ExecutionId", "BatchId", "ProcessId", "Target", "EndStatus", "Effect"],
            *columns["StartDateTime", "EndDateTime"],
            *batch_target.c["ConnectionName", "DatabaseName"],
            process_definition.c.Definition,
        )
        .join_from(
            execution,
            process_definition,
            (process_definition.c.ProcessId == columns.ProcessId)
            & (process_definition.c.DefinitionVersion == columns.DefinitionVersion),
        )
        .outerjoin(batch_target, BATCH_TARGET_JOIN & (batch_target.c.Target == columns.Target))
        .where(columns.ExecutionId.in_(execution_ids))
        .order_by(columns.BatchId)
    )
    for batch_id, rows in groupby(connection.execute(query).all(), lambda row: row.BatchId):
        context = batches.load_context(connection, batch_id)
        resolver = _CatalogNameResolver(context.scopes)
        for row in rows:
            # A restart can replace a batch's definitions, so each execution gets its own graph.
            graph = Graph([get_definition(row.Definition)], context.scopes)
            target = Target(row.ConnectionName, row.DatabaseName) if row.ConnectionName else None
            is_done = row.EndStatus == ExecutionStatus.DONE
            for resource in resolver.list_written_resources(graph, 0, target):
                yield ResourceWrite(
                    resource.key,
                    resource.name,
                    row.ProcessId,
                    row.ExecutionId,
                    batch_id,
                    row.Target,
                    context.environment,
                    row.StartDateTime or row.EndDateTime,
                    row.EndDateTime,
                    WriteOutcome.COMPLETE if is_done else OUTCOME_BY_EFFECT[Effect(row.Effect)],
                )
