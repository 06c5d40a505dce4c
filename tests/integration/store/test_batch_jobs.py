"""Bulk writes of a batch's jobs, on every database."""

from datetime import UTC, datetime

from orchestrator.model.job import JobState
from orchestrator.model.status import ProcessStatus
from orchestrator.operations.batches.submit import start_batch
from orchestrator.operations.definitions.configure import configure_processes
from orchestrator.store import batch_jobs
from tests.support.process_xml import build_process


def test_bulk_writes_store_each_value_and_change_no_other_job(any_store, store_project, store):
    any_store.write_processes(*(build_process(f"p{index}") for index in range(230)))
    configure_processes(store_project, store)
    batch_id = start_batch(store_project, store).id
    with store.write_transaction() as (connection, _):
        jobs = batch_jobs.load_jobs(connection, batch_id)
        jobs[0].state = JobState(
            watermark="",
            skip_note='Skipped by Zoë: "a\\b" {c}\n100%',
            retry_count=2,
            not_before=datetime(2030, 1, 1, 0, 0, 0, 999_999, UTC),
            earlier_execution_ids=[3, 4],
        )
        batch_jobs.replace_jobs(connection, batch_id, jobs, jobs, write_all=True)

        changed_jobs = [*jobs[::-2], jobs[2], jobs[4]]
        for job in changed_jobs:
            job.state.status = ProcessStatus.BLOCKED
        jobs[2].state.status = ProcessStatus.READY
        jobs[4].state.execution_id = 7
        batch_jobs.save_statuses(connection, batch_id, changed_jobs)

        stored_jobs = batch_jobs.load_jobs(connection, batch_id)
    assert [job.state for job in stored_jobs] == [job.state for job in jobs]
