"""The checks of `doctor`. Each returns a result, or fails by raising an OrchestratorError."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

from sqlalchemy import Connection
lazy from redis import RedisError, ResponseError

from orchestrator.config.project import SETTINGS_FILE, Project
from orchestrator.config.variables import VARIABLE_PATTERN
from orchestrator.databases import connectivity, resolve_url
from orchestrator.databases.targets import resolve_connection
from orchestrator.model.errors import InvalidInputError
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.formatting import format_names, format_suggestion
from orchestrator.operations.batches.preconditions import (
    check_files_are_current,
    describe_unloaded_files,
)
from orchestrator.operations.lookup import preview_targets
from orchestrator.operations.reports.schedules import describe_unknown_groups
from orchestrator.store import batches, lease, processes, properties, services
from orchestrator.store.schema import FORMAT
from orchestrator.store.services import ServiceType
from orchestrator.store.store import Store
from orchestrator.store.write_check import is_writable
lazy from orchestrator.broker.redis_connection import RedisEndpoint

_MIN_REDIS_VERSION = (6, 2)


class DoctorStatus(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"
    SKIPPED = "skipped"


class DoctorResult(NamedTuple):
    status: DoctorStatus
    message: str


build_success = partial(DoctorResult, DoctorStatus.OK)
build_warning = partial(DoctorResult, DoctorStatus.WARNING)
build_failure = partial(DoctorResult, DoctorStatus.FAILED)


def build_project_checks(project: Project) -> dict[str, Callable[[], DoctorResult]]:
    """Return the checks that need no store, by name."""
    return {
        "settings": partial(check_settings, project),
        "variables": partial(check_variables, project),
        "ODBC drivers": partial(check_odbc_drivers, project),
        **{
            f"connection {name}": partial(check_database, project, name)
            for name in project.connections
        },
        **{
            f"target group {name}": partial(check_target_group, project, name)
            for name in project.target_groups
        },
        "broker": partial(check_broker, project),
    }


def check_settings(project: Project) -> DoctorResult:
    project.check_schedules()
    if not project.settings_files:
        return build_success(f"{project.root} has no {SETTINGS_FILE}, so the defaults apply.")
    return build_success(f"Read {' and '.join(str(path) for path, _ in project.settings_files)}.")


def check_variables(project: Project) -> DoctorResult:
    texts = [project.store, project.broker or "", project.dashboard_url or ""]
    texts += [*project.connections.values(), *project.alerts]
    texts += (value for _, value in project.all_parameters)
    variable_names = sorted({name for text in texts for name in VARIABLE_PATTERN.findall(text)})
    if unset_names := [name for name in variable_names if name not in os.environ]:
        return build_failure(
            f"Used in the settings, but not set: {format_names(unset_names)}. Set each one here."
        )
    if empty_names := [name for name in variable_names if not os.environ[name]]:
        return build_warning(
            f"Set, but empty: {format_names(empty_names)}. Give each a value, if it needs one."
        )
    return build_success(
        f"Set: {format_names(variable_names)}."
        if variable_names
        else "The settings use no environment variable."
    )


def check_odbc_drivers(project: Project) -> DoctorResult:
    urls = []
    for template in (project.store, *project.connections.values()):
        # A URL that cannot be read fails its own check.
        with suppress(InvalidInputError):
            urls.append(resolve_url(template, project.root, "a database")[1])
    if not (urls := list(filter(connectivity.is_odbc_url, urls))):
        return build_success("No URL needs an ODBC driver.")
    if (installed_drivers := connectivity.list_odbc_drivers()) is None:
        return build_failure("The ODBC driver manager cannot be loaded. Install unixODBC.")
    installed_keys = {name.casefold() for name in installed_drivers}
    required_drivers = sorted(
        {str(url.query["driver"]).strip("{}") for url in urls if "driver" in url.query}
    )
    if missing_drivers := [
        driver
        for driver in required_drivers
        if driver.casefold() not in installed_keys and not Path(driver).is_file()
    ]:
        return build_failure(
            f"Not installed: {format_names(missing_drivers)}."
            f"{format_suggestion(missing_drivers[0], installed_drivers)} "
            "Install the driver, or change `driver` in the URL. "
            f"Installed: {format_names(installed_drivers) or 'none'}."
        )
    return build_success(
        f"Found: {format_names(required_drivers or installed_drivers) or 'the driver manager'}."
    )


def check_database(project: Project, name: str) -> DoctorResult:
    database, url = resolve_connection(project, name)
    if path := connectivity.find_missing_file(database, url):
        if not path.parent.is_dir():
            return build_failure(
                f"There is no directory {path.parent}. Create it, or correct the URL."
            )
        return build_warning(f"There is no {path} yet. The first process that uses it creates it.")
    try:
        missing_permissions = connectivity.check_connection(database, url)
    except ProcessFailed as error:
        return build_failure(
            f"{str(error).rstrip('.')}. Check the database, and its URL in the settings."
        )
    if missing_permissions:
        return build_warning(
            "Connected, but the login cannot end an orphaned or timed-out session. "
            f"Grant it {' and '.join(missing_permissions)}."
        )
    return build_success("Connected.")


def check_target_group(project: Project, name: str) -> DoctorResult:
    members, _ = preview_targets(project, name)
    if members or project.target_groups[name].allow_empty:
        return build_success(
            f"{len(members):,} now: {format_names([target.name for target in members], 3)}."
        )
    return build_failure(
        "The group has no members. Correct its patterns, or set allow_empty = true."
    )


def check_broker(project: Project) -> DoctorResult:
    if project.broker is None:
        return build_success("No broker is set, so local handlers run the processes.")
    server = RedisEndpoint(project.broker, project.root)
    try:
        with server.create_client() as client:
            client.ping()
            server.probe_writes()
            try:
                # INFO is used because managed services disable CONFIG.
                return check_redis_info(server.name, cast(dict[str, Any], client.info()))
            except ResponseError:
                return build_warning(
                    f"{server.name} rejects INFO. Check manually that it is Redis 6.2 or later, "
                    "with maxmemory-policy noeviction."
                )
    except RedisError as error:
        raise server.build_unavailable_error(error) from None


def check_redis_info(name: str, info: Mapping[str, Any]) -> DoctorResult:
    version, policy = str(info["redis_version"]), info.get("maxmemory_policy")
    subject = f"Redis {version} at {name}"
    if tuple(map(int, version.split(".")[:2])) < _MIN_REDIS_VERSION:
        return build_failure(f"{subject} is too old. Install 6.2 or later.")
    if policy is None:
        return build_warning(f"{subject} hides its maxmemory-policy. Check that it is noeviction.")
    if policy != "noeviction":
        return build_failure(
            f"{subject} may drop messages ({policy}). Set maxmemory-policy noeviction."
        )
    return build_success(f"{subject}, with noeviction.")


def check_store_exists(project: Project, store: Store | None) -> DoctorResult:
    if store:
        return build_success(f"{store.name} has format {FORMAT}.")
    database, _ = resolve_url(project.store, project.root, "the store")
    database.check_store_library()
    # Commands create the store on demand, but a worker cannot start without it.
    build_result = build_failure if project.broker else build_warning
    return build_result("The store does not exist yet. `orchestrator configure` creates it.")


def check_store_access(store: Store) -> DoctorResult:
    """Check that the login has a coordinator's access to `store`. Test writes are rolled back."""
    with store.connect() as connection:
        if conflicts := store.database.describe_write_conflicts(connection):
            return build_failure(conflicts)
        missing_permissions = store.database.find_missing_store_permissions(connection)
    if not is_writable(store):
        return build_failure(
            "A transaction ended without an error before its last statement, so no batch can run. "
            "Check that the server and the driver are supported."
        )
    if missing_permissions:
        return build_warning(
            "The login can write, but cannot end the session of a frozen coordinator. "
            f"Grant it {' and '.join(missing_permissions)}."
        )
    return build_success("The login can write.")


