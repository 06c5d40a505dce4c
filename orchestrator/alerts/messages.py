"""Builds the text of alerts. An alert is stored with the change that causes it, and sent later."""

import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import date, datetime

from sqlalchemy import Connection

from orchestrator.alerts.pages import format_batch_path, format_process_path
from orchestrator.config.project import Project
from orchestrator.config.secrets import SecretMasker
from orchestrator.databases.literals import remove_error_values
from orchestrator.model.batch import BatchContext
from orchestrator.model.execution import Effect, FailedAttempt
from orchestrator.model.execution_errors import ERROR_DETAIL_MARKER
from orchestrator.model.formatting import format_names, get_first_line
from orchestrator.model.job import BatchJob
from orchestrator.model.names import normalize_name
from orchestrator.model.status import ProcessStatus
from orchestrator.scheduling.retries import needs_user_decision
from orchestrator.scheduling.wait_reasons import describe_unserved_queue
from orchestrator.store import alerts, processes
from orchestrator.store.alerts import Alert
from orchestrator.store.batches import Batch

_MAX_OWNER_COUNT = 3


def raise_alert(connection: Connection, project: Project, alert: Alert, now: datetime) -> None:
    masked = alert._replace(cause=SecretMasker(project).mask(alert.cause))
    alerts.add_alert(connection, masked, now, needs_delivery=bool(project.alerts))


def format_restart_command(batch: Batch) -> str:
    return f"orchestrator restart --batch {batch.id}"


def format_submit_hint(
    group: str | None,
    select: Sequence[str],
    day: date | None,
    parameters: Iterable[str],
    *,
    exclude: Sequence[str] = (),
    full_refresh: bool = False,
) -> str:
    """Return a hint with the `submit-batch` command that starts the batch."""
    words = ["orchestrator", "submit-batch", *(["--group", group] if group else [])]
    words += ["--date", str(day)] if day else []
    words += ["--full-refresh"] if full_refresh else []
    words += list_request_options(select, exclude, parameters)
    return f"After resolving that, start the batch with: {shlex.join(words)}"


def list_request_options(
    select: Iterable[str], exclude: Iterable[str], parameters: Iterable[str]
) -> list[str]:
    """Return the command-line options, without the values of `parameters`, which may be secret."""
    values_by_option = {
        "--select": select,
        "--exclude": exclude,
        "--param": (f"{name}=..." for name in parameters),
    }
    return [
        word
        for option, values in values_by_option.items()
        for value in values
        for word in (option, value)
    ]


def describe_batch(batch: Batch) -> str:
    return f"batch {batch.id} of group '{batch.group}'"


def format_owners(owners: Iterable[str | None]) -> str:
    """Return the suffix that names `owners` in an alert's title, or "" if all are None."""
    names = [name for name, _ in Counter(filter(None, owners)).most_common()]
    noun = "owners" if len(names) > 1 else "owner"
    return f" ({noun}: {format_names(names, _MAX_OWNER_COUNT)})" if names else ""


def format_group_owners(connection: Connection, group: str | None) -> str:
    """Return `format_owners` for the processes of `group`, or of all groups if it is None."""
    stored_processes = processes.load_processes(connection, group and normalize_name(group))
    return format_owners(p.definition.owner for p in stored_processes if not p.is_retired)


def get_error_headline(error: str) -> str:
    """Return the first line of `error`, without the details and values that may quote user data."""
    return remove_error_values(get_first_line(error).partition(ERROR_DETAIL_MARKER)[0])


def build_failure_alert(
    batch: Batch, job: BatchJob, execution_id: int, attempt: FailedAttempt, context: BatchContext
) -> Alert:
    hint = f"After fixing the cause, resume with: {format_restart_command(batch)}"
    if attempt.effect is Effect.UNKNOWN or (
        attempt.effect is Effect.PARTIAL
        and needs_user_decision(job.definition, context, attempt.effect)
    ):
        target = ["--target", job.target.name] if job.target else []
        arguments = shlex.join([job.definition.name, *target, "--batch", str(batch.id)])
        hint = (
            f"It may have taken effect. Check, choose `orchestrator rewind {arguments}` or "
            f"`orchestrator skip {arguments}`, and resume with: {format_restart_command(batch)}"
        )
    cause = get_error_headline(attempt.error) or attempt.status
    title = f"{job.name} failed in {describe_batch(batch)}{format_owners([job.definition.owner])}"
    page_path = format_process_path(job.definition.name, batch.id, job.target and job.target.name)
    return Alert(f"failed {execution_id}", batch.id, title, cause, hint, page_path)


def build_timeout_alert(batch: Batch, minutes: float, jobs: Iterable[BatchJob]) -> Alert:
    """Return the alert for `batch`, which names the owners of its unfinished `jobs`."""
    owners = (job.definition.owner for job in jobs if job.state.status is not ProcessStatus.DONE)
    return Alert(
        f"timed out {batch.id} {batch.run_number}",
        batch.id,
        f"{describe_batch(batch).capitalize()} has timed out{format_owners(owners)}",
        f"It reached BatchTimeout, which is {minutes:g} minutes, and is being stopped.",
        f"Resume with: {format_restart_command(batch)}",
        format_batch_path(batch.id),
    )


def build_unserved_queue_alert(
    batch: Batch, queue: str, is_broker_down: bool, jobs: Iterable[BatchJob]
) -> Alert:
    """Return the alert for `queue`, which names the owners of its unfinished `jobs`."""
    owners = (
        job.definition.owner
        for job in jobs
        if job.definition.queue == queue and job.state.status is not ProcessStatus.DONE
    )
    cause, hint = (
        f"It waits for {describe_unserved_queue(queue)}.",
        f"orchestrator worker --queue {queue}",
    )
    if is_broker_down:
        cause, hint = "The broker cannot be reached.", "orchestrator doctor"
    return Alert(
        f"queue {queue} {batch.id} {batch.run_number}",
        batch.id,
        f"Work of {describe_batch(batch)} is waiting on queue '{queue}'{format_owners(owners)}",
        cause,
        f"The batch resumes automatically when a worker can take the work: {hint}",
        format_batch_path(batch.id),
    )
