"""Reads and sets watermarks."""

from typing import NamedTuple

from sqlalchemy import Connection

from orchestrator.model.errors import InvalidInputError, PreconditionError
from orchestrator.model.log_values import sanitize_text
from orchestrator.model.names import normalize_name
from orchestrator.model.parameters import WATERMARK, get_parameter_key
from orchestrator.model.status import BatchStatus
from orchestrator.operations.lookup import find_group, find_process_index, find_target
from orchestrator.store import batches, processes, watermarks
from orchestrator.store.deadlocks import retry_on_deadlock
from orchestrator.store.processes import StoredProcess
from orchestrator.store.queries import executions as execution_queries
from orchestrator.store.store import Store


class Watermark(NamedTuple):
    process: str
    target: str | None
    value: str | None
    #: The value from the process's definition, which applies while no value is stored.
    default: str | None


def list_watermarks(store: Store, group: str | None = None) -> list[Watermark]:
    entries = []
    with store.connect() as connection:
        group = group and find_group(connection, group)
        for process in processes.load_processes(connection, group):
            if not process.is_retired:
                values = _load_watermarks_by_target(connection, process) or {None: None}
                entries += [
                    _build_watermark(process, target, value) for target, value in values.items()
                ]
    return [entry for entry in entries if (entry.value, entry.default) != (None, None)]


@retry_on_deadlock
def set_watermark(store: Store, name: str, target: str | None, value: str | None) -> Watermark:
    """Set the watermark of process `name`, or clear the watermark if `value` is None.

    The next new batch uses `value`. A restarted batch keeps the watermark with which it started.
    """
    if value == "":
        raise InvalidInputError("A watermark cannot be empty. To remove it, use `watermark clear`.")
    with store.write_transaction() as (connection, _):
        active_processes = [
            process for process in processes.load_processes(connection) if not process.is_retired
        ]
        names = [process.definition.name for process in active_processes]
        process = active_processes[find_process_index(names, name, "this project")]
        batch = batches.find_last_started_batch(
            connection, normalize_name(process.definition.group)
        )
        if batch and batch.status is BatchStatus.RUNNING:
            raise PreconditionError(
                f"Batch {batch.id} is running, and could overwrite the watermark. "
                "Wait for that batch to end."
            )
        if target is not None:
            target_names = execution_queries.list_target_names(connection, process.id)
            target = find_target(target_names, target, process.definition.name)
        elif process.definition.target_group and value is not None:
            raise InvalidInputError(
                f"Each target of '{process.definition.name}' has its own watermark. "
                "Choose one with --target."
            )
        # Clearing covers the process and its targets, since its targetGroup may have changed.
        all_targets = [None, *watermarks.load_target_watermarks(connection, process.id)]
        for target_name in [target] if target or value else all_targets:
            watermarks.set_watermark(
                connection, process.id, target_name, value and sanitize_text(value, None)
            )
    return _build_watermark(process, target, value)


def _load_watermarks_by_target(
    connection: Connection, process: StoredProcess
) -> dict[str | None, str | None]:
    """Return the stored watermarks of `process`, by target name.

    The only key is None if `process` has no target group.
    """
    if process.definition.target_group:
        return dict(sorted(watermarks.load_target_watermarks(connection, process.id).items()))
    return {None: process.watermark}


def _build_watermark(process: StoredProcess, target: str | None, value: str | None) -> Watermark:
    defaults = {
        get_parameter_key(parameter.name): parameter.value
        for parameter in process.definition.parameters
    }
    return Watermark(
        process.definition.name, target, value, defaults.get(get_parameter_key(WATERMARK))
    )
