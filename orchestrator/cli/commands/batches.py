"""Commands that start, restart or control a batch."""

import shlex
import sys
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.commands.definitions import print_changes
from orchestrator.cli.follow import (
    follow_batch,
    follow_chain,
    get_progress_stream,
    print_batch_outcome,
)
from orchestrator.cli.options import (
    BatchIdOption,
    ExcludeOption,
    GroupOption,
    JsonOption,
    ParamOption,
    ProcessArgument,
    SelectOption,
    SkipUnchangedOption,
    TargetOption,
    open_project,
)
from orchestrator.cli.output import print_json, write_line, write_progress
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.formatting import format_names
from orchestrator.model.status import BatchStatus
lazy from orchestrator.alerts.messages import format_submit_hint
lazy from orchestrator.operations.batches.backfill import run_backfill
lazy from orchestrator.operations.batches.control import ControlResult, rewind_process, skip_process
lazy from orchestrator.operations.batches.rejection_alerts import report_rejection
lazy from orchestrator.operations.batches.request import BatchRequest, parse_overrides
lazy from orchestrator.operations.batches.restart import restart_batch
lazy from orchestrator.operations.batches.stop import stop_batch
lazy from orchestrator.operations.batches.submit import start_batch
lazy from orchestrator.operations.definitions.configure import configure_processes
lazy from orchestrator.operations.lookup import BatchSelector
lazy from orchestrator.operations.responses.batches import (
    BackfillDayResponse,
    BackfillResponse,
    serialize_control_result,
)

app = typer.Typer()

_DATE_FORMATS = ["%Y-%m-%d"]
_MAX_NAME_COUNT = 20

AbandonOption = Annotated[
    bool,
    typer.Option(
        "--abandon",
        help="Start even if an earlier batch has left extracted rows unloaded, or has work "
        "whose outcome is unknown. Rows may then be lost or loaded twice.",
    ),
]
ForceOption = Annotated[
    bool, typer.Option("--force", help="Proceed even if a lost execution may still be running.")
]


@app.command("submit-batch")
def submit_new_batch(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[PATH]...", help="Process files or directories to configure first."
        ),
    ] = None,
    group: GroupOption = None,
    selectors: SelectOption = None,
    exclusions: ExcludeOption = None,
    override_texts: ParamOption = None,
    batch_datetime: Annotated[
        datetime | None,
        typer.Option(
            "--date",
            formats=_DATE_FORMATS,
            metavar="DATE",
            help="The batch's batch_date parameter, as YYYY-MM-DD. Default: today.",
        ),
    ] = None,
    detach: Annotated[
        bool,
        typer.Option(
            "--detach", help="Return immediately, and let the coordinator service run it."
        ),
    ] = False,
    full_refresh: Annotated[
        bool,
        typer.Option(
            "--full-refresh",
            help="Make the incremental copies and file loads delete their rows and start again.",
        ),
    ] = False,
    skip_unchanged: SkipUnchangedOption = None,
    abandon: AbandonOption = False,
    as_json: JsonOption = False,
) -> None:
    """Start a batch, and show its progress until it ends.

    A batch runs each process of one group once, in dependency order. The command also follows any
    follow-on batches that the processes request. Ctrl-C, SIGTERM or a closed terminal stops the
    batch, as `stop` does.

    The command fails if a loaded file has changed in the project directory: run `configure` first.
    A new file in processes/ may be a draft, so the command only warns that it is not loaded.
    """
    selection, override_texts = selectors or [], override_texts or []
    batch_date = batch_datetime.date() if batch_datetime else None
    with open_project(runs_batch=not detach) as (project, store):
        try:
            overrides = parse_overrides(override_texts)
            if paths:
                names = [override.name for override in overrides]
                result = configure_processes(project, store, paths, override_names=names)
                print_changes(result, get_progress_stream(as_json))
            request = BatchRequest(
                group,
                selection,
                overrides,
                batch_date,
                abandon,
                detach,
                full_refresh,
                skip_unchanged,
                exclusion=exclusions or (),
            )
            batch = start_batch(project, store, request)
        except OrchestratorError as error:
            # Without a terminal, as under cron, nobody may read the error.
            if project.alerts and not sys.stderr.isatty():
                override_names = [text.partition("=")[0] for text in override_texts]
                hint = format_submit_hint(
                    group,
                    selection,
                    batch_date,
                    override_names,
                    exclude=exclusions or (),
                    full_refresh=full_refresh,
                )
                report_rejection(project, store, group, hint, error)
            raise
        if detach:
            print_batch_outcome(project, store, batch, as_json)
        else:
            follow_chain(project, store, batch, as_json)


