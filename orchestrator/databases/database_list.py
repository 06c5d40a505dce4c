"""The databases of a server that are visible to one login."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from orchestrator.databases.session import Session


class DatabaseList(NamedTuple):
    #: For each database name, whether it is a system database, which no wildcard matches.
    is_system_by_name: Mapping[str, bool]
    #: Why the server may have other databases, and how to list them. None if it has no others.
    incomplete_reason: str | None = None


type DatabaseLister = Callable[[Session], DatabaseList]
