"""Looks up the group, batch, process or targets that a user names, and the coordinator service."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from orchestrator.config.project import Project
from orchestrator.model.errors import InvalidInputError, PreconditionError
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.formatting import format_names, format_suggestion
from orchestrator.model.names import normalize_name
from orchestrator.model.targets import Target
from orchestrator.store import batches, processes, services
from orchestrator.store.batches import Batch
from orchestrator.store.queries.executions import ProcessState, list_process_states
from orchestrator.store.store import Store
lazy from orchestrator.databases.target_groups import list_targets


class BatchSelector(NamedTuple):
    """Selects a batch by its group, its id or both. With neither, it selects the latest batch."""

    group: str | None = None
    batch_id: int | None = None


def find_group(connection: Connection, group: str | None) -> str:
    """Return the key of `group`, or of the only group. Raise InvalidInputError if not found."""
    groups = processes.list_groups(connection)
    if not groups:
        raise InvalidInputError(
            "No process is configured. Load some with `orchestrator configure`."
        )
    if group is None:
        if len(groups) > 1:
            raise _build_ambiguous_group_error(groups)
        return groups[0]
    if normalize_name(group) not in groups:
        hint = format_suggestion(group, groups) or f" The groups are: {format_names(groups)}."
        raise InvalidInputError(f"There is no group '{group}'.{hint}")
    return normalize_name(group)


def find_batch(connection: Connection, selector: BatchSelector) -> Batch | None:
    """Return the selected batch, or None if no batch has run.

    Without `selector.batch_id`, the batch that ran last is selected.
    """
    group = None if selector.group is None else normalize_name(selector.group)
    if selector.batch_id is None:
        batch = batches.find_latest_batch(connection, group)
        if batch is None and selector.group is not None:
            find_group(connection, selector.group)
        return batch and batches.find_last_started_batch(connection, batch.group)
    batch = batches.find_batch(connection, selector.batch_id)
    if batch is None:
        raise InvalidInputError(f"There is no batch {selector.batch_id}.")
    if group not in (None, batch.group):
        raise InvalidInputError(
            f"Batch {batch.id} belongs to group '{batch.group}', not '{selector.group}'."
        )
    return batch


def select_representative_batch(connection: Connection, selector: BatchSelector) -> BatchSelector:
    """Return `selector` with a missing `batch_id` set to the group's representative batch."""
    if selector.batch_id is None and (batch := find_batch(connection, selector)):
        representative = batches.get_representative_batch(
            batches.list_current_batches(connection, batch.group)
        )
        return selector._replace(batch_id=(representative or batch).id)
    return selector


def require_batch(connection: Connection, selector: BatchSelector) -> Batch:
    batch = find_batch(connection, selector)
    if batch is None:
        raise InvalidInputError("No batch has run yet. Start one with `orchestrator submit-batch`.")
    return batch


def find_batch_to_change(connection: Connection, selector: BatchSelector) -> Batch:
    """Return the selected batch, if a restart, rewind or skip may change it.

    Raise if the group is ambiguous, the batch is superseded, or another batch of the group is
    running.
    """
    batch = require_batch(connection, select_representative_batch(connection, selector))
    check_single_group(connection, selector, batch)
    if batches.is_changeable(connection, batch):
        return batch
    last_run = batches.find_last_started_batch(connection, batch.group) or batch
    if batch.is_unfinished:
        raise PreconditionError(f"Batch {last_run.id} of its group is running. Wait for it to end.")
    raise InvalidInputError(
        f"Batch {batch.id} can no longer be changed, because batch "
        f"{batch.superseded_by or last_run.id} of its group has run since."
    )


def check_single_group(connection: Connection, selector: BatchSelector, batch: Batch) -> None:
    """Raise InvalidInputError if `selector` is empty and there are several groups.

    The group of `batch` counts even if it no longer has processes.
    """
    if selector == BatchSelector():
        groups = sorted({batch.group, *processes.list_groups(connection)})
        if len(groups) > 1:
            raise _build_ambiguous_group_error(groups)


def find_process_index(names: Sequence[str], name: str, container_label: str) -> int:
    """Return the index of `name` in `names`, comparing normalized names.

    If there is no match, raise InvalidInputError with `container_label` in its message.
    """
    key = normalize_name(name)
    for index, candidate in enumerate(names):
        if normalize_name(candidate) == key:
            return index
    raise InvalidInputError(
        f"There is no process '{name}' in {container_label}.{format_suggestion(name, names)}"
    )


def find_process_state(connection: Connection, batch_id: int, name: str) -> ProcessState:
    """Return the state of process `name` in `batch_id`. Raise InvalidInputError if not found."""
    states = list_process_states(connection, batch_id)
    return states[find_process_index([state.name for state in states], name, f"batch {batch_id}")]


def find_target(names: Collection[str], name: str, process: str) -> str:
    """Return the target in `names` whose full name or database name is `name`.

    Raise InvalidInputError if no target of `process` matches, or if several do.
    """
    matches = [target for target in names if target == name] or [
        target
        for target in names
        if name.casefold() in (target.casefold(), target.partition("/")[2].casefold())
    ]
    if len(matches) > 1:
        raise InvalidInputError(
            f"'{name}' could be any of {format_names(matches)}. Give its full name."
        )
    if not matches:
        raise InvalidInputError(
            f"'{process}' has had no target '{name}'.{format_suggestion(name, names)}"
        )
    return matches[0]


def _build_ambiguous_group_error(groups: Sequence[str]) -> InvalidInputError:
    return InvalidInputError(
        f"There are several groups ({format_names(groups)}). Choose one with --group."
    )


def preview_targets(project: Project, group: str) -> tuple[list[Target], list[Target]]:
    """Return the current members of target group `group`, and the databases that it excludes."""
    try:
        return list_targets(project, group)
    except ProcessFailed as error:
        raise PreconditionError(str(error)) from None


def has_coordinator_service(project: Project, store: Store) -> bool:
    with store.connect() as connection:
        return services.has_live_coordinator(connection, project.lease_seconds)
