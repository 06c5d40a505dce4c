"""Runs a SQL script."""

from collections.abc import Iterable
from itertools import takewhile

from orchestrator.config.project import Project
from orchestrator.databases.line_markers import find_source_location
from orchestrator.databases.script import Statement
from orchestrator.databases.targets import describe_connection
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.process import Definition
from orchestrator.transfer.sources import Query
from workers.context import ExecutionContext
from workers.runners.sql_base import SqlRunnerBase
from workers.sql.sessions import open_work_session, resolve_process_database
from workers.sql.transactions import run_and_commit


class SqlRunner(SqlRunnerBase):
    def execute_sql(self, context: ExecutionContext) -> None:
        definition = context.definition
        database, _ = resolve_process_database(context.project, definition, context.target)
        statements = database.split_script(definition.body)
        control_statement = next(filter(database.is_transaction_control, statements), None)
        if control_statement and definition.transaction:
            raise ProcessFailed(
                f'The process has transaction="true", but its script controls transactions itself '
                f"(line {control_statement.line}). Remove one or the other."
            )
        preamble = list(takewhile(database.must_precede_transaction, statements))
        is_view = len(statements) == 1 and statements[0].is_view_definition
        if is_view:
            context.skip_maintenance()

        is_query = len(statements) == 1 and statements[0].is_plain_query

        # An unset `${NAME}` fails the process here, before any statement can take effect.
        for name in _get_placeholder_names(statements):
            context.parameters.get(name)

        with open_work_session(context) as session:

            def execute_statements(selected_statements: Iterable[Statement]) -> None:
                for statement in selected_statements:
                    context.raise_if_stopped()
                    try:
                        session.execute_statement(
                            statement.resolve_file(context.project.root), context.parameters
                        )
                    except ProcessFailed as error:
                        raise _add_source_location(error, statement, definition.body) from None

            execute_statements(preamble)
            run_and_commit(
                context,
                session,
                lambda: execute_statements(statements[len(preamble) :]),
                is_atomic=control_statement is None and definition.transaction is not False,
                may_end_transaction=any(map(database.may_end_transaction, statements)),
                query=Query(session, statements[0], context.parameters) if is_query else None,
            )
            has_queries = definition.checks or definition.output_table or context.change_tracker
            session.is_stateless = is_view and not has_queries

    @classmethod
    def get_parameter_names(cls, definition: Definition, project: Project) -> set[str]:
        connection_name = project.get_representative_connection(definition) or ""
        database = describe_connection(project, connection_name).database
        return _get_placeholder_names(database.split_script(definition.body))


def _get_placeholder_names(statements: Iterable[Statement]) -> set[str]:
    return {token.text[1:] for statement in statements for token in statement.placeholders}


def _add_source_location(error: ProcessFailed, statement: Statement, script: str) -> ProcessFailed:
    """Return `error` with the file and line of `statement`, if `script` has includes."""
    failure, *later_failures = error.failures
    line = (not failure.routine and failure.line) or statement.line
    if type(error) is not ProcessFailed or not (location := find_source_location(script, line)):
        return error
    message = f"{failure.message} Script line {line} is {location}."
    return ProcessFailed(failure._replace(message=message), *later_failures)
