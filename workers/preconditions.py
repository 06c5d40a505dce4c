"""Checks that a process has the settings, code and tables with which its batch was planned."""

from functools import lru_cache
from pathlib import Path

from orchestrator.config.data_locations import get_location_digests
from orchestrator.config.project import Project
from orchestrator.config.python_sources import get_file_digest, get_source_digests
from orchestrator.databases.session import Session
from orchestrator.model.batch import BatchRun
from orchestrator.model.execution import ClaimedExecution
from orchestrator.model.execution_errors import DatabaseConnectionError, ProcessFailed
from orchestrator.model.formatting import format_names
from orchestrator.model.names import normalize_name
from orchestrator.model.process import Definition
from orchestrator.system.identity import get_host_name
from workers.context import ExecutionContext
from workers.timeouts import run_interruptible_call
lazy from orchestrator.operations.definitions.order_coverage import (
    CatalogLockedError,
    check_order_coverage,
    check_used_tables,
)


class MachineMismatchError(DatabaseConnectionError):
    """This machine's settings or code differ from the batch's.

    The error counts as transient, because a different machine may be able to run the work.
    """

    is_transient = True


def check_machine(context: ExecutionContext) -> None:
    """Raise if this machine's settings or code differ from those of the batch."""
    project, claim = context.project, context.claim
    project.check_environment(claim.context.environment)
    _check_database_locations(project, claim)
    if context.definition.traits.runs_project_code and claim.context.source_digests:
        _check_python_sources(project, claim)


def check_catalog(context: ExecutionContext) -> None:
    """Check that the batch's dependencies cover those inferred from the process's catalog.

    The check applies only if the catalog or the object could not be read at submission.
    """
    project, definition = context.project, context.definition
    verified_catalogs = context.batch_context.verified_catalogs
    if not definition.infer or verified_catalogs is None or context.spec.in_doubt_execution:
        return
    if definition.target_group:
        if context.target is None:
            return
        catalog_name = context.target.name
    else:
        catalog_name = project.get_connection_name(definition) or ""
    is_missing = (
        definition.is_supplemented and definition.inferred and definition.inferred.is_missing
    )
    if not is_missing and catalog_name in verified_catalogs:
        return
    while True:
        try:
            run_interruptible_call(context, lambda: check_order_coverage(project, context.claim))
            return
        except CatalogLockedError as error:
            # Only the process's timeout bounds this wait, as for a lock that blocks its SQL.
            subject = f"Processes wait for a lock on '{catalog_name}'."
            context.reports.add_batch_warning(subject, str(error))
            context.raise_if_stopped()


def check_locked_tables(context: ExecutionContext, session: Session) -> None:
    """Check that the batch's dependencies cover the tables of the open transaction in `session`.

    The check applies only if the process has a statement that could not be analyzed.
    """
    inferred = context.definition.inferred
    if inferred and inferred.unresolved_statements and (tables := session.list_locked_tables()):
        run_interruptible_call(
            context, lambda: check_used_tables(context.project, context.claim, tables)
        )


def _check_database_locations(project: Project, claim: ClaimedExecution) -> None:
    definition, expected = claim.spec.definition, claim.context.location_digests
    names = [
        project.get_location_name(definition),
        definition.output_table and definition.output_table.connection,
        *(check.connection for check in definition.checks),
        *(condition.connection for condition in definition.waits),
    ]
    if keys := {normalize_name(name) for name in names if name} & expected.keys():
        actual = get_location_digests(project)
        if changed_keys := sorted(key for key in keys if actual.get(key) != expected[key]):
            raise MachineMismatchError(
                f"The settings in {project.root} on {get_host_name()} locate "
                f"{format_names([repr(key) for key in changed_keys])} in another database than the "
                "settings with which the batch was submitted. Deploy the same settings everywhere, "
                "and then run `orchestrator restart`."
            )


@lru_cache(maxsize=10_000)
def _list_python_sources(root: Path, kind: str, body: str, _run: BatchRun) -> list[str]:
    """Return the project's Python files that `body` runs. `_run` only scopes the cache."""
    return list(get_source_digests(root, [Definition("", kind, body)]))


def _check_python_sources(project: Project, claim: ClaimedExecution) -> None:
    definition, expected = claim.spec.definition, claim.context.source_digests
    if changed_files := sorted(
        name
        for name in _list_python_sources(project.root, definition.kind, definition.body, claim.run)
        if name in expected and get_file_digest(project.root / name) not in (expected[name], None)
    ):
        raise ProcessFailed(
            f"{format_names(changed_files)} on {get_host_name()} differs from the version with "
            "which the batch was submitted. Finish the deployment, and then run `orchestrator "
            "restart`, which uses the new version of every process. If a process writes that "
            "file, declare it as an output."
        )
