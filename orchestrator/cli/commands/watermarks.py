"""The `watermark` commands, which read and change the positions of incremental loads."""

from typing import Annotated

import typer

from orchestrator.cli.options import (
    ALLOW_DASHED_VALUES,
    GroupOption,
    JsonOption,
    ProcessArgument,
    TargetOption,
    open_project,
)
from orchestrator.cli.output import print_json, print_table, write_line
from orchestrator.model.targets import format_job_label
lazy from orchestrator.operations.admin.watermarks import list_watermarks, set_watermark
lazy from orchestrator.operations.responses.definitions import serialize_watermark

app = typer.Typer(
    no_args_is_help=True,
    help="Show and change watermarks: the values from which incremental processes continue.",
)


@app.command("list")
def show_watermarks(group: GroupOption = None, as_json: JsonOption = False) -> None:
    """List the watermark that each process gets in the next batch."""
    with open_project() as (_, store):
        watermarks = list_watermarks(store, group)
    if as_json:
        print_json(list(map(serialize_watermark, watermarks)))
    else:
        rows = (
            (format_job_label(entry.process, entry.target), entry.value, entry.default)
            for entry in watermarks
        )
        print_table(("Process", "Watermark", "Default"), rows)


@app.command("set", context_settings=ALLOW_DASHED_VALUES)
def change_watermark(
    process: ProcessArgument,
    value: Annotated[str, typer.Argument(metavar="VALUE", help="The new watermark.")],
    target: TargetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Set the watermark that a process gets in the next batch.

    A restarted batch keeps the watermark with which it started.
    """
    _save_watermark(process, target, value, as_json)


@app.command("clear")
def clear_watermark(
    process: ProcessArgument, target: TargetOption = None, as_json: JsonOption = False
) -> None:
    """Reset a watermark to the value in the process's definition."""
    _save_watermark(process, target, None, as_json)


def _save_watermark(process: str, target: str | None, value: str | None, as_json: bool) -> None:
    with open_project(changes_state=True) as (_, store):
        watermark = set_watermark(store, process, target, value)
    if as_json:
        print_json(serialize_watermark(watermark))
    else:
        label = format_job_label(watermark.process, watermark.target)
        next_value = watermark.value or watermark.default or "no watermark"
        write_line(f"From the next new batch, {label} gets {next_value}.")
