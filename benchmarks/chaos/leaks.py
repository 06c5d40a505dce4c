"""Finds processes and database sessions that outlive the shutdown of the services."""

from collections.abc import Iterable
from contextlib import suppress

import psutil

from tests.support.project import ProjectFixture
from tests.support.servers import PostgresqlTestServer
from tests.support.waiting import wait_until

# A server detects a client's disconnection after a short delay.
_GRACE_SECONDS = 3
_SESSIONS = """
    SELECT pid, application_name, state FROM pg_stat_activity
    WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()
"""


def find_project_processes(project: ProjectFixture) -> list[psutil.Process]:
    """Return the OS processes whose environment names `project`.

    The process tree cannot be used, because orphans are reparented.
    """
    return [
        process
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get("ORCHESTRATOR_PROJECT") == str(project.root)
    ]


def find_leaks(project: ProjectFixture, servers: Iterable[PostgresqlTestServer]) -> list[str]:
    def list_leaks() -> list[str]:
        leaks = [
            f"Process {process.pid} outlived the shutdown."
            for process in find_project_processes(project)
        ]
        for server in servers:
            with server.connect() as connection:
                leaks += (
                    f"Session {row} outlived the shutdown." for row in connection.execute(_SESSIONS)
                )
        return leaks

    with suppress(TimeoutError):
        wait_until(lambda: not list_leaks(), timeout=_GRACE_SECONDS)
    return list_leaks()
