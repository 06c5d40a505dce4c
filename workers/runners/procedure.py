"""Runs a stored procedure by its name."""

from collections.abc import Container

from orchestrator.config.project import Project
from orchestrator.databases.session import Procedure, Session
from orchestrator.databases.target_groups import get_sample_target
from orchestrator.model.execution_errors import Failure, ProcessFailed, SkipExecution
from orchestrator.model.kinds import ProcedureOptions
from orchestrator.model.names import split_name
from orchestrator.model.process import Definition
from workers.context import ExecutionContext
from workers.runners.parameter_spelling import check_declared_parameters
from workers.runners.sql_base import SqlRunnerBase
from workers.sql.checks import run_checks
from workers.sql.sessions import open_work_session, resolve_process_database
from workers.sql.transactions import run_and_commit

_RETURN_CODE_PROPERTY = "ReturnCode"


class _UniversalSet:
    """Contains every value, so that every parameter counts as supplied."""

    def __contains__(self, _: object) -> bool:
        return True


class ProcedureRunner(SqlRunnerBase):
    def execute_sql(self, context: ExecutionContext) -> None:
        definition, tracker = context.definition, context.change_tracker
        with open_work_session(context) as session:
            procedure = _find_procedure(session, definition, context.project, context.parameters)
            _check_procedure_runnable(context, procedure)
            check_declared_parameters(
                context, (parameter.name for parameter in procedure.parameters)
            )
            run_and_commit(
                context,
                session,
                lambda: _call_procedure(context, session, procedure),
                is_atomic=bool(definition.transaction or (tracker and tracker.prefers_transaction)),
                may_end_transaction=procedure.may_end_transaction,
            )

    @classmethod
    def get_parameter_names(cls, definition: Definition, project: Project) -> set[str]:
        target = get_sample_target(project, definition)
        database, url = resolve_process_database(project, definition, target)
        with database.open_internal_session(url) as session:
            procedure = _find_procedure(session, definition, project, _UniversalSet())
        return {parameter.name for parameter in procedure.parameters if parameter.is_input}


def _find_procedure(
    session: Session, definition: Definition, project: Project, supplied_names: Container[str]
) -> Procedure:
    name_parts = split_name(project.get_procedure_name(definition))
    return session.find_procedure(name_parts, supplied_names)


def _check_procedure_runnable(context: ExecutionContext, procedure: Procedure) -> None:
    """Raise ProcessFailed or SkipExecution if `procedure` cannot run.

    If the database object is not a procedure, raise ProcessFailed if the process has an
    output table. Otherwise run the process's <Check> queries, and raise SkipExecution.

    For a procedure, raise ProcessFailed if it did not exist when the batch started and
    the process declares no dependencies.
    """
    definition, object_type = context.definition, procedure.kind
    if object_type != "procedure":
        if definition.output_table:
            raise ProcessFailed(f"The object is a {object_type}. To store its rows, use <Sql>.")
        run_checks(context)
        hint = " To run it, call it from <Sql>." if object_type == "function" else ""
        raise SkipExecution(f"Skipped: it is a {object_type}, which only orders its readers.{hint}")
    has_declared_order = (
        definition.inputs or definition.declared_outputs or definition.after or definition.sequence
    )
    if definition.inferred and definition.inferred.is_missing and not has_declared_order:
        raise ProcessFailed(
            "The procedure did not exist when the batch started, so its dependencies are "
            "unknown. `orchestrator restart` will read it."
        )


def _call_procedure(context: ExecutionContext, session: Session, procedure: Procedure) -> None:
    options = context.definition.get_options(ProcedureOptions)
    return_code = session.call_procedure(procedure, context.parameters, options.try_catch)
    if return_code is not None:
        context.log_property(_RETURN_CODE_PROPERTY, return_code)
    if return_code:
        message = f"The procedure returned {return_code}."
        if options.fail_on_return_code:
            cause = procedure.add_failure_location(Failure(message))
            hint = 'If that code does not mean failure, set failOnReturnCode="false".'
            raise ProcessFailed(cause._replace(message=f"{cause.message} {hint}"))
        context.log_event(message, is_warning=True)
