"""The minimal session interface, for code that only runs the orchestrator's internal SQL."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

#: Runs SQL that has no parameters and returns its rows, as `Session.run_query` does.
type RunQuery = Callable[[str], Sequence[Any]]


class QuerySession(Protocol):
    def run_query(self, sql: str, *values: object) -> list[Any]: ...

    def execute_dml(self, sql: str, *values: object) -> int: ...
