"""The routines that users call inside the database."""

from contextlib import closing
from types import SimpleNamespace

import pytest
import sqlalchemy
from sqlalchemy.exc import DBAPIError

from tests.support.dialects import build_dialect_params
from tests.support.process_xml import build_command, build_parameters, build_process, build_sql
from tests.support.project import WarehouseFixture, build_odbc_url
from tests.support.waiting import wait_until

INSERT_RECORDS = {
    "sqlserver": """
        CREATE PROCEDURE dbo.usp_InsertRecords (@sprockitExecutionId INT = -1) AS
        BEGIN
          DECLARE @rows INT
          INSERT INTO dbo.t (v) SELECT v FROM dbo.NewRecords
          SET @rows = @@ROWCOUNT
          EXEC {store}.sprockit.usp__LogExecutionProperty
            @sprockitExecutionId = @sprockitExecutionId, @propertyName = N'RowsInserted',
            @propertyValue = @rows
          EXEC {store}.sprockit.usp__LogExecutionEvent @sprockitExecutionId = @sprockitExecutionId,
            @msg = N'Appended', @rows = @rows
        END""",
    "postgresql": """
        CREATE PROCEDURE dbo.usp_InsertRecords(sprockitExecutionId int = -1) LANGUAGE plpgsql AS $$
        DECLARE appended int;
        BEGIN
          INSERT INTO dbo.t (v) SELECT v FROM dbo.NewRecords;
          GET DIAGNOSTICS appended = ROW_COUNT;
          CALL sprockit.usp__LogExecutionProperty(sprockitExecutionId, 'RowsInserted', appended);
          CALL sprockit.usp__LogExecutionEvent(sprockitExecutionId, 'Appended', rows => appended);
        END $$""",
}


def list_events(project):
    return [
        (event["message"], event["rows"], event["is_warning"])
        for event in project.run_json("events")
    ]


def parse_inserted_row_counts(warehouse):
    """Return RowsInserted as tvf_ParsePropertyValue reads it, or None without that function."""
    if not warehouse.run_query(
        "SELECT 1 FROM information_schema.routines WHERE routine_name LIKE 'tvf%'"
    ):
        assert "Babelfish" in warehouse.run_query("SELECT @@VERSION")[0][0]
        return None
    join = "OUTER APPLY" if warehouse.dialect == "sqlserver" else "CROSS JOIN LATERAL"
    return warehouse.run_query(
        f"SELECT CAST(tvf.PropertyValue AS INT) FROM sprockit.Execution e {join} "
        "sprockit.tvf_ParsePropertyValue('RowsInserted', e.ExecutionConfiguration) tvf"
    )


def record_latest_batch(warehouse):
    return SimpleNamespace(
        properties=warehouse.run_json("executions")[0]["properties"],
        # Babelfish lacks the views for statistics and activity, which adds warnings.
        events=[event for event in list_events(warehouse) if not event[2]],
    )


@pytest.fixture(
    scope="module", params=build_dialect_params("logging_procedure", ["postgresql", "sqlserver"])
)
def logging_procedure(request, tmp_path_factory, create_module_database):
    """A procedure configured in SQL, run in a batch, outside one, and in a batch at log level 0."""
    recording = SimpleNamespace()
    root = tmp_path_factory.mktemp("project")
    with closing(WarehouseFixture(root, request.param, create_module_database)) as warehouse:
        warehouse.run("upgrade")
        if warehouse.dialect == "postgresql":
            warehouse.run("install-logging", "MyDb")
        body = INSERT_RECORDS[warehouse.dialect].format(
            store=sqlalchemy.make_url(warehouse.store).database
        )
        for statement in (
            "CREATE TABLE dbo.NewRecords (v VARCHAR(9))",
            "INSERT INTO dbo.NewRecords VALUES ('a'), ('b')",
            body,
        ):
            warehouse.run_query(statement, warehouse.url)
        xml = build_process(
            "MyDb.dbo.usp_InsertRecords", "", reads=["MyDb.dbo.NewRecords"], writes=["MyDb.dbo.t"]
        )
        warehouse.call_routine("usp__ConfigureProcess", f"'{xml}'")

        warehouse.run("submit-batch")
        recording.first_batch = record_latest_batch(warehouse)
        recording.rows_after_batch = warehouse.read_rows()
        recording.parsed_row_counts = parse_inserted_row_counts(warehouse)

        warehouse.run_statements(
            sqlserver=["EXEC dbo.usp_InsertRecords"], postgresql=["CALL dbo.usp_InsertRecords()"]
        )
        recording.rows_after_direct_call = warehouse.read_rows()

        warehouse.run_query("UPDATE sprockit.Process SET LogLevel = 0")
        warehouse.run("submit-batch")
        recording.level_0_batch = record_latest_batch(warehouse)
    return recording


