"""Work that has committed rows and then failed is repeated only where that is safe."""

import pytest

from tests.support.process_xml import build_command, build_parameters, build_process, build_sql

APPEND = "INSERT INTO fact VALUES (1);"
FAIL = "SELECT * FROM created_later;"


@pytest.fixture
def warehouse_url(local):
    local.write_settings(wh="sqlite:///wh.db")
    warehouse_url = f"sqlite:///{local.root}/wh.db"
    local.run_query("CREATE TABLE fact (id)", warehouse_url)
    return warehouse_url


def fail_batch_and_create_table(project, warehouse_url, script, extra=""):
    project.configure(
        build_process("load", build_sql(script + FAIL), extra=extra, transaction="false")
    )
    project.run("submit-batch", exit_code=1)
    project.run_query("CREATE TABLE created_later (id)", warehouse_url)


@pytest.mark.parametrize("script", [APPEND, f"DELETE FROM fact WHERE id = 2; {APPEND}"])
def test_a_restart_does_not_repeat_a_script_that_has_appended(local, warehouse_url, script):
    fail_batch_and_create_table(local, warehouse_url, script)

    output = local.run("restart", exit_code=1).stdout

    assert "outcome is unknown: load" in output
    assert "orchestrator skip load" in output
    assert local.run_query("SELECT id FROM fact", warehouse_url) == [(1,)]


def test_a_rewind_repeats_a_script_that_has_appended(local, warehouse_url):
    fail_batch_and_create_table(local, warehouse_url, APPEND)
    local.run_query("DELETE FROM fact", warehouse_url)

    local.run("rewind", "load")
    local.run("restart")

    assert local.run_query("SELECT id FROM fact", warehouse_url) == [(1,)]


def test_a_restart_repeats_a_script_that_clears_what_it_loads(local, warehouse_url):
    fail_batch_and_create_table(local, warehouse_url, f"DELETE FROM fact; {APPEND}")

    local.run("restart")

    assert local.run_query("SELECT id FROM fact", warehouse_url) == [(1,)]


def test_a_restart_repeats_a_script_with_a_retry_element(local, warehouse_url):
    fail_batch_and_create_table(local, warehouse_url, APPEND, '<Retry attempts="0"/>')

    local.run("restart")

    assert local.get_attempt_statuses() == ["Errored", "Done"]


def test_a_new_batch_is_rejected_for_an_incremental_script_that_has_appended(local, warehouse_url):
    fail_batch_and_create_table(
        local, warehouse_url, APPEND, build_parameters(SprockitProcessWatermark=0)
    )

    assert "could load them twice" in local.run("submit-batch", exit_code=3).stderr
    assert local.run_query("SELECT id FROM fact", warehouse_url) == [(1,)]


def test_a_restart_does_not_repeat_a_procedure_that_has_committed(warehouse):
    warehouse.run_statements(
        postgresql=[
            "CREATE PROCEDURE dbo.load() LANGUAGE plpgsql AS $$ BEGIN "
            "INSERT INTO dbo.t VALUES ('row'); COMMIT; RAISE 'broken'; END $$"
        ],
        sqlserver=[
            "CREATE PROCEDURE dbo.[load] AS BEGIN INSERT dbo.t VALUES ('row'); "
            "RAISERROR('broken', 16, 1) END"
        ],
    )
    warehouse.configure(build_process("MyDb.dbo.load", ""))
    warehouse.run("submit-batch", exit_code=1)

    warehouse.run("restart", exit_code=1)

    assert warehouse.read_rows() == ["row"]


def test_a_restart_does_not_repeat_a_command_that_has_logged_rows(local):
    local.configure(
        build_process("load", build_command("orchestrator log-event Loaded --rows 5; exit 1"))
    )
    local.run("submit-batch", exit_code=1)

    local.run("restart", exit_code=1)

    assert local.get_attempt_statuses() == ["Errored"]


def test_the_alert_suggests_a_rewind(local, warehouse_url):
    fail_batch_and_create_table(local, warehouse_url, APPEND)

    assert "orchestrator rewind load" in local.run_json("alerts")[0]["remedy"]


def test_a_selection_does_not_repeat_a_script_that_has_appended(local, warehouse_url):
    fail_batch_and_create_table(local, warehouse_url, APPEND)

    error = local.run("submit-batch", "--select", "load", exit_code=3).stderr

    assert "this selection could load them twice" in error


def test_a_restart_does_not_repeat_a_script_that_was_renamed_and_edited(local, warehouse_url):
    fail_batch_and_create_table(local, warehouse_url, APPEND)
    local.configure(build_process("renamed", build_sql(f"{APPEND} -- edited"), transaction="false"))

    local.run("restart", exit_code=1)

    assert local.run_query("SELECT id FROM fact", warehouse_url) == [(1,)]
