"""The Sprockit properties in the store, and their effect on batches."""

from contextlib import closing
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from orchestrator import __version__
from tests.support.dialects import build_dialect_params
from tests.support.process_xml import build_command, build_process
from tests.support.project import ProjectFixture
from tests.support.store_templates import create_postgresql_store


def test_all_13_properties_are_seeded(local):
    values = {entry["name"]: entry["value"] for entry in local.run_json("property", "list")}

    assert len(values) == 13
    assert (values["BatchTimeout"], values["RollingAverageBatchDays"]) == ("1425", "127")
    assert values["SprockitVersion"] == __version__


def test_a_property_name_is_case_insensitive_when_its_value_is_set(local):
    local.run("property", "set", "sqlactivityretentionperiod", "-1")

    assert local.run("property", "get", "SqlActivityRetentionPeriod").stdout == "-1\n"


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("MaxConcurrentHandlers", "0", "from 1 to"),
        ("MaxConcurrentHandlers", "2.5", "whole number"),
        ("BatchTimeout", "nan", "must be a number"),
        ("RollingAverageBatchDays", "128", "to 127"),
        ("SprockitVersion", "9", "read-only"),
        ("MaxHandlers", "2", "Did you mean 'MaxConcurrentHandlers'?"),
    ],
)
def test_an_invalid_value_is_rejected(local, name, value, expected):
    old_properties = local.run_json("property", "list")

    assert expected in local.run("property", "set", name, value, exit_code=2).stderr
    assert local.run_json("property", "list") == old_properties


@pytest.fixture(scope="module")
def invalid_stored_value(tmp_path_factory):
    """A batch during which BatchTimeout becomes invalid in the table, and a later submission."""
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        local.configure(build_process("a", writes=["t"]), build_process("b", reads=["t"]))
        local.block_steps("a")
        batch = local.start("submit-batch")
        local.wait_until_steps_start("a")

        local.run_query(
            "UPDATE Property SET PropertyValue = 'lots' WHERE PropertyName = 'BatchTimeout'"
        )

        batch.wait_for_output("Keeping the last valid properties")
        local.unblock_steps("a")
        recording.exit_code = batch.wait()
        recording.submit_error = local.run("submit-batch", exit_code=2).stderr
    return recording


@pytest.mark.xdist_group("invalid_stored_value")
def test_an_invalid_value_in_the_table_does_not_stop_a_running_batch(invalid_stored_value):
    assert invalid_stored_value.exit_code == 0


@pytest.mark.xdist_group("invalid_stored_value")
def test_an_invalid_value_in_the_table_blocks_new_batches(invalid_stored_value):
    assert "property set BatchTimeout" in invalid_stored_value.submit_error


@pytest.fixture(scope="module", params=["local", "fleet"])
def timed_out_batch(request, tmp_path_factory, postgresql, redis_server):
    """A batch that exceeds BatchTimeout, and is restarted years after its start."""
    urls = ()
    if request.param == "fleet":
        urls = postgresql.build_url(create_postgresql_store(postgresql)), redis_server.url
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"), *urls)) as project:
        project.configure(build_process("a", writes=["t"]), build_process("b", reads=["t"]))
        project.block_steps("a")
        batch = project.start("submit-batch")
        project.wait_until_steps_start("a")

        project.run("property", "set", "BatchTimeout", "0.01")

        recording.exit_code = batch.wait()
        recording.status = project.run_json("status")["batch"]["status"]

        project.run("property", "set", "BatchTimeout", "60")
        project.run_query(
            "UPDATE sprockit.Batch "
            "SET StartDateTime = '2020-01-01 00:00:00', RunStartDateTime = '2020-01-01 00:00:00'"
        )
        project.unblock_steps("a")
        recording.restart = project.run("restart", exit_code=None)
    return recording


@pytest.mark.xdist_group("timed_out_batch")
def test_batch_timeout_stops_the_batch(timed_out_batch):
    assert (timed_out_batch.exit_code, timed_out_batch.status) == (1, "TimedOut")


@pytest.mark.xdist_group("timed_out_batch")
def test_a_restart_resets_the_batch_timeout(timed_out_batch):
    assert timed_out_batch.restart.exit_code == 0, timed_out_batch.restart.output


EXPIRED_TIME = "'2020-01-01 00:00:00.000000'"
TABLE_BY_RETENTION_PROPERTY = {
    "LogRetentionPeriod": "Event",
    "SqlActivityRetentionPeriod": "SqlActivity",
    "SsisPerfmonRetentionPeriod": "SsisPerformanceCounters",
}


@pytest.fixture(scope="module", params=build_dialect_params("purged_store"))
def purged_store(request, tmp_path_factory, create_module_database):
    """A store with expired rows, in which each batch enables one more retention period."""
    recording = SimpleNamespace()
    store_url = create_module_database(request.param)
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"), store_url)) as project:
        logging_command = build_command("orchestrator log-event hello; exit 1")
        project.configure(
            build_process("a", logging_command),
            build_process("rare", group="rare"),
            build_process("tick", group="tick"),
        )
        for name in TABLE_BY_RETENTION_PROPERTY:
            project.run("property", "set", name, -1)
        for group, exit_code in (("default", 1), ("rare", 0), ("default", 1)):
            project.run("submit-batch", "--group", group, exit_code=exit_code)
        project.run_query(f"UPDATE sprockit.Batch SET EndDateTime = {EXPIRED_TIME}")
        for time in (EXPIRED_TIME, f"'{datetime.now(UTC):%Y-%m-%d %H:%M:%S.%f}'"):
            project.run_query(
                "INSERT INTO sprockit.SqlActivity (SampleDateTime, IntervalSeconds, ExecutionId, "
                f"ConnectionName, ChainDepth, SessionId) VALUES ({time}, 1, 1, 'c', 0, 1)"
            )
            project.run_query(
                "INSERT INTO sprockit.SsisPerformanceCounters (SampleDateTime, ExecutionId, "
                f"CounterName, CounterValue) VALUES ({time}, 1, 'c', 1)"
            )

        recording.row_counts_by_property = {}
        for name in TABLE_BY_RETENTION_PROPERTY:
            project.run("property", "set", name, 30)
            project.run("submit-batch", "--group", "tick")
            recording.row_counts_by_property[name] = {
                table: len(project.run_query(f"SELECT 1 FROM sprockit.{table}"))
                for table in TABLE_BY_RETENTION_PROPERTY.values()
            }
        recording.batch_ids = project.run_query("SELECT BatchId FROM sprockit.Batch")
        recording.error_counts = project.run_query("SELECT COUNT(*) FROM sprockit.Error")
    return recording


def test_each_retention_period_purges_its_own_tables(purged_store):
    expected = dict.fromkeys(TABLE_BY_RETENTION_PROPERTY.values(), 2)

    for name, table in TABLE_BY_RETENTION_PROPERTY.items():
        expected[table] = 1
        assert purged_store.row_counts_by_property[name] == expected


def test_the_latest_batch_of_a_group_is_never_purged(purged_store):
    assert sorted(purged_store.batch_ids) == [(n,) for n in range(2, 7)]
    assert purged_store.error_counts == [(1,)]
