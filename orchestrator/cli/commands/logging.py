"""Commands with which a process logs properties and events."""

import os
from collections.abc import Callable
from typing import Annotated

import typer

from orchestrator import log_client
from orchestrator.cli.options import ALLOW_DASHED_VALUES, JsonOption, open_project
from orchestrator.cli.output import print_error, print_json, write_line
from orchestrator.model.errors import InvalidInputError, PreconditionError
lazy from orchestrator.operations.admin.install_logging import install_logging
lazy from orchestrator.operations.responses.admin import InstallLoggingResponse

app = typer.Typer()


@app.command("log-property", context_settings=ALLOW_DASHED_VALUES)
def log_property(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="The name, such as SprockitProcessWatermark.")
    ],
    value: Annotated[str, typer.Argument(metavar="VALUE", help="The value to record.")],
) -> None:
    """Record a named value on the current execution.

    Call this from the shell command or the script that a process runs.
    """
    _send_log_record(lambda: log_client.log_property(name, value))


@app.command("log-event", context_settings=ALLOW_DASHED_VALUES)
def log_event(
    message: Annotated[str, typer.Argument(metavar="MSG", help="The message to record.")],
    row_count: Annotated[
        int | None, typer.Option("--rows", metavar="N", help="The number of rows affected.")
    ] = None,
    is_warning: Annotated[
        bool, typer.Option("--warning", help="Mark the event as a warning.")
    ] = False,
) -> None:
    """Record a message on the current execution.

    Call this from the shell command or the script that a process runs.
    """
    _send_log_record(lambda: log_client.log_event(message, row_count, is_warning))


@app.command("install-logging")
def install_logging_routines(
    connection: Annotated[
        str,
        typer.Argument(
            metavar="CONNECTION", help="A connection, or a target group for all its databases."
        ),
    ],
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace routines that this program did not create.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Install the logging routines in a database.

    Stored procedures call these routines to log properties and events. Repeat the command to
    update the routines.
    """
    with open_project() as (project, store):
        routine_names = install_logging(project, store, connection, replace=replace)
    if as_json:
        print_json(InstallLoggingResponse(installed=routine_names))
    else:
        write_line("\n".join(f"Installed sprockit.{name}" for name in routine_names))


def _send_log_record(send: Callable[[], None]) -> None:
    if not os.environ.get(log_client.ADDRESS_VARIABLE):
        print_error("This command is not running in a batch, so nothing was logged.")
    try:
        send()
    except ValueError as error:
        raise InvalidInputError(str(error)) from None
    except OSError as error:
        raise PreconditionError(f"The process's handler cannot be reached: {error}.") from None
