"""A watermark logged by another database session is never lost.

Collecting that watermark never executes the process again.
"""

import socket

import pytest
import sqlalchemy

from tests.support.process_xml import build_command, build_parameters, build_process, build_python
from tests.support.tds import ssis_catalog
from tests.support.tds.ssis_catalog import PACKAGE_NAME, ScriptedCatalog
from tests.support.waiting import wait_until

WATERMARK = "SprockitProcessWatermark"
SETTINGS = "[retry]\nattempts = 1\ninitial_interval = 0"
STEP = build_python("steps:step") + build_parameters(name="extract", **{WATERMARK: 0})


@pytest.fixture
def logging_url(local, create_database):
    url = create_database("postgresql")
    local.write_settings(SETTINGS, logs=url)
    local.run("install-logging", "logs")
    return url


def log_watermark(project, url, value):
    project.run_query(f"CALL sprockit.usp__LogExecutionProperty(1, '{WATERMARK}', {value})", url)


def inject_collection_failure(project, url):
    """Make log collection fail by renaming a column of PendingLogEntry at `url`.

    Log entries can still be inserted.
    """
    project.run_query(
        "ALTER TABLE sprockit.PendingLogEntry RENAME PendingLogEntryId TO renamed", url
    )


def clear_collection_failure(project, url):
    project.run_query(
        "ALTER TABLE sprockit.PendingLogEntry RENAME renamed TO PendingLogEntryId", url
    )


def get_watermark(project):
    return project.run_json("watermark", "list")[0]["value"]


def start_blocked_batch(project, **attributes):
    project.configure(
        build_process("extract", STEP, **attributes), build_process("load", after=["extract"])
    )
    project.block_steps("extract")
    batch = project.start("submit-batch")
    project.wait_until_steps_start("extract")
    return batch


def test_a_restart_collects_a_missed_watermark_without_repeating_the_work(local, logging_url):
    batch = start_blocked_batch(local)
    log_watermark(local, logging_url, 42)
    inject_collection_failure(local, logging_url)

    local.unblock_steps("extract")

    assert batch.wait() == 1
    assert "its watermark may be among the log entries on connection 'logs'" in batch.output
    outcomes = {(record["status"], record["effect"]) for record in local.run_json("executions")}
    assert outcomes == {("Errored", "Complete")}
    local.run("submit-batch", exit_code=3)
    clear_collection_failure(local, logging_url)
    local.run("restart")
    assert local.trace.starts == ["extract", "load"]
    assert get_watermark(local) == "42"
    assert local.run_query("SELECT * FROM sprockit.PendingLogEntry", logging_url) == []


def test_an_earlier_watermark_does_not_hide_a_missed_one(local, logging_url):
    log_then_wait = build_command(
        f"orchestrator log-property {WATERMARK} 1; touch logged; "
        "until [ -e released ]; do sleep 0.05; done"
    )
    local.configure(build_process("extract", log_then_wait))
    batch = local.start("submit-batch")
    wait_until((local.root / "logged").exists)
    log_watermark(local, logging_url, 42)
    inject_collection_failure(local, logging_url)

    local.write_file("released", "")

    assert batch.wait() == 1
    clear_collection_failure(local, logging_url)
    local.run("restart")
    assert get_watermark(local) == "42"


def test_a_package_keeps_its_first_watermark_and_its_errors(local, logging_url, tds_server):
    catalog = ScriptedCatalog(tds_server)
    catalog.parameters, catalog.errors = {WATERMARK: "Int64"}, ["Row 7 was rejected"]
    local.write_settings(SETTINGS, logs=logging_url, SSISDB=tds_server.build_url("SSISDB"))
    local.configure(build_process(PACKAGE_NAME, '<Retry attempts="1" initialInterval="0"/>'))
    batch = local.start("submit-batch")
    catalog.wait_for_poll()
    log_watermark(local, logging_url, 42)
    inject_collection_failure(local, logging_url)

    catalog.status = ssis_catalog.SUCCEEDED

    assert batch.wait() == 1
    clear_collection_failure(local, logging_url)
    assert "Done with 1 error" in local.run("restart").stdout
    assert catalog.count_calls("create_execution") == 1
    assert get_watermark(local) == "42"


def test_entries_on_a_healthy_connection_are_recorded_once(local, logging_url, create_database):
    second_url = create_database("postgresql")
    local.write_settings(SETTINGS, logs=logging_url, second=second_url)
    local.run("install-logging", "second")
    batch = start_blocked_batch(local, connection="second")
    log_watermark(local, logging_url, 42)
    local.run_query("CALL sprockit.usp__LogExecutionEvent(1, 'extracted')", logging_url)
    inject_collection_failure(local, second_url)
    local.unblock_steps("extract")
    assert batch.wait() == 1
    clear_collection_failure(local, second_url)

    local.run("restart")

    assert [record["message"] for record in local.run_json("events") if record["process"]] == [
        "extracted"
    ]
    assert get_watermark(local) == "42"


def test_an_older_entry_does_not_replace_the_watermark_at_a_restart(local, logging_url):
    script = f"while [ -e hold-a ]; do sleep 0.02; done; orchestrator log-property {WATERMARK} 200"
    local.configure(build_process("a", build_command(script), writes=["logs.public.orders"]))
    local.block_steps("a")
    batch = local.start("submit-batch")
    batch.wait_for_output("Running   a")
    log_watermark(local, logging_url, 100)
    inject_collection_failure(local, logging_url)
    local.unblock_steps("a")
    assert batch.wait() == 1
    clear_collection_failure(local, logging_url)

    local.run("restart")

    assert get_watermark(local) == "200"


def test_a_watermark_in_the_store_survives_a_failed_collection(local, logging_url, create_database):
    local.store = local.environment["ORCHESTRATOR_STORE"] = create_database(
        "postgresql", is_store=True
    )
    local.run("install-logging", "logs")
    batch = start_blocked_batch(local)
    log_watermark(local, local.store, 42)
    inject_collection_failure(local, logging_url)
    local.unblock_steps("extract")
    assert batch.wait() == 1
    clear_collection_failure(local, logging_url)

    local.run("restart")

    assert get_watermark(local) == "42"


def test_an_unreachable_connection_is_retried_a_bounded_number_of_times(local, logging_url):
    local.configure(build_process("extract", STEP))
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        url = sqlalchemy.make_url(logging_url).set(port=unused_socket.getsockname()[1])
        local.write_settings(SETTINGS, logs=url.render_as_string(hide_password=False))

        local.run("submit-batch", exit_code=1)

    assert local.get_attempt_statuses() == ["Errored"] * 3
    assert local.trace.starts == ["extract"]


def test_a_process_without_a_watermark_gets_only_a_warning(local, logging_url):
    local.configure(build_process("plain"))
    inject_collection_failure(local, logging_url)

    local.run("submit-batch")

    assert "on connection 'logs' is missing" in local.run("events").stdout


def test_a_stop_ends_a_collection_that_is_blocked(local, logging_url):
    batch = start_blocked_batch(local)
    engine = sqlalchemy.create_engine(logging_url, poolclass=sqlalchemy.NullPool)
    with engine.begin() as connection:
        connection.exec_driver_sql("LOCK sprockit.PendingLogEntry")
        local.unblock_steps("extract")
        waiting_locks = "SELECT 1 FROM pg_locks WHERE NOT granted"
        wait_until(lambda: local.run_query(waiting_locks, logging_url), "the collection to block")

        local.run("stop")

        assert batch.wait() == 1
    local.run("restart")
    assert local.trace.starts == ["extract", "load"]
