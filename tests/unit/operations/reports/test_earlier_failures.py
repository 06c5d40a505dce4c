"""The alert for a deadline that is first checked after a restart."""

from datetime import timedelta

from sqlalchemy import update

from orchestrator.config.settings_reloader import SettingsReloader
from orchestrator.operations.batches.restart import restart_batch
from orchestrator.operations.lookup import BatchSelector
from orchestrator.services.tasks.deadline_monitor import DeadlineMonitor
from orchestrator.store import tables
from tests.support.process_xml import build_process
from tests.support.simulated_batches import ROLLED_BACK


def test_the_alert_names_only_a_failure_that_delayed_its_process(create_simulation):
    simulation = create_simulation(
        build_process("load"),
        build_process("report", after=["load"], deadline="06:30"),
        build_process("unrelated", deadline="06:30"),
    )
    project, store = simulation.project, simulation.store
    simulation.run_batch(outcomes={"load": ROLLED_BACK | {"ErrorMessage": "Disk full."}})
    batch = restart_batch(project, store, BatchSelector()).batch
    with store.connect() as connection:
        due_at = batch.run_start - timedelta(hours=1)
        connection.execute(update(tables.deadline).values(DueDateTime=due_at))

    DeadlineMonitor(SettingsReloader(project), store).run_once()

    alerts = simulation.read_rows(tables.alert, "Title", "Cause")
    causes = {title.split()[0]: cause for title, cause in alerts}
    assert causes["report"].endswith("after load ended Errored. Disk full.")
    assert "load" not in causes["unrelated"]
