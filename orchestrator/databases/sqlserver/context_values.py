"""Passes values through SESSION_CONTEXT, so that a batch needs no bound parameters.

A batch with parameters is a remote procedure call, whose messages the server buffers until the call
ends. The log entries of a blocked procedure would then not be visible.
"""

from orchestrator.databases.odbc import OdbcSession
from orchestrator.databases.sqlserver.encoding import count_utf16_units

_MAX_CONTEXT_VALUE_BYTES = 8000
_SQL_TYPES = {
    str: "NVARCHAR(4000)",
    bytes: "VARBINARY(8000)",
    bool: "BIT",
    int: "BIGINT",
    float: "FLOAT",
}


class ContextValues:
    """Collects the values of one batch, and stores them in the session context."""

    def __init__(self) -> None:
        self._values_by_key: dict[str, object] = {}
        #: Too long for the context, and so bound to the batch as parameters.
        self.long_values: list[object] = []

    def bind_value(self, value: object) -> str:
        """Register `value`, and return its SQL expression, which is valid after `send_values`."""
        if not can_store_in_context(value):
            self.long_values.append(value)
            return "?"
        key = f"N'sprockit.value.{len(self._values_by_key) + 1}'"
        self._values_by_key[key] = value
        return f"CAST(SESSION_CONTEXT({key}) AS {_SQL_TYPES[type(value)]})"

    def send_values(self, session: OdbcSession) -> None:
        statements = [
            f"DECLARE @v{index} {_SQL_TYPES[type(value)]} = ?; "
            f"EXEC sp_set_session_context {key}, @v{index};"
            for index, (key, value) in enumerate(self._values_by_key.items())
        ]
        if statements:
            session.run_query("\n".join(statements), *self._values_by_key.values())

    @property
    def keys(self) -> list[str]:
        """Return the context keys, as SQL literals."""
        return list(self._values_by_key)


def can_store_in_context(value: object) -> bool:
    if isinstance(value, str):
        return 2 * count_utf16_units(value) <= _MAX_CONTEXT_VALUE_BYTES
    return not isinstance(value, bytes) or len(value) <= _MAX_CONTEXT_VALUE_BYTES
