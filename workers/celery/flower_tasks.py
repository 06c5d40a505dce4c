"""Corrects what Flower shows about tasks."""

import re
import time
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from celery import states

from orchestrator.model.errors import OrchestratorError
from orchestrator.model.status import ExecutionStatus, has_ended
from orchestrator.store.queries.executions import Execution, load_executions
from orchestrator.store.store import Store

_EXECUTION_PATTERN = re.compile(r"execution (\d+),")
_LOST_MESSAGE = "The worker was lost."


def copy_error_to_result(task: Any) -> Any:
    """Return `task` with any error as its result.

    Flower's task list escapes HTML in the column `result`, but not in the column `exception`.
    """
    task.result = task.result or task.exception
    return task


class OfflineTaskResolver:
    """Ends the tasks of offline workers, which send no further events, as the store says."""

    def __init__(self, flower: Any, store: Store) -> None:
        self._flower, self._state, self._store = flower, flower.events.state, store

    async def resolve_tasks(self) -> None:
        """Run on Flower's event loop, which owns the state."""
        execution_ids = {
            task: int(match[1]) if (match := _EXECUTION_PATTERN.match(task.args or "")) else 0
            for worker in self._list_offline_workers()
            for task in self._list_open_tasks(worker)
        }
        if execution_ids:
            with suppress(OrchestratorError):
                executions = await self._flower.io_loop.run_in_executor(
                    None, self._load_executions, set(execution_ids.values())
                )
                for task, execution_id in execution_ids.items():
                    self._end_task(task, executions.get(execution_id))
        for worker in self._list_offline_workers():
            self._update_active_tasks(worker)

    def _list_offline_workers(self) -> list[Any]:
        return [worker for worker in self._state.workers.values() if not worker.alive]

    def _list_open_tasks(self, worker: Any) -> list[Any]:
        tasks = self._state.tasks_by_worker[worker.hostname]
        return [task for task in tasks if task.state in (states.RECEIVED, states.STARTED)]

    def _load_executions(self, execution_ids: Collection[int]) -> dict[int, Execution]:
        with self._store.connect() as connection:
            return {e.id: e for e in load_executions(connection, list(execution_ids))}

    def _end_task(self, task: Any, execution: Execution | None) -> None:
        """Record the outcome of `task`, unless `execution` is still running."""
        if task.ready:
            return
        if (
            task.state == states.RECEIVED
            or not execution
            or execution.status == ExecutionStatus.LOST
        ):
            fields = {"type": "task-lost", "exception": _LOST_MESSAGE}
        elif not has_ended(execution.status):
            return
        elif execution.status in (ExecutionStatus.DONE, ExecutionStatus.SKIPPED):
            fields = {"type": "task-succeeded", "result": str(execution.status)}
        else:
            fields = {"type": "task-failed", "exception": f"{execution.status}: {execution.error}"}
        # With a time in `local_received`, the event would count as the worker's heartbeat.
        times = {"timestamp": time.time(), "local_received": None, "clock": task.clock}
        self._state.event({"uuid": task.uuid, "hostname": task.worker.hostname, **times, **fields})

    def _update_active_tasks(self, worker: Any) -> None:
        """Remove the ended tasks from the last heartbeat and the last inspection of `worker`."""
        task_ids = {task.uuid for task in self._list_open_tasks(worker)}
        worker.active = len(task_ids)
        metrics = self._state.metrics
        metrics.worker_online.labels(worker.hostname).set(0)
        metrics.worker_number_of_currently_executing_tasks.labels(worker.hostname).set(
            worker.active
        )
        if inspection := self._flower.workers.get(worker.hostname):
            inspection["active"] = [t for t in inspection.get("active", ()) if t["id"] in task_ids]
