"""The latest durations of each process, within the latest batches and before them."""

from sqlalchemy import select, update

from benchmarks.history import HistoryBuilder, write_project
from orchestrator.config.project import Project
from orchestrator.store.queries.durations import load_latest_durations
from orchestrator.store.schema import open_store
from orchestrator.store.tables import execution


def test_process_that_missed_a_batch_is_sampled_from_earlier_batches(tmp_path):
    write_project(tmp_path, 2)
    project, columns = Project.load(tmp_path), execution.c
    with open_store(project) as store:
        history = HistoryBuilder(project, store)
        for _ in range(5):
            history.add_done_batches(1)
        with store.transaction() as connection:
            is_failed = (columns.ProcessId == 2) & (columns.BatchId == 4)
            connection.execute(update(execution).where(is_failed).values(EndStatus="Errored"))
            query = select(*columns["ProcessId", "BatchId", "StartDateTime", "EndDateTime"])
            seconds = {
                (process_id, batch_id): (end - start).total_seconds()
                for process_id, batch_id, start, end in connection.execute(query)
            }

            samples = load_latest_durations(connection, "default", 2, before_batch_id=5)

    assert {n: [sample.seconds for sample in found] for n, found in samples.items()} == {
        1: [seconds[1, 4], seconds[1, 3]],
        2: [seconds[2, 3], seconds[2, 2]],
    }
