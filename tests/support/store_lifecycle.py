"""Executes every SQL statement of the store package, in this process.

CLI commands execute as many of the statements as possible. The statements of services, workers and
the dashboard are called directly, with None wherever a value is optional.
"""

import logging
from contextlib import chdir
from dataclasses import replace
from datetime import timedelta
from unittest import mock

from sqlalchemy import insert
from typer.testing import CliRunner

from orchestrator.cli.main import app
from orchestrator.config.project import Project
from orchestrator.model.execution import ExecutionUpdate
from orchestrator.model.execution_log import Event, ExecutionLog
from orchestrator.model.job import JobState
from orchestrator.model.samples import (
    ActivitySample,
    BatchWarning,
    BlockingSession,
    IndexTask,
    SsisCounter,
)
from orchestrator.model.status import BatchStatus, ExecutionStatus
from orchestrator.operations.batches.obsolete_selections import supersede_obsolete_selections
from orchestrator.operations.batches.request import BatchRequest
from orchestrator.operations.batches.submit import start_batch
from orchestrator.state.active_batch import ActiveBatch
from orchestrator.store import (
    alerts,
    backfills,
    batch_jobs,
    batches,
    clock,
    configuration_requests,
    deadlines,
    environments,
    execution_claims,
    execution_log,
    executions,
    follow_ons,
    inference_cache,
    lost_executions,
    pending_log,
    processes,
    resource_writes,
    retention,
    samples,
    schedules,
    schema,
    services,
    stale_resources,
    view_lineage,
    watermarks,
)
from orchestrator.store.clock import get_store_time
from orchestrator.store.queries import batches as batch_queries
from orchestrator.store.queries import durations as duration_queries
from orchestrator.store.queries import executions as execution_queries
from orchestrator.store.queries import freshness as freshness_queries
from orchestrator.store.queries import processes as process_queries
from orchestrator.store.queries import run_records as run_record_queries
from orchestrator.store.queries import status_grid as grid_queries
from orchestrator.store.queries.idle_time import load_idle_seconds
from orchestrator.store.queries.latest_runs import load_latest_batches
from tests.support.process_xml import build_command, build_process, build_sql

_SETTINGS = """
[target_groups.tenants]
include = [{ connection = "one" }, { connection = "two" }]
"""
_LOG = "orchestrator log-property"
_DEFINITIONS = (
    build_process(
        "extract", build_command(f"{_LOG} SprockitProcessWatermark 5"), writes=["one.main.x"]
    ),
    build_process(
        "each", build_sql("SELECT 1"), reads=["one.main.x"], writes=["t"], targetGroup="tenants"
    ),
    build_process("load", reads=["one.main.x"], writes=["one.main.y"], deadline="23:59"),
    build_process("ask", build_command(f"{_LOG} SprockitFollowOn later"), reads=["one.main.y"]),
    build_process("then", group="later"),
)


def run_store_lifecycle(fixture):
    run_commands(fixture)
    with mock.patch.dict("os.environ", fixture.environment):
        project = Project.find()
    with schema.open_store(project) as store:
        batch = start_batch(project, store, BatchRequest("default"))
        with store.connect() as connection:
            now = get_store_time(connection)
            _run_worker_statements(connection, batch, now)
            _run_service_statements(connection, batch.id, now)
            _run_dashboard_statements(connection, batch.id)
            batches.end_batch(connection, batch.id, BatchStatus.STOPPED, now)
            before = now + timedelta(days=1)
            obsolete_ids = supersede_obsolete_selections(connection, before)
            list(retention.purge_history(connection, before, obsolete_ids | {0}))


def run_commands(fixture):
    """Configure a project, fail a batch, restart it until it ends, and run every report."""
    fixture.write_settings(_SETTINGS, one="sqlite:///one.db", two="sqlite:///two.db")
    fixture.write_processes(build_process("retired"), *_DEFINITIONS)
    _run_command(fixture, "configure")
    fixture.write_processes(*_DEFINITIONS)
    _run_command(fixture, "configure --prune")
    fixture.inject_failure("load")
    _run_command(fixture, "submit-batch --group default", expected_code=1)
    _run_command(fixture, "submit-batch --group default --select load", expected_code=1)
    for arguments in (
        *("status", "executions", "events", "logs load", "why ask", "report", "graph", "plan"),
        *("rewind extract", "rewind each --target two", "skip load", "restart", "plan", "stop"),
        "graph --select state:modified",
    ):
        _run_command(fixture, f"{arguments} --group default")
    for arguments in (
        *("lineage one.main.x", "activity", "alerts", "workers", "upgrade", "doctor", "freshness"),
        *("watermark list", "watermark set each 3 --target one", "watermark clear extract"),
        "property set RollingAverageBatchCount 2",
    ):
        _run_command(fixture, arguments)


