"""Follows the output of a process's executions until the process ends."""

import time
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from orchestrator.model.output_cursor import OutputCursor
from orchestrator.model.status import ProcessStatus, has_ended
from orchestrator.operations.lookup import (
    BatchSelector,
    find_process_state,
    find_target,
    require_batch,
)
from orchestrator.store.queries import executions as execution_queries
from orchestrator.store.queries.executions import Execution
from orchestrator.store.retry import retry_while_unavailable
from orchestrator.store.store import Store

_POLL_INTERVAL_SECONDS = 0.25
_FINAL_STATUSES = (
    ProcessStatus.DONE,
    ProcessStatus.ERRORED,
    ProcessStatus.BLOCKED,
    ProcessStatus.STOPPED,
)


class LogChunk(NamedTuple):
    #: If it has ended, this is its last chunk.
    execution: Execution
    text: str


class LogFollower:
    """Reads the output of `process_name`, or only of its `target`, in the selected batch."""

    def __init__(
        self, store: Store, selector: BatchSelector, process_name: str, target: str | None
    ) -> None:
        with store.connect() as connection:
            self.batch_id = require_batch(connection, selector).id
            state = find_process_state(connection, self.batch_id, process_name)
        self._store, self._process_id, self._target = store, state.id, target
        self._cursors: defaultdict[int, OutputCursor] = defaultdict(OutputCursor)
        self._ended_ids: set[int] = set()
        #: The status of the process or the target, as of the last poll.
        self.status = state.status

    def iterate_chunks(self) -> Iterator[LogChunk]:
        """Yield the output so far, and then new output until the process or the batch ends."""
        while True:
            chunks, is_finished = retry_while_unavailable(
                self._poll_chunks, rejection_timeout_seconds=0
            )
            yield from chunks
            if is_finished:
                return
            time.sleep(_POLL_INTERVAL_SECONDS)

    def _poll_chunks(self) -> tuple[list[LogChunk], bool]:
        """Return the new chunks, and whether they are the last."""
        with self._store.connect() as connection:
            # The statuses are read first, so that a final status implies complete output.
            batch = require_batch(connection, BatchSelector(batch_id=self.batch_id))
            states = execution_queries.list_process_states(connection, batch.id, self._process_id)
            if not states:
                # A restart has removed the process from the batch.
                return [], True
            (state,) = states
            is_finished = bool(batch.end) or state.status in _FINAL_STATUSES
            target = self._target
            # A target group's members are unknown until it has been listed.
            if target is not None and (state.targets or is_finished):
                states_by_target = {member.name: member for member in state.targets}
                target = find_target(list(states_by_target), target, state.name)
                state = states_by_target[target]
            executions = [
                execution
                for execution in execution_queries.list_executions(
                    connection, batch.id, process_id=self._process_id
                )
                if execution.id not in self._ended_ids and target in (None, execution.target)
            ]
            outputs = execution_queries.load_outputs(connection, [e.id for e in executions])
        self.status, chunks = state.status, []
        for execution in executions:
            if is_complete := has_ended(execution.status):
                self._ended_ids.add(execution.id)
            output = outputs.get(execution.id, "")
            text = self._cursors[execution.id].read_new_text(output, is_complete=is_complete)
            if text or is_complete:
                chunks.append(LogChunk(execution, text))
        return chunks, is_finished or state.status in _FINAL_STATUSES
