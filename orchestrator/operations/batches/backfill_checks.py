"""Rejects a backfill that would load the same rows on every day."""

from collections.abc import Container, Sequence

from sqlalchemy import Connection

from orchestrator.model.errors import InvalidInputError
from orchestrator.model.formatting import format_names
from orchestrator.model.job import BatchJob
from orchestrator.model.names import normalize_name
from orchestrator.model.parameters import (
    WATERMARK,
    BatchParameters,
    get_parameter_key,
)
from orchestrator.store import watermarks
from orchestrator.store.processes import StoredProcess

_WATERMARK_KEY = get_parameter_key(WATERMARK)


def check_backfill_has_no_watermark(
    connection: Connection,
    batch_id: int,
    processes: Sequence[StoredProcess],
    jobs: Sequence[BatchJob],
    parameters: BatchParameters,
    watermark_users: Container[str],
) -> None:
    """Raise InvalidInputError if one of `jobs` uses a watermark with no override.

    Skipped jobs are ignored. A backfill does not advance watermarks, so each day would
    start from the same value.
    """
    incremental_ids = (
        {process.id for process in processes if process.watermark is not None}
        | watermarks.find_process_ids_with_target_watermarks(connection)
        | watermarks.find_previous_backfill_process_ids(connection, batch_id)
    )
    names = [
        job.name
        for job in jobs
        if not job.is_skipped
        and (job.process_id in incremental_ids or job.name in watermark_users)
        and not _has_watermark_override(job, parameters)
    ]
    if names:
        raise InvalidInputError(
            f"A backfill advances no watermark, so {format_names(names)} would load the same rows "
            "on every day. Use --select to name only the processes that load by batch_date. If "
            "repeating it from one watermark is safe, give that value with "
            f"--param '{names[0]}:{WATERMARK}=VALUE'. With either option, pass "
            f"--from {parameters.built_in['batch_date']}, or any earlier days would run again."
        )


def _has_watermark_override(job: BatchJob, parameters: BatchParameters) -> bool:
    process_overrides = parameters.overrides_by_process.get(normalize_name(job.definition.name), {})
    return _WATERMARK_KEY in process_overrides or _WATERMARK_KEY in parameters.overrides
