"""User-facing errors. A message names the subject, its location and the fix."""

from collections.abc import Iterable
from typing import NamedTuple

MAX_DISPLAYED_DIAGNOSTICS = 200


class OrchestratorError(Exception):
    """An error that is displayed as a message, without a traceback."""

    exit_code = 2


class InvalidInputError(OrchestratorError):
    """The request or the configuration is invalid, so a retry would fail too."""


class PreconditionError(OrchestratorError):
    """The request is valid, but the current state does not allow it."""

    exit_code = 3


class ChainStoppedError(OrchestratorError):
    """`stop` was run between two batches of a backfill or a follow-on chain."""

    exit_code = 1


class StoreUnavailableError(PreconditionError):
    """The store cannot be reached, or dropped the connection."""


class IncompatibleVersionError(PreconditionError):
    """This program's version is incompatible with the store's format."""


class SourceLocation(NamedTuple):
    file: str
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class Diagnostic(NamedTuple):
    """An error or a warning about a settings file or a process file."""

    location: SourceLocation
    message: str

    def __str__(self) -> str:
        return f"{self.location}: {self.message}"


class InvalidConfigurationError(InvalidInputError):
    """Reports all the errors in a set of files at once, sorted by location."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = sorted(
            dict.fromkeys(diagnostics), key=lambda d: (d.location.file, d.location.line or 0)
        )
        lines = list(map(str, self.diagnostics[:MAX_DISPLAYED_DIAGNOSTICS]))
        if omitted_count := len(self.diagnostics) - len(lines):
            lines.append(f"... and {omitted_count:,} more errors.")
        super().__init__("\n".join(lines))
