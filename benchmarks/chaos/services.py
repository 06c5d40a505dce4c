"""Supervises the workers and coordinators, restarting them as a service manager would."""

import logging
import signal
import subprocess
import time
from contextlib import suppress

from orchestrator.model.errors import PreconditionError
from tests.support.project import BackgroundCommand, ProjectFixture

log = logging.getLogger(__name__)

_WORKER_COUNT = 3
_HANDLERS_PER_WORKER = 2
HANDLER_COUNT = _WORKER_COUNT * _HANDLERS_PER_WORKER

_SHUTDOWN_SECONDS = 20
# Killed by a fault, or started while the store was down.
_EXPECTED_EXIT_CODES = (-signal.SIGKILL, PreconditionError.exit_code)


class SupervisedService:
    def __init__(self, project: ProjectFixture, ready_text: str, *arguments: str | int) -> None:
        self._project = project
        self._ready_text = ready_text
        self._arguments = arguments
        self._start_command()

    @property
    def is_ready(self) -> bool:
        return self.command.process.poll() is None and self._ready_text in self.command.output

    def restart_if_exited(self) -> str | None:
        """Restart the service if it has exited.

        Return a violation message if the exit code is unexpected, and otherwise None.
        """
        exit_code = self.command.process.poll()
        if exit_code is None:
            return None
        is_expected = exit_code in _EXPECTED_EXIT_CODES
        violation = f"{self._name} exited unexpectedly with code {exit_code}."
        self._start_command()
        return None if is_expected else violation

    def wait_for_exit(self, deadline: float) -> str | None:
        """Wait until the monotonic time `deadline` for the service to exit after SIGTERM.

        Return None if the service exits with code 0, and otherwise a violation message.
        """
        with suppress(subprocess.TimeoutExpired):
            self.command.process.wait(max(0, deadline - time.monotonic()))
        exit_code = self.command.process.poll()
        if exit_code is None:
            return f"{self._name} was still running {_SHUTDOWN_SECONDS} s after SIGTERM."
        return f"{self._name} exited with code {exit_code} after SIGTERM." if exit_code else None

    def _start_command(self) -> None:
        log_name = f"background-{len(self._project.background_commands)}.log"
        self.command: BackgroundCommand = self._project.start(*self._arguments)
        self._name = f"The {self._arguments[0]} {self.command.process.pid} ({log_name})"
        log.info("%s has been started.", self._name)


class ServiceSupervisor:
    def __init__(self, project: ProjectFixture) -> None:
        self.coordinators = [
            SupervisedService(project, "has started", "coordinator") for _ in range(2)
        ]
        self.workers = [
            SupervisedService(project, "is ready", "worker", "--concurrency", _HANDLERS_PER_WORKER)
            for _ in range(_WORKER_COUNT if project.broker else 0)
        ]
        self._services = self.coordinators + self.workers
        self.violations: list[str] = []

    def restart_exited_services(self) -> bool:
        """Restart the services that have exited, and return whether all are ready."""
        self.violations += filter(None, (service.restart_if_exited() for service in self._services))
        return all(service.is_ready for service in self._services)

    def shut_down(self) -> None:
        """Send SIGTERM only to the main processes, so that any leaked child can be detected."""
        for service in self._services:
            service.command.process.terminate()
        deadline = time.monotonic() + _SHUTDOWN_SECONDS
        self.violations += filter(
            None, (service.wait_for_exit(deadline) for service in self._services)
        )
