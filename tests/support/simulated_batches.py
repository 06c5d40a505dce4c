"""Runs batches in the test's own process, with given outcomes in place of handlers."""

from datetime import timedelta

from sqlalchemy import insert, select, update

from orchestrator.config.project import Project
from orchestrator.databases.target_groups import list_targets
from orchestrator.model.execution import TargetList
from orchestrator.model.records import encode_record
from orchestrator.model.recovery_token import RecoveryToken
from orchestrator.operations.batches.request import BatchRequest
from orchestrator.operations.batches.submit import start_batch
from orchestrator.operations.definitions.configure import configure_processes
from orchestrator.scheduling.recovery import TickTimeContext
from orchestrator.state.active_batch import ActiveBatch
from orchestrator.store import batches, executions, resource_writes, schema, tables
from orchestrator.store.clock import get_store_time
from tests.support.paths import write_file
from tests.support.project_files import write_project

DONE = {"EndStatus": "Done", "Effect": "Complete"}
PARTIAL = {"EndStatus": "Errored", "Effect": "Partial"}
ROLLED_BACK = {"EndStatus": "Errored", "Effect": "RolledBack"}
IN_DOUBT = {
    "EndStatus": "Errored",
    "Effect": "Unknown",
    "RecoveryToken": encode_record(RecoveryToken(server_id="1")),
}
UNCHANGED = {"EndStatus": "Skipped", "Effect": "Nothing", "SavedSeconds": 0.0}


class SimulatedProject:
    """A project with a SQLite store, on which each execution gets its own increasing times."""

    def __init__(self, root, settings=""):
        self.root = root
        self.project = write_project(root, {}, settings=f"[retry]\nattempts = 0\n{settings}")
        self.store = schema.open_store(self.project)
        with self.store.connect() as connection:
            self._now = get_store_time(connection) - timedelta(minutes=1)

    def configure(self, *processes):
        write_file(self.root / "processes/all.xml", f"<Processes>{''.join(processes)}</Processes>")
        self.project = Project.load(self.root)
        configure_processes(self.project, self.store, prune=True)

    def start_batch(self, *selection, **options):
        request = BatchRequest(selection=selection, **{"abandon": True} | options)
        return start_batch(self.project, self.store, request)

    def run_batch(self, *selection, outcomes=None, **options):
        return self.finish_batch(self.start_batch(*selection, **options), outcomes)

    def finish_batch(self, batch, outcomes=None):
        """Run `batch`, and return its jobs' names.

        `outcomes` has column values by job name, or a list with the values of each attempt.
        """
        names = []
        with self.store.write_transaction() as (connection, _):
            active = ActiveBatch.load(connection, batch)
            while not active.state.is_finished:
                index = active.state.reserve_job(self._now.timestamp())
                if index is None:
                    break
                job = active.jobs[index]
                values = (outcomes or {}).get(job.name, DONE)
                if isinstance(values, list):
                    values = values.pop(0)
                if (group := job.definition.target_group) and job.target is None:
                    result = TargetList(list_targets(self.project, group)[0])
                    values = DONE | {"ExecutionResult": encode_record(result)}
                else:
                    names.append(job.name)
                self._run_job(connection, active, index, values)
            active.save_changes(connection, self._now)
            batches.end_batch(connection, batch.id, active.final_status, self._now)
            resource_writes.mark_superseded(connection, batch.id)
        return names

    def read_rows(self, table, *column_names):
        with self.store.connect() as connection:
            return [tuple(row) for row in connection.execute(select(*table.c[column_names]))]

    def _run_job(self, connection, active, index, values):
        start, self._now = self._now, self._now + timedelta(milliseconds=10)
        (execution_id,) = active.open_executions(connection, [(index, None)], start)
        handler_id = connection.scalar(
            insert(tables.handler)
            .values(BatchId=active.batch.id, HandlerName="simulated", Status="Finished")
            .values(StartDateTime=start)
            .returning(tables.handler.c.HandlerId)
        )
        connection.execute(
            update(tables.execution)
            .where(tables.execution.c.ExecutionId == execution_id)
            .values(HandlerId=handler_id, StartDateTime=start, EndDateTime=self._now, **values)
        )
        (progress,) = executions.load_progress(connection, [execution_id])
        active.apply_update(connection, progress, TickTimeContext(self._now, timedelta(seconds=30)))
        active.save_changes(connection, self._now)
