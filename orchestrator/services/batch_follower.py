"""Reads the progress of a running batch incrementally. It never writes to the store."""

from typing import NamedTuple

from orchestrator.config.settings_reloader import SettingsReloader
from orchestrator.model.status import PROCESS_STATUS_BY_END_STATUS, ExecutionStatus, ProcessStatus
from orchestrator.operations.reports.forecast import Forecast, load_forecast
from orchestrator.services.throttle import CpuThrottle
from orchestrator.store import batches
from orchestrator.store.batches import Batch
from orchestrator.store.queries import executions as execution_queries
from orchestrator.store.queries.executions import Execution
from orchestrator.store.store import Store

#: A larger forecast would delay the coordinator's thread by seconds. `status` still shows one.
_MAX_FORECAST_PROCESS_COUNT = 20_000


class BatchProgress(NamedTuple):
    process_count: int
    done_count: int
    failed_count: int
    running: list[Execution]
    #: The executions that have started, or ended, since the previous `read_progress`.
    started: list[Execution]
    ended: list[Execution]
    #: The latest forecast, if there has been one.
    forecast: Forecast | None


class BatchFollower:
    """Tracks which executions of a batch have been reported, and counts its processes."""

    def __init__(
        self,
        settings: SettingsReloader,
        store: Store,
        batch: Batch,
        forecast_interval_seconds: float,
    ) -> None:
        self._settings = settings
        self._store = store
        self._batch_id = batch.id
        self._throttle = CpuThrottle(forecast_interval_seconds)
        self._forecast: Forecast | None = None
        self._revision = -1
        self._process_count = self._done_count = self._failed_count = 0
        self._last_execution_id = 0
        #: Maps the id of each open execution to whether its start has been reported.
        self._open_executions: dict[int, bool] = {}
        if batch.run_number > 1:
            with store.connect() as connection:
                self._last_execution_id = execution_queries.get_latest_execution_id(connection)
                open_ids = execution_queries.list_open_execution_ids(connection, batch.id)
            self._open_executions = {
                open_id: False for open_id in open_ids if open_id <= self._last_execution_id
            }

    def refresh_forecast(self) -> None:
        """Compute a new forecast, if one is due."""
        if self._throttle.is_due and self._process_count <= _MAX_FORECAST_PROCESS_COUNT:
            with self._throttle.measure_run():
                self._forecast = load_forecast(self._settings.current, self._store, self._batch_id)

    def read_progress(self) -> BatchProgress:
        """Return the batch's progress, reading only the executions that are new or open."""
        with self._store.connect() as connection:
            batch = batches.find_batch(connection, self._batch_id)
            executions = [
                *execution_queries.load_executions(connection, list(self._open_executions)),
                *execution_queries.list_executions(
                    connection, self._batch_id, after=self._last_execution_id
                ),
            ]
            counts = None
            # The end of a target or of a failed attempt does not imply the end of its process.
            needs_recount = any(execution.error or execution.target for execution in executions)
            if batch and (needs_recount or batch.revision != self._revision):
                counts = execution_queries.count_processes_by_status(connection, self._batch_id)
                self._revision = batch.revision
        running = [e for e in executions if e.status == ExecutionStatus.RUNNING]
        started = [e for e in running if not self._open_executions.get(e.id)]
        ended = sorted((e for e in executions if e.end), key=lambda e: (e.end, e.id))
        self._open_executions = {e.id: e.start is not None for e in executions if e.end is None}
        self._last_execution_id = max([self._last_execution_id, *(e.id for e in executions)])
        if counts is None:
            statuses = [PROCESS_STATUS_BY_END_STATUS[ExecutionStatus(e.status)] for e in ended]
            self._done_count += statuses.count(ProcessStatus.DONE)
        else:
            self._process_count = sum(counts.values())
            self._done_count = counts.get(ProcessStatus.DONE, 0)
            self._failed_count = counts.get(ProcessStatus.ERRORED, 0)
        return BatchProgress(
            self._process_count,
            min(self._done_count, self._process_count),
            self._failed_count,
            running,
            started,
            ended,
            self._forecast,
        )
