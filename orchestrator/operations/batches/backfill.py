"""Runs one batch for each date of a range. A repeated backfill resumes at its unfinished date."""

import hashlib
import json
import time
from collections.abc import Iterator
from datetime import date, timedelta
from functools import partial
from typing import NamedTuple

from sqlalchemy import Connection

from orchestrator.config.project import Project
from orchestrator.graph.selection import list_state_selectors
from orchestrator.model.errors import ChainStoppedError, InvalidInputError, PreconditionError
from orchestrator.model.names import normalize_name
from orchestrator.model.parameters import WATERMARK
from orchestrator.model.schedules import BatchOrigin
from orchestrator.model.status import BatchStatus
from orchestrator.operations.batches.abandoned import GroupBusyError
from orchestrator.operations.batches.parameters import find_processes_using_parameter
from orchestrator.operations.batches.request import BatchRequest, BatchTrigger
from orchestrator.operations.batches.restart import restart_batch
from orchestrator.operations.batches.submit import start_batch
from orchestrator.operations.due_times import get_due_times
from orchestrator.operations.lookup import BatchSelector, find_group
from orchestrator.store import backfills, batch_jobs, batches, processes, services
from orchestrator.store.backfills import BackfillKey
from orchestrator.store.batches import Batch
from orchestrator.store.clock import get_store_time
from orchestrator.store.store import Store

MAX_DAY_COUNT = 10_000
_POLL_INTERVAL_SECONDS = 0.5


class BackfillDay(NamedTuple):
    date: date
    batch_id: int
    #: None if the day was Done already.
    batch_to_follow: Batch | None


def run_backfill(
    project: Project,
    store: Store,
    request: BatchRequest,
    first_date: date,
    last_date: date,
    *,
    again: bool = False,
) -> Iterator[BackfillDay]:
    """Start or restart the batch of each date in order, and yield its `BackfillDay`.

    The caller must follow each batch until it is Done before advancing the iterator. With `again`,
    the dates that earlier backfills have finished run again.
    """
    day_count = (last_date - first_date).days + 1
    if not 0 < day_count <= MAX_DAY_COUNT:
        raise InvalidInputError(
            f"--to must be on or after --from, and within {MAX_DAY_COUNT:,} days of it."
        )
    if request.full_refresh:
        raise InvalidInputError(
            "A backfill cannot be a full refresh, because each day would delete the rows of the "
            f"days before it. Run `orchestrator submit-batch --full-refresh --date {first_date}`, "
            "and backfill the later days."
        )
    backfill = _Backfill(project, store, request, (first_date, last_date), again=again)
    for offset in range(day_count):
        yield backfill.start_day(first_date + timedelta(offset))


def compute_backfill_signature(request: BatchRequest) -> str:
    """Return the SHA-256 digest of the overrides and the selectors of `request`.

    Together with the group, the digest identifies a stored backfill.
    """
    overrides = (f"{override.qualified_name}={override.value}" for override in request.overrides)
    exclusion = [sorted(request.exclusion)] if request.exclusion else []
    text = json.dumps([sorted(overrides), sorted(request.selection), *exclusion])
    return hashlib.sha256(text.encode()).hexdigest()


