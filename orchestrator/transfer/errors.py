"""Builds the errors of a transfer."""

from collections.abc import Iterator
from contextlib import contextmanager

from orchestrator.databases.results import Column
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.transfer.sources import RowSource


@contextmanager
def prefix_errors(prefix: str) -> Iterator[None]:
    """Add `prefix` to the message of a ProcessFailed that the block raises."""
    try:
        yield
    except ProcessFailed as error:
        raise error.add_prefix(prefix) from None


def add_row_location(error: ProcessFailed, source: RowSource, row_index: int) -> ProcessFailed:
    """Return `error`, prefixed with the origin of the row at `row_index` if `source` knows it."""
    location = source.locate_row(row_index)
    return error.add_prefix(location) if location else error


def build_loss_error(column: Column, loss: str) -> ProcessFailed:
    return ProcessFailed(
        f"Column '{column.name}' ({column.native_type or 'no declared type'}) would {loss}. "
        "Convert the value in the query, or alter the column."
    )
