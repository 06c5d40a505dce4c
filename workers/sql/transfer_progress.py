"""Records the row counts and the rate of a transfer as properties of its execution."""

from orchestrator.model.execution_log import (
    ROWS_PER_SECOND_PROPERTY,
    ROWS_READ_PROPERTY,
    ROWS_WRITTEN_PROPERTY,
)
from orchestrator.transfer.merge import WriteCounts
from workers.context import ExecutionContext

_LOG_INTERVAL_SECONDS = 0.5


class TransferProgress:
    """The `TransferListener` of an execution."""

    def __init__(self, context: ExecutionContext) -> None:
        self._context = context
        self.say, self.raise_if_stopped = context.say, context.raise_if_stopped
        self._started_at = self._logged_at = context.elapsed_seconds
        self._read_count = self._written_count = 0

    def report_rows_read(self, total_count: int) -> None:
        self._read_count = max(self._read_count, total_count)
        self._log_if_due()

    def report_rows_written(self, total_count: int) -> None:
        self._written_count = total_count
        self.report_rows_read(total_count)

    def log_final_counts(self, counts: WriteCounts) -> None:
        self._read_count = counts.read_count
        self._written_count = counts.inserted_count + counts.updated_count
        self._log_counts(self._read_count)

    def _log_if_due(self) -> None:
        if self._context.elapsed_seconds - self._logged_at >= _LOG_INTERVAL_SECONDS:
            self._log_counts(self._written_count or self._read_count)

    def _log_counts(self, completed_count: int) -> None:
        context = self._context
        self._logged_at = context.elapsed_seconds
        seconds = max(self._logged_at - self._started_at, 0.001)
        context.log_property(ROWS_READ_PROPERTY, self._read_count)
        context.log_property(ROWS_WRITTEN_PROPERTY, self._written_count)
        context.log_property(ROWS_PER_SECOND_PROPERTY, round(completed_count / seconds))
