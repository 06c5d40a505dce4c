"""Batches with incremental transfers: rows that a consumer could miss, and full refreshes."""

import pytest

from tests.support.dashboard import Dashboard
from tests.support.process_xml import build_command, build_parameters, build_process, build_sql

_FAIL_IF_BROKEN = "SELECT abs(-9223372036854775807 - 1) FROM fault;"
_BY_BATCH_ID = "INSERT INTO fact SELECT id FROM raw WHERE sprockit_batch_id = :batch_id"
_BY_BATCH_DATE = "INSERT INTO fact SELECT id FROM raw WHERE day = :batch_date"
_WHOLE_TABLE = "DELETE FROM fact; INSERT INTO fact SELECT id FROM raw"
_DRAIN = "INSERT INTO fact SELECT id FROM raw; DELETE FROM raw"
_REJECTION = "stored new rows with copy, but model has not loaded them"
_BACKFILL = "backfill", "--from", "2026-01-01", "--to", "2026-01-02"


def build_copy(name="copy", copy='cursor="id"', table="", **attributes):
    body = f'<Copy table="orders" {copy}/><OutputTable connection="wh" name="raw" {table}/>'
    return build_process(name, body, **{"connection": "source", **attributes})


def build_model(script, name="model", **attributes):
    return build_process(name, build_sql(_FAIL_IF_BROKEN + script), connection="wh", **attributes)


class TransferProject:
    """A project that copies `orders` into `raw`. Each model fails while `fault` has a row."""

    def __init__(self, project):
        self.project, self.run = project, project.run
        project.write_settings(source="sqlite:///source.db", wh="sqlite:///wh.db")
        self.run_query("source", "CREATE TABLE orders (id INTEGER PRIMARY KEY, day TEXT)")
        self.run_query("source", "INSERT INTO orders VALUES (1, '2026-01-01'), (2, '2026-01-01')")
        self.run_query("wh", "CREATE TABLE fact (id INTEGER)")
        self.run_query("wh", "CREATE TABLE fault (id INTEGER)")

    def run_query(self, database, sql):
        return self.project.run_query(sql, f"sqlite:///{self.project.root}/{database}.db")

    def get_ids(self, table):
        return [row_id for (row_id,) in self.run_query("wh", f"SELECT id FROM {table} ORDER BY id")]

    def set_fault(self, is_broken):
        self.run_query("wh", "INSERT INTO fault VALUES (1)" if is_broken else "DELETE FROM fault")

    def submit_processes(self, *processes, options=(), exit_code=0):
        self.project.write_processes(*processes)
        return self.run("submit-batch", "processes", *options, exit_code=exit_code)

    def submit_failing_batch(self, *processes):
        self.set_fault(True)
        self.submit_processes(*processes, options=("--date", "2026-01-01"), exit_code=1)
        self.set_fault(False)


@pytest.fixture
def transfers(local):
    return TransferProject(local)


def test_a_new_batch_is_rejected_until_a_failed_consumer_has_its_rows(any_store):
    transfers = TransferProject(any_store)
    transfers.submit_failing_batch(build_copy(), build_model(_BY_BATCH_ID))

    error = transfers.run("submit-batch", exit_code=3).stderr

    assert _REJECTION in error
    assert "orchestrator restart --batch 1" in error
    transfers.run("restart")
    assert transfers.get_ids("fact") == [1, 2]
    transfers.run("submit-batch")


def test_a_failed_consumer_that_deletes_rows_blocks_the_next_batch(transfers):
    transfers.submit_failing_batch(build_copy(), build_model(_DRAIN, after=["copy"]))

    assert _REJECTION in transfers.run("submit-batch", exit_code=3).stderr