def _run_command(fixture, arguments, expected_code=0):
    # basicConfig would remove pytest's log handlers.
    with chdir(fixture.root), mock.patch.object(logging, "basicConfig"):
        result = CliRunner().invoke(app, arguments, env=fixture.environment, catch_exceptions=False)
    assert result.exit_code == expected_code, (arguments, result.output)


def _run_worker_statements(connection, batch, now):
    job = ActiveBatch.load(connection, batch).process_jobs[0]
    (withdrawn_id,) = executions.reserve_executions(connection, batch.id, [(job, None)], now)
    assert executions.withdraw_reservation(connection, withdrawn_id)
    (execution_id,) = executions.reserve_executions(connection, batch.id, [(job, None)], now)
    handler_id = execution_claims.add_handler(connection, batch.id, "handler")
    executions.release_claims(connection, [handler_id])
    assert execution_claims.claim_execution(
        connection, batch.id, execution_id, job.process_id, handler_id
    )
    executions.request_stop(connection, [execution_id])
    execution_update = ExecutionUpdate(execution_id, handler_id, batch.id, ExecutionStatus.RUNNING)
    execution_claims.record_update(connection, _add_observations(execution_update, now))
    (progress,) = executions.load_progress(connection, [execution_id])
    assert lost_executions.mark_lost(connection, progress, "The heartbeat expired.", now)
    assert lost_executions.find_unconfirmed_execution(connection, batch.id, execution_id)
    lost_executions.confirm_termination(connection, execution_id)
    batch_jobs.sync_process_statuses(connection, batch.id, now, [job.process_id])
    batch_jobs.save_statuses(connection, batch.id, [replace(job, state=JobState())] * 100)
    batch_jobs.save_statuses(connection, batch.id, [job])

    entry = {"ExecutionId": execution_id, "LoggedDateTime": now, "EntryText": None}
    # A store on SQLite has no logging routines, and so lacks their table.
    if connection.dialect.name == "sqlite":
        pending_log.pending_log_entry.create(connection)
        entry["PendingLogEntryId"] = 1
    connection.execute(insert(pending_log.pending_log_entry), entry)
    assert pending_log.pop_due_entries(connection)
    assert execution_log.load_stored_log(connection, execution_id)
    execution_log.amend_log(connection, execution_id, ExecutionLog(0, str))
    watermarks.promote_watermark(connection, execution_id)
    watermarks.find_advanced_process_ids(connection, batch.id)
    # Purging the first batch must detach samples from its executions.
    samples.record_observations(
        connection, _add_observations(ExecutionUpdate(1, 1, 1, execution_update.status), now)
    )


def _add_observations(execution_update, now):
    blocker = BlockingSession(52, execution_update.execution_id)
    return execution_update._replace(
        events=[Event(now, "Loaded.", row_count) for row_count in (None, 2**40, 1)],
        observations=[
            ActivitySample(now, 1.0, "one", 0, 51, None, None, None, None, None, blocker),
            IndexTask("t", None, None, "None", now, now),
            SsisCounter(now, "Rows read", 1),
            BatchWarning(now, "No samples:", "the permission is missing."),
        ],
    )


