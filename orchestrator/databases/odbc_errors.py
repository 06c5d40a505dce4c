"""Converts pyodbc's messages and exceptions to diagnostic records, and records to failures."""

import re
from typing import NamedTuple, Self

from orchestrator.model.execution_errors import Failure
from orchestrator.model.formatting import collapse_whitespace

_VENDOR_PREFIX = re.compile(
    r"(?:\[Microsoft\]\[[^\]]*\]|\[FreeTDS\]|\[unixODBC\]|\[Driver Manager\]|\[SQL Server\])*"
)
_ERROR_TEXT = re.compile(r"\[\w{5}\] (.*) \((-?\d+)\) \(SQL\w+\)", re.DOTALL)
_MESSAGE_HEADER = re.compile(r"\[(\w*)\] \((-?\d+)\)")
#: The SQLSTATEs of errors that a driver raises itself, when it has no response to report.
_DRIVER_STATE_PREFIXES = ("IM", "24", "HY008", "HY010", "HYT")
#: The SQLSTATE when the login may not use a database. The connection stays usable.
_ACCESS_REJECTED = "08004"


class DiagnosticRecord(NamedTuple):
    """An ODBC message or error."""

    state: str
    #: The server's error number, or 0.
    number: int
    text: str

    @classmethod
    def from_driver(cls, state: str, number: int, text: str) -> Self:
        return cls(state, number, _VENDOR_PREFIX.sub("", text, count=1))

    @classmethod
    def from_message(cls, header: str, text: str | bytes) -> Self:
        """Parse an entry of `cursor.messages`, whose `text` is bytes if it could not be decoded."""
        match = _MESSAGE_HEADER.fullmatch(header)
        assert match, f"Unexpected message header {header!r}"
        decoded_text = text if isinstance(text, str) else text.decode("utf-16", "replace")
        return cls.from_driver(match[1], int(match[2]), decoded_text)

    @classmethod
    def from_exception(cls, error: BaseException) -> Self:
        """Parse the pyodbc exception `error`, extracting the error number from its message."""
        # pyodbc does not always put the state before the text.
        state, text = min(map(str, error.args), key=len), max(map(str, error.args), key=len)
        if match := _ERROR_TEXT.fullmatch(text):
            return cls.from_driver(state[:5], int(match[2]), match[1])
        return cls(state if len(state) == 5 else "", 0, text)

    @property
    def is_informational(self) -> bool:
        return self.state.startswith(("00", "01"))

    @property
    def is_link_failure(self) -> bool:
        return self.state.startswith("08") and self.state != _ACCESS_REJECTED

    @property
    def is_from_server(self) -> bool:
        is_from_driver = self.is_link_failure or self.state.startswith(_DRIVER_STATE_PREFIXES)
        return self.number != 0 and not is_from_driver

    def to_failure(self) -> Failure:
        return Failure(collapse_whitespace(self.text), self.number or None, self.state or None)
