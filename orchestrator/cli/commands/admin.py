"""Commands that set up, upgrade and check an installation."""

import shlex
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

import typer

from orchestrator.cli.follow import follow_chain
from orchestrator.cli.options import JsonOption, load_project, open_project
from orchestrator.cli.output import print_error, print_json, print_table, write_line
from orchestrator.model.formatting import format_local_time
lazy from orchestrator.config.project import Project
lazy from orchestrator.operations.admin.alerts import list_alerts, send_test_alert
lazy from orchestrator.operations.admin.doctor import run_diagnostics
lazy from orchestrator.operations.admin.environments import adopt_store
lazy from orchestrator.operations.admin.health import list_healthy_services
lazy from orchestrator.operations.admin.scaffold import (
    DEMO_REPORT,
    create_demo,
    ignore_secret_files,
    init_project,
)
lazy from orchestrator.operations.batches.submit import start_batch
lazy from orchestrator.operations.definitions.configure import configure_processes
lazy from orchestrator.operations.reports.schedules import (
    SchedulePreview,
    list_schedule_blockers,
    list_schedules,
)
lazy from orchestrator.operations.responses.admin import (
    AdoptStoreResponse,
    AlertTestResponse,
    InitResponse,
    serialize_alert,
    serialize_diagnosis,
    serialize_schedule,
    serialize_upgrade,
)
lazy from orchestrator.store.schema import FORMAT, migrate_store, open_store
lazy from orchestrator.store.store import Store

app = typer.Typer()

DirectoryArgument = Annotated[
    Path, typer.Argument(metavar="[DIRECTORY]", file_okay=False, help="The project directory.")
]


@app.command("init")
def create_project(directory: DirectoryArgument = Path(), as_json: JsonOption = False) -> None:
    """Create a settings file and an example process file.

    It also creates .gitignore, and orchestrator.xsd for editors. It never overwrites a file, but
    adds `.env`, `.env.*` and `.orchestrator/` to an existing .gitignore that lacks them.
    """
    written_paths, updated_path = init_project(directory), ignore_secret_files(directory)
    if as_json:
        updated = [str(updated_path)] if updated_path else []
        print_json(InitResponse(created=list(map(str, written_paths)), updated=updated))
        return
    if updated_path:
        write_line(f"Updated {updated_path}, so that Git ignores the files that hold secrets")
    if written_paths:
        write_line("\n".join(f"Created {path}" for path in written_paths))
        cd_prefix = "" if directory == Path() else f"cd {shlex.quote(str(directory))} && "
        write_line(f"To run it: {cd_prefix}orchestrator submit-batch processes")
    elif not updated_path:
        write_line("This is a project already. Nothing was changed.")


@app.command("demo")
def run_demo(
    directory: DirectoryArgument = Path("orchestrator-demo"), as_json: JsonOption = False
) -> None:
    """Build a small example warehouse on SQLite.

    The command creates a project in a new or empty directory, and runs one batch. It needs no
    server.
    """
    project = create_demo(directory)
    with open_store(project) as store:
        configure_processes(project, store, prune=True)
        follow_chain(project, store, start_batch(project, store), as_json)
    if not as_json:
        if (report_path := project.root / DEMO_REPORT).exists():
            write_line(f"\n{report_path.read_text(encoding='utf-8')}")
        write_line(f"To inspect the batch: cd {shlex.quote(str(directory))} && orchestrator status")


@app.command("upgrade")
def upgrade_store(as_json: JsonOption = False) -> None:
    """Migrate the store to this version's format.

    The store is the database that holds the definitions, the batch state and the history. The
    command fails while a batch is running.
    """
    with Store(load_project()) as store:
        old_format = migrate_store(store)
    if as_json:
        print_json(serialize_upgrade(old_format, FORMAT))
    elif old_format == FORMAT:
        write_line(f"The store is up to date (format {FORMAT}).")
    elif old_format:
        write_line(f"The store was upgraded from format {old_format} to {FORMAT}.")
        write_line("To apply this version's defaults to your processes: orchestrator configure")
    else:
        write_line(f"The store was created, in format {FORMAT}.")


