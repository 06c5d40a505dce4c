"""The status of each group, and paged lists of batches and events."""

from collections.abc import Mapping
from datetime import datetime
from functools import partial
from typing import NamedTuple

from orchestrator.config.project import Project
from orchestrator.config.secrets import SecretMasker, mask_parameter
from orchestrator.model.names import normalize_name
from orchestrator.operations.lookup import BatchSelector, require_batch
from orchestrator.operations.reports.pagination import Page, fetch_page
from orchestrator.operations.reports.schedules import preview_schedules
from orchestrator.store import batches, lease, processes
from orchestrator.store.batches import Batch
from orchestrator.store.lease import Lease
from orchestrator.store.queries import batches as batch_queries
from orchestrator.store.queries import executions as execution_queries
from orchestrator.store.queries.batches import ListedBatch
from orchestrator.store.queries.display_status import get_batch_display_status
from orchestrator.store.queries.executions import RecordedEvent
from orchestrator.store.store import Store

_TREND_BATCH_COUNT = 30


class GroupOverview(NamedTuple):
    name: str
    #: Newest first.
    recent_batches: list[ListedBatch]
    #: The batch whose status is the group's status.
    representative_batch: Batch | None
    last_done_at: datetime | None
    next_due_at: datetime | None


class BatchHeader(NamedTuple):
    """The summary of a batch that is available without loading its graph."""

    batch: Batch
    #: By display status.
    status_counts: Mapping[str, int]
    #: The batch can be restarted, rewound and stopped.
    is_changeable: bool
    lease: Lease

    @property
    def now(self) -> datetime:
        """The store's current time."""
        return self.lease.now

    @property
    def display_status(self) -> str:
        return get_batch_display_status(self.batch.status, self.lease)


def list_group_names(store: Store) -> list[str]:
    with store.connect() as connection:
        return processes.list_groups(connection)


def list_group_overviews(project: Project, store: Store) -> list[GroupOverview]:
    """Return an overview of each group that has processes or a running batch."""
    next_due_times = _get_next_due_times(project, store)
    with store.connect() as connection:
        batches_by_group: dict[str, list[ListedBatch]] = {
            group: [] for group in processes.list_groups(connection)
        }
        current_lease = lease.read_lease(connection)
        for batch in batch_queries.list_latest_batches_per_group(connection, _TREND_BATCH_COUNT):
            if batch.group in batches_by_group or batch.end is None:
                batches_by_group.setdefault(batch.group, []).append(
                    _apply_display_status(batch, current_lease)
                )
        last_success_times = batch_queries.load_last_success_times(connection)
        overviews = []
        for group, recent_batches in batches_by_group.items():
            current_batches = batches.list_current_batches(connection, group)
            overviews.append(
                GroupOverview(
                    group,
                    recent_batches,
                    batches.get_representative_batch(current_batches),
                    last_success_times.get(group),
                    next_due_times.get(group),
                )
            )
    return overviews


def count_processes_by_status(store: Store, batch_id: int) -> Mapping[str, int]:
    with store.connect() as connection:
        return execution_queries.count_processes_by_status(connection, batch_id)


def list_batches(
    store: Store, group: str | None, status: str | None, page_number: int, page_size: int
) -> Page[ListedBatch]:
    group_key = group and normalize_name(group)
    with store.connect() as connection:
        fetch_rows = partial(batch_queries.list_batches, connection, group_key, status)
        page, current_lease = (
            fetch_page(fetch_rows, page_number, page_size),
            lease.read_lease(connection),
        )
    return page.map_rows(lambda batch: _apply_display_status(batch, current_lease))


def load_batch_request(project: Project, store: Store, batch_id: int) -> dict[str, list[str]]:
    """Return the options with which the batch was submitted, by label, with secrets masked."""
    with store.connect() as connection:
        context = batches.load_context(connection, batch_id)
    overrides, mask = context.parameters.qualified_overrides.items(), SecretMasker(project).mask
    flags = {
        "full refresh": context.is_full_refresh,
        "skips unchanged work": context.skips_unchanged,
    }
    options = {
        "Selectors": list(context.selection),
        "Exclusions": list(context.exclusion),
        "Parameters": [f"{name}={mask(mask_parameter(name, value))}" for name, value in overrides],
        "Options": [name for name, is_set in flags.items() if is_set],
    }
    return {label: values for label, values in options.items() if values}


def load_batch_header(store: Store, batch_id: int) -> BatchHeader:
    with store.connect() as connection:
        batch = require_batch(connection, BatchSelector(batch_id=batch_id))
        is_changeable = batches.is_changeable(connection, batch)
        current_lease = lease.read_lease(connection)
        status_counts = execution_queries.count_processes_by_display_status(connection, batch.id)
    return BatchHeader(batch, status_counts, is_changeable, current_lease)


def list_latest_events(
    store: Store,
    batch_id: int,
    search: str,
    page_number: int,
    page_size: int,
    *,
    only_warnings: bool = False,
    process_id: int | None = None,
) -> Page[RecordedEvent]:
    with store.connect() as connection:
        fetch_rows = partial(
            execution_queries.list_events,
            connection,
            batch_id,
            only_warnings=only_warnings,
            process_id=process_id,
            search=search,
            newest_first=True,
        )
        return fetch_page(fetch_rows, page_number, page_size)


def _apply_display_status(batch: ListedBatch, current_lease: Lease) -> ListedBatch:
    return batch._replace(status=get_batch_display_status(batch.status, current_lease))


def _get_next_due_times(project: Project, store: Store) -> dict[str, datetime]:
    """Return the earliest next due time of each group's schedules."""
    due_times: dict[str, datetime] = {}
    for preview in preview_schedules(project, store, 1, None):
        group = normalize_name(preview.schedule.group)
        for due_at in preview.next_times:
            due_times[group] = min(due_at, due_times.get(group, due_at))
    return due_times
