"""The temporary directory of one run, and the processes started in it."""

import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks.errors import EngineError
from benchmarks.sampling import get_cpu_seconds
from tests.support.waiting import wait_until

REPOSITORY_ROOT = Path(__file__).resolve().parent.parent

Command = Sequence[str | int | Path]

# Not inherited: they could point an engine at a real installation, or affect the measurement.
_ENGINE_VARIABLES = (
    "AIRFLOW_",
    "CELERY_",
    "DAGSTER_",
    "DBOS_",
    "DBT_",
    "DESTINATION__",
    "DLT_",
    "LUIGI_",
    "ORCHESTRATOR_",
    "OTEL_",
    "PREFECT_",
    "TEMPORAL_",
)
# A service that reports readiness may still be starting threads and child processes.
_IDLE_SAMPLE_SECONDS = 0.25
_MAX_IDLE_CORE_SHARE = 0.1
_IDLE_TIMEOUT_SECONDS = 5
_ERROR_LOG_LINE_COUNT = 15


class BenchmarkWorkspace:
    def __init__(self, directory: Path, timeout_seconds: float, cleanup: ExitStack) -> None:
        self.directory = directory
        #: Closed when the run ends, including on an error.
        self.cleanup = cleanup
        self.environment = {
            **{k: v for k, v in os.environ.items() if not k.startswith(_ENGINE_VARIABLES)},
            "PYTHONPATH": str(REPOSITORY_ROOT),
            "DO_NOT_TRACK": "1",
            "no_proxy": "127.0.0.1",
        }
        self._timeout_seconds = timeout_seconds
        self._log_path = directory / "output.log"

    @property
    def output(self) -> str:
        """The combined output of every process started so far."""
        return self._log_path.read_text(errors="replace")

    def run(self, command: Command) -> float:
        """Run `command`, and return its duration in seconds."""
        start = time.monotonic()
        with self._start_process(command) as process:
            # Not `wait(timeout)`, which polls and so would add up to 50 ms.
            watchdog = threading.Timer(self._timeout_seconds, _kill_with_descendants, [process])
            watchdog.daemon = True
            watchdog.start()
            exit_code = process.wait()
            seconds = time.monotonic() - start
            watchdog.cancel()
        if exit_code and seconds >= self._timeout_seconds:
            raise self._build_error(command, f"exceeded --timeout {self._timeout_seconds:g}")
        if exit_code:
            raise self._build_error(command, f"exited with code {exit_code}")
        return seconds

    def start_services(self, commands: Sequence[Command], are_ready: Callable[[], bool]) -> None:
        """Start `commands` as services, which run until the workspace closes.

        Wait until `are_ready` returns true and the services are idle.
        """
        processes = [
            self.cleanup.enter_context(self._start_process(command)) for command in commands
        ]

        def are_services_ready() -> bool:
            for command, process in zip(commands, processes, strict=True):
                if process.poll() is not None:
                    raise self._build_error(command, f"exited with code {process.returncode}")
            return are_ready()

        try:
            wait_until(are_services_ready, timeout=self._timeout_seconds)
        except TimeoutError:
            raise self._build_error(commands[0], "did not become ready within --timeout") from None
        _wait_until_idle(processes)

    @contextmanager
    def _start_process(self, command: Command) -> Iterator[subprocess.Popen[bytes]]:
        with self._log_path.open("ab") as log:
            process = subprocess.Popen(
                list(map(str, command)),
                cwd=self.directory,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )
        try:
            yield process
        finally:
            _kill_with_descendants(process)
            process.wait()

    def _build_error(self, command: Command, reason: str) -> EngineError:
        message = f"`{' '.join(map(str, command))}` {reason}."
        return EngineError("\n".join([message, *self.output.splitlines()[-_ERROR_LOG_LINE_COUNT:]]))


@contextmanager
def open_temporary_workspace(timeout_seconds: float) -> Iterator[BenchmarkWorkspace]:
    with tempfile.TemporaryDirectory(prefix="replay-") as directory, ExitStack() as cleanup:
        yield BenchmarkWorkspace(Path(directory), timeout_seconds, cleanup)


def _wait_until_idle(processes: Sequence[subprocess.Popen[bytes]]) -> None:
    """Wait until the CPU usage of `processes` and their descendants is low.

    The threshold is `_MAX_IDLE_CORE_SHARE`. Return without an error after
    `_IDLE_TIMEOUT_SECONDS`, because some peers never become idle.
    """

    def get_total_cpu_seconds() -> float:
        total_seconds = 0.0
        for process in processes:
            with suppress(psutil.Error):
                root = psutil.Process(process.pid)
                total_seconds += sum(map(get_cpu_seconds, (root, *root.children(recursive=True))))
        return total_seconds

    def is_idle() -> bool:
        initial_seconds = get_total_cpu_seconds()
        time.sleep(_IDLE_SAMPLE_SECONDS)
        used_seconds = get_total_cpu_seconds() - initial_seconds
        return used_seconds <= _MAX_IDLE_CORE_SHARE * _IDLE_SAMPLE_SECONDS

    with suppress(TimeoutError):
        wait_until(is_idle, timeout=_IDLE_TIMEOUT_SECONDS)


def _kill_with_descendants(process: subprocess.Popen[bytes]) -> None:
    """Kill the process group of `process`, and all descendants of `process`.

    Both are needed: handlers leave the process group, and orphans are no longer descendants.
    """
    descendants = []
    if process.returncode is None:
        with suppress(psutil.NoSuchProcess):
            descendants = psutil.Process(process.pid).children(recursive=True)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    for descendant in descendants:
        with suppress(psutil.NoSuchProcess):
            descendant.kill()
