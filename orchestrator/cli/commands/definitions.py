"""Commands that load, generate and validate process definitions."""

from pathlib import Path
from typing import Annotated, TextIO

import typer

from orchestrator.cli.options import GeneratedGroupOption, JsonOption, load_project, open_project
from orchestrator.cli.output import print_error, print_json, print_xml, write_line
from orchestrator.model.errors import InvalidConfigurationError, InvalidInputError
from orchestrator.model.formatting import format_count, format_names
lazy from orchestrator.operations.definitions.configure import ConfigureResult, configure_processes
lazy from orchestrator.operations.definitions.discover import discover_processes
lazy from orchestrator.operations.definitions.discovery.candidates import NameFilter
lazy from orchestrator.operations.definitions.validate import (
    ValidationResult,
    validate_process_files,
)
lazy from orchestrator.operations.responses.definitions import (
    serialize_configure_result,
    serialize_discovery,
    serialize_validation,
)

app = typer.Typer()

_MAX_NAME_COUNT = 20

PathsArgument = Annotated[
    list[Path] | None,
    typer.Argument(metavar="[PATH]...", help="Process files or directories. Default: processes/."),
]


@app.command("configure")
def load_process_files(
    paths: PathsArgument = None,
    prune: Annotated[
        bool,
        typer.Option(
            "--prune",
            help="Also retire every process that these files do not define. Its history is kept.",
        ),
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the changes without applying them.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Load process files into the store, and show the changes.

    The command adds new processes and updates changed ones. It is atomic: if any file has an
    error, nothing is loaded.
    """
    with open_project() as (project, store):
        result = configure_processes(project, store, paths or (), prune=prune, dry_run=dry_run)
    if as_json:
        print_json(serialize_configure_result(result, dry_run=dry_run))
        return
    print_changes(result)
    if dry_run:
        write_line("This was a dry run. Nothing was changed.")


@app.command("discover")
def generate_process_file(
    source: Annotated[
        str,
        typer.Argument(
            metavar="PATH|CONNECTION",
            help="A directory of .sql and .dtsx files, or a connection that has procedures.",
        ),
    ],
    connection: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The connection on which the .sql files run. Default: the only connection.",
        ),
    ] = None,
    group: GeneratedGroupOption = "default",
    includes: Annotated[
        list[str] | None,
        typer.Option(
            "--include",
            metavar="GLOB",
            help="Discover only the files and procedures whose path or name matches. Repeatable.",
        ),
    ] = None,
    excludes: Annotated[
        list[str] | None,
        typer.Option(
            "--exclude",
            metavar="GLOB",
            help="Ignore the files and procedures whose path or name matches. Repeatable.",
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Generate a process file from existing SQL.

    The command prints the file on standard output, and needs no store. It omits and lists the
    files that only define or drop objects, and those that it cannot read.
    """
    name_filter = NameFilter(includes or (), excludes or ())
    result = discover_processes(load_project(), source, connection, group, name_filter)
    if as_json:
        print_json(serialize_discovery(result))
        return
    print_xml(result.xml)
    for omission in result.omissions:
        if omission.cause:
            print_error(f"Omitted: {omission.cause}")
    hint = f" Review the items marked CHECK ({len(result.checks):,})." if result.checks else ""
    count = format_count(result.process_count, "process")
    print_error(f"Found {count}, for a file in processes/.{hint}")


@app.command("validate")
def validate_files(
    paths: PathsArgument = None,
    offline: Annotated[bool, typer.Option("--offline", help="Connect to no database.")] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Check process files without loading them.

    The command also compares each process's declared inputs and outputs with the tables that its
    SQL uses. It warns of unknown tables, columns, parameters and Python functions, and of invalid
    SQL. It needs no store, and changes no database.
    """
    result = validate_process_files(load_project(), paths or (), offline=offline, strict=strict)
    if as_json:
        print_json(serialize_validation(result))
    else:
        _print_validation(result)
    if not result.is_valid:
        raise typer.Exit(InvalidInputError.exit_code)


def print_changes(result: ConfigureResult, stream: TextIO | None = None) -> None:
    changes = result.changes
    for message in (*result.rejections, *result.warnings):
        print_error(message)
    write_line(
        f"Processes: {len(changes.added):,} added, {len(changes.updated):,} updated, "
        f"{len(changes.retired):,} retired, {changes.unchanged_count:,} unchanged.",
        stream,
    )
    for label, names in (
        ("Added", changes.added),
        ("Updated", changes.updated),
        ("Retired", changes.retired),
        ("Missing from their files, but kept until `configure --prune`", changes.missing),
        ("Inputs that no process writes, taken as available", changes.external_inputs),
    ):
        if names:
            write_line(f"  {label}: {format_names(names, _MAX_NAME_COUNT)}", stream)


def _print_validation(result: ValidationResult) -> None:
    process_count, diagnostics, warnings, _, notes = result
    error = InvalidConfigurationError(diagnostics)
    for note in notes:
        write_line(f"Note: {note}")
    for warning in warnings:
        write_line(f"Warning: {warning}")
    if error.diagnostics:
        write_line(str(error))
    counts = format_count(len(error.diagnostics), "error"), format_count(len(warnings), "warning")
    write_line(f"{format_count(process_count, 'process')}: {', '.join(counts)}.")
