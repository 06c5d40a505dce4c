"""Samples a running execution's activity on its server, from a separate connection."""

from itertools import islice

lazy from sqlalchemy import URL

from orchestrator.model.errors import OrchestratorError
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.log_values import sanitize_text
from orchestrator.model.samples import ActivitySample, BlockingSession, Observation
from workers.context import ExecutionContext, SamplingProbe
lazy from orchestrator.databases.activity import SessionActivity, walk_blocking_chain
lazy from orchestrator.databases.base import Database

SAMPLER_TICK_SECONDS = 0.05
MAX_LABEL_LENGTH = 120

_MAX_CHAIN_ROW_COUNT = 50


class ExecutionSampler:
    """Calls an execution's probe once in each sample interval, without blocking the work."""

    def __init__(self) -> None:
        self._execution_id: int | None = None
        #: In seconds from the start of the execution.
        self._sampled_at = 0.0

    def sample_if_due(self, context: ExecutionContext) -> None:
        """Take a sample if one is due. Work that is shorter than the interval is never sampled."""
        if context.execution_id != self._execution_id:
            self._execution_id, self._sampled_at = context.execution_id, 0
        interval, probe = context.spec.maintenance.sample_interval_seconds, context.probe
        if interval and probe and context.elapsed_seconds >= self._sampled_at + interval:
            # At a fixed rate, so that the sample count measures time. Missed samples are dropped.
            self._sampled_at = context.elapsed_seconds // interval * interval
            try:
                context.reports.add_observations(*probe.read_samples())
            except (ProcessFailed, OrchestratorError) as error:
                context.reports.add_batch_warning(probe.warning_subject, str(error))


def build_activity_probe(
    context: ExecutionContext,
    database: Database,
    url: URL,
    lock_id: int,
    connection_name: str | None,
) -> SamplingProbe | None:
    """Return a probe for the session that holds `lock_id`, or None if `database` has no sampling.

    `connection_name` defaults to the process's connection.
    """
    read_activity = database.get_activity_reader()
    if read_activity is None:
        return None
    name = (
        connection_name
        or (context.target and context.target.connection)
        or context.project.get_connection_name(context.definition)
        or str(url.database)
    )
    subject = f"Activity on connection '{name}' cannot be fully sampled."

    def read_samples() -> list[Observation]:
        with database.open_internal_session(url) as session:
            activities = read_activity(session, lock_id, context.execution_id)
        for hint in {activity.hint for activity in activities if activity.hint}:
            context.reports.add_batch_warning(subject, hint)
        activities = [_restore_user_statement(context, activity) for activity in activities]
        now, chain = context.now, walk_blocking_chain(activities)
        return [
            ActivitySample(
                now,
                context.spec.maintenance.sample_interval_seconds or 0,
                name,
                depth,
                waiter.details.session,
                _mask_label(context, waiter.details.status),
                _mask_label(context, waiter.wait_type),
                waiter.wait_resource and context.mask_text(waiter.wait_resource),
                waiter.wait_seconds,
                _mask_statement(context, waiter),
                _mask_blocker(context, blocker) if blocker else None,
            )
            for depth, waiter, blocker in islice(chain, _MAX_CHAIN_ROW_COUNT)
        ]

    return SamplingProbe(subject, read_samples)


def _restore_user_statement(
    context: ExecutionContext, activity: SessionActivity
) -> SessionActivity:
    """Return `activity` with the process's own SQL in place of a generated statement.

    That applies to a blocked write to the output table, and to the execution's other session, whose
    last statement is not the one that took its locks.
    """
    statement, output_table = context.definition.body, context.definition.output_table
    if not activity.is_sampled:
        if activity.details.execution != context.execution_id:
            return activity
    elif activity.blocked_by and context.is_storing_rows and output_table:
        statement = f"-- Storing the result in {output_table.name}\n{statement}"
    else:
        return activity
    details = activity.details._replace(statement=statement)
    return activity._replace(details=details, is_truncated=False)


def _mask_blocker(context: ExecutionContext, activity: SessionActivity) -> BlockingSession:
    details = activity.details
    return details._replace(
        login=_mask_label(context, details.login),
        application=_mask_label(context, details.application),
        status=_mask_label(context, details.status),
        statement=_mask_statement(context, activity),
    )


def _mask_label(context: ExecutionContext, text: str | None) -> str | None:
    return sanitize_text(context.secrets.mask(text.strip()), MAX_LABEL_LENGTH) if text else None


def _mask_statement(context: ExecutionContext, activity: SessionActivity) -> str | None:
    if not activity.details.statement:
        return None
    text = context.secrets.mask(activity.details.statement)
    if activity.is_truncated:
        # Truncation may have left the start of a secret, which the masker would not recognize.
        text = f"{text[: max(len(text) - context.secrets.max_secret_length, 0)]} [...]"
    return sanitize_text(text.strip())
