"""Builds the batch that calls a SQL Server procedure, and reads its outcome."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from orchestrator.databases.session import Procedure, ProcedureParameter
from orchestrator.databases.sqlserver.signatures import CLR_TYPE, TABLE_TYPE
from orchestrator.databases.sqlserver.syntax import quote_name
from orchestrator.databases.sqlserver.transaction import TRANSACTION_COUNT_MISMATCH
from orchestrator.databases.sqlserver.values import convert_parameter
from orchestrator.model.execution_errors import Failure, ProcessFailed

#: Marks the result that this module adds after those of the procedure.
OUTCOME_COLUMN = "sprockit_return_code"

#: pyodbc cannot fetch these, or drops their seventh decimal.
_TYPES_FETCHED_AS_TEXT = ("sql_variant", "datetimeoffset", "datetime2", "time", CLR_TYPE)
_CALL = """
DECLARE @sprockit_code INT{variables};
{begin_try}
{checks}
EXEC @sprockit_code = {target} {arguments};
SELECT @sprockit_code AS {outcome}, NULL, NULL, NULL, NULL{outputs};
{catch}
"""
_CODE_PAGE_CHECK = """
IF CAST({variable} AS NVARCHAR(MAX)) <> {variable}_given COLLATE Latin1_General_BIN2
    THROW 50000, 'Parameter {name} is not Unicode, and cannot hold its value.', 1;
"""
_CATCH = """END TRY
BEGIN CATCH
SELECT NULL AS {outcome}, ERROR_NUMBER(), ERROR_MESSAGE(), ERROR_PROCEDURE(), ERROR_LINE();
{state_sql}
IF @@TRANCOUNT > 0 ROLLBACK;
END CATCH"""


def build_call_sql(
    procedure: Procedure,
    parameters: Mapping[str, str],
    bind: Callable[[object], str],
    try_catch: bool,
    state_sql: str = "",
) -> tuple[str, list[str]]:
    """Return the batch that calls `procedure`, and the names of the outputs that it selects.

    `bind` returns the SQL for a value, and `state_sql` runs after an error is caught. A parameter
    that has no value is omitted, so that the procedure's default applies.
    """
    variables, checks, arguments, output_columns, output_names = "", "", [], "", []
    for index, parameter in enumerate(procedure.parameters):
        name, variable = parameter.name, f"@sprockit_{index}"
        if name not in parameters and (parameter.has_default or not parameter.is_output):
            continue
        variables += f", {variable} {parameter.type_sql}"
        arguments.append(f"@{name} = {variable}{' OUTPUT' if parameter.is_output else ''}")
        if name in parameters:
            value = _convert_argument_value(parameter, parameters)
            variables += f" = {bind(value)}"
            if parameter.type_name in ("char", "varchar") and not parameters[name].isascii():
                variables += f", {variable}_given NVARCHAR(MAX) = {bind(value)}"
                checks += _CODE_PAGE_CHECK.format(variable=variable, name=name)
        if parameter.is_output:
            output_names.append(name)
            is_text = parameter.type_name in _TYPES_FETCHED_AS_TEXT
            output_columns += f", CAST({variable} AS NVARCHAR(MAX))" if is_text else f", {variable}"
    sql = _CALL.format(
        variables=variables,
        begin_try="BEGIN TRY" if try_catch else "",
        checks=checks,
        target=quote_name(procedure.database, procedure.schema, procedure.name),
        arguments=", ".join(arguments),
        outcome=OUTCOME_COLUMN,
        outputs=output_columns,
        catch=_CATCH.format(outcome=OUTCOME_COLUMN, state_sql=state_sql) if try_catch else "",
    )
    return sql, output_names


def parse_outcome(
    procedure: Procedure, outcome: Sequence[Any] | None, uncaught_failures: Sequence[Failure]
) -> tuple[int, Sequence[Any]]:
    """Return the return code and the output parameter values in the row `outcome`.

    Raise ProcessFailed if `outcome` is None or reports a caught error, or if
    `uncaught_failures` is not empty.
    """
    failures = list(uncaught_failures)
    if outcome:
        return_code, number, message, routine, line, *outputs = outcome
        if number is not None:
            # The caught error is first, since it or the rollback caused any other error.
            schema, _, routine = (routine or "").rpartition(".")
            caught_failure = Failure(
                message, number, schema=schema or None, routine=routine, line=line
            )
            failures.insert(0, caught_failure)
        if not failures:
            return int(return_code or 0), outputs
    cause, *later_failures = failures or [Failure("The call ended without an outcome.")]
    if cause.number == TRANSACTION_COUNT_MISMATCH:
        explanation = "The procedure left a transaction open, or ended one that it had not begun."
        cause = cause._replace(message=f"{explanation} {cause.message}")
    raise ProcessFailed(procedure.add_failure_location(cause), *later_failures)


def _convert_argument_value(parameter: ProcedureParameter, parameters: Mapping[str, str]) -> object:
    if parameter.type_name == TABLE_TYPE:
        raise ProcessFailed(
            f"Parameter '{parameter.name}' is table-valued, and cannot take a text value. "
            "Fill it in <Sql>, and call the procedure there."
        )
    if parameter.type_name == CLR_TYPE:
        return parameters[parameter.name]
    return convert_parameter(parameter.name, parameter.type_sql, parameters)
