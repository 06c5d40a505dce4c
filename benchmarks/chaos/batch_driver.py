"""Submits and restarts consecutive batches through the command line, as an operator would."""

import json
import logging
import subprocess
import time
from collections.abc import Callable
from threading import Event

from benchmarks.summary import Json
from orchestrator.model.errors import PreconditionError
from tests.support.project import COMMAND, ProjectFixture

log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0
#: A batch's last running execution receives every handler fault, and so may never finish.
_STARVATION_SECONDS = 40
#: Much longer than a batch takes to recover once the faults have paused.
_STALL_TIMEOUT_SECONDS = 90
RETRIES_EXHAUSTED_MESSAGE = "No retry is left."
UNKNOWN_OUTCOME_MESSAGE = "Not run again, because its outcome is unknown"


class ManualInterventionError(Exception):
    """Neither waiting nor a restart can finish the batch."""


class BatchDriver:
    def __init__(self, project: ProjectFixture, stop_event: Event) -> None:
        self._project = project
        self._stop_event = stop_event
        #: Batch ids are not consecutive, because a crash makes the store's sequence skip values.
        self.status_by_batch_id: dict[int, str] = {}
        self.restart_count = 0
        #: The end time of each run of a batch that ended TimedOut.
        self.timeout_times: set[str] = set()
        self._last_progress_at = time.monotonic()

    def is_starved(self) -> bool:
        """Return whether faults must pause, because no process has been seen to finish."""
        return time.monotonic() - self._last_progress_at > _STARVATION_SECONDS

    def run_batches(self, should_stop: Callable[[], bool]) -> None:
        """Run batches until `should_stop` returns true and the last batch is Done.

        Decisions use only `status`, because a command that lost its store connection may still have
        taken effect.
        """
        last_progress, last_status_at = None, time.monotonic()
        while not self._stop_event.is_set():
            if status := self._run_command("status", "--json"):
                self._project.write_file("last-status.json", status.stdout)
                report = json.loads(status.stdout)
                batch_id = report["batch"] and report["batch"]["id"]
                if (progress := (batch_id, _list_unfinished_processes(report))) != last_progress:
                    last_progress, self._last_progress_at = progress, time.monotonic()
                _check_not_stalled(self._last_progress_at, last_progress)
                # A restart returns when its batch ends, so only the next report shows its progress.
                if not self._advance_batch(report, should_stop):
                    return
                last_status_at = time.monotonic()
            _check_not_stalled(last_status_at, last_progress)
            self._stop_event.wait(_POLL_SECONDS)

    def _advance_batch(self, report: Json, should_stop: Callable[[], bool]) -> bool:
        """Submit or restart a batch if necessary, and return whether to continue."""
        if batch := report["batch"]:
            self.status_by_batch_id[batch["id"]] = batch["status"]
        if batch is None or batch["status"] == "Done":
            if batch and should_stop():
                return False
            self._run_command("submit-batch", "--detach")
        elif batch["status"] == "TimedOut":
            # A coordinator that starts after a clock step cannot distinguish it from elapsed time.
            self.timeout_times.add(batch["end"])
            self._restart_batch()
        elif batch["status"] != "Running":
            check_retries_exhausted(report)
            self._restart_batch()
        return True

    def _restart_batch(self) -> None:
        # `restart` exits with 1 if retries are exhausted again.
        if result := self._run_command("restart", may_fail=True):
            self.restart_count += 1
            if UNKNOWN_OUTCOME_MESSAGE in result.stdout:
                raise ManualInterventionError(
                    f"A restart left a process with an unknown outcome: {result.stdout}"
                )

    def _run_command(
        self, *arguments: str, may_fail: bool = False
    ) -> subprocess.CompletedProcess[str] | None:
        """Run `orchestrator` with `arguments`, and return the completed process.

        Return None for exit code 3, as when the store is unavailable. Exit code 1 is accepted
        only if `may_fail` is true.
        """
        name = f"`orchestrator {' '.join(arguments)}`"
        try:
            result = subprocess.run(
                [COMMAND, *arguments],
                cwd=self._project.root,
                env=self._project.environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=2 * _STALL_TIMEOUT_SECONDS,
            )
        except subprocess.TimeoutExpired as error:
            raise ManualInterventionError(
                f"{name} did not return in {error.timeout:.0f} s."
            ) from None
        log.info("%s exited with code %d. %s", name, result.returncode, result.stderr.strip())
        if result.returncode == PreconditionError.exit_code:
            return None
        if result.returncode not in ((0, 1) if may_fail else (0,)) or "Traceback" in result.stderr:
            raise ManualInterventionError(
                f"{name} exited with code {result.returncode}: {result.stderr}"
            )
        return result


def _check_not_stalled(start_time: float, progress: object) -> None:
    if time.monotonic() - start_time > _STALL_TIMEOUT_SECONDS:
        raise ManualInterventionError(
            f"No process finished for {_STALL_TIMEOUT_SECONDS} s: {progress}"
        )


def check_retries_exhausted(report: Json) -> None:
    """Raise unless exhausted retries are the only reason that the batch in `report` is Errored."""
    batch = report["batch"]
    errors = {p["name"]: p["error"] or "" for p in report["processes"] if p["status"] == "Errored"}
    unexpected_errors = {
        name: error
        for name, error in errors.items()
        if not error.endswith(RETRIES_EXHAUSTED_MESSAGE)
    }
    if batch["status"] != "Errored" or unexpected_errors or not errors:
        raise ManualInterventionError(
            f"Batch {batch['id']} ended {batch['status']} unexpectedly: {unexpected_errors}"
        )


def _list_unfinished_processes(report: Json) -> list[str]:
    return [process["name"] for process in report["processes"] if process["status"] != "Done"]
