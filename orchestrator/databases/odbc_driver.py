"""The pyodbc calls that sessions and the SQL Server store have in common."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

lazy import pyodbc

from orchestrator.databases.base import CONNECT_TIMEOUT_SECONDS
from orchestrator.databases.odbc_errors import DiagnosticRecord

type MessageConsumer = Callable[[DiagnosticRecord], None]


def open_driver_connection(
    connection_string: str, attributes: Mapping[int, int] | None = None
) -> Any:
    """Return a new pyodbc connection in autocommit mode, or raise pyodbc.Error.

    `attributes` are the ODBC connection attributes to set before the login.
    """
    # The driver manager's pool would return a discarded connection, with its session state.
    pyodbc.pooling = False
    return pyodbc.connect(
        connection_string,
        autocommit=True,
        timeout=CONNECT_TIMEOUT_SECONDS,
        attrs_before=dict(attributes or {}),
    )


def iterate_results(cursor: Any, consume_message: MessageConsumer) -> Iterator[None]:
    """Advance `cursor` through its results, yielding once for each result.

    The messages of each result are first passed to `consume_message`.

    Iterate to the end, because an error can follow any row, row count or message. If the connection
    drops after a message, Microsoft's driver reports success, and reports the link failure only as
    a further message.
    """
    while True:
        consume_messages(cursor, consume_message)
        yield
        if not cursor.nextset():
            return


def consume_messages(cursor: Any, consume_message: MessageConsumer) -> None:
    """Remove each pending message from `cursor`, and pass it to `consume_message`."""
    while cursor.messages:
        consume_message(DiagnosticRecord.from_message(*cursor.messages.pop(0)))