@pytest.mark.parametrize(
    "consumers",
    [
        [build_model(_BY_BATCH_DATE)],
        [build_model(f"{_BY_BATCH_DATE}; DELETE FROM raw WHERE day < '2020'", after=["copy"])],
        [
            build_process(
                "report",
                build_sql("SELECT id FROM raw WHERE day = :batch_date")
                + '<OutputTable name="report"/>',
                connection="wh",
            ),
            build_model(_BY_BATCH_ID.replace("raw", "report")),
        ],
    ],
    ids=["date", "purge", "output table"],
)
def test_a_copy_can_run_more_often_than_its_daily_consumers(transfers, consumers):
    transfers.submit_processes(build_copy(), *consumers, options=("--select", "copy"))
    transfers.run_query("source", "INSERT INTO orders VALUES (3, '2026-01-01')")

    transfers.run("submit-batch", "--select", "copy")
    transfers.run("submit-batch", "--date", "2026-01-01")

    assert transfers.get_ids("fact") == [1, 2, 3]


def test_a_failed_daily_consumer_does_not_block_the_copy(transfers):
    transfers.submit_failing_batch(build_copy(), build_model(_BY_BATCH_DATE))

    transfers.run("submit-batch", "--select", "copy")
    transfers.run("restart", "--batch", 1)

    assert transfers.get_ids("fact") == [1, 2]


def test_a_process_that_first_empties_the_table_waits_for_the_consumer(transfers):
    transfers.run_query("wh", "CREATE TABLE raw (id INTEGER, day TEXT)")
    transfers.submit_processes(
        build_model("DELETE FROM raw", "clear"),
        build_copy(after=["clear"]),
        build_model(_BY_BATCH_DATE),
        options=("--select", "copy"),
    )

    assert _REJECTION in transfers.run("submit-batch", exit_code=3).stderr


@pytest.mark.parametrize(
    "consumer",
    [
        build_model(_BY_BATCH_ID),
        build_process(
            "model",
            '<Copy cursor="load_id">SELECT id, sprockit_execution_id AS load_id FROM raw</Copy>'
            '<OutputTable name="mart"/>',
            connection="wh",
        ),
    ],
    ids=["batch id", "cursor"],
)
def test_a_full_refresh_is_rejected_if_a_consumer_would_double_rows(transfers, consumer):
    transfers.submit_processes(build_copy(), consumer)
    arguments = "submit-batch", "--full-refresh", "--select", "copy"

    assert "model could load them a second time" in transfers.run(*arguments, exit_code=3).stderr
    transfers.run(*arguments, "--abandon")


def test_a_full_refresh_runs_with_a_consumer_that_merges(transfers):
    body = build_sql("SELECT id FROM raw WHERE sprockit_batch_id = :batch_id")
    body += '<OutputTable name="fact" mode="merge" key="id"/>'
    transfers.submit_processes(build_copy(), build_process("model", body, connection="wh"))

    transfers.run("submit-batch", "--full-refresh")

    assert transfers.get_ids("fact") == [1, 2]


def test_the_rows_of_a_loaded_file_are_protected(transfers):
    load = '<Load file="in/{region}_{batch_date-1:%Y%m%d}.csv"/><OutputTable name="raw"/>'
    download = build_command("mkdir -p in; printf 'id,day\\n7,x\\n' > in/eu_20251231.csv")
    transfers.set_fault(True)
    transfers.submit_processes(
        build_process("copy", load, connection="wh"),
        build_process("download", download, writes=["in/eu_{batch_date}.csv"]),
        build_model(_BY_BATCH_ID),
        options=("--date", "2026-01-01", "--param", "copy:region=eu"),
        exit_code=1,
    )

    assert transfers.get_ids("raw") == [7]
    assert _REJECTION in transfers.run("submit-batch", exit_code=3).stderr


def test_a_consumer_behind_a_whole_table_model_is_protected(transfers):
    stage = build_sql("DROP TABLE IF EXISTS stage; CREATE TABLE stage AS SELECT * FROM raw")
    transfers.submit_failing_batch(
        build_copy(),
        build_process("stage", stage, connection="wh"),
        build_model(_BY_BATCH_ID.replace("raw", "stage")),
    )

    assert _REJECTION in transfers.run("submit-batch", exit_code=3).stderr


