"""Runs an SSIS package through the catalog, and monitors it until it ends."""

from contextlib import suppress

from orchestrator.config.project import Project
from orchestrator.databases.session import NullListener
from orchestrator.databases.sqlserver import ssis
from orchestrator.model.execution import InDoubtExecution, OrphanedExecution
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.kinds import PackageOptions
from orchestrator.model.log_values import sanitize_text
from orchestrator.model.process import Definition
from orchestrator.model.recovery_token import RecoveryToken
from orchestrator.model.samples import Observation, SsisCounter
from orchestrator.model.status import ExecutionStatus
from workers.context import ExecutionContext, SamplingProbe
from workers.runners.base import Runner
from workers.runners.parameter_spelling import check_declared_parameters
from workers.runners.ssis_connection import CatalogConnection, CatalogTimeoutError
from workers.runners.ssis_monitor import ExecutionMonitor
from workers.sql.sampling import MAX_LABEL_LENGTH
lazy from workers.sql.preload import preload_databases

_CATALOG_ID_PROPERTY = "SsisExecutionId"


class SsisRunner(Runner):
    @classmethod
    def preload_modules(cls, project: Project) -> None:
        preload_databases(project)

    def run(self, context: ExecutionContext) -> None:
        definition = context.definition
        with _create_cancellable_connection(context) as catalog:
            package = catalog.run_request(ssis.find_package, definition.body)
            check_declared_parameters(context, (parameter.name for parameter in package.parameters))
            catalog_id = catalog.run_request(
                ssis.create_execution,
                package,
                definition.get_options(PackageOptions),
                context.parameters,
                context.secrets,
            )
            context.log_property(_CATALOG_ID_PROPERTY, catalog_id)
            context.effects.record_intent(RecoveryToken(str(catalog_id)), is_fenced=True)
            _start_execution(context, catalog, catalog_id)
        _monitor_execution(context, catalog_id, has_timed_out=False)

    def recover_outcome(
        self, context: ExecutionContext, earlier_execution: InDoubtExecution
    ) -> None:
        """Monitor the package that `earlier_execution` started, which may still be running."""
        token, earlier_id = earlier_execution.recovery_token, earlier_execution.execution_id
        catalog_id = _get_catalog_id(token)
        if catalog_id is None:
            raise ProcessFailed(
                f"Execution {earlier_id} did not run an SSIS package, and its outcome is "
                "unknown. Check it, then use `orchestrator rewind` or `orchestrator skip`."
            )
        context.say(f"Monitoring the package that execution {earlier_id} started.")
        context.reports.inherit_properties(earlier_execution)
        if not token.is_stopping_after_timeout:
            with _create_cancellable_connection(context) as catalog, suppress(CatalogTimeoutError):
                if catalog.run_request(ssis.get_status, catalog_id) == ssis.CREATED:
                    # The catalog starts an execution only once, so this cannot duplicate it.
                    context.confirm_ownership()
                    _start_execution(context, catalog, catalog_id)
        _monitor_execution(context, catalog_id, has_timed_out=token.is_stopping_after_timeout)

    @classmethod
    def terminate_orphan(cls, project: Project, orphan: OrphanedExecution) -> None:
        """Stop the package of `orphan` if its batch is stopping.

        Otherwise the package keeps running, and a recovery attempt monitors it.
        """
        if orphan.is_stop_requested and (catalog_id := _get_catalog_id(orphan.recovery_token)):
            with CatalogConnection(project, orphan.definition) as catalog:
                catalog.run_request(ssis.stop_execution, catalog_id)

    @classmethod
    def get_parameter_names(cls, definition: Definition, project: Project) -> set[str]:
        with CatalogConnection(project, definition) as catalog:
            package = catalog.run_request(ssis.find_package, definition.body)
        return {parameter.name for parameter in package.parameters}


class _OutputListener(NullListener):
    """Adds the catalog's messages to the output, and never interrupts a request."""

    def __init__(self, context: ExecutionContext) -> None:
        self._context = context

    def say(self, line: str) -> None:
        self._context.say(line)


def _start_execution(
    context: ExecutionContext, catalog: CatalogConnection, catalog_id: int
) -> None:
    try:
        catalog.run_request(ssis.start_execution, catalog_id)
    except ProcessFailed as error:
        is_rejected = False
        # A response on the same connection proves that the start request has been processed.
        if not isinstance(error, CatalogTimeoutError):
            with suppress(ProcessFailed):
                is_rejected = catalog.run_request(ssis.get_status, catalog_id) == ssis.CREATED
        if is_rejected:
            context.effects.record_start_failure()
        # After a stop, the monitor must stop a package that may have started.
        if is_rejected or not context.stop_status:
            raise


def _monitor_execution(context: ExecutionContext, catalog_id: int, *, has_timed_out: bool) -> None:
    """Wait for the SSIS execution `catalog_id`. Raise ProcessFailed unless it succeeds."""
    monitor = ExecutionMonitor(context, catalog_id, has_timed_out=has_timed_out)
    try:
        with context.register_probe(_build_counter_probe(context, catalog_id)):
            status = monitor.wait_for_final_status()
    finally:
        if context.stop_status is ExecutionStatus.TIMED_OUT:
            context.effects.record_stop_after_timeout()
    context.effects.record_partial_effect()
    if status != ssis.SUCCEEDED:
        context.raise_if_stopped()
        description = ssis.FINAL_STATUS_DESCRIPTIONS[status]
        raise ProcessFailed(
            *monitor.errors, f"SSIS execution {catalog_id} {description} (status {status})."
        )
    # A package can succeed despite errors, up to its MaximumErrorCount.
    context.reports.add_tolerated_errors(monitor.errors)
    for error in monitor.errors:
        context.reports.add_warning(f"The package succeeded despite an error: {error.message}")


def _create_cancellable_connection(context: ExecutionContext) -> CatalogConnection:
    return CatalogConnection(
        context.project,
        context.definition,
        lambda: bool(context.stop_status),
        _OutputListener(context),
    )


def _get_catalog_id(token: RecoveryToken | None) -> int | None:
    """Return the SSIS execution id in `token`, or None if `token` is not from an SSIS package."""
    if token and token.server_id and token.server_id.isdecimal() and not token.has_untagged_rows:
        return int(token.server_id)
    return None


def _build_counter_probe(context: ExecutionContext, catalog_id: int) -> SamplingProbe:
    def read_counters() -> list[Observation]:
        with CatalogConnection(context.project, context.definition) as catalog:
            counters = catalog.run_request(ssis.list_counters, catalog_id)
        now = context.now
        return [
            SsisCounter(now, sanitize_text(name, MAX_LABEL_LENGTH), value)
            for name, value in counters
        ]

    connection_name = context.project.get_connection_name(context.definition)
    subject = f"SSIS performance counters on connection '{connection_name}' cannot be sampled."
    return SamplingProbe(subject, read_counters)