def check_properties(project: Project, connection: Connection) -> DoctorResult:
    handler_limit = properties.load_properties(connection).max_concurrent_handlers
    return build_success(f"All are valid. MaxConcurrentHandlers is {handler_limit}.")


def check_process_files(project: Project, connection: Connection) -> DoctorResult:
    check_files_are_current(connection, project)
    if text := describe_unloaded_files(connection, project):
        return build_warning(text)
    return build_success(
        f"{len(processes.load_fingerprints(connection)):,} loaded, and none has changed."
    )


def check_workers(project: Project, connection: Connection) -> DoctorResult:
    live_workers = services.load_live_services(
        connection, ServiceType.WORKER, project.lease_seconds
    )
    names = sorted(live_workers)
    if project.broker is None:
        if names:
            return build_warning(
                f"These workers are running, but `broker` is not set here: {format_names(names)}. "
                "Set it to their broker."
            )
        return build_success("No worker is needed without a broker.")
    if not names:
        return build_failure(
            "No worker is running, so a batch would wait. Start `orchestrator worker`."
        )
    queues = {
        process.definition.queue
        for process in processes.load_processes(connection)
        if process.is_enabled and not process.is_retired
    }
    if unserved_queues := sorted(
        queues.difference(*(service.queues for service in live_workers.values()))
    ):
        return build_failure(
            "No worker serves these queues, so their work would wait: "
            f"{format_names(unserved_queues)}. "
            f"Start `orchestrator worker --queue {unserved_queues[0]}`."
        )
    return build_success(f"{len(names):,} running: {format_names(names, 3)}.")


def check_coordinator(project: Project, connection: Connection) -> DoctorResult:
    if names := sorted(
        services.load_live_services(connection, ServiceType.COORDINATOR, project.lease_seconds)
    ):
        return build_success(f"{len(names):,} running: {format_names(names, 3)}.")
    current_lease = lease.read_lease(connection)
    if current_lease.has_expired and (running_batches := batches.list_running_batches(connection)):
        return build_failure(
            f"Batch {running_batches[0].id} is running, but has no coordinator. "
            "Resume it with `orchestrator restart`, or stop it with `orchestrator stop`."
        )
    if any(schedule.enabled for schedule in project.schedules.values()):
        return build_failure(
            "No coordinator is running, so no schedule fires. Start `orchestrator coordinator`."
        )
    return build_success(
        "No service is running. Only schedules and `submit-batch --detach` need one."
    )


def check_schedules(project: Project, connection: Connection) -> DoctorResult:
    if message := describe_unknown_groups(connection, project):
        return build_failure(message)
    return build_success(
        f"{sum(schedule.enabled for schedule in project.schedules.values()):,} enabled."
    )


#: The checks that query the store, by name. They are skipped if the store is unusable.
STORE_CHECKS: dict[str, Callable[[Project, Connection], DoctorResult]] = {
    "properties": check_properties,
    "process files": check_process_files,
    "workers": check_workers,
    "coordinator": check_coordinator,
    "schedules": check_schedules,
}
