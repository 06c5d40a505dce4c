"""The SQL with which a transfer reads a PostgreSQL source. It needs only read access."""

from collections.abc import Iterable, Sequence

from orchestrator.databases.postgresql.table import LOCK_SPACE
from orchestrator.databases.postgresql.types import get_type_name, is_portable_type
from orchestrator.databases.results import Column

# Other sessions cannot see the setting, so the lock shows them that this one never writes.
SET_READ_ONLY = f"""
    SELECT set_config('default_transaction_read_only', 'on', false),
        pg_advisory_lock_shared({LOCK_SPACE} + 1, 0)
"""
PRIMARY_KEY = """
    SELECT attname FROM pg_constraint
    JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY(conkey)
    WHERE conrelid = to_regclass($1) AND contype = 'p' ORDER BY array_position(conkey, attnum)
"""
# A transaction that has not yet written counts too, because now() is the time at which it began.
# Prepared transactions have no process. A standby does not know the primary's transactions.
OPEN_TRANSACTIONS = f"""
    WITH locks AS (SELECT * FROM pg_locks)
    SELECT CASE WHEN NOT pg_is_in_recovery() THEN ARRAY(
        SELECT virtualtransaction FROM locks JOIN pg_stat_activity USING (pid)
        WHERE locktype = 'virtualxid' AND datname = current_database() AND usesysid IS NOT NULL
            AND pid <> pg_backend_pid() AND pid NOT IN (
                SELECT pid FROM locks
                WHERE locktype = 'advisory' AND classid = {LOCK_SPACE} + 1 AND pid IS NOT NULL)
        UNION SELECT transaction::text FROM pg_prepared_xacts WHERE database = current_database()
    ) END
"""


def build_copy_sql(
    query_sql: str,
    source_columns: Sequence[Column],
    table_columns: Sequence[Column],
    indexes: Sequence[int],
    literals: Iterable[str],
) -> tuple[str, str]:
    """Return the data format and the COPY statement for `Session.stream_query`.

    The binary format is faster, but requires each value to have the type of its destination.
    """
    is_binary = all(map(is_portable_type, table_columns)) and all(
        get_type_name(source_columns[index]) == get_type_name(column)
        for index, column in zip(indexes, table_columns, strict=False)
    )
    expressions = [f"c{index}" for index in indexes]
    for literal, column in zip(literals, table_columns[len(indexes) :], strict=True):
        expressions.append(f"{literal}::{get_type_name(column) if is_binary else 'text'}")
    aliases = ", ".join(f"c{index}" for index in range(len(source_columns)))
    format_name = "binary" if is_binary else "text"
    return f"postgresql {format_name}", (
        f"COPY (SELECT {', '.join(expressions)} FROM ({query_sql}\n) q ({aliases})) "
        f"TO STDOUT (FORMAT {format_name})"
    )