@app.command("backfill")
def backfill_dates(
    first_datetime: Annotated[
        datetime,
        typer.Option(
            "--from", formats=_DATE_FORMATS, metavar="DATE", help="The first date, as YYYY-MM-DD."
        ),
    ],
    last_datetime: Annotated[
        datetime,
        typer.Option(
            "--to", formats=_DATE_FORMATS, metavar="DATE", help="The last date, inclusive."
        ),
    ],
    group: GroupOption = None,
    selectors: SelectOption = None,
    exclusions: ExcludeOption = None,
    override_texts: ParamOption = None,
    again: Annotated[
        bool, typer.Option("--again", help="Also repeat the dates whose batches are Done.")
    ] = False,
    # Accepted only so that the error can say what to do instead.
    full_refresh: Annotated[
        bool, typer.Option("--full-refresh", hidden=True, help="Always rejected.")
    ] = False,
    abandon: AbandonOption = False,
    as_json: JsonOption = False,
) -> None:
    """Run one batch for each date in a range.

    Each batch gets its date as the batch_date parameter. The backfill ends at the first batch that
    does not end Done. To resume it from that date, repeat the command without --again.
    """
    days, stream, status = [], get_progress_stream(as_json), BatchStatus.DONE
    dates = first_datetime.date(), last_datetime.date()
    with open_project() as (project, store):
        overrides = parse_overrides(override_texts or ())
        request = BatchRequest(
            group,
            selectors or (),
            overrides,
            abandon=abandon,
            full_refresh=full_refresh,
            exclusion=exclusions or (),
        )
        for day in run_backfill(project, store, request, *dates, again=again):
            suffix = "" if day.batch_to_follow else ", Done already"
            write_progress(f"{day.date}: batch {day.batch_id}{suffix}", stream)
            if day.batch_to_follow:
                status = follow_batch(project, store, day.batch_to_follow, as_json).batch.status
            days.append(BackfillDayResponse(date=str(day.date), batch=day.batch_id, status=status))
            if status is not BatchStatus.DONE:
                write_progress(
                    "To resume from this day, repeat the command without --again.", stream
                )
                break
    if as_json:
        print_json(BackfillResponse(days=days))
    if status is not BatchStatus.DONE:
        raise typer.Exit(1)


@app.command("restart")
def restart_selected_batch(
    group: GroupOption = None, batch_id: BatchIdOption = None, as_json: JsonOption = False
) -> None:
    """Resume a batch without repeating its Done work.

    The batch may be running or may have ended. Its failed and stopped processes run again with
    their current definitions, and the command shows its progress as `submit-batch` does.

    The command fails if a loaded file has changed in the project directory: run `configure` first.
    """
    stream = get_progress_stream(as_json)
    with open_project() as (project, store):
        result = restart_batch(project, store, BatchSelector(group, batch_id))
        if result.batch.status is BatchStatus.DONE:
            write_line("Nothing is left to run.", stream)
        for label, names in (
            ("Using the changed definition of", result.changed),
            ("Added to the batch", result.added),
            ("Omitted, because it is no longer in the group", result.dropped),
            ("Not run again, because another batch has run it", result.finished_by_other_batches),
            ("Not run again, because its outcome is unknown", result.unknown_outcome_jobs),
            (
                "Done, but now depends on unfinished work, so `rewind` it",
                result.out_of_order_processes,
            ),
        ):
            if names:
                write_progress(f"{label}: {format_names(names, _MAX_NAME_COUNT)}", stream)
        follow_chain(project, store, result.batch, as_json)


@app.command("stop")
def stop_selected_batch(
    group: GroupOption = None, batch_id: BatchIdOption = None, as_json: JsonOption = False
) -> None:
    """Terminate a batch's running work, and start no more.

    The command waits until the batch has ended. It also ends the backfill or the follow-on chain
    that the batch belongs to.
    """
    with open_project() as (project, store):
        batch = stop_batch(project, store, BatchSelector(group, batch_id))
        if batch.status is not BatchStatus.RUNNING:
            write_line("The batch had already ended.", get_progress_stream(as_json))
        print_batch_outcome(project, store, batch, as_json)


@app.command("rewind")
def rewind_named_process(
    process: ProcessArgument,
    target: TargetOption = None,
    force: ForceOption = False,
    group: GroupOption = None,
    batch_id: BatchIdOption = None,
    as_json: JsonOption = False,
) -> None:
    """Mark a process and its descendants to run again.

    Descendants that were skipped stay skipped. A running batch applies the change immediately. If
    the batch has ended, run `restart` next. A batch that was Done becomes Stopped.
    """
    selector = BatchSelector(group, batch_id)
    with open_project(changes_state=True) as (project, store):
        result = rewind_process(project, store, selector, process, target, force=force)
    _print_control_result("To run again", result, group, as_json)


@app.command("skip")
def skip_named_process(
    process: ProcessArgument,
    target: TargetOption = None,
    reason: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="The reason, which is recorded with your user name."),
    ] = None,
    force: ForceOption = False,
    group: GroupOption = None,
    batch_id: BatchIdOption = None,
    as_json: JsonOption = False,
) -> None:
    """Skip a process in one batch, to unblock its descendants.

    The descendants still wait for the skipped process's ancestors. A running batch applies the
    change immediately. If the batch has ended, run `restart` next.
    """
    selector = BatchSelector(group, batch_id)
    with open_project(changes_state=True) as (_, store):
        result = skip_process(store, selector, process, target, reason, force=force)
    _print_control_result("Skipped", result, group, as_json)


def _print_control_result(
    label: str, result: ControlResult, group: str | None, as_json: bool
) -> None:
    if as_json:
        print_json(serialize_control_result(result.batch.id, result.processes))
        return
    names = format_names(result.processes, _MAX_NAME_COUNT) or "nothing"
    write_line(f"{label} in batch {result.batch.id}: {names}")
    if result.batch.status is not BatchStatus.RUNNING:
        group_option = f" --group {shlex.quote(group)}" if group else ""
        write_line(f"To resume the batch: orchestrator restart{group_option}")
