"""Checks, in a handler, that the batch's graph has the dependencies that a process's SQL needs.

This is needed if the machine that submitted the batch could not read the process's catalog, or
could not analyze one of its statements.
"""

from collections.abc import Collection, Iterable, Iterator

from orchestrator.config.project import Project
from orchestrator.databases.errors import ErrorCategory
from orchestrator.databases.session import LockedTable
from orchestrator.databases.targets import describe_connection, get_process_target
from orchestrator.graph.implicit import is_cleared_or_moved, is_read_by
from orchestrator.graph.qualified_names import iterate_possible_names
from orchestrator.graph.resources import Resource
from orchestrator.inference.live_catalog import DefinitionReadError
from orchestrator.inference.process_analyzer import ProcessAnalyzer, format_unresolved_statements
from orchestrator.model.batch import BatchRun
from orchestrator.model.execution import ClaimedExecution, ExecutionSpec
from orchestrator.model.execution_errors import DatabaseConnectionError, ProcessFailed
from orchestrator.model.formatting import format_names
from orchestrator.model.process import Definition, InferredResources
from orchestrator.store import batch_jobs
from orchestrator.store.definition_cache import get_graph
from orchestrator.store.schema import open_store

_RESOLUTION_HINT = (
    "Run `orchestrator restart` where its database is reachable, or declare its <Inputs> and "
    "<Outputs>."
)
_sql_summaries: dict[str, str] = {}
#: A cache of one entry, for the latest run that needed its batch's order.
_batch_orders: dict[BatchRun, _BatchDependencyIndex] = {}


class CatalogLockedError(ProcessFailed):
    """Another session's lock prevented the check, which can be retried."""


def check_order_coverage(project: Project, execution: ClaimedExecution) -> None:
    """Raise ProcessFailed if the SQL of `execution` needs a dependency that its batch lacks."""
    definition = execution.spec.definition
    with ProcessAnalyzer(
        project, _sql_summaries, target=execution.spec.target, is_live_only=True
    ) as analyzer:
        analysis = analyzer.analyze_process(definition)
        if isinstance(analyzer.last_catalog_exception, DatabaseConnectionError):
            raise analyzer.last_catalog_exception
    subject = "Its catalog was not read when the batch started"
    if analysis.catalog_error and not analysis.is_missing and not definition.is_supplemented:
        is_locked = _is_lock_timeout(project, execution.spec, analyzer.last_catalog_exception)
        error_type = CatalogLockedError if is_locked else ProcessFailed
        raise error_type(f"{subject}, and cannot be read now. {analysis.catalog_error}")
    if analysis.access is None or (actual := analysis.inferred) is None:
        return
    if analysis.unresolved_statements and not (
        definition.has_exclusive_outputs
        or definition.is_supplemented
        or _is_sequence_barrier(project, execution)
    ):
        raise ProcessFailed(
            f"{subject}, and its SQL cannot be analyzed: "
            f"{format_unresolved_statements(analysis.unresolved_statements)}."
        )
    planned = definition.inferred or InferredResources()
    new_reads = {*actual.reads, *actual.indexes} - {*planned.reads, *planned.indexes}
    new_writes = set(actual.writes) - set(planned.writes)
    if new_writes and not (definition.declared_outputs or _is_sequence_barrier(project, execution)):
        # The graph lacked these writes, so it may also lack a read of the same tables.
        raise ProcessFailed(
            f"{subject}, and it also writes {format_names(sorted(new_writes))}. {_RESOLUTION_HINT}"
        )
    if new_reads or new_writes:
        order = _get_batch_order(project, execution)
        if unordered := order.find_unordered_jobs(definition, actual, new_reads, new_writes):
            raise ProcessFailed(
                f"{subject}, and it shares tables with {format_names(unordered)}, in an "
                f"order that the batch does not enforce. {_RESOLUTION_HINT}"
            )


def check_used_tables(
    project: Project, execution: ClaimedExecution, tables: Iterable[LockedTable]
) -> None:
    """Raise ProcessFailed if `execution` has used one of `tables` in an order its batch lacks."""
    definition, errors = execution.spec.definition, []
    order = _get_batch_order(project, execution)
    for table in tables:
        if unordered := order.find_conflicting_jobs(definition, table):
            name, is_written, _ = table
            verb, element = ("wrote", "<Outputs>") if is_written else ("read", "<Inputs>")
            errors.append(
                f"The process {verb} {name}, in no fixed order with {format_names(unordered)}. "
                f'Add <Resource name="{name}"/> to its {element}.'
            )
    if errors:
        raise ProcessFailed(" ".join(errors))


