"""The options that several commands share, and the project and store on which they operate."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Annotated

import typer

from orchestrator.cli import output
lazy from orchestrator.config.project import Project
lazy from orchestrator.config.secrets import SecretMasker
lazy from orchestrator.coordinator.executors.fork_server import prestart_fork_server
lazy from orchestrator.operations.admin.environment_store import select_store
lazy from orchestrator.operations.store_owner import check_store_owner
lazy from orchestrator.store.schema import open_store
lazy from orchestrator.store.store import Store

#: Command settings under which a value such as -1 is parsed as an argument, not as an option.
ALLOW_DASHED_VALUES = {"ignore_unknown_options": True}

GeneratedGroupOption = Annotated[
    str, typer.Option("--group", metavar="GROUP", help="The group of the generated processes.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
GroupOption = Annotated[
    str | None, typer.Option("--group", metavar="GROUP", help="The process group.")
]
BatchIdOption = Annotated[
    int | None,
    typer.Option(
        "--batch",
        metavar="ID",
        min=1,
        max=2**31 - 1,
        help="The batch id. Default: the group's current batch.",
    ),
]
TargetOption = Annotated[
    str | None,
    typer.Option("--target", metavar="TARGET", help="Apply to only this target of the process."),
]
SkipUnchangedOption = Annotated[
    bool | None,
    typer.Option(
        "--skip-unchanged/--no-skip-unchanged",
        help="Skip the processes whose code, parameters, inputs and outputs have not changed. "
        "Default: the skip_unchanged setting.",
        show_default=False,
    ),
]
ParamOption = Annotated[
    list[str] | None,
    typer.Option(
        "--param",
        metavar="[PROCESS:]NAME=VALUE",
        help="Override a parameter for all processes, or for PROCESS. May be repeated.",
    ),
]
SelectOption = Annotated[
    list[str] | None,
    typer.Option(
        "--select",
        metavar="S",
        help="Include only the processes that match S: a process or resource name, with the "
        "wildcards * and ?; tag:NAME; state:modified, state:stale or state:failed. +S adds "
        "ancestors, and S+ adds descendants. May be repeated.",
    ),
]
ExcludeOption = Annotated[
    list[str] | None,
    typer.Option(
        "--exclude",
        metavar="S",
        help="Omit the processes that match S, which is as for --select. May be repeated.",
    ),
]
ProcessArgument = Annotated[str, typer.Argument(metavar="PROCESS", help="The process name.")]


def load_project() -> Project:
    """Return the current project, and mask its secrets in all later error output."""
    project = Project.find()
    output.secret_maskers.append(SecretMasker(project).mask)
    return project


@contextmanager
def open_project(
    *, create: bool = True, changes_state: bool = False, runs_batch: bool = False
) -> Iterator[tuple[Project, Store]]:
    """Yield the current project and its store.

    With `changes_state`, raise if the store belongs to another environment. With `runs_batch`,
    prepare any local handlers while the store is opened.
    """
    project = load_project()
    if project.new_store:
        project = select_store(project)
    has_local_handlers = runs_batch and not project.broker
    with (
        prestart_fork_server(project) if has_local_handlers else nullcontext(),
        open_store(project, create=create) as store,
    ):
        if changes_state:
            with store.connect() as connection:
                check_store_owner(connection, project)
        yield project, store