def test_a_procedure_configured_in_sql_runs(logging_procedure):
    assert logging_procedure.rows_after_batch == ["a", "b"]


def test_a_procedure_logs_a_property(logging_procedure):
    assert logging_procedure.first_batch.properties["RowsInserted"] == "2"


def test_a_procedure_logs_an_event(logging_procedure):
    assert logging_procedure.first_batch.events == [("Appended", 2, False)]


def test_tvf_parse_property_value_reads_a_logged_property(logging_procedure):
    if logging_procedure.parsed_row_counts is None:
        pytest.skip("tvf_ParsePropertyValue is not installed on Babelfish")

    assert logging_procedure.parsed_row_counts == [(2,)]


def test_log_level_0_drops_events_but_not_properties(logging_procedure):
    assert logging_procedure.level_0_batch.events == []
    assert logging_procedure.level_0_batch.properties["RowsInserted"] == "2"


def test_a_logging_procedure_runs_outside_a_batch(logging_procedure):
    assert len(logging_procedure.rows_after_direct_call) == 4


@pytest.fixture(
    scope="module", params=build_dialect_params("failed_transaction", ["postgresql", "sqlserver"])
)
def failed_transaction(request, tmp_path_factory, create_module_database):
    """A script that logs entries, blocks on a lock, logs another entry, and then fails."""
    recording = SimpleNamespace()
    root = tmp_path_factory.mktemp("project")
    with closing(WarehouseFixture(root, request.param, create_module_database)) as warehouse:
        warehouse.run("install-logging", "MyDb")
        recording.special_text = 'é 100% %s "q" <&> \\ ' + "lo😀g " * 600 + "."
        script = {
            "postgresql": """SET client_min_messages = error; INSERT INTO dbo.t VALUES ('x');
                CALL sprockit.usp__LogExecutionProperty(
                    :sprockitExecutionId, 'Awkward', :text::text);
                CALL sprockit.usp__LogExecutionEvent(:sprockitExecutionId, 'halfway', NULL, true);
                SELECT * FROM dbo.gate;
                CALL sprockit.usp__LogExecutionEvent(:sprockitExecutionId, 'last'); SELECT 1 / 0""",
            "sqlserver": """INSERT INTO dbo.t VALUES ('x'); DECLARE @text NVARCHAR(4000) = :text;
                EXEC sprockit.usp__LogExecutionProperty :sprockitExecutionId, 'Awkward', @text;
                EXEC sprockit.usp__LogExecutionEvent :sprockitExecutionId, 'halfway', @isWarning = 1
                GO
                DELETE FROM dbo.gate;
                EXEC sprockit.usp__LogExecutionEvent :sprockitExecutionId, 'last'; SELECT 1 / 0""",
        }[warehouse.dialect]
        warehouse.configure(
            build_process("s", build_sql(script) + build_parameters(text=recording.special_text))
        )
        warehouse.run_query(
            "CREATE TABLE dbo.gate (n INT); INSERT INTO dbo.gate VALUES (1)", warehouse.url
        )
        engine = sqlalchemy.create_engine(warehouse.url, poolclass=sqlalchemy.NullPool)
        with engine.begin() as lock_holder:
            lock = (
                "LOCK dbo.gate"
                if warehouse.dialect == "postgresql"
                else "UPDATE dbo.gate SET n = 2"
            )
            lock_holder.exec_driver_sql(lock)
            batch = warehouse.start("submit-batch")
            recording.events_during_transaction = wait_until(lambda: list_events(warehouse))

        recording.exit_code = batch.wait()
        recording.rows = warehouse.read_rows()
        recording.events = list_events(warehouse)
        recording.properties = warehouse.run_json("executions")[0]["properties"]
    return recording


def test_entries_are_seen_during_a_transaction(failed_transaction):
    assert failed_transaction.events_during_transaction == [("halfway", None, True)]


def test_entries_survive_a_rollback(failed_transaction):
    assert failed_transaction.exit_code == 1
    assert failed_transaction.rows == []
    assert failed_transaction.events == [("halfway", None, True), ("last", None, False)]


def test_a_long_property_with_special_characters_is_unaltered(failed_transaction):
    assert failed_transaction.properties == {"Awkward": failed_transaction.special_text}


