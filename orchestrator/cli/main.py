"""The `orchestrator` command.

Commands import their operations lazily, so that `--help` and `status` start quickly.
"""

import gc
import os
import sys
from collections.abc import Container
from typing import Annotated

import typer
from typer.main import get_group
from typer.models import TyperInfo

from orchestrator import __version__
from orchestrator.cli.commands import (
    admin,
    batches,
    definitions,
    editing,
    freshness,
    graph,
    imports,
    logging,
    properties,
    reports,
    services,
    watermarks,
)
from orchestrator.cli.help_sections import TaskGroup
from orchestrator.cli.output import configure_logging, print_error, write_line
from orchestrator.model.errors import OrchestratorError
lazy from orchestrator.cli.completion import list_completions

#: Most of a command's objects live until exit, so frequent garbage collections free little.
GC_THRESHOLD = 50_000

app = typer.Typer(
    cls=TaskGroup,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (definitions, imports, batches, reports, graph, freshness, admin, logging, services):
    app.add_typer(module.app)
app.add_typer(editing.app)
app.add_typer(properties.app, name="property")
app.add_typer(watermarks.app, name="watermark")


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(__version__)
        raise typer.Exit


@app.callback()
def _initialize_logging(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Run ETL processes in the order that their inputs and outputs imply.

    Exit codes: 0 success; 1 the batch did not end Done; 2 bad input or configuration;
    3 the command cannot proceed now.
    """
    configure_logging()


def main() -> None:
    gc.set_threshold(GC_THRESHOLD)
    # A completion script names its shell, and passes the text before the cursor.
    if shell := os.environ.get("_ORCHESTRATOR_COMPLETE"):
        if candidates := list_completions(get_group(app), shell, *sys.argv[1:3]):
            write_line("\n".join(candidates))
        return
    # Typer builds every registered command, which takes longer than some commands take to run.
    if groups := [group for group in app.registered_groups if _has_command(group, sys.argv[1:2])]:
        app.registered_groups = groups
    try:
        app(prog_name="orchestrator")
    except OrchestratorError as error:
        print_error(str(error))
        sys.exit(error.exit_code)
    finally:
        # This avoids a final garbage collection of all the imported modules.
        gc.freeze()


def _has_command(group: TyperInfo, names: Container[str]) -> bool:
    commands = group.typer_instance.registered_commands if group.typer_instance else ()
    return group.name in names or any(command.name in names for command in commands)
