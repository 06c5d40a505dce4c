"""The server that forks the local executor's handlers, and the main loop of those handlers.

The server's client is `coordinator.executors.fork_server`. A local handler receives claimed
executions from a pipe, and sends its updates to that pipe instead of to the store.
"""

import gc
import os
import sys
from contextlib import closing, suppress
from multiprocessing.connection import Connection

from orchestrator.config.project import Project
from orchestrator.coordinator.executors.fork_messages import (
    ForkRequest,
    KillRequest,
    LoadRequest,
    RunRequest,
)
from orchestrator.model.execution import ClaimedExecution, ExecutionUpdate, UpdateResult
from orchestrator.system.forking import (
    fork_child,
    kill_child,
    receive_descriptor,
    wait_for_children,
)
from workers.handler import Handler, preload_runners


def main() -> None:
    requests: Connection = Connection(int(sys.argv[1]))
    with suppress(EOFError, OSError):
        while True:
            match requests.recv():
                case LoadRequest(project=project, kinds=kinds):
                    preload_runners(project, kinds)
                    gc.freeze()
                    requests.send(0)
                case ForkRequest(project=project):
                    requests.send(_fork_handler(project, requests))
                case KillRequest(pid=pid):
                    requests.send(kill_child(pid))
    wait_for_children()
    # There is nothing to flush, and the command that started this process is waiting for it.
    os._exit(0)


def _fork_handler(project: Project, requests: Connection) -> int:
    """Fork a handler for the pipe that arrives next on `requests`, and return its pid."""

    def run_handler() -> None:
        requests.close()
        _serve_claims(project, pipe)

    with Connection(receive_descriptor(requests)) as pipe:
        return fork_child(run_handler)


def _serve_claims(project: Project, pipe: Connection) -> None:
    def record_heartbeat(update: ExecutionUpdate) -> UpdateResult:
        """Send `update` to the coordinator, and return the coordinator's `UpdateResult`.

        The coordinator replies after it has committed `update` to the store. Return
        OWNERSHIP_LOST if the pipe is closed or broken.
        """
        try:
            pipe.send(update)
            return UpdateResult(pipe.recv())
        except EOFError, OSError:
            return UpdateResult.OWNERSHIP_LOST

    with suppress(EOFError, OSError), closing(Handler(project, record_heartbeat)) as handler:
        context = None
        while True:
            request: RunRequest = pipe.recv()
            context = request.context or context
            assert context, "the first request has a context"
            claim = ClaimedExecution(
                request.execution_id,
                request.handler_id,
                request.run,
                request.start,
                context,
                request.spec,
            )
            pipe.send(handler.run_claim(claim))


if __name__ == "__main__":
    main()
