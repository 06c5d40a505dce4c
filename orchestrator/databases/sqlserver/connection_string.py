"""Builds the ODBC connection string for a SQL Server URL."""

import re

from sqlalchemy import URL
from sqlalchemy.connectors.pyodbc import PyODBCConnector

_OPTION = re.compile(r"\s*([^=;]+?)\s*=\s*(\{(?:[^}]|\}\})*\}|[^;]*)")
_DEFAULT_OPTIONS = {
    # After a silent reconnection, a session would no longer hold its process's lock.
    "ConnectRetryCount": "0",
    # Otherwise long text is sent as ntext, which UTF-8 and supplementary collations reject.
    "LongAsMax": "Yes",
}
# Under MARS, a transaction cannot outlive the batch that began it.
_REQUIRED_OPTIONS = {"MARS_Connection": "No"}


def build_connection_string(url: URL, application_name: str | None = None) -> str:
    """Return the connection string for `url`. `application_name` overrides its APP option."""
    (text,), _ = PyODBCConnector().create_connect_args(url)
    overrides = _REQUIRED_OPTIONS | ({"APP": application_name} if application_name else {})
    options: dict[str, str] = {}
    # The first value of a keyword wins, as it does in the driver.
    for keyword, value in (*overrides.items(), *_OPTION.findall(text), *_DEFAULT_OPTIONS.items()):
        options.setdefault(keyword.lower(), f"{keyword}={value}")
    if "authentication" in options:
        # SQLAlchemy adds this to any URL without a user, and the driver rejects the pair.
        options.pop("trusted_connection", None)
    return ";".join(options.values())
