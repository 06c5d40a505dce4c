"""Finds the declared types of a SQLite result's columns, which sqlite3 does not report."""

import re
from contextlib import closing

from orchestrator.databases.query import RunQuery
from orchestrator.databases.results import Column, Spool, ValueType
from orchestrator.model.execution_errors import ProcessFailed

_VIEW = "sprockit_result_columns"
_SAMPLE_VALUES = {"integer": 0, "real": 0.5, "text": "", "blob": b""}
#: The first pattern that matches a declared type gives its candidates, from the narrowest.
_CANDIDATE_TYPES = {
    "BOOL": (ValueType.BOOLEAN,),
    "INT": (ValueType.INTEGER,),
    "CHAR|CLOB|TEXT": (ValueType.TEXT,),
    "REAL|FLOA|DOUB": (ValueType.FLOAT,),
    "NUM|DEC|MONEY": (ValueType.DECIMAL,),
    "DATETIME|TIMESTAMP": (ValueType.TIMESTAMP, ValueType.ZONED),
    "DATE": (ValueType.DATE, ValueType.TIMESTAMP, ValueType.ZONED),
    "TIME": (ValueType.TIME,),
}


def load_result_columns(run_query: RunQuery, select_sql: str) -> list[Column]:
    """Return the result columns of `select_sql` as a view has them, with their candidate types.

    The result is empty if a view cannot be created from `select_sql`.
    """
    try:
        run_query(f"CREATE TEMP VIEW {_VIEW} AS {select_sql}")
        try:
            rows = run_query(f"SELECT name, upper(type) FROM pragma_table_info('{_VIEW}', 'temp')")
        finally:
            run_query(f"DROP VIEW temp.{_VIEW}")
    except ProcessFailed:
        return []
    return [
        Column(name, native_type="", declared_types=get_candidate_types(declared_type))
        for name, declared_type in rows
    ]


def infer_staged_columns(
    run_query: RunQuery, table_name: str, columns: list[Column]
) -> list[Column]:
    """Return `columns` with the types that a `Spool` would infer from the rows of `table_name`."""
    names = [f"c{index}" for index in range(len(columns))]
    (class_lists,), (maximums,) = (
        run_query(f"SELECT {', '.join(map(expression.format, names))} FROM {table_name}")
        for expression in ("group_concat(DISTINCT typeof({}))", "max({})")
    )
    # The maximum represents a column's only storage class, and a constant each of several.
    class_sets = [set((text or "").split(",")) - {"null"} for text in class_lists]
    sample_rows = [
        [value if classes > {storage_class} else None for classes in class_sets]
        for storage_class, value in _SAMPLE_VALUES.items()
    ]
    with closing(Spool(len(sample_rows))) as spool:
        spool.begin_result(list(columns))
        spool.add_rows([maximums, *sample_rows])
        return spool.infer_columns()


def get_candidate_types(declared_type: str) -> tuple[ValueType, ...]:
    matches = (t for pattern, t in _CANDIDATE_TYPES.items() if re.search(pattern, declared_type))
    return next(matches, ())