def test_a_timestamp_makes_the_round_trip_as_a_watermark_with_all_its_digits(warehouse):
    warehouse.run("install-logging", "MyDb")
    warehouse.run_statements(
        sqlserver=[
            """CREATE PROCEDURE dbo.p @sprockitExecutionId INT,
                @SprockitProcessWatermark DATETIME2(6) AS
            DECLARE @next DATETIME2(6) = '2026-03-04T05:06:07.123456', @nothing INT;
            IF @SprockitProcessWatermark = @next INSERT INTO dbo.t VALUES ('same');
            EXEC sprockit.usp__LogExecutionProperty @sprockitExecutionId,
                'SprockitProcessWatermark', @next;
            EXEC sprockit.usp__LogExecutionProperty @sprockitExecutionId,
                'SprockitProcessWatermark', @nothing"""
        ],
        postgresql=[
            """CREATE PROCEDURE dbo.p(sprockit_execution_id int, SprockitProcessWatermark timestamp)
            LANGUAGE plpgsql SET DateStyle = 'SQL, DMY' AS $$
            DECLARE next timestamp = '2026-03-04T05:06:07.123456';
            BEGIN
            INSERT INTO dbo.t SELECT 'same' WHERE SprockitProcessWatermark = next;
            CALL sprockit.usp__LogExecutionProperty($1, 'SprockitProcessWatermark', next);
            CALL sprockit.usp__LogExecutionProperty($1, 'SprockitProcessWatermark', NULL);
            END $$"""
        ],
    )
    warehouse.configure(
        build_process("MyDb.dbo.p", build_parameters(SprockitProcessWatermark="1900-01-01"))
    )

    warehouse.run("submit-batch")
    warehouse.run("submit-batch")

    assert warehouse.read_rows() == ["same"]


@pytest.mark.parametrize("url_attribute", ["store", "url"])
@pytest.mark.installed
def test_entries_from_another_session_are_collected(warehouse, url_attribute):
    warehouse.run("install-logging", "MyDb")
    url = getattr(warehouse, url_attribute)
    warehouse.configure(build_process("a"))
    warehouse.block_steps("a")
    batch = warehouse.start("submit-batch")
    warehouse.wait_until_steps_start("a")

    warehouse.call_routine(
        "usp__LogExecutionProperty", 1, "'SprockitProcessWatermark'", 42, url=url
    )
    warehouse.call_routine("usp__LogExecutionEvent", 1, "'from outside'", 7, url=url)
    warehouse.call_routine("usp__LogExecutionEvent", -1, "'by hand'", url=url)
    warehouse.unblock_steps("a")

    assert batch.wait() == 0
    assert list_events(warehouse) == [("from outside", 7, False)]
    assert warehouse.run_json("executions")[0]["properties"] == {"SprockitProcessWatermark": "42"}
    assert warehouse.run_json("watermark", "list")[0]["value"] == "42"
    assert warehouse.run_query("SELECT COUNT(*) FROM sprockit.PendingLogEntry", url) == [(0,)]


@pytest.mark.parametrize("warehouse", ["postgresql"], indirect=True)
@pytest.mark.parametrize("url_attribute", ["store", "url"])
def test_an_older_watermark_from_another_session_does_not_replace_a_newer_one(
    warehouse, url_attribute
):
    warehouse.run("install-logging", "MyDb")
    text = """while [ -e hold-a ]; do sleep 0.02; done
        orchestrator log-property SprockitProcessWatermark 200"""
    warehouse.configure(build_process("a", build_command(text)))
    warehouse.block_steps("a")
    batch = warehouse.start("submit-batch")
    batch.wait_for_output("Running   a")

    warehouse.call_routine(
        "usp__LogExecutionProperty",
        1,
        "'SprockitProcessWatermark'",
        100,
        url=getattr(warehouse, url_attribute),
    )
    warehouse.unblock_steps("a")

    assert batch.wait() == 0
    assert warehouse.run_json("watermark", "list")[0]["value"] == "200"


@pytest.mark.parametrize("warehouse", ["postgresql"], indirect=True)
def test_entries_that_a_script_logs_through_odbc_are_collected(warehouse):
    warehouse.write_settings(MyDb=warehouse.url, odbc=build_odbc_url(warehouse.url))
    warehouse.run("install-logging", "MyDb")
    script = "CALL sprockit.usp__LogExecutionEvent(CAST(:sprockitExecutionId AS int), 'by ODBC')"
    warehouse.configure(build_process("s", build_sql(script), connection="odbc"))

    warehouse.run("submit-batch")

    assert list_events(warehouse) == [("by ODBC", None, False)]


