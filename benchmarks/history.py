"""Generates a synthetic warehouse project, and writes a long history directly into its store."""

import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from sqlalchemy import Connection, func, insert, literal, select

from orchestrator.config.project import Project
from orchestrator.model.execution_log import Event
from orchestrator.model.resource_writes import ResourceWrite, WriteOutcome
from orchestrator.model.status import BatchStatus, ProcessStatus
from orchestrator.operations.batches.submit import start_batch
from orchestrator.operations.definitions.configure import configure_processes
from orchestrator.store import (
    batch_jobs,
    batches,
    compiled_statements,
    execution_claims,
    execution_log,
    resource_writes,
    tables,
)
from orchestrator.store.property_xml import format_property_xml
from orchestrator.store.store import Store

_DIAMONDS_PER_STACK = 33
_HANDLER_COUNT = 8
_INSERT = insert(tables.execution)


def get_process_name(index: int) -> str:
    return f"load_table_{index:05}"


def write_project(directory: Path, size: int) -> None:
    """Write a project of `size` processes, as chains of diamond-shaped subgraphs.

    Every later chain reads from the first chain, so one failure blocks many jobs.
    """

    def generate_elements() -> Iterator[str]:
        for index in range(size):
            step = index % (3 * _DIAMONDS_PER_STACK + 1)
            offsets = [(1, 2), (1,), (2,)][step % 3] if step else ()
            predecessors = {index - offset for offset in offsets} | (
                {step} if index > step else set()
            )
            inputs = "".join(
                f'<Resource name="dw.dbo.t{predecessor}"/>' for predecessor in sorted(predecessors)
            )
            yield (
                f'<Process name="{get_process_name(index)}" pools="warehouse">'
                f"<Inputs>{inputs}</Inputs>"
                f'<Outputs><Resource name="dw.dbo.t{index}"/></Outputs>'
                "<Command>true</Command></Process>"
            )

    (directory / "processes").mkdir(parents=True)
    (directory / "processes/all.xml").write_text(
        f"<Processes>{''.join(generate_elements())}</Processes>"
    )
    settings = '[pools]\nwarehouse = 8\n[schedules.nightly]\ncron = "0 2 * * *"\n'
    (directory / "orchestrator.toml").write_text(settings)


class HistoryBuilder:
    def __init__(self, project: Project, store: Store) -> None:
        self._project, self._store = project, store
        self._random = random.Random(1)
        configure_processes(project, store)

    def add_done_batches(self, count: int) -> int:
        """Add `count` Done batches, most by INSERT ... SELECT, and return the last batch id."""
        template_id = batch_id = self.add_batch(1, BatchStatus.DONE)
        for _ in range(count - 2):
            with self._store.transaction() as connection:
                batch_id += 1
                for table in (tables.batch, tables.batch_process, tables.execution):
                    copied_columns = [
                        c for c in table.c if c.name not in ("BatchId", "ExecutionId")
                    ]
                    id_columns = (
                        [] if table is tables.batch else [literal(batch_id).label("BatchId")]
                    )
                    rows = select(*id_columns, *copied_columns).where(
                        table.c.BatchId == template_id
                    )
                    connection.execute(
                        insert(table).from_select(rows.selected_columns.keys(), rows)
                    )
        return self.add_batch(1, BatchStatus.DONE) if count > 1 else template_id

    def add_batch(self, done_fraction: float, status: BatchStatus) -> int:
        """Add a batch in which `done_fraction` of the jobs are Done, and return its id.

        The next job is Running if `status` is Running, and otherwise Errored.
        """
        batch = start_batch(self._project, self._store)
        with self._store.transaction() as connection:
            jobs = batch_jobs.load_jobs(connection, batch.id)
            # Order by depth, as the scheduler would.
            jobs.sort(key=lambda m: int(m.name[-5:]) % (3 * _DIAMONDS_PER_STACK + 1))
            done_count = int(len(jobs) * done_fraction)
            executed_jobs = jobs[: done_count + 1]
            last_status = (
                ProcessStatus.RUNNING if status is BatchStatus.RUNNING else ProcessStatus.ERRORED
            )
            statuses = [*[ProcessStatus.DONE] * done_count, last_status]
            end = self._insert_executions(
                connection, batch, list(zip(executed_jobs, statuses, strict=False))
            )
            for job in jobs[done_count + 1 :] if last_status is ProcessStatus.ERRORED else ():
                job.state.status = ProcessStatus.BLOCKED
            batch_jobs.save_statuses(connection, batch.id, jobs)
            batch_jobs.sync_process_statuses(connection, batch.id, end)
            if status is not BatchStatus.RUNNING:
                batches.end_batch(connection, batch.id, status, end)
        return batch.id

    def count_executions(self) -> int:
        with self._store.connect() as connection:
            return connection.scalar(select(func.count()).select_from(tables.execution))

    def _insert_executions(
        self, connection: Connection, batch: batches.Batch, executed_jobs: list
    ) -> datetime:
        handler_ids = [
            execution_claims.add_handler(connection, batch.id, f"etl@host:{n}")
            for n in range(_HANDLER_COUNT)
        ]
        free_at = dict.fromkeys(handler_ids, batch.start)
        rows = []
        for job, status in executed_jobs:
            handler_id = min(free_at, key=free_at.get)
            start = free_at[handler_id]
            free_at[handler_id] += timedelta(seconds=self._random.lognormvariate(-7, 1))
            job.state.status = status
            rows.append(
                {
                    "BatchId": batch.id,
                    "ProcessId": job.process_id,
                    "HandlerId": handler_id,
                    "DefinitionVersion": 1,
                    "ProcessType": "Command",
                    "IsEnabled": True,
                    "TargetNumber": 0,
                    "EndStatus": status.value,
                    "ReservedDateTime": start,
                    "StartDateTime": start,
                    "HeartbeatDateTime": start,
                    "EndDateTime": None if status is ProcessStatus.RUNNING else free_at[handler_id],
                    "IsStopRequested": False,
                    "Effect": "Nothing",
                    "ErrorMessage": "Simulated failure."
                    if status is ProcessStatus.ERRORED
                    else None,
                    "ExecutionConfiguration": format_property_xml({"RowsInserted": str(len(rows))}),
                }
            )
        compiled_statements.execute_many(connection, _INSERT, rows)
        columns = tables.execution.c
        query = select(columns.ProcessId, columns.ExecutionId).where(columns.BatchId == batch.id)
        execution_ids = dict(connection.execute(query).all())
        for job, _ in executed_jobs:
            job.state.execution_id = execution_ids[job.process_id]
        writes = [
            ResourceWrite(
                *[f"dw.dbo.t{int(job.name[-5:])}"] * 2,
                *(job.process_id, job.state.execution_id, batch.id, None, None),
                *(row["StartDateTime"], row["EndDateTime"], WriteOutcome.COMPLETE),
            )
            for (job, status), row in zip(executed_jobs, rows, strict=True)
            if status is ProcessStatus.DONE
        ]
        resource_writes.add_writes(connection, writes)
        resource_writes.mark_superseded(connection, batch.id)
        events = [
            Event(datetime.now(UTC), f"Loaded part {n}.", n) for n in range(len(executed_jobs))
        ]
        execution_log.add_events(connection, batch.id, min(execution_ids.values()), events)
        return max(free_at.values())