@app.command("adopt-store")
def transfer_store(as_json: JsonOption = False) -> None:
    """Transfer the store to the current environment.

    The environment that ORCHESTRATOR_ENV names becomes the owner of the store, with its watermarks
    and history.
    """
    project = load_project()
    store_name = adopt_store(project)
    if as_json:
        print_json(AdoptStoreResponse(environment=project.environment, store=store_name))
    else:
        write_line(f"{store_name} now belongs to environment '{project.environment or 'default'}'.")


@app.command("doctor")
def diagnose_installation(
    timeout_seconds: Annotated[
        float,
        typer.Option(
            "--timeout", metavar="SECONDS", min=0.1, max=3600, help="The time limit of each check."
        ),
    ] = 20,
    as_json: JsonOption = False,
) -> None:
    """Check the installation, and suggest a fix for each failure.

    The checks cover the settings, drivers, connections, broker, store and services. The command
    changes nothing.
    """
    diagnosis = run_diagnostics(timeout_seconds)
    if as_json:
        print_json(serialize_diagnosis(diagnosis))
    else:
        print_table(("Check", "Status", "Finding"), diagnosis.findings)
    raise typer.Exit(diagnosis.exit_code)


@app.command("health")
def check_health(
    service: Annotated[
        Literal["worker", "coordinator"],
        typer.Argument(metavar="worker|coordinator", help="The type of service."),
    ],
    as_json: JsonOption = False,
) -> None:
    """Check that a service on this machine is healthy.

    The exit code is 0 if the service is running and sends heartbeats, and otherwise 3.
    """
    names = list_healthy_services(load_project(), service)
    if as_json:
        print_json(names)
    else:
        write_line("\n".join(f"{name} is healthy." for name in names))


@app.command("schedules")
def show_schedules(
    count: Annotated[
        int,
        typer.Option(
            metavar="N", min=1, max=10_000, help="The number of due times for each schedule."
        ),
    ] = 3,
    after: Annotated[
        datetime | None,
        typer.Option(
            metavar="DATE",
            help="Show the due times after DATE, in the project's time zone. Default: now.",
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Show each schedule's next due times and its last run."""
    with open_project() as (project, store):
        start = after and after.replace(tzinfo=project.tzinfo)
        previews = list_schedules(project, store, count, start)
        for blocker in list_schedule_blockers(project, store):
            print_error(blocker)
    if as_json:
        print_json(list(map(serialize_schedule, previews)))
    elif not (previews or project.schedule_errors):
        write_line("There is no schedule. Add [schedules.NAME], with a cron, to orchestrator.toml.")
    else:
        for preview in previews:
            _print_schedule(project, preview)
    project.check_schedules()


@app.command("alerts")
def show_alerts(
    count: Annotated[
        int, typer.Option(metavar="N", min=1, max=100_000, help="The number of alerts to list.")
    ] = 50,
    test: Annotated[
        bool, typer.Option("--test", help="Send a test message to each receiver instead.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """List the latest alerts, and whether they were sent."""
    with open_project() as (project, store):
        if test:
            receiver_count = send_test_alert(project)
            if as_json:
                print_json(AlertTestResponse(sent=receiver_count))
            else:
                write_line(f"Sent to every receiver ({receiver_count}).")
            return
        alerts = list_alerts(store, count)
    if as_json:
        print_json(list(map(serialize_alert, alerts)))
        return
    rows = (
        (
            format_local_time(alert.raised_at, project.tzinfo),
            alert.delivery_status,
            f"{alert.title}: {alert.cause}",
        )
        for alert in alerts
    )
    print_table((f"Time ({project.tzinfo})", "Delivery", "Alert"), rows)


def _print_schedule(project: Project, preview: SchedulePreview) -> None:
    schedule = preview.schedule
    timezone = project.get_schedule_timezone(schedule)
    write_line(
        f"{preview.name}: '{schedule.cron}' in {preview.timezone}, for group '{schedule.group}'"
    )
    if run := preview.last_run:
        detail = f"{run.outcome}: {run.message or f'batch {run.batch_id}'}"
        detail += f" ({preview.last_batch_status})" if preview.last_batch_status else ""
        write_line(f"  Last: {run.due_at.astimezone(timezone):%a %Y-%m-%d %H:%M %Z}  {detail}")
    for due_at in preview.next_times:
        write_line(f"  Next: {due_at.astimezone(timezone):%a %Y-%m-%d %H:%M %Z}")
    if not schedule.enabled:
        write_line("  The schedule is disabled.")
