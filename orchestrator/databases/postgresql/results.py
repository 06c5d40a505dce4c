"""Reads a PostgreSQL result set. Most values keep the server's text form."""

from psycopg import Connection, pq
from psycopg.adapt import Transformer
from psycopg.postgres import types

from orchestrator.databases.results import Column, ResultSink, Row, Spool, ValueType
from orchestrator.model.execution_errors import ProcessFailed

VALUE_TYPES = {
    types[name].oid: value_type
    for value_type, names in {
        ValueType.BOOLEAN: ["bool"],
        ValueType.INTEGER: ["int2", "int4", "int8"],
        ValueType.DECIMAL: ["numeric"],
        ValueType.FLOAT: ["float4", "float8"],
        ValueType.TEXT: ["text", "varchar", "bpchar", "name"],
        ValueType.BINARY: ["bytea"],
        ValueType.DATE: ["date"],
        ValueType.TIME: ["time"],
        ValueType.TIMESTAMP: ["timestamp"],
        ValueType.ZONED: ["timestamptz"],
        ValueType.UUID: ["uuid"],
    }.items()
    for name in names
}
#: Selects output formats that another database parses correctly under any settings.
UNAMBIGUOUS_OUTPUT = (
    "SELECT set_config('DateStyle', 'ISO', false), set_config('IntervalStyle', 'postgres', false), "
    "set_config('extra_float_digits', '1', false)"
)
_CONVERTED_TYPES = (ValueType.BOOLEAN, ValueType.INTEGER, ValueType.FLOAT, ValueType.BINARY)
_TEXT = types["text"].oid
# bit and float4 could truncate a later value, and no column can be of type record or void.
_WIDER_TYPE_NAMES = {"bit": "varbit", "float4": "float8", "record": "text", "void": "text"}


class ResultReader:
    """Converts the chunks of one libpq result to rows, and passes them to a sink."""

    def __init__(
        self, connection: Connection, sink: ResultSink, first_chunk: pq.abc.PGresult
    ) -> None:
        date_style = connection.info.parameter_status("DateStyle") or ""
        if isinstance(sink, Spool) and not date_style.startswith("ISO"):
            raise ProcessFailed("The rows of an output table must be read with DateStyle = ISO.")
        self._sink = sink
        self._transformer = Transformer(connection)
        oids = [first_chunk.ftype(index) for index in range(first_chunk.nfields)]
        self._loader_oids = [
            oid if VALUE_TYPES.get(oid) in _CONVERTED_TYPES else _TEXT for oid in oids
        ]
        sink.begin_result(build_columns(first_chunk))

    def read_chunk(self, result: pq.abc.PGresult) -> None:
        self._transformer.set_pgresult(result, set_loaders=False)
        self._transformer.set_loader_types(self._loader_oids, pq.Format.TEXT)
        rows: list[Row] = self._transformer.load_rows(0, result.ntuples, tuple)
        self._sink.add_rows(rows)


def get_decimal_scale(type_modifier: int) -> int | None:
    """Return the scale of a `numeric`, or None if `type_modifier` declares no scale.

    The scale is a signed 11-bit field of `type_modifier`.
    """
    return (((type_modifier - 4) & 0x7FF) ^ 0x400) - 0x400 if type_modifier >= 4 else None


def build_columns(result: pq.abc.PGresult) -> list[Column]:
    return [_build_column(result, index) for index in range(result.nfields)]


def _build_column(result: pq.abc.PGresult, index: int) -> Column:
    oid, modifier = result.ftype(index), result.fmod(index)
    value_type = VALUE_TYPES.get(oid, ValueType.TEXT)
    scale = get_decimal_scale(modifier) if value_type is ValueType.DECIMAL else None
    scale = scale and max(scale, 0)
    native_type = None
    if built_in := types.get(oid):
        native_type = f'pg_catalog."{_WIDER_TYPE_NAMES.get(built_in.name, built_in.name)}"'
        native_type += "[]" * (oid == built_in.array_oid and built_in.name != "record")
    name = (result.fname(index) or b"").decode()
    is_computed = value_type is ValueType.DECIMAL and scale is None and not result.ftable(index)
    return Column(
        name,
        value_type,
        scale,
        native_type,
        postgresql_type=(oid, modifier),
        is_computed_decimal=is_computed,
        size=_get_declared_size(oid, modifier, result.fsize(index)),
    )


def _get_declared_size(oid: int, modifier: int, byte_count: int) -> int | None:
    value_type = VALUE_TYPES.get(oid)
    if value_type is ValueType.INTEGER:
        return byte_count
    if value_type is ValueType.DECIMAL and (scale := get_decimal_scale(modifier)) is not None:
        # A negative scale adds zeros before the decimal point.
        return ((modifier - 4) >> 16) - min(scale, 0)
    return modifier - 4 if value_type is ValueType.TEXT and modifier >= 4 else None
