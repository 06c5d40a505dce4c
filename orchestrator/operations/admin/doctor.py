"""Runs the checks of `doctor` concurrently, so that a failed or hung check delays no other."""

import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

from sqlalchemy import Connection

from orchestrator.config.project import Project
from orchestrator.config.secrets import SecretMasker
from orchestrator.databases import describe_url
from orchestrator.model.errors import (
    InvalidInputError,
    OrchestratorError,
    PreconditionError,
    StoreUnavailableError,
)
from orchestrator.model.formatting import collapse_whitespace
from orchestrator.operations.admin import doctor_checks as checks
from orchestrator.operations.admin.doctor_checks import DoctorResult, DoctorStatus
from orchestrator.store.schema import open_store_read_only
from orchestrator.store.store import Store

_STORE_ACCESS_CHECK = "store access"


class DoctorFinding(NamedTuple):
    name: str
    status: DoctorStatus
    #: One line, which ends with a hint if one is needed.
    message: str


class DoctorReport(NamedTuple):
    findings: list[DoctorFinding]
    exit_code: int


def run_diagnostics(timeout_seconds: float) -> DoctorReport:
    """Return the finding of every check. A check fails if it exceeds `timeout_seconds`."""
    try:
        project = Project.find()
    except InvalidInputError as error:
        findings = [
            DoctorFinding("settings", DoctorStatus.FAILED, line) for line in str(error).splitlines()
        ]
        return DoctorReport(findings, error.exit_code)
    for template in (project.store, *project.connections.values()):
        # This imports the URL's driver. Concurrent imports in the threads could deadlock.
        describe_url(template, project.root)
    project_checks = _CheckGroup(timeout_seconds, checks.build_project_checks(project))
    store_results = _run_store_checks(project, timeout_seconds)
    mask = SecretMasker(project).mask
    findings = [
        DoctorFinding(name, status, collapse_whitespace(mask(message)))
        for name, (status, message) in (project_checks.wait_for_results() | store_results).items()
    ]
    has_failed = any(finding.status is DoctorStatus.FAILED for finding in findings)
    return DoctorReport(findings, PreconditionError.exit_code if has_failed else 0)


def _run_store_checks(project: Project, timeout_seconds: float) -> dict[str, DoctorResult]:
    """Return the results of the checks that need the store, by name.

    The store is opened once first, because repeated logins with a wrong password can lock an
    account.
    """
    opened_store: Future[Store] = Future()

    def open_and_check_store() -> DoctorResult:
        try:
            store = open_store_read_only(project)
        except StoreUnavailableError as error:
            return checks.build_failure(f"{error} Check the server, and the `store` setting.")
        if store:
            opened_store.set_result(store)
        return checks.check_store_exists(project, store)

    results = _CheckGroup(timeout_seconds, {"store": open_and_check_store}).wait_for_results()
    if not opened_store.done():
        return results | dict.fromkeys(
            (_STORE_ACCESS_CHECK, *checks.STORE_CHECKS),
            DoctorResult(DoctorStatus.SKIPPED, "This check needs the store."),
        )
    with opened_store.result() as store:

        def run_check(check: Callable[[Project, Connection], DoctorResult]) -> DoctorResult:
            with store.connect() as connection:
                return check(project, connection)

        query_checks = {
            name: partial(run_check, check) for name, check in checks.STORE_CHECKS.items()
        }
        access_check = {_STORE_ACCESS_CHECK: partial(checks.check_store_access, store)}
        return (
            results | _CheckGroup(timeout_seconds, access_check | query_checks).wait_for_results()
        )


class _CheckGroup:
    """Runs checks concurrently in daemon threads, with a shared timeout.

    A ThreadPoolExecutor would block the program's exit until a hung check returned.
    """

    def __init__(
        self, timeout_seconds: float, checks_by_name: Mapping[str, Callable[[], DoctorResult]]
    ) -> None:
        self._deadline = time.monotonic() + timeout_seconds
        timeout_message = (
            f"No response in {timeout_seconds:g} s. Check the server and the network, or raise "
            "--timeout."
        )
        self._results = dict.fromkeys(
            checks_by_name, DoctorResult(DoctorStatus.FAILED, timeout_message)
        )
        self._threads = [
            threading.Thread(target=self._run_check, args=item, daemon=True)
            for item in checks_by_name.items()
        ]
        for thread in self._threads:
            thread.start()

    def wait_for_results(self) -> dict[str, DoctorResult]:
        for thread in self._threads:
            thread.join(self._deadline - time.monotonic())
        return dict(self._results)

    def _run_check(self, name: str, check: Callable[[], DoctorResult]) -> None:
        try:
            self._results[name] = check()
        except OrchestratorError as error:
            self._results[name] = DoctorResult(DoctorStatus.FAILED, str(error))
        except Exception as error:
            # A driver may raise anything, and the other checks must still be shown.
            self._results[name] = DoctorResult(
                DoctorStatus.FAILED, f"{type(error).__name__}: {error}"
            )