def test_a_failed_model_of_the_whole_table_does_not_block_the_next_batch(transfers):
    transfers.submit_failing_batch(build_copy(), build_model(_WHOLE_TABLE))
    transfers.run("rewind", "copy")

    transfers.run("submit-batch")

    assert transfers.get_ids("fact") == [1, 2]


def test_a_copy_without_a_cursor_does_not_block_the_next_batch(transfers):
    transfers.submit_failing_batch(build_copy(copy=""), build_model(_BY_BATCH_ID))

    transfers.run("submit-batch")

    assert transfers.get_ids("fact") == [1, 2]


def test_a_transfer_of_no_rows_does_not_block_the_next_batch(transfers):
    transfers.submit_processes(build_copy(), build_model(_BY_BATCH_ID))
    transfers.submit_failing_batch(build_copy(), build_model(_BY_BATCH_ID))

    transfers.run("submit-batch")

    assert transfers.get_ids("fact") == [1, 2]


@pytest.mark.parametrize(
    ("options", "enabled"), [(("--select", "copy"), "true"), ((), "false")], ids=["omitted", "off"]
)
def test_a_consumer_that_did_not_run_needs_abandon(transfers, options, enabled):
    transfers.submit_processes(
        build_copy(), build_model(_BY_BATCH_ID, enabled=enabled), options=options
    )

    assert "rows of batch 1 manually" in transfers.run("submit-batch", exit_code=3).stderr
    transfers.run("submit-batch", "--abandon")


def test_a_failed_backfill_day_blocks_the_next_batch(transfers):
    transfers.project.configure(build_copy(), build_model(_BY_BATCH_ID))
    transfers.set_fault(True)
    transfers.run(*_BACKFILL, exit_code=1)

    assert _REJECTION in transfers.run("submit-batch", exit_code=3).stderr


def test_a_transfer_and_its_consumer_can_be_backfilled_separately(transfers):
    transfers.project.configure(build_copy(), build_model(_BY_BATCH_DATE))

    transfers.run(*_BACKFILL, "--select", "copy")
    transfers.run(*_BACKFILL, "--select", "model")

    assert transfers.get_ids("raw") == transfers.get_ids("fact") == [1, 2]


def test_a_renamed_writer_of_a_shared_table_continues_from_its_rows(transfers):
    transfers.submit_processes(build_copy(table='shared="true"'))
    transfers.project.configure(build_copy("renamed", table='shared="true"'))

    transfers.run("submit-batch")

    assert transfers.get_ids("raw") == [1, 2]


def build_shared_copy(name, minimum_id=0, **attributes):
    body = '<Copy cursor="id">SELECT * FROM orders WHERE id > :minimum_id</Copy>'
    body += '<OutputTable connection="wh" name="raw" shared="true"/>'
    body += build_parameters(minimum_id=minimum_id)
    return build_process(name, body, connection="source", **attributes)


def read_row_counts(transfers):
    return dict(transfers.run_query("wh", "SELECT sprockit_process, count(*) FROM raw GROUP BY 1"))


@pytest.mark.parametrize("attributes", [{}, {"renamedFrom": "old"}], ids=["undeclared", "declared"])
def test_a_writer_that_is_renamed_into_another_group_keeps_its_rows(transfers, attributes):
    transfers.submit_processes(build_shared_copy("old"))
    transfers.project.configure(build_shared_copy("new", group="nightly", **attributes))

    transfers.run("submit-batch", "--group", "nightly")

    assert read_row_counts(transfers) == {"new": 2}


def test_a_rename_with_other_parameters_is_rejected_until_it_is_declared(transfers):
    transfers.submit_processes(build_shared_copy("old"))
    transfers.project.write_processes(build_shared_copy("new", -1))
    assert 'renamedFrom="old"' in transfers.run("configure", exit_code=2).stderr
    transfers.run("configure", "--prune")
    assert 'renamedFrom="old"' in transfers.run("submit-batch", exit_code=1).stdout

    transfers.submit_processes(build_shared_copy("new", -1, renamedFrom="old"))

    assert read_row_counts(transfers) == {"new": 2}


