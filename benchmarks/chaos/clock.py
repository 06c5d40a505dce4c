"""The simulated wall clock of a run's processes. The system clock is never changed."""

import time
from pathlib import Path

import psutil

from tests.support.servers import PostgresqlTestServer
from tests.support.stepped_clock import DAY_SECONDS, SteppedClock


class ChaosClock(SteppedClock):
    _offset_seconds = 0

    def step_offset(self, seconds: int) -> None:
        self._offset_seconds += seconds
        self.set_offset(self._offset_seconds)

    def check_server_uses_clock(self, server: PostgresqlTestServer) -> None:
        """Raise RuntimeError unless stepping this clock changes the time on `server`.

        The check is needed because the dynamic loader ignores a library that it cannot preload.
        """
        with server.connect() as connection:
            self.step_offset(DAY_SECONDS)
            (server_time,) = connection.execute("SELECT clock_timestamp()").fetchone()
            self.step_offset(-DAY_SECONDS)
        if server_time.timestamp() - time.time() < DAY_SECONDS / 2:
            raise RuntimeError("libfaketime has no effect on PostgreSQL's clock.")


def remove_shared_memory(pid: int) -> None:
    """Remove the files that libfaketime leaves when the process `pid` is killed."""
    if not psutil.pid_exists(pid):
        for name in (f"faketime_shm_{pid}", f"sem.faketime_sem_{pid}"):
            Path("/dev/shm", name).unlink(missing_ok=True)