def test_install_logging_replaces_foreign_routines_only_with_the_replace_option(warehouse):
    warehouse.run_statements(
        sqlserver=[
            "CREATE SCHEMA sprockit",
            "CREATE PROCEDURE sprockit.usp__LogExecutionEvent @id INT, @msg NVARCHAR(9) "
            "AS INSERT INTO dbo.t VALUES (@msg)",
        ],
        postgresql=[
            "CREATE SCHEMA sprockit",
            "CREATE PROCEDURE sprockit.usp__LogExecutionEvent(id int, msg text) "
            "LANGUAGE sql AS $$ INSERT INTO dbo.t VALUES (msg) $$",
        ],
    )

    assert "--replace" in warehouse.run("install-logging", "MyDb", exit_code=2).stderr
    warehouse.call_routine("usp__LogExecutionEvent", 1, "'theirs'", url=warehouse.url)
    warehouse.run("install-logging", "MyDb", "--replace")
    warehouse.run("install-logging", "MyDb")
    warehouse.call_routine("usp__LogExecutionEvent", 1, "'ours'", url=warehouse.url)

    assert warehouse.read_rows() == ["theirs"]
    assert warehouse.run_query("SELECT EntryText FROM sprockit.PendingLogEntry", warehouse.url) == [
        ("ours",)
    ]


def test_usp_set_property_checks_its_value(warehouse):
    warehouse.run("upgrade")

    warehouse.call_routine("usp_SetProperty", "'maxconcurrenthandlers'", 9)
    warehouse.call_routine("usp_SetProperty", "'BatchTimeout'", "'0.5'")

    for name, value, expected in (
        ("MaxConcurrentHandlers", "0", "whole number from 1"),
        ("MaxConcurrentHandlers", "1.5", "whole number from 1"),
        ("RollingAverageBatchDays", "", "whole number from 0"),
        ("BatchTimeout", "soon", "must be a number"),
        ("SprockitVersion", "9", "read-only"),
        ("Nothing", "1", "no property"),
    ):
        with pytest.raises(DBAPIError, match=expected):
            warehouse.call_routine("usp_SetProperty", f"'{name}'", f"'{value}'")
    values = {entry["name"]: entry["value"] for entry in warehouse.run_json("property", "list")}
    assert (values["MaxConcurrentHandlers"], values["BatchTimeout"]) == ("9", "0.5")


def test_usp_stop_running_batch_stops_the_batch_of_its_group(warehouse):
    warehouse.configure(build_process("a"))
    warehouse.block_steps("a")
    batch = warehouse.start("submit-batch")
    warehouse.wait_until_steps_start("a")

    warehouse.call_routine("usp__StopRunningBatch", "'another group'")
    assert list_events(warehouse) == []
    warehouse.call_routine("usp__StopRunningBatch")

    assert batch.wait() == 1
    assert warehouse.run_json("status")["batch"]["status"] == "Stopped"
    assert list_events(warehouse)[0][0].startswith("Stopped by ")


def queue_definitions(warehouse):
    """Configure one process from a file, and queue two valid and two invalid definitions."""
    warehouse.configure(build_process("from file", writes=["t"]))
    for xml in (
        build_process("second", after=["first"]),
        build_process("typo", priorty=1),
        build_process("first", reads=["t"]),
        build_process("second_writer", writes=["t"]),
    ):
        warehouse.call_routine("usp__ConfigureProcess", f"'{xml}'")


def test_queued_definitions_are_validated_like_files(warehouse):
    queue_definitions(warehouse)

    result = warehouse.run_json("configure", "--prune")

    assert sorted(result["added"]) == ["first", "second"]
    assert "Did you mean 'priority'?" in result["rejected"][0]
    assert "both write" in result["rejected"][1]
    assert warehouse.run_query("SELECT Status FROM sprockit.ConfigurationRequest ORDER BY 1") == [
        *[("Applied",)] * 2,
        *[("Rejected",)] * 2,
    ]


def test_queued_definitions_are_not_pruned(warehouse):
    queue_definitions(warehouse)
    warehouse.run("configure", "--prune")

    assert warehouse.run_json("configure", "--prune")["retired"] == []


def test_a_rejected_queued_definition_does_not_block_a_batch(warehouse):
    queue_definitions(warehouse)
    warehouse.run("configure", "--prune")
    warehouse.call_routine("usp__ConfigureProcess", f"'{build_process('MyDbb.dbo.p', '')}'")

    assert "Rejected what" in warehouse.run("submit-batch").stderr
    assert warehouse.trace.starts == ["from file", "first", "second"]
