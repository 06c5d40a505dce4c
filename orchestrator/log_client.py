"""Logging from a running process. Entries are sent to its handler over a Unix socket.

Outside a batch these functions do nothing, so that a step can also be run by hand.
"""

import os
lazy import json

lazy from orchestrator.model.log_values import format_log_value
lazy from orchestrator.system.process_marker import EXECUTION_VARIABLE
lazy from orchestrator.system.unix_sockets import connect_unix_socket

ADDRESS_VARIABLE = "SPROCKIT_LOG"

#: How long the handler has to bind its socket again if the file has been removed.
_REBIND_TIMEOUT_SECONDS = 2


def log_property(name: str, value: object) -> None:
    """Set the property `name` of the current execution to `value`.

    If `name` is logged more than once, the last value is kept.
    """
    _send_entry({"name": str(name), "value": format_log_value(value)})


def log_event(msg: object, rows: int | None = None, is_warning: bool = False) -> None:
    """Record `msg` in the Event table, unless the process's LogLevel is 0.

    `rows` is an optional row count. `is_warning` marks the event as a warning.
    """
    _send_entry(
        {"msg": str(msg), "rows": None if rows is None else int(rows), "warning": bool(is_warning)}
    )


def _send_entry(entry: dict[str, object]) -> None:
    """Send `entry` and wait for the acknowledgement, so that a later crash cannot lose it.

    Raise ValueError if the handler rejects it.
    """
    if address := os.environ.get(ADDRESS_VARIABLE):
        entry["execution"] = os.environ.get(EXECUTION_VARIABLE)
        with connect_unix_socket(address, _REBIND_TIMEOUT_SECONDS) as connection:
            connection.sendall(json.dumps(entry).encode() + b"\n")
            if error_message := connection.recv(1000).decode().strip():
                raise ValueError(error_message)