def _run_service_statements(connection, batch_id, now):
    services.record_heartbeat(connection, "worker", services.ServiceType.WORKER)
    schedules.sync_schedules(connection, ["nightly"], now)
    assert schedules.advance_position(connection, "nightly", now + timedelta(seconds=1))
    schedules.add_run(connection, "nightly", schedules.ScheduleRun(now, "Skipped"))
    schedules.load_latest_runs(connection)
    schedules.find_last_batch_due_time(connection, "nightly", now)
    schedules.rewind_position(connection, "nightly", now)
    clock.FilteredClock(30).read_time(connection)
    clock.get_previous_batch_start(connection, batch_id)
    clock.set_run_start(connection, batch_id, now)
    clock.reset_future_alert_times(connection, now)
    schedules.sync_schedules(connection, [], now + timedelta(days=1))
    alerts.add_alert(
        connection, alerts.Alert("key", None, "Title", "", ""), now, needs_delivery=True
    )
    alert_ids = [alert.id for alert in alerts.list_open_alerts(connection)]
    alerts.record_delivery(
        connection, alert_ids, "receiver", alerts.AlertDelivery(1, now, None, None)
    )
    alerts.close_alerts(connection, alert_ids, now)
    stale_resources.add_digests(connection, ["digest"])
    stale_resources.delete_digests(connection, stale_resources.load_digests(connection))
    resource_writes.find_execution_start(connection, 1)
    resource_writes.delete_writes(connection, 1, 1)
    freshness_queries.list_pending_process_ids(connection)
    freshness_queries.load_creation_times(connection)
    freshness_queries.list_failed_process_ids(connection, "default")
    for process_id in load_latest_batches(connection, [1, 2, 3]):
        freshness_queries.has_failed_target(connection, process_id, ["absent"])
    deadlines.list_pending_deadlines(connection)
    deadlines.delete_deadlines(connection, batch_id, now)
    backfill = backfills.BackfillKey("default", "signature")
    backfills.record_backfill_day(connection, backfill, now.date(), batch_id)
    assert backfills.find_batch_id(connection, backfill, now.date()) == batch_id
    backfills.delete_backfill_days(connection, backfill, now.date(), now.date())
    watermarks.find_process_ids_with_target_watermarks(connection)
    environments.has_run_batch(connection, "dev")
    watermarks.find_logging_process_ids(connection, [batch_id], 1)
    batches.has_stop_request(connection, "default", batch_id, batch_id)
    follow_ons.cancel_request(connection, follow_ons.list_batch_requests(connection, [1])[0])
    watermarks.find_previous_backfill_process_ids(connection, batch_id)
    inference_cache.save_summaries(connection, {"hash": "summary"}, None)
    inference_cache.save_summaries(connection, inference_cache.load_summaries(connection), [])
    view_lineage.save_view_sources(connection, {"": {"main.v": ["main.t"]}})
    configuration_requests.complete_request(
        connection, configuration_requests.ConfigurationRequest(1, "etl", ""), None
    )
    pending_log.add_logging_connection(connection, "one")


def _run_dashboard_statements(connection, batch_id):
    batch_queries.list_batches(connection, "default", "Done", 0, 10)
    batch_queries.list_latest_batches_per_group(connection, 10)
    batches.list_current_batches(connection)
    grid_queries.list_process_names(connection, "default", "ex", 0, 10)
    grid_queries.load_display_statuses(connection, [batch_id])
    grid_queries.load_display_statuses(connection, [1, batch_id], [1, 2])
    batch_queries.list_action_times(connection, batch_id, "Restarted")
    batch_queries.load_last_success_times(connection)
    load_idle_seconds(connection, [batch_id])
    execution_queries.list_events(
        connection, batch_id, only_warnings=True, newest_first=True, offset=1, limit=10
    )
    execution_queries.list_events(connection, batch_id, search="[x")
    execution_queries.count_processes_by_display_status(connection, batch_id)
    alerts.list_latest_alerts(connection, 10, 1, "failed")
    run_record_queries.load_latest_attempts(connection, 1, 10)
    run_record_queries.load_run_records(connection, [1])
    batch_jobs.load_process_ids(connection, batch_id)
    samples.list_wait_totals(connection, batch_id)
    samples.load_sampled_jobs(connection, [1])
    duration_queries.list_handler_spans(connection, batch_id, 10)
    duration_queries.find_last_end_time(connection, batch_id)
    processes.find_group(connection, "extract")
    processes.list_kinds(connection)
    process_queries.list_processes(connection, "ex", 0, 10)
    process_id = process_queries.find_process(connection, "extract").id
    process_queries.find_latest_batch_id(connection, process_id)
    process_queries.is_in_batch(connection, batch_id, process_id)
    process_queries.list_successes(connection, process_id, 10)
    execution_queries.load_outputs(connection, [1])
    process_queries.load_definition(connection, process_id, None)
