"""The interface through which a transfer reports to its caller."""

from typing import Protocol


class TransferListener(Protocol):
    def say(self, line: str) -> None:
        """Append `line` to the process's output."""

    def raise_if_stopped(self) -> None: ...

    def report_rows_read(self, total_count: int) -> None:
        """Record that `total_count` rows have been read from the source so far."""

    def report_rows_written(self, total_count: int) -> None:
        """Record that `total_count` rows have been sent to the destination so far."""
