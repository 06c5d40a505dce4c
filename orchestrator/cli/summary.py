"""Formats a batch's summary: status, failures, blocked processes and the command to resume."""

import shlex
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime

from orchestrator.model.formatting import (
    format_count,
    format_duration,
    format_names,
    get_first_line,
)
from orchestrator.model.status import DisplayStatus, ProcessStatus
from orchestrator.model.targets import format_job_label
from orchestrator.operations.reports.batch_status import BatchReport

_MAX_FAILURE_COUNT = 20
_MAX_ERROR_LINE_COUNT = 7


def format_summary(report: BatchReport) -> str:
    return "\n".join(_format_summary_lines(report))


def _format_summary_lines(report: BatchReport) -> Iterator[str]:
    batch = report.batch
    group_option = f" --group {shlex.quote(batch.group)}" if report.requires_group_option else ""
    if report.other_unfinished_id:
        group_option = f" --batch {batch.id}"
    title = f"Batch {batch.id}" + (
        f" of group '{batch.group}'" if report.requires_group_option else ""
    )
    counts = _format_status_counts(report) or "no process is selected"
    if batch.end:
        seconds = max(0, (batch.end - batch.run_start).total_seconds())
        yield f"{title} ended {batch.status} after {format_duration(seconds)}: {counts}."
    else:
        yield f"{title} is {'stopping' if batch.stop_status else 'Running'}: {counts}."
        if report.coordinator:
            if overdue_text := report.forecast and report.forecast.describe_overdue_work():
                yield overdue_text
            elif report.forecast and report.forecast.end:
                remaining_seconds = (report.forecast.end - datetime.now(UTC)).total_seconds()
                yield f"Expected to end in {format_duration(max(0, remaining_seconds))}."
            yield f"Coordinator: {report.coordinator}"
        else:
            yield f"The batch has no coordinator. To resume it: orchestrator restart{group_option}"
    if report.unchanged_count:
        yield (
            f"Skipped {format_count(report.unchanged_count, 'unchanged execution')}, which saved "
            f"{format_duration(report.saved_seconds)} of work."
        )

    yield from _format_warnings(report, group_option)
    yield from _format_tolerated_errors(report, group_option)
    yield from _format_failures(report, group_option)
    if batch.is_unfinished:
        yield f"\nTo resume without repeating Done work: orchestrator restart{group_option}"
    if other_id := report.other_unfinished_id:
        yield f"\nBatch {other_id} is unfinished: orchestrator restart --batch {other_id}"


def _format_failures(report: BatchReport, group_option: str) -> Iterator[str]:
    for failure in report.failures[:_MAX_FAILURE_COUNT]:
        process, target, status, error, blocked_names, outcome_unknown, host, owner = failure
        job_arguments = shlex.join([process, *(["--target", target] if target else [])])
        yield f"\n{status}: {format_job_label(process, target)}"
        yield from (f"  {line}" for line in (error or "").splitlines()[:_MAX_ERROR_LINE_COUNT])
        if owner:
            yield f"  Owner: {owner}"
        if blocked_names:
            yield f"  Blocks: {format_names(blocked_names)}"
        yield f"  Output: orchestrator logs {job_arguments}{group_option}"
        if host:
            yield f"  It may still be running on {host}. A worker started there will terminate it."
        if outcome_unknown:
            yield "  It may have taken effect, so `restart` will not repeat it. Check, then choose:"
            yield f"    orchestrator rewind {job_arguments}{group_option}   (run it again)"
            yield f"    orchestrator skip {job_arguments}{group_option}     (do not run it again)"
    if (hidden_count := len(report.failures) - _MAX_FAILURE_COUNT) > 0:
        yield f"\n{hidden_count:,} more failed. To see them all: orchestrator status{group_option}"


def _format_warnings(report: BatchReport, group_option: str) -> Iterator[str]:
    if report.warnings:
        yield f"\n{format_count(report.warning_count, 'warning')}:"
        for warning in reversed(report.warnings):
            source = (
                f"{format_job_label(warning.process, warning.target)}: " if warning.process else ""
            )
            yield f"  {source}{get_first_line(warning.message)}"
        if report.warning_count > len(report.warnings):
            yield f"  To see them all: orchestrator events{group_option}"


def _format_tolerated_errors(report: BatchReport, group_option: str) -> Iterator[str]:
    processes = list(filter(report.get_tolerated_errors, report.processes))
    for process in processes[:_MAX_FAILURE_COUNT]:
        errors = report.get_tolerated_errors(process)
        yield f"\nDone with {format_count(len(errors), 'error')}: {process.name}"
        yield from (f"  {get_first_line(error)}" for error in errors[:_MAX_ERROR_LINE_COUNT])
        yield f"  Output: orchestrator logs {shlex.quote(process.name)}{group_option}"
    if (hidden_count := len(processes) - _MAX_FAILURE_COUNT) > 0:
        yield f"\n{hidden_count:,} more are Done with errors: orchestrator events{group_option}"


def _format_status_counts(report: BatchReport) -> str:
    counts = Counter(process.display_status for process in report.processes)
    statuses = (*ProcessStatus, *DisplayStatus)
    return ", ".join(f"{counts[status]:,} {status}" for status in statuses if counts[status])
