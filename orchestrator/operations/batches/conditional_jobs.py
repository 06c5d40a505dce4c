"""Finds the processes with `runOn` that must run again, because earlier work is resumed."""

from collections.abc import Iterable, Set

from orchestrator.graph.implicit import is_cleared_by
from orchestrator.graph.work_tables import list_work_table_uses
from orchestrator.model.errors import PreconditionError
from orchestrator.model.formatting import format_names
from orchestrator.model.status import IN_FLIGHT_STATUSES, ProcessStatus
from orchestrator.state.active_batch import ActiveBatch


def list_repeated_conditional_jobs(
    active_batch: ActiveBatch, resumed_processes: Iterable[int]
) -> list[int]:
    """Return the Done jobs with `runOn` that follow one of `resumed_processes`.

    Raise PreconditionError if such a job is in flight, or has emptied a work table that an
    unfinished process needs.
    """
    state, jobs = active_batch.state, active_batch.jobs
    if not state.graph.conditional_processes:
        return []
    resumed = set(resumed_processes)
    followers = sorted(state.graph.conditional_processes & state.graph.get_descendants(resumed))
    if names := [jobs[p].name for p in followers if state.statuses[p] in IN_FLIGHT_STATUSES]:
        raise PreconditionError(
            f"Still running, with runOn: {format_names(names)}. Try again when that work has ended."
        )
    for process in followers:
        if state.statuses[process] is ProcessStatus.DONE and not jobs[process].is_skipped:
            _check_work_tables_are_intact(active_batch, process, resumed)
    return [
        job
        for process in followers
        if state.statuses[process] is ProcessStatus.DONE
        for job in (process, *state.targets.get(process, ()))
    ]


def _check_work_tables_are_intact(
    active_batch: ActiveBatch, cleanup: int, resumed_processes: Set[int]
) -> None:
    """Raise if the process `cleanup` has emptied a table that one of `resumed_processes` needs."""
    state, jobs = active_batch.state, active_batch.jobs
    graph = state.graph
    for table in graph.get_outputs(cleanup):
        if not is_cleared_by(table.writers[cleanup], graph.definitions[cleanup]):
            continue
        for user in sorted(resumed_processes & {*table.readers, *table.writers}):
            if user >= cleanup or not jobs[user].is_pending:
                continue
            for use in list_work_table_uses(graph, user):
                is_filled = state.statuses[use.producers[0]] is ProcessStatus.DONE
                if use.table is table and is_filled and cleanup in use.overwriters:
                    raise PreconditionError(
                        f"'{jobs[user].name}' needs {table.name}, which '{jobs[cleanup].name}' has "
                        f"emptied since. To fill it again, first `rewind` '{jobs[user].name}'."
                    )
