"""Commands that run the long-running services, or list the workers and their targets."""

from typing import Annotated

import typer

from orchestrator.cli.interrupts import handle_interrupts
from orchestrator.cli.options import JsonOption, load_project, open_project
from orchestrator.cli.output import configure_logging, print_json, print_table, write_line
from orchestrator.model.errors import InvalidInputError
from orchestrator.model.formatting import format_count, format_local_time, format_names
from orchestrator.model.status import WorkerStatus
lazy from orchestrator.config import kinds
lazy from orchestrator.config.settings_reloader import SettingsReloader
lazy from orchestrator.model.names import parse_label
lazy from orchestrator.model.process import DEFAULT_QUEUE
lazy from orchestrator.operations.lookup import preview_targets
lazy from orchestrator.operations.reports.cluster import list_workers
lazy from orchestrator.operations.responses.admin import serialize_worker
lazy from orchestrator.operations.responses.definitions import serialize_target
lazy from orchestrator.services.coordinator_service import CoordinatorService
lazy from orchestrator.store.write_check import check_writable
lazy from orchestrator.web.auth import DashboardAuthenticator
lazy from orchestrator.web.server import DashboardServer

app = typer.Typer()

PortOption = Annotated[
    int, typer.Option(metavar="N", min=1, max=65535, help="The TCP port to listen on.")
]


@app.command("coordinator")
def run_coordinator() -> None:
    """Run the coordinator service.

    The service fires schedules, starts follow-on batches, and dispatches the work of every running
    batch. If another coordinator leads, the service is its standby. On Ctrl-C or SIGTERM it hands
    over, and exits once its local work has ended.
    """
    configure_logging(is_service=True)
    with open_project(changes_state=True) as (project, store):
        check_writable(store)
        service = CoordinatorService(SettingsReloader(project), store)
        notice = "Handing over once local work has ended."
        with handle_interrupts(service.shut_down, notice, service.abort):
            service.start().result()


@app.command("worker")
def run_worker(
    concurrency: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=1,
            max=1000,
            help="The number of processes to run at once. Default: MaxConcurrentHandlers.",
        ),
    ] = None,
    queues: Annotated[
        list[str] | None,
        typer.Option(
            "--queue",
            metavar="QUEUE",
            help="A queue to consume. May be repeated. Default: the queue 'default'.",
        ),
    ] = None,
) -> None:
    """Run the processes that a coordinator sends through Redis."""
    try:
        queue_names = sorted(set(map(parse_label, queues or [DEFAULT_QUEUE])))
    except ValueError as error:
        raise InvalidInputError(
            f"The name of a --queue {error}. Repeat the option for several."
        ) from None
    configure_logging(is_service=True)
    with open_project(create=False) as (project, store):
        run_service = kinds.get_service_entry_point("worker").load()
        raise typer.Exit(run_service(project, store, concurrency, queue_names))


@app.command("flower")
def run_flower(
    port: PortOption = 5555,
    address: Annotated[
        str,
        typer.Option(
            "--address",
            metavar="ADDRESS",
            help="The address to listen on. Any but a loopback address requires "
            "ORCHESTRATOR_FLOWER_LOGIN=USER:PASSWORD.",
        ),
    ] = "127.0.0.1",
) -> None:
    """Serve Flower, a read-only web monitor of the workers."""
    configure_logging(is_service=True)
    with open_project() as (project, store):
        kinds.get_service_entry_point("flower").load()(project, store, address, port)


@app.command("serve")
def serve_dashboard(
    port: PortOption = 8080,
    address: Annotated[
        str,
        typer.Option(
            "--address",
            metavar="ADDRESS",
            help="The address to listen on. Any but a loopback address requires "
            "ORCHESTRATOR_TOKEN.",
        ),
    ] = "127.0.0.1",
) -> None:
    """Serve the dashboard, the HTTP API and the metrics."""
    configure_logging(is_service=True)
    with open_project() as (project, store):
        server = DashboardServer(project, store, DashboardAuthenticator(address, project.root))
        with handle_interrupts(server.shut_down, "Shutting down.", server.abort):
            server.run(address, port)


@app.command("workers")
def show_workers(as_json: JsonOption = False) -> None:
    """List the workers, with their slots and running executions.

    A worker that has stopped sending heartbeats without shutting down is listed as Lost for a day.
    """
    with open_project() as (project, store):
        workers = list_workers(project, store)
    if as_json:
        print_json(list(map(serialize_worker, workers)))
        return
    rows = (
        (
            name,
            status,
            service and f"{len(executions)} of {service.slots}",
            ", ".join(sorted(service.queues if service else ())),
            service and service.version,
            format_local_time(last_heartbeat, project.tzinfo),
            format_names([execution.label for execution in executions], 5),
        )
        for name, status, last_heartbeat, service, executions in workers
    )
    if workers:
        headings = "Worker", "Status", "Slots in use", "Queues", "Version", "Last heartbeat"
        print_table((*headings, "Running"), rows)
    if all(worker.status is WorkerStatus.LOST for worker in workers):
        write_line("No worker is running. Start one with `orchestrator worker`.")


@app.command("targets")
def show_targets(
    group: Annotated[
        str, typer.Argument(metavar="GROUP", help="A target group from the settings.")
    ],
    as_json: JsonOption = False,
) -> None:
    """List the databases that a target group contains now."""
    targets, excluded_targets = preview_targets(load_project(), group)
    if as_json:
        print_json(list(map(serialize_target, targets)))
        return
    for target in targets:
        write_line(target.name)
    write_line(format_count(len(targets), "target"))
    if excluded_targets:
        write_line(f"The group's exclusions omit {len(excluded_targets):,} more.")
