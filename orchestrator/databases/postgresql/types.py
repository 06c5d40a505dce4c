"""Compares the types of PostgreSQL columns, for transfers that do not decode their rows."""

from psycopg.postgres import types

from orchestrator.databases.postgresql.results import get_decimal_scale
from orchestrator.databases.results import NUMBER_TYPES, Column, ValueType

#: The format option of COPY for each of `Database.bulk_formats`.
BULK_FORMATS = {"postgresql text": "text", "postgresql binary": "binary"}
#: The values of each type also fit the later types of its sequence.
_WIDENING_SEQUENCES = (("int2", "int4", "int8"), ("float4", "float8"), ("varchar", "text"))
#: The types whose values stay the same when the length or precision increases.
_TYPES_WITH_LIMITS = (
    "varchar",
    "bpchar",
    "varbit",
    "numeric",
    "time",
    "timetz",
    "timestamp",
    "timestamptz",
)
#: No column can have the first three, and the others have no portable binary form.
_LOCAL_TYPE_PREFIXES = ("record", "void", "unknown", "reg", "aclitem", "gtsvector")


def get_type_name(column: Column) -> str | None:
    """Return the name of the type of `column`, such as `int4[]`, or None if it is not built in."""
    oid, _ = column.postgresql_type or (0, 0)
    built_in = types.get(oid)
    return built_in.name + "[]" * (oid != built_in.oid) if built_in else None


def is_portable_type(column: Column) -> bool:
    """Return whether every server has the type of `column`, with the same binary form."""
    name = get_type_name(column)
    return name is not None and not name.startswith(_LOCAL_TYPE_PREFIXES)


def widen_column(column: Column, source: Column) -> Column | None:
    """Return `column` with a type that also holds every value of `source`.

    Return None if its type does so already, or is unrelated to that of `source`.
    """
    if not (column.postgresql_type and source.postgresql_type):
        return None
    (oid, modifier), (source_oid, source_modifier) = column.postgresql_type, source.postgresql_type
    name, source_name = get_type_name(column), get_type_name(source)
    if source_oid != oid:
        is_wider = any(
            name in names and source_name in names[names.index(name) :]
            for names in _WIDENING_SEQUENCES
        )
        return source if is_wider else None
    if modifier < 0 or (name or "").removesuffix("[]") not in _TYPES_WITH_LIMITS:
        return None
    if source_modifier < 0:
        return source
    limits = list(zip(_get_limits(name, source_modifier), _get_limits(name, modifier), strict=True))
    if all(source_limit <= limit for source_limit, limit in limits):
        return None
    holds_both = all(source_limit >= limit for source_limit, limit in limits)
    return source if holds_both else source._replace(postgresql_type=(oid, -1))


def _get_limits(type_name: str | None, modifier: int) -> tuple[int, ...]:
    """Return the integer digits and the scale of a decimal, or the one limit of any other type."""
    if type_name not in ("numeric", "numeric[]"):
        return (modifier,)
    scale = get_decimal_scale(modifier) or 0
    return ((modifier - 4) >> 16) - scale, scale


def get_assignment_sql(sql: str, source: Column, destination: Column) -> str | None:
    """Implement `DestinationTable.get_assignment_sql`."""
    assert source.postgresql_type and destination.postgresql_type
    names = get_type_name(source), get_type_name(destination)
    if source.postgresql_type[0] == destination.postgresql_type[0]:
        return sql
    if names == ("float4", "float8"):
        # A direct cast would turn 0.1 into 0.10000000149011612.
        return f"{sql}::text::float8"
    is_exact_number = source.type in (ValueType.INTEGER, ValueType.DECIMAL)
    # The cast of a user-defined type, such as an enum, to text calls its output function.
    is_string = names[0] in (None, "text", "varchar", "name")
    is_assignable = (
        (is_exact_number and destination.type in NUMBER_TYPES)
        or (is_string and destination.type is ValueType.TEXT)
        or names in (("date", "timestamp"), ("bit", "varbit"))
    )
    return sql if is_assignable else None
