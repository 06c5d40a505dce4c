"""Finds a PostgreSQL procedure in the catalog, and builds its CALL statement."""

from collections.abc import Container, Mapping, Sequence
from itertools import groupby
from typing import Any

from orchestrator.databases.script import quote_identifier
from orchestrator.databases.session import Procedure, ProcedureParameter, Session
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.formatting import format_suggestion

_KINDS = {"p": "procedure", "f": "function", "a": "function", "w": "function"}
_RELATIONS = {"v": "view", "m": "materialized view"}

_VISIBLE = """
    JOIN pg_namespace n ON n.oid = {namespace}
    WHERE CASE WHEN $1::text IS NULL THEN n.nspname = ANY (current_schemas(false))
               ELSE lower(n.nspname) = lower($1) END
"""
_ON_PATH = "array_position(current_schemas(false), n.nspname)"
_ROUTINES = f"""
    SELECT p.oid, n.nspname, p.proname, p.prokind::text, p.pronargdefaults,
           a.name, format_type(a.type, NULL), a.mode::text
    FROM pg_proc p
    LEFT JOIN unnest(coalesce(p.proallargtypes, p.proargtypes::oid[]), p.proargnames, p.proargmodes)
        WITH ORDINALITY a(type, name, mode, position) ON true
    {_VISIBLE.format(namespace="p.pronamespace")} AND p.proname IN ($2::text, lower($2))
    ORDER BY {_ON_PATH}, p.proname = $2 DESC, n.nspname = $1 DESC, p.oid, a.position
"""
_NAMES = f"""
    SELECT n.nspname, o.name, o.kind
    FROM (SELECT relnamespace, relname, relkind::text FROM pg_class
          WHERE relkind IN ('r', 'p', 'f', 'v', 'm') AND lower(relname) = lower($2)
          UNION ALL SELECT pronamespace, proname, NULL FROM pg_proc WHERE prokind = 'p'
    ) o(namespace, name, kind)
    {_VISIBLE.format(namespace="o.namespace")}
"""


def find_procedure(
    session: Session, database: str, parts: Sequence[str], parameter_names: Container[str]
) -> Procedure:
    """Return the routine or relation with the name `parts`, or raise ProcessFailed."""
    *_, named_database, schema, name = None, None, *parts
    if named_database and named_database.lower() != database.lower():
        raise ProcessFailed(
            f"The connection is to database '{database}', and PostgreSQL cannot call into "
            f"'{named_database}' from there. Use a connection to that database."
        )
    rows = session.run_query(_ROUTINES, schema or None, name)
    routines = [
        _build_routine(database, list(group)) for _, group in groupby(rows, key=lambda row: row[0])
    ]
    if procedures := [routine for routine in routines if routine.kind == "procedure"]:
        return _choose_overload(
            [p for p in procedures if p[:3] == procedures[0][:3]], parameter_names
        )
    if routines:
        return routines[0]
    names = session.run_query(_NAMES, schema or None, name)
    for namespace, object_name, kind in names:
        if kind:
            return Procedure(database, namespace, object_name, _RELATIONS.get(kind, "table"))
    raise ProcessFailed(
        f"There is no procedure, function or view '{'.'.join(parts[-2:])}' in database "
        f"'{database}'.{format_suggestion(str(name), (row[1] for row in names))}"
    )


def build_call_sql(
    procedure: Procedure, parameters: Mapping[str, str]
) -> tuple[str, list[str | None]]:
    """Return the CALL statement for `procedure`, and the values of its markers."""
    arguments: list[str] = []
    values: list[str | None] = []
    for parameter in procedure.parameters:
        has_value = parameter.is_input and parameter.name in parameters
        if has_value or (parameter.is_output and not parameter.has_default):
            values.append(parameters[parameter.name] if has_value else None)
            # Cast from text, so that a value's format never selects the overload.
            cast_sql = f"${len(values)}::text::{parameter.type_sql}"
            argument_sql = (
                f"{quote_identifier(parameter.name)} => {cast_sql}" if parameter.name else cast_sql
            )
            arguments.append(f"VARIADIC {argument_sql}" if parameter.is_variadic else argument_sql)
    full_name = quote_identifier(procedure.schema, procedure.name)
    return f"CALL {full_name}({', '.join(arguments)})", values


def _build_routine(database: str, rows: list[tuple[Any, ...]]) -> Procedure:
    _, schema, name, kind, default_count, *_ = rows[0]
    declarations = [(row[5] or "", row[6], row[7] or "i") for row in rows if row[6]]
    input_indexes = [index for index, (_, _, mode) in enumerate(declarations) if mode in "ibv"]
    default_indexes = input_indexes[len(input_indexes) - default_count :]
    parameters = [
        ProcedureParameter(
            parameter_name,
            type_name,
            # A cast to either of these without a length would keep one character.
            {"character": "bpchar", "bit": "varbit"}.get(type_name, type_name),
            is_input=index in input_indexes,
            is_output=mode in "ob",
            has_default=index in default_indexes,
            is_variadic=mode == "v",
        )
        for index, (parameter_name, type_name, mode) in enumerate(declarations)
    ]
    return Procedure(database, schema, name, _KINDS[kind], parameters)


def _choose_overload(overloads: list[Procedure], parameter_names: Container[str]) -> Procedure:
    """Return the callable overload that uses the most of `parameter_names`.

    An overload is callable if `parameter_names` includes all its required parameters. Raise
    ProcessFailed if no overload is callable, or if the best two are tied.
    """

    def list_missing_parameters(procedure: Procedure) -> list[str]:
        return [
            parameter.name or "(unnamed)"
            for parameter in procedure.parameters
            if not (
                parameter.is_output or parameter.has_default or parameter.name in parameter_names
            )
        ]

    def count_arguments(procedure: Procedure) -> int:
        return sum(parameter.name in parameter_names for parameter in procedure.parameters)

    name = overloads[0].name
    candidates = sorted(
        (p for p in overloads if not list_missing_parameters(p)), key=count_arguments, reverse=True
    )
    if not candidates:
        missing_names = ", ".join(
            list_missing_parameters(min(overloads, key=lambda p: len(list_missing_parameters(p))))
        )
        raise ProcessFailed(
            f"Procedure {name} needs a value for: {missing_names}. Add a <Parameter>."
        )
    if len(candidates) > 1 and count_arguments(candidates[0]) == count_arguments(candidates[1]):
        raise ProcessFailed(
            f"Several overloads of procedure {name} match these parameters. Call one from <Sql>."
        )
    return candidates[0]
