"""The command that imports a serial load."""

import json
from typing import Annotated

import typer

from orchestrator.cli.options import GeneratedGroupOption, JsonOption, load_project
from orchestrator.cli.output import print_error, print_json, print_xml
from orchestrator.model.formatting import format_count
lazy from orchestrator.importer.context import PackageDeployment
lazy from orchestrator.operations.definitions.import_load import ImportResult, import_load
lazy from orchestrator.operations.responses.definitions import serialize_import

app = typer.Typer()


@app.command("import")
def import_serial_load(
    source: Annotated[
        str,
        typer.Argument(
            metavar="FILE|CONNECTION",
            help="A .sql script, procedure or Agent job, a .dtsx package, or a connection.",
        ),
    ],
    connection: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The connection on which the file's SQL runs. Default: the only connection.",
        ),
    ] = None,
    procedure: Annotated[
        str | None, typer.Option(metavar="NAME", help="The master procedure to import.")
    ] = None,
    agent_job: Annotated[
        str | None, typer.Option(metavar="NAME", help="The SQL Server Agent job to import.")
    ] = None,
    ssis_folder: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The package's catalog folder. Default: its project's name."
        ),
    ] = None,
    ssis_project: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The package's project. Default: from the .dtproj file."),
    ] = None,
    ssis_environment: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The catalog environment with which the package runs."),
    ] = None,
    group: GeneratedGroupOption = "default",
    as_json: JsonOption = False,
) -> None:
    """Generate a process file that runs a serial load in parallel, with the same result.

    The command prints the file on standard output, and needs no store.
    """
    deployment = PackageDeployment(ssis_folder, ssis_project, ssis_environment)
    result = import_load(
        load_project(), source, connection, group, procedure, agent_job, deployment
    )
    if as_json:
        print_json(serialize_import(result))
        return
    print_xml(result.xml)
    _print_report(result)


def _print_report(result: ImportResult) -> None:
    depth, limits, ignored_names, reduced_depth = result.parallelism
    count = format_count(result.process_count, "process")
    print_error(f"Imported {count}, with a depth of {depth:,}, for a file in processes/.")
    for limit in limits:
        print_error(f"  {limit}")
    if ignored_names:
        print_error(
            "If the order of the rows in these log tables does not matter, this line in "
            f"orchestrator.toml reduces the depth to {reduced_depth:,}:\n"
            f"ignore_resources = {json.dumps(ignored_names, ensure_ascii=False)}"
        )
    if result.checks:
        print_error(f"Review the items marked CHECK ({len(result.checks):,}).")
