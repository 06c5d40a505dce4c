"""Helpers for the tests of batches, schedules and follow-ons."""

from tests.support.process_xml import build_process

YEARLY_SCHEDULE = '[schedules.nightly]\ncron = "0 0 1 1 *"\n'


def build_chain(*names):
    """Return the XML of a chain of processes, in which each reads its predecessor's output."""
    return [
        build_process(name, reads=[f"out_{previous}"] if previous else [], writes=[f"out_{name}"])
        for previous, name in zip((None, *names), names, strict=False)
    ]


def simulate_downtime(project, schedule_name="nightly"):
    """Backdate the position of `schedule_name` to simulate years of coordinator downtime."""
    project.run_query(f"DELETE FROM sprockit.Schedule WHERE ScheduleName = '{schedule_name}'")
    project.run_query(
        f"INSERT INTO sprockit.Schedule VALUES ('{schedule_name}', '2020-06-01 00:00:00.000000')"
    )


def list_batches(project):
    """Return the group, origin and status of each batch."""
    return project.run_query(
        "SELECT ProcessGroup, Origin, Status FROM sprockit.Batch ORDER BY BatchId"
    )


def read_dates(project):
    """Return the lines that processes have appended to the file `dates`."""
    return (project.root / "dates").read_text().splitlines()
