"""The store's conditional writes make exactly the transitions of EXECUTION_TRANSITIONS."""

from sqlalchemy import select, update

from orchestrator.config.project import Project
from orchestrator.model.execution import ExecutionUpdate
from orchestrator.model.execution_errors import Failure
from orchestrator.model.status import EXECUTION_TRANSITIONS, ExecutionStatus, has_ended
from orchestrator.state.active_batch import ActiveBatch
from orchestrator.store import batches, execution_claims, executions, lost_executions
from orchestrator.store.schema import open_store
from orchestrator.store.tables import execution
from tests.support.process_xml import build_process


def list_status_writers(connection, batch_id, execution_id, handler_id, now):
    """Return a function for each write that can change the status of an execution."""

    def build_report(status):
        final_update = ExecutionUpdate(
            execution_id, handler_id, batch_id, status, now, failures=[Failure("error")]
        )
        return lambda: execution_claims.record_update(connection, final_update)

    def mark_lost():
        (progress,) = executions.load_progress(connection, [execution_id])
        lost_executions.mark_lost(connection, progress, "lost", now)

    return [
        lambda: execution_claims.claim_execution(connection, batch_id, execution_id, 1, handler_id),
        lambda: executions.release_claims(connection, [handler_id]),
        mark_lost,
        *map(build_report, filter(has_ended, ExecutionStatus)),
    ]


def test_writes_make_every_legal_transition_and_no_other(any_store):
    any_store.configure(build_process("a"))
    any_store.inject_failure("a")
    any_store.run("submit-batch", exit_code=1)
    any_store.run("rewind", "a")
    actual = {status: set() for status in ExecutionStatus}

    project = Project(any_store.root, store=any_store.store)
    with open_store(project) as store, store.write_transaction() as (connection, now):
        active = ActiveBatch.load(connection, batches.find_batch(connection, 1))
        handler_id = execution_claims.add_handler(connection, 1, "handler")
        (execution_id,) = active.open_executions(connection, [(0, None)], now)
        is_subject = execution.c.ExecutionId == execution_id
        for status in ExecutionStatus:
            for write in list_status_writers(connection, 1, execution_id, handler_id, now):
                end = now if has_ended(status) else None
                values = {"EndStatus": status.value, "EndDateTime": end, "HandlerId": handler_id}
                connection.execute(update(execution).where(is_subject).values(values))
                write()
                new_status = connection.scalar(select(execution.c.EndStatus).where(is_subject))
                actual[status] |= {new_status} - {status}

    assert actual == EXECUTION_TRANSITIONS
