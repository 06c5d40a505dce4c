"""The `freshness` command."""

from typing import Annotated

import typer

from orchestrator.cli.options import JsonOption, open_project
from orchestrator.cli.output import print_json, print_table, write_line
from orchestrator.model.formatting import format_duration, format_local_time
from orchestrator.model.targets import format_job_label
lazy from orchestrator.operations.reports.freshness import list_freshness
lazy from orchestrator.operations.responses.freshness import serialize_freshness

app = typer.Typer()


@app.command("freshness")
def show_freshness(
    pattern: Annotated[
        str | None,
        typer.Argument(
            metavar="[PATTERN]", help="A resource name, with the wildcards * and ?. Default: all."
        ),
    ] = None,
    only_stale: Annotated[
        bool, typer.Option("--stale", help="List only the stale resources.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Show when each resource was last written, and whether it is stale.

    A resource is stale if it has never been written, is older than its max_age_hours, its last load
    failed part-way, or an input of its writer has been written since.
    """
    with open_project() as (project, store):
        rows = list_freshness(project, store, pattern, only_stale=only_stale)
    if as_json:
        print_json(list(map(serialize_freshness, rows)))
    elif not rows:
        write_line("No resource is stale." if only_stale else "No process writes a resource.")
    else:
        print_table(
            ("Resource", f"Last write ({project.tzinfo})", "Process", "Age", "Max age", "Status"),
            (
                (
                    row.name,
                    format_local_time(row.last_write, project.tzinfo),
                    format_job_label(row.process, row.target),
                    format_duration(row.age_seconds),
                    format_duration(row.max_age_seconds) if row.max_age_seconds else "",
                    f"Stale. {row.reason}" if row.is_stale else "Fresh",
                )
                for row in rows
            ),
        )
