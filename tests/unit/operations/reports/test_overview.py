"""The overview's failures, late processes and stale resources."""

from datetime import UTC, datetime, timedelta

from sqlalchemy import insert, update

from orchestrator.operations.reports.overview import (
    list_group_reports,
    list_unattended_stale_resources,
)
from orchestrator.store import lease, tables
from tests.support.process_xml import build_process
from tests.support.simulated_batches import ROLLED_BACK


def test_a_failure_has_the_status_and_the_error_of_its_execution(create_simulation):
    simulation = create_simulation(build_process("a"), build_process("b", after=["a"]))
    timeout = ROLLED_BACK | {"EndStatus": "TimedOut", "ErrorMessage": "Timeout of 5 s."}
    simulation.run_batch(outcomes={"a": timeout})

    (report,) = list_group_reports(simulation.project, simulation.store)

    assert [failure[:5] for failure in report.failures] == [
        ("a", None, "TimedOut", "Timeout of 5 s.", ["b"])
    ]


def test_a_done_process_is_late_only_if_it_ended_after_its_deadline(create_simulation):
    simulation = create_simulation(*(build_process(name, deadline="06:30") for name in "ab"))
    simulation.run_batch()
    end, execution = datetime.now(UTC) + timedelta(days=2), tables.execution
    with simulation.store.connect() as connection:
        connection.execute(
            update(execution).where(execution.c.ProcessId == 2).values(EndDateTime=end)
        )

    (report,) = list_group_reports(simulation.project, simulation.store)

    assert [(late.name, late.end, late.is_done) for late in report.late_processes] == [
        ("b", end, True)
    ]


def test_idle_time_is_the_wait_from_the_end_of_each_run_to_its_restart(create_simulation):
    simulation = create_simulation(build_process("a"), build_process("b"))
    simulation.run_batch()
    start, execution = datetime(2030, 1, 1, tzinfo=UTC), tables.execution
    times = [start + timedelta(minutes=minutes) for minutes in range(60)]
    with simulation.store.connect() as connection:
        connection.execute(update(tables.batch).values(StartDateTime=start, RunNumber=5))
        for process_id, start_index, end_index in (1, 0, 5), (2, 31, 40):
            statement = update(execution).where(execution.c.ProcessId == process_id)
            connection.execute(
                statement.values(StartDateTime=times[start_index], EndDateTime=times[end_index])
            )
        # No work runs between the first two restarts, and `b` is running at the third.
        for index in 20, 30, 35, 42:
            values = {"BatchId": 1, "Message": "Restarted by Dana.", "IsWarning": False}
            connection.execute(insert(tables.event).values(EventDateTime=times[index], **values))

    (report,) = list_group_reports(simulation.project, simulation.store)

    assert report.idle_seconds == {1: (15 + 10 + 0 + 2) * 60}


def test_a_newer_input_is_reported_unless_a_running_batch_selects_its_reader(create_simulation):
    simulation = create_simulation(
        build_process("a", writes=["a"]),
        *(build_process(name, reads=["a"], writes=[name]) for name in "bc"),
    )
    project, store = simulation.project, simulation.store
    simulation.run_batch()
    simulation.run_batch("a")
    simulation.start_batch("b")
    with store.transaction() as connection:
        lease.acquire_lease(connection, "test", 60)

    resources = list_unattended_stale_resources(project, store, list_group_reports(project, store))

    assert [resource.name for resource in resources] == ["c"]
