"""Converts a T-SQL step to processes."""

from orchestrator.config.credential_patterns import find_credentials
from orchestrator.config.process_files.writer import ProcessEntry
from orchestrator.databases.sqlserver.syntax import (
    SYNTAX,
    is_module_definition,
    split_script,
)
from orchestrator.importer.agent.job import JobStep
from orchestrator.importer.agent.tokens import list_tokens, replace_sql_tokens
from orchestrator.importer.context import ImportContext
from orchestrator.importer.entries import (
    add_comments,
    build_failing_entry,
    build_sql_entry,
    update_definition,
)
from orchestrator.importer.loads import build_source_error
from orchestrator.importer.server_lookup import (
    DatabaseRoute,
    is_tsql_connection,
    select_database,
)
from orchestrator.model.process import RunCondition


def convert_sql_step(
    step: JobStep, name: str, context: ImportContext, unsplit_reason: str | None
) -> list[ProcessEntry]:
    """Return the processes for `step`, or none if its command has no statement.

    If `unsplit_reason` is given, the step becomes one process.
    """
    sql = step.command
    if not (batches := split_script(sql)):
        return []
    connection, prefix = _select_route(step, context)
    if find_credentials(sql):
        reason = "its SQL has a password. Pass the password as a parameter"
        return [build_failing_entry(name, reason, sql)]
    if tokens := list_tokens(sql):
        if (replaced_sql := replace_sql_tokens(sql)) is None:
            reason = f"no parameter can replace its Agent tokens: {', '.join(tokens)}"
            return [build_failing_entry(name, reason, sql)]
        sql, unsplit_reason = replaced_sql, "variables replace its Agent tokens"
    if _needs_quoted_identifier_off(sql):
        prefix += "SET QUOTED_IDENTIFIER OFF\nGO\n"
        unsplit_reason = "Agent reads text in double quotes as a string"
    if any(map(is_module_definition, batches)):
        unsplit_reason = "it defines a procedure, a function, a view or a trigger"
    whole_entry = build_sql_entry(name, prefix + sql, connection)
    if unsplit_reason is None:
        line = (step.location.line or 1) - prefix.count("\n")
        load = context.split_script(prefix + sql, step.location._replace(line=line), connection)
        entries = list(load.entries)
        if any(entry.definition.run_on is not RunCondition.SUCCESS for entry in entries):
            unsplit_reason = "its error handler must not run after a failure of another step"
        elif len(entries) > 1:
            entries[0] = add_comments(entries[0], *load.comments)
            return [add_comments(entry, f"From {step.label}.") for entry in entries]
        elif entries and not entries[0].definition.is_resource:
            return [add_comments(update_definition(entries[0], name=name), *load.comments)]
        elif entries:
            return [add_comments(entries[0], f"From {step.label}.", *load.comments)]
        else:
            return [whole_entry]
    return [add_comments(whole_entry, f"The step is not split, because {unsplit_reason}.")]


def _select_route(step: JobStep, context: ImportContext) -> DatabaseRoute:
    if not is_tsql_connection(context.project, context.connection):
        raise build_source_error(
            step.location,
            f"Step {step.step_id} has T-SQL, but connection '{context.connection}' is not to SQL "
            "Server. Choose a connection to the job's server with --connection.",
        )
    return select_database(context.project, context.connection, step.database_name or "master")


def _needs_quoted_identifier_off(sql: str) -> bool:
    """Return whether `sql` depends on Agent's session setting, which differs from a driver's."""
    for token in SYNTAX.iterate_tokens(sql):
        if token.text.upper() == "QUOTED_IDENTIFIER":
            return False
        if token.text.startswith('"'):
            return True
    return False
