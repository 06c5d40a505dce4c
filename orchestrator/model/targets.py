"""Target groups: the sets of databases on each of which one process runs."""

from typing import NamedTuple, final

from orchestrator.model.records import Record


@final
class Target(Record, frozen=True, order=True):
    """One database of a target group."""

    connection: str
    #: None if the connection's URL names no database, as with SQLite.
    database: str | None

    @property
    def name(self) -> str:
        return f"{self.connection}/{self.database}" if self.database else self.connection


class TargetRule(NamedTuple):
    """An entry of a target group's `include` or `exclude` list."""

    connection: str
    #: Patterns for databases on the connection's server. Empty for the connection's own database.
    databases: tuple[str, ...] = ()


class TargetGroup(NamedTuple):
    include: tuple[TargetRule, ...]
    exclude: tuple[TargetRule, ...] = ()
    allow_empty: bool = False


def format_job_label(process: str, target: str | None) -> str:
    return f"{process} on {target}" if target else process