def _is_sequence_barrier(project: Project, execution: ClaimedExecution) -> bool:
    """Return whether the order of `execution` in its sequence holds for any SQL.

    It may not if the process was analyzed with `definitions` that differ from the live catalog.
    """
    definition = execution.spec.definition
    return bool(definition.sequence) and _get_batch_order(project, execution).is_barrier(definition)


def _get_batch_order(project: Project, execution: ClaimedExecution) -> _BatchDependencyIndex:
    if execution.run not in _batch_orders:
        _batch_orders.clear()
        _batch_orders[execution.run] = _BatchDependencyIndex(project, execution)
    return _batch_orders[execution.run]


def _is_lock_timeout(project: Project, spec: ExecutionSpec, error: Exception | None) -> bool:
    cause = error.__cause__ if isinstance(error, DefinitionReadError) else error
    if not isinstance(cause, ProcessFailed):
        return False
    connection = get_process_target(project, spec.definition, spec.target).connection
    database = describe_connection(project, connection).database
    return database.classify_error(cause) is ErrorCategory.LOCK_TIMEOUT


class _BatchDependencyIndex:
    """The dependency graph of the batch that `execution` belongs to."""

    def __init__(self, project: Project, execution: ClaimedExecution) -> None:
        with open_store(project, create=False) as store, store.connect() as connection:
            self._jobs = batch_jobs.load_jobs(connection, execution.run.batch_id)
        self._definitions = [job.definition for job in self._jobs]
        self._graph = get_graph(self._definitions, execution.context.scopes)
        self._indexes = {job.name: index for index, job in enumerate(self._jobs)}
        self._resources = {resource.parts: resource for resource in self._graph.resources}

    def is_barrier(self, definition: Definition) -> bool:
        return self._indexes[definition.name] in self._graph.sequences.barrier_reasons

    def find_unordered_jobs(
        self,
        definition: Definition,
        actual: InferredResources,
        reads: Collection[str],
        writes: Collection[str],
    ) -> list[str]:
        """Return the names of the jobs that share a table with `definition` in no fixed order.

        `reads` and `writes` are the part of `actual` that the graph lacks. The result has each job
        that they would order, and that is neither an ancestor nor a descendant of the process.
        Skipped jobs are omitted.
        """
        index = self._indexes[definition.name]
        candidates: set[int] = set()
        for name in {*reads, *writes}:
            for resource in self._find_resources(name, definition):
                if name in writes:
                    candidates.update(resource.readers.keys() - resource.writers.keys())
                    candidates.update(self._find_ordered_writers(index, resource, name, actual))
                else:
                    candidates.update(resource.writers)
        return self._list_unordered_jobs(index, candidates)

    def find_conflicting_jobs(self, definition: Definition, table: LockedTable) -> list[str]:
        """Return the unordered jobs that conflict with an undeclared use of `table`."""
        name, is_written, is_redefined = table
        index, resources = self._indexes[definition.name], [*self._find_resources(name, definition)]
        if any(index in r.writers or (index in r.readers and not is_written) for r in resources):
            return []
        candidates: set[int] = set()
        for resource in resources:
            # As in the graph, the implicit writers of a log table can run concurrently.
            is_log_write = is_written and not (
                is_redefined or is_cleared_or_moved(resource, self._definitions)
            )
            candidates.update(resource.explicit_writers if is_log_write else resource.writers)
            candidates.update(resource.readers if is_written else ())
        return self._list_unordered_jobs(index, candidates)

    def _find_ordered_writers(
        self, index: int, resource: Resource, name: str, actual: InferredResources
    ) -> set[int]:
        """Return the writers of `resource` that need an order with the write of job `index`."""
        writers, definitions = resource.writers, self._definitions
        implicit_writers = resource.implicit_writers or set()
        if name in actual.clears + actual.moves or is_cleared_or_moved(resource, definitions):
            # The graph has already ordered or locked the writers that declare the table.
            return implicit_writers if index in writers else set(writers)
        if index in writers:
            return set()
        updaters = {p for p in implicit_writers if is_read_by(writers[p], definitions[p])}
        return writers.keys() - updaters if name in actual.reads else updaters

    def _find_resources(self, name: str, definition: Definition) -> Iterator[Resource]:
        for parts in iterate_possible_names([name], definition, self._graph.scopes):
            if resource := self._resources.get(parts):
                yield resource

    def _list_unordered_jobs(self, index: int, candidates: set[int]) -> list[str]:
        graph = self._graph
        # A direct predecessor is the usual case, and needs no traversal of the graph.
        if candidates := candidates - {index, *graph.get_predecessors(index)}:
            candidates -= graph.get_ancestors([index]) | graph.get_descendants([index])
        jobs = map(self._jobs.__getitem__, sorted(candidates))
        return [job.name for job in jobs if not job.is_skipped]
