"""Stores every type of record, through the modules of commit 475f66d. It runs only on that commit.

A real run leaves these records only after a fault, such as a connection that drops during COMMIT.
"""

from orchestrator.model.member import Standing
from orchestrator.model.monitoring import TableName, Upkeep
from orchestrator.operations.configure import configure
from orchestrator.operations.submit import submit

from orchestrator.config.project import Project
from orchestrator.model.execution import Doubt, Effect, Findings, Report, Sighting
from orchestrator.model.status import BatchStatus, ExecutionStatus, ProcessStatus
from orchestrator.model.targets import Target
from orchestrator.store import batch_members, batches, executions, handlers, lease, losses, schema

TARGET = Target("east", None)
POLL_STATE = Sighting(1000.5, "a file ready.csv", {"ready.csv": ("digest", 1001.5)})


def write_records(connection, batch_id):
    now = lease.read(connection).now
    handler_id = handlers.add_handler(connection, batch_id, "handler")

    def start_execution(job, **fields):
        (execution_id,) = executions.reserve(connection, batch_id, [(job, None)], now)
        handlers.claim(connection, batch_id, execution_id, handler_id)
        fields = {"status": ExecutionStatus.RUNNING, **fields}
        handlers.record(connection, Report(execution_id, handler_id, batch_id, **fields))
        return execution_id

    def add_lost_execution(job, **fields):
        (progress,) = executions.progress(connection, [start_execution(job, **fields)])
        assert losses.mark_lost(connection, progress, "The heartbeat expired.", now)

    fan_out, commit, poll = batch_members.load(connection, batch_id)
    skipped = {"status": ExecutionStatus.SKIPPED, "end": now}
    start_execution(fan_out, findings=Findings([TARGET, Target("erp", "tenant_1")]), **skipped)
    start_execution(poll, findings=Findings(sighting=POLL_STATE, pause_seconds=5), **skipped)
    add_lost_execution(commit, effect=Effect.UNKNOWN, receipt="742")
    commit.standing.doubt = Doubt(3, "742", {"Rows": "größer"}, "9")
    commit.upkeep = Upkeep([TableName("warehouse", "", "facts", 2)], 1, 30.0, 1, 10.0)
    add_lost_execution(commit, receipt="")
    doubt = Doubt(5, "rows kept:743", {}, None)
    state = Standing(ProcessStatus.ERRORED, 5, "7", doubt=doubt, earlier_attempts=[1])
    state.sighting = Sighting(0, "", {})
    fan_out.set_targets([(TARGET, None, state)])
    add_lost_execution(fan_out.targets[0], receipt="rows kept:", is_passing=True)
    poll.standing.sighting = POLL_STATE
    batch_members.add_targets(connection, batch_id, fan_out.targets)
    batch_members.save_standings(connection, batch_id, [commit, poll])
    batches.end(connection, batch_id, BatchStatus.STOPPED, now)


if __name__ == "__main__":
    project = Project.find()
    with schema.open_store(project) as store:
        configure(project, store)
        batch = submit(project, store, "default", ["region=us", "poll:region=ch"], ["*"])
        with store.transaction() as connection:
            write_records(connection, batch.id)
