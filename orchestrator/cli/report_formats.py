"""The text output of the commands that report on a batch."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import tzinfo

from orchestrator.cli.output import print_table, write_line
from orchestrator.model.formatting import collapse_whitespace, format_duration, format_local_time
from orchestrator.model.status import DisplayStatus, ProcessStatus, has_ended
from orchestrator.model.targets import format_job_label
lazy from orchestrator.cli.summary import format_summary
lazy from orchestrator.operations.log_following import LogChunk
lazy from orchestrator.operations.reports.batch_status import BatchReport
lazy from orchestrator.operations.reports.critical_path import PathSegment
lazy from orchestrator.operations.reports.database_activity import (
    BlockerNode,
    CurrentWait,
    PastWait,
)
lazy from orchestrator.operations.reports.timing import ProcessTiming, TimingReport
lazy from orchestrator.operations.reports.wait_reasons import WaitExplanation
lazy from orchestrator.store.queries.executions import Execution, ProcessState, RecordedEvent

_MAX_CHAIN_LINE_COUNT = 20
_MAX_STATEMENT_LENGTH = 100
_SAMPLING_HINT = "SQL on a server is sampled once it has run for ProcessManagerPollInterval."


def print_batch_report(report: BatchReport, timezone: tzinfo) -> None:
    rows = (
        (
            process.name,
            process.display_status,
            format_local_time(process.start, timezone),
            _format_duration_or_forecast(report, process, timezone),
            _format_process_note(process, report.waiting_for.get(process.id)),
        )
        for process in report.processes
    )
    print_table(("Process", "Status", f"Start ({timezone})", "Duration", "Note"), rows)
    write_line(f"\n{format_summary(report)}")


def _format_duration_or_forecast(
    report: BatchReport, process: ProcessState, timezone: tzinfo
) -> str:
    """Return the duration of `process` if it has ended, or else its forecast end time.

    The result is empty if `report` has no forecast for the unfinished `process`.
    """
    if process.start and process.end:
        return format_duration((process.end - process.start).total_seconds())
    if overdue_seconds := report.overdue_seconds.get(process.name):
        return f"overdue by {format_duration(overdue_seconds)}"
    expected_end = report.get_expected_end(process.name)
    return f"until about {expected_end.astimezone(timezone):%H:%M:%S}" if expected_end else ""


def _format_process_note(process: ProcessState, waiting_for: str | None) -> str:
    if process.skip_message:
        return process.skip_message
    if waiting_for:
        return f"waits for {waiting_for}"
    if process.error:
        return process.error
    if process.targets:
        counts = Counter(target.display_status for target in process.targets)
        note = f"{counts[ProcessStatus.DONE]:,} of {len(process.targets):,} targets done"
        skipped_count = counts[DisplayStatus.SKIPPED]
        return note + (f", {skipped_count:,} skipped" if skipped_count else "")
    return ""


def print_executions(executions: Sequence[Execution], timezone: tzinfo) -> None:
    rows = (
        (
            execution.id,
            execution.label,
            execution.status,
            format_local_time(execution.start, timezone),
            format_duration(execution.seconds),
            _join_with_commas(
                *(f"{name}={value}" for name, value in execution.properties.items()),
                execution.error,
            ),
        )
        for execution in executions
    )
    print_table(("Id", "Process", "Status", f"Start ({timezone})", "Duration", "Note"), rows)


def print_events(events: Sequence[RecordedEvent], timezone: tzinfo) -> None:
    rows = (
        (
            format_local_time(event.time, timezone),
            event.process and format_job_label(event.process, event.target),
            event.row_count,
            ("Warning: " if event.is_warning else "") + collapse_whitespace(event.message),
        )
        for event in events
    )
    print_table((f"Time ({timezone})", "Process", "Rows", "Message"), rows)


def print_execution_log(execution: Execution, output: str, timezone: tzinfo) -> None:
    details = _join_with_commas(
        execution.target,
        execution.status,
        format_local_time(execution.start, timezone),
        format_duration(execution.seconds),
        execution.handler,
    )
    write_line(f"--- Execution {execution.id}: {details}")
    if output:
        write_line(output.removesuffix("\n"))
    if execution.error:
        write_line(f"--- {execution.error}")


def print_log_chunks(chunks: Iterable[LogChunk], timezone: tzinfo) -> None:
    """Print each of `chunks`, with a heading wherever the execution changes."""
    previous_id = None
    for execution, text in chunks:
        if execution.id != previous_id:
            print_execution_log(execution, text, timezone)
        else:
            if text:
                write_line(text.removesuffix("\n"))
            if has_ended(execution.status):
                print_execution_log(execution, "", timezone)
        previous_id = execution.id


def print_wait_explanation(explanation: WaitExplanation) -> None:
    write_line(f"{explanation.process} is {explanation.status} in batch {explanation.batch_id}.")
    lines = []
    for link in explanation.chain:
        reason_clause = f"{link.reason} and " if link.reason else ""
        lines.append(f"It waits for {link.process}, which {reason_clause}is {link.status}.")
    if (hidden_count := len(lines) - _MAX_CHAIN_LINE_COUNT) > 0:
        lines[_MAX_CHAIN_LINE_COUNT - 1 : -1] = [f"... and {hidden_count:,} more processes."]
    for line in (*lines, *(explanation.cause or "").splitlines()):
        write_line(f"  {line}")


def print_timing_report(report: TimingReport) -> None:
    elapsed = format_duration(report.elapsed_seconds)
    write_line(f"Batch {report.batch_id} ({report.status}): {elapsed}.")
    write_line(
        f"Work: {format_duration(report.work_seconds)}, on at most {report.peak_concurrency} "
        f"handlers at once. Unsuccessful executions: {format_duration(report.failed_seconds)}."
    )
    for run_number in sorted({segment.run_number for segment in report.critical_path} or {1}):
        _print_critical_path(
            f"Critical path of run {run_number}" if report.run_count > 1 else "Critical path",
            [segment for segment in report.critical_path if segment.run_number == run_number],
        )
    _print_timings("Longest", report.longest_processes)
    _print_timings("Slower than usual", report.regressed_processes)


def _print_critical_path(title: str, segments: Sequence[PathSegment]) -> None:
    wait_seconds = sum(segment.wait_seconds for segment in segments)
    write_line(f"\n{title}, with {format_duration(wait_seconds)} of waiting:")
    rows = (
        (
            segment.process,
            format_duration(segment.wait_seconds),
            format_duration(segment.run_seconds),
        )
        for segment in segments
    )
    print_table(("Process", "Wait", "Duration"), rows)


def _print_timings(title: str, timings: Sequence[ProcessTiming]) -> None:
    write_line(f"\n{title}:{'' if timings else ' none'}")
    if timings:
        rows = (
            (
                timing.process,
                format_duration(timing.seconds),
                format_duration(timing.median_seconds),
            )
            for timing in timings
        )
        print_table(("Process", "Duration", "Median"), rows)


def print_current_waits(waits: Sequence[CurrentWait], timezone: tzinfo) -> None:
    if not waits:
        write_line(f"No running process has been sampled. {_SAMPLING_HINT}")
    for wait in waits:
        state = f"is {wait.status or 'running'}"
        if wait.wait_type:
            state = f"waits for {_join_with_commas(wait.wait_type, wait.wait_resource)}"
        if wait.wait_seconds:
            state += f" ({format_duration(wait.wait_seconds)})"
        write_line(
            f"{wait.process} (execution {wait.execution_id}, session {wait.session_id} on "
            f"{wait.connection}) {state}, at {format_local_time(wait.sampled_at, timezone)}"
        )
        _print_session_tree(wait, "  ")


def _print_session_tree(session: CurrentWait | BlockerNode, indent: str) -> None:
    if session.statement:
        write_line(indent + _truncate_statement(session.statement))
    for blocker in session.blockers:
        write_line(f"{indent}blocked by {_describe_blocker(blocker)}")
        _print_session_tree(blocker, indent + "  ")


def print_past_waits(waits: Sequence[PastWait]) -> None:
    if not waits:
        write_line(f"The batch has no samples. {_SAMPLING_HINT}")
        return
    rows = (
        (
            wait.process,
            wait.execution_id,
            format_duration(wait.estimated_seconds),
            _join_with_commas(wait.wait_type, wait.wait_resource) or "nothing",
            ", ".join(map(_describe_blocker, wait.blockers)),
            _truncate_statement(wait.statement or ""),
        )
        for wait in waits
    )
    headings = "Process", "Execution", "Estimated time", "Waited for", "Blocked by", "Statement"
    print_table(headings, rows)


def _describe_blocker(blocker: BlockerNode) -> str:
    if blocker.process:
        return f"{blocker.process} (execution {blocker.execution_id}, session {blocker.session_id})"
    details = _join_with_commas(blocker.login, blocker.application, blocker.status)
    return f"session {blocker.session_id}" + (f" ({details})" if details else "")


def _truncate_statement(statement: str) -> str:
    text = collapse_whitespace(statement)
    return text if len(text) <= _MAX_STATEMENT_LENGTH else f"{text[: _MAX_STATEMENT_LENGTH - 3]}..."


def _join_with_commas(*values: str | None) -> str:
    """Return the non-empty `values`, separated by commas."""
    return ", ".join(filter(None, values))
