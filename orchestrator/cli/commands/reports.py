"""Commands that report on a batch. They change nothing."""

from typing import Annotated

import typer

from orchestrator.cli.options import (
    BatchIdOption,
    GroupOption,
    JsonOption,
    ProcessArgument,
    TargetOption,
    open_project,
)
from orchestrator.cli.output import print_json, write_line
from orchestrator.model.errors import InvalidInputError
lazy from orchestrator.cli import report_formats
lazy from orchestrator.model.targets import format_job_label
lazy from orchestrator.operations.log_following import LogFollower
lazy from orchestrator.operations.lookup import BatchSelector
lazy from orchestrator.operations.reports.batch_status import (
    find_batch_report,
    list_events,
    list_executions,
    list_process_logs,
)
lazy from orchestrator.operations.reports.database_activity import (
    list_current_waits,
    list_past_waits,
)
lazy from orchestrator.operations.reports.timing import build_timing_report
lazy from orchestrator.operations.reports.wait_reasons import explain_process_wait
lazy from orchestrator.operations.responses.analysis import (
    serialize_timing_report,
    serialize_wait_explanation,
)
lazy from orchestrator.operations.responses.batches import serialize_batch_report
lazy from orchestrator.operations.responses.executions import (
    serialize_current_wait,
    serialize_event,
    serialize_execution,
    serialize_execution_log,
    serialize_past_wait,
)

app = typer.Typer()


@app.command("status")
def show_status(
    group: GroupOption = None, batch_id: BatchIdOption = None, as_json: JsonOption = False
) -> None:
    """Show the status of a batch and of each of its processes.

    The default batch is the one that ran last. If a batch has failed and only selections have run
    since, the default is the failed batch. While the batch runs, the output includes each waiting
    process's wait reason and the forecast end times.
    """
    with open_project() as (project, store):
        report = find_batch_report(project, store, BatchSelector(group, batch_id))
    if as_json:
        print_json(serialize_batch_report(report))
    elif report is None:
        write_line("No batch has run yet. Start one with `orchestrator submit-batch`.")
    else:
        report_formats.print_batch_report(report, project.tzinfo)


@app.command("executions")
def show_executions(
    group: GroupOption = None, batch_id: BatchIdOption = None, as_json: JsonOption = False
) -> None:
    """List every execution in a batch, including retries."""
    with open_project() as (project, store):
        executions = list_executions(store, BatchSelector(group, batch_id))
    if as_json:
        print_json(list(map(serialize_execution, executions)))
    else:
        report_formats.print_executions(executions, project.tzinfo)


@app.command("events")
def show_events(
    group: GroupOption = None, batch_id: BatchIdOption = None, as_json: JsonOption = False
) -> None:
    """List the events that processes logged in a batch, and the actions of users on it."""
    with open_project() as (project, store):
        events = list_events(store, BatchSelector(group, batch_id))
    if as_json:
        print_json(list(map(serialize_event, events)))
    else:
        report_formats.print_events(events, project.tzinfo)


@app.command("logs")
def show_logs(
    process: ProcessArgument,
    target: TargetOption = None,
    group: GroupOption = None,
    batch_id: BatchIdOption = None,
    follow: Annotated[
        bool,
        typer.Option(
            "--follow",
            help="Print new output until the process ends, across its retries and targets.",
        ),
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Show the output of each execution of a process, even while it runs.

    With --follow, the command waits for a process that has not started, and prints whole lines
    about once a second. If more than 32 KB arrive in that time, a marker replaces the earliest of
    them. The exit code does not depend on the process's status.
    """
    if follow and as_json:
        raise InvalidInputError("--follow cannot be combined with --json. Omit one of them.")
    with open_project() as (project, store):
        if follow:
            follower = LogFollower(store, BatchSelector(group, batch_id), process, target)
            report_formats.print_log_chunks(follower.iterate_chunks(), project.tzinfo)
            label = format_job_label(process, target)
            write_line(f"--- {label} is {follower.status} in batch {follower.batch_id}.")
            return
        logs = list_process_logs(store, BatchSelector(group, batch_id), process, target)
    if as_json:
        print_json([serialize_execution_log(execution, output) for execution, output in logs])
    elif not logs:
        write_line(f"'{process}' has not run in this batch.")
    else:
        for execution, output in logs:
            report_formats.print_execution_log(execution, output, project.tzinfo)


@app.command("why")
def explain_wait(
    process: ProcessArgument,
    group: GroupOption = None,
    batch_id: BatchIdOption = None,
    as_json: JsonOption = False,
) -> None:
    """Explain what a process waits for, down to the root cause.

    The default batch is the last one that included the process.
    """
    with open_project() as (project, store):
        explanation = explain_process_wait(project, store, BatchSelector(group, batch_id), process)
    if as_json:
        print_json(serialize_wait_explanation(explanation))
    else:
        report_formats.print_wait_explanation(explanation)


@app.command("report")
def show_timing_report(
    group: GroupOption = None, batch_id: BatchIdOption = None, as_json: JsonOption = False
) -> None:
    """Show a batch's critical path, its longest processes, and those slower than usual.

    A process is slower than usual if it took at least 1.5 times the median of its earlier
    successes, and at least 0.2 s more.
    """
    with open_project() as (_, store):
        report = build_timing_report(store, BatchSelector(group, batch_id))
    if as_json:
        print_json(serialize_timing_report(report))
    else:
        report_formats.print_timing_report(report)


@app.command("activity")
def show_activity(
    group: Annotated[
        str | None,
        typer.Option("--group", metavar="G", help="Show the waits of this group's latest batch."),
    ] = None,
    batch_id: Annotated[
        int | None,
        typer.Option(
            "--batch", metavar="ID", min=1, max=2**31 - 1, help="Show the waits of this batch."
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Show the database waits of running processes, and the sessions that block them.

    With --group or --batch, show the total waits of that batch instead. SQL on a server is sampled
    once it has run for ProcessManagerPollInterval.
    """
    with open_project() as (project, store):
        if group is None and batch_id is None:
            current_waits = list_current_waits(store)
            if as_json:
                print_json(list(map(serialize_current_wait, current_waits)))
            else:
                report_formats.print_current_waits(current_waits, project.tzinfo)
            return
        past_waits = list_past_waits(store, BatchSelector(group, batch_id))
    if as_json:
        print_json(list(map(serialize_past_wait, past_waits)))
    else:
        report_formats.print_past_waits(past_waits)