def test_a_full_refresh_confirms_that_a_writer_is_not_a_renamed_one(transfers):
    transfers.submit_processes(build_shared_copy("old"))
    transfers.project.configure(build_shared_copy("new", 1))

    transfers.run("submit-batch", "--full-refresh")
    transfers.run("submit-batch")

    assert read_row_counts(transfers) == {"old": 2, "new": 1}


def test_writers_that_differ_only_in_the_group_keep_their_own_rows(transfers):
    transfers.submit_processes(
        build_shared_copy("first"),
        build_shared_copy("second", group="nightly"),
        options=("--group", "default"),
    )

    transfers.run("submit-batch", "--group", "nightly")

    assert read_row_counts(transfers) == {"first": 2, "second": 2}


def test_writers_that_differ_only_in_overrides_keep_their_own_rows(transfers):
    body = '<Copy cursor="id">SELECT * FROM orders WHERE id = :order_id</Copy>'
    body += '<OutputTable connection="wh" name="raw" shared="true"/>'
    transfers.submit_processes(
        build_process("first", body, connection="source"),
        build_process("second", body, connection="source", after=["first"]),
        options=("--param", "first:order_id=1", "--param", "second:order_id=2"),
    )

    rows = transfers.run_query("wh", "SELECT id, sprockit_process FROM raw ORDER BY id")
    assert rows == [(1, "first"), (2, "second")]

    transfers.run("submit-batch", "--param", "first:order_id=2", "--param", "second:order_id=1")
    assert read_row_counts(transfers) == {"first": 2, "second": 2}


def test_a_full_refresh_survives_a_selection_and_a_restart(transfers):
    processes = (
        build_model("SELECT 1", "first"),
        build_copy(after=["first"]),
        build_process("other"),
    )
    assert "2 rows)" in transfers.submit_processes(*processes).stdout
    transfers.run_query("source", "DELETE FROM orders WHERE id = 1")
    transfers.set_fault(True)
    transfers.run("submit-batch", "--full-refresh", exit_code=1)
    transfers.set_fault(False)
    transfers.run("submit-batch", "--select", "+copy")
    assert transfers.get_ids("raw") == [1, 2]

    transfers.run("restart", "--batch", 2)

    assert transfers.get_ids("raw") == [2]


def test_a_follow_on_batch_is_not_a_full_refresh(transfers):
    transfers.submit_processes(
        build_copy(group="later"),
        build_copy("first").replace('"raw"', '"other"'),
        build_process("request", build_command("orchestrator log-property SprockitFollowOn later")),
        options=("--group", "later"),
    )
    transfers.run_query("source", "DELETE FROM orders WHERE id = 1")

    output = transfers.run("submit-batch", "--group", "default", "--full-refresh").stdout

    assert "of group 'later'" in output
    assert (transfers.get_ids("other"), transfers.get_ids("raw")) == ([2], [1, 2])


def test_the_api_starts_a_full_refresh(transfers):
    transfers.submit_processes(build_copy())
    transfers.run_query("source", "DELETE FROM orders WHERE id = 1")
    dashboard = Dashboard(transfers.project)

    dashboard.wait_for_status(dashboard.submit_batch(full_refresh=True), "Done")

    assert transfers.get_ids("raw") == [2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("submit-batch", "--select", "model"), "--full-refresh has no effect"),
        (_BACKFILL, "A backfill cannot be a full refresh"),
    ],
)
def test_a_full_refresh_is_rejected_where_it_does_not_apply(transfers, arguments, message):
    transfers.project.configure(build_copy(), build_model(_WHOLE_TABLE))

    assert message in transfers.run(*arguments, "--full-refresh", exit_code=2).stderr


def test_a_load_that_is_renamed_into_another_group_skips_its_loaded_files(transfers):
    body = '<Load file="*.csv"/><OutputTable name="raw" shared="true"/>'
    transfers.project.write_file("a.csv", "id\n1\n")
    transfers.submit_processes(build_process("old", body, connection="wh"))
    transfers.project.configure(build_process("new", body, connection="wh", group="nightly"))

    transfers.run("submit-batch", "--group", "nightly")

    assert transfers.get_ids("raw") == [1]