class _Backfill:
    """The progress of one run of the `backfill` command."""

    def __init__(
        self,
        project: Project,
        store: Store,
        request: BatchRequest,
        date_range: tuple[date, date],
        *,
        again: bool,
    ) -> None:
        self._project = project
        self._store = store
        self._date_range = date_range
        self._again = again
        with store.connect() as connection:
            group = find_group(connection, request.group)
            latest_batch = batches.find_latest_batch(connection)
            group_processes = processes.load_processes(connection, group)
        definitions = [process.definition for process in group_processes]
        self._request = request._replace(group=group)
        self._has_state_selector = bool(list_state_selectors(definitions, request.all_selectors))
        self._key = BackfillKey(group, compute_backfill_signature(request))
        self._watermark_users = find_processes_using_parameter(project, definitions, WATERMARK)
        self._initial_latest_batch_id = latest_batch.id if latest_batch else 0
        #: The last batch that this run has started or restarted.
        self._previous_batch_id: int | None = None

    @property
    def _is_first_batch(self) -> bool:
        return self._previous_batch_id is None

    @property
    def _discards_stored_days(self) -> bool:
        return self._again and self._is_first_batch

    def start_day(self, batch_date: date) -> BackfillDay:
        with self._store.connect() as connection:
            self._check_no_stop_request(connection, batch_date)
        day = None if self._discards_stored_days else self._resume_day(batch_date)
        day = day or self._submit_day(batch_date)
        if day.batch_to_follow:
            self._previous_batch_id = day.batch_id
        if self._has_state_selector and self._request.process_ids is None:
            self._reuse_selection(day.batch_id)
        return day

    def _reuse_selection(self, batch_id: int) -> None:
        """Give the later days the processes of `batch_id`, whose run changes their state."""
        with self._store.connect() as connection:
            if batches.find_batch(connection, batch_id):
                process_ids = set(batch_jobs.load_runs(connection, [batch_id]))
                self._request = self._request._replace(process_ids=process_ids)

    def _resume_day(self, batch_date: date) -> BackfillDay | None:
        """Return the `BackfillDay` of `batch_date`, and restart its batch unless it is Done.

        Return None if no batch is recorded for `batch_date`. Raise PreconditionError if the
        batch is unfinished and has been superseded.
        """
        with self._store.connect() as connection:
            batch_id = backfills.find_batch_id(connection, self._key, batch_date)
            if batch_id is None:
                return None
            batch = batches.find_batch(connection, batch_id)
        # When retention purges a batch, it keeps the day's record only if the batch was Done.
        if batch is None or batch.status is BatchStatus.DONE:
            return BackfillDay(batch_date, batch_id, None)
        if batch.superseded_by:
            raise PreconditionError(
                f"Batch {batch_id}, for {batch_date}, ended {batch.status}, and cannot be resumed "
                f"because batch {batch.superseded_by} has started since. To run that whole day "
                f"again, use --from {batch_date} --again."
            )
        result = restart_batch(self._project, self._store, BatchSelector(batch_id=batch_id))
        return BackfillDay(batch_date, batch_id, result.batch)

    def _submit_day(self, batch_date: date) -> BackfillDay:
        """Start a batch for `batch_date`, and return its `BackfillDay`.

        If the group has a running batch, the first submission of this backfill raises
        GroupBusyError. Later submissions wait until the group is idle.
        """
        request = self._request._replace(
            batch_date=batch_date, abandon=self._request.abandon and self._is_first_batch
        )
        trigger = BatchTrigger(
            BatchOrigin.BACKFILL,
            record_trigger=partial(self._record_day, batch_date),
            watermark_users=self._watermark_users,
        )
        while True:
            self._wait_for_due_schedules()
            try:
                batch = start_batch(self._project, self._store, request, trigger=trigger)
                return BackfillDay(batch_date, batch.id, batch)
            except GroupBusyError:
                if self._is_first_batch:
                    raise
                time.sleep(_POLL_INTERVAL_SECONDS)

    def _record_day(self, batch_date: date, connection: Connection, batch_id: int) -> None:
        self._check_no_stop_request(connection, batch_date)
        if self._discards_stored_days:
            backfills.delete_backfill_days(connection, self._key, *self._date_range)
        elif backfills.find_batch_id(connection, self._key, batch_date):
            raise PreconditionError(
                f"Another backfill has just run {batch_date}. Let that backfill continue."
            )
        backfills.record_backfill_day(connection, self._key, batch_date, batch_id)

    def _check_no_stop_request(self, connection: Connection, batch_date: date) -> None:
        if self._previous_batch_id and batches.has_stop_request(
            connection, self._key.group, self._previous_batch_id, self._initial_latest_batch_id
        ):
            raise ChainStoppedError(
                f"The backfill was stopped before {batch_date}. To resume it, repeat the command "
                "without --again."
            )

    def _wait_for_due_schedules(self) -> None:
        """Wait for the group's due schedules to fire, so that a backfill does not skip them."""
        project = self._project
        schedule_names = {
            name
            for name, schedule in project.schedules.items()
            if normalize_name(schedule.group) == self._key.group
        }
        # The wait has a timeout, since a coordinator service whose settings lack the schedule
        # never fires it.
        deadline = time.monotonic() + project.lease_seconds
        while schedule_names and time.monotonic() < deadline:
            with self._store.connect() as connection:
                if not services.has_live_coordinator(connection, project.lease_seconds):
                    return
                due_times = get_due_times(connection, project, get_store_time(connection))
            if schedule_names.isdisjoint(due_times):
                return
            time.sleep(_POLL_INTERVAL_SECONDS)
