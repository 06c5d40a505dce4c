"""The order of a batch covers every table that its processes use, declared or not."""

import pytest

from tests.support.process_xml import build_command, build_process, build_sql

CHECK = '<Check name="empty">SELECT 1 WHERE 1 NOT IN (SELECT id FROM source)</Check>'
COPY = "INSERT INTO target SELECT id FROM source"
WRITER = build_process("writer", build_sql("INSERT INTO source VALUES (1)"), connection="wh")


def create_tables(project, url):
    for table in ("source", "target"):
        project.run_query(f"CREATE TABLE {table} (id integer)", url)


@pytest.fixture
def url(local):
    local.write_settings(wh="sqlite:///wh.db")
    url = f"sqlite:///{local.root}/wh.db"
    create_tables(local, url)
    return url


def get_predecessors_by_process(project):
    return {entry["name"]: entry["needs"] for entry in project.run_json("graph")["processes"]}


def test_an_input_that_is_not_declared_is_inferred(local, url):
    local.configure(build_process("reader", build_sql(COPY), writes=["target"]), WRITER)

    local.run("submit-batch")

    assert get_predecessors_by_process(local)["reader"] == ["writer"]
    assert local.run_query("SELECT id FROM target", url) == [(1,)]


def test_an_output_that_is_not_declared_is_inferred(local, url):
    writer = build_process("writer", build_sql("INSERT INTO source VALUES (1)"), writes=["other"])
    local.configure(build_process("reader", build_command("true"), reads=["source"]), writer)

    assert get_predecessors_by_process(local)["reader"] == ["writer"]


def test_infer_false_keeps_only_the_declarations(local, url):
    local.configure(
        build_process("reader", build_sql(COPY), writes=["target"], infer="false"), WRITER
    )

    assert get_predecessors_by_process(local)["reader"] == []


def test_a_declared_order_overrides_an_inferred_order(local, url):
    local.configure(
        build_process("archive", build_sql(COPY), writes=["target"]),
        build_process("middle", reads=["target"], writes=["marker"]),
        build_process(
            "reload", build_sql("DELETE FROM source"), reads=["marker"], writes=["source"]
        ),
    )

    assert get_predecessors_by_process(local) == {
        "archive": [],
        "middle": ["archive"],
        "reload": ["middle"],
    }


def test_writers_of_an_undeclared_log_table_stay_valid_and_parallel(local, url):
    script = build_sql("INSERT INTO target VALUES (1); SELECT COUNT(*) FROM target")
    local.configure(
        build_process("one", script, writes=["a"]), build_process("two", script, writes=["b"])
    )

    assert get_predecessors_by_process(local) == {"one": [], "two": []}


def test_users_of_an_undeclared_scratch_table_run_in_order_of_declaration(local, url):
    script = build_sql("DELETE FROM target; INSERT INTO target VALUES (1)")
    local.configure(
        build_process("one", script, writes=["a"]), build_process("two", script, writes=["b"])
    )

    assert get_predecessors_by_process(local) == {"one": [], "two": ["one"]}


def test_a_process_depends_on_the_writer_of_a_table_that_its_check_reads(local, url):
    local.configure(build_process("checked", build_command("true"), extra=CHECK), WRITER)

    local.run("submit-batch")

    assert get_predecessors_by_process(local)["checked"] == ["writer"]


def test_a_declared_order_overrides_a_check_dependency(local, url):
    writer = build_process("writer", build_sql("INSERT INTO source VALUES (1)"), after=["checked"])
    local.configure(build_process("checked", build_command("true"), extra=CHECK), writer)

    assert get_predecessors_by_process(local) == {"checked": [], "writer": ["checked"]}


def test_every_member_of_a_target_group_is_analyzed(local, create_database):
    first_url, second_url = create_database("postgresql"), create_database("postgresql")
    group = '[target_groups.shops]\ninclude = [{ connection = "one" }, { connection = "two" }]'
    local.write_settings(group, one=first_url, two=second_url)
    for url, query in ((first_url, "SELECT 0 AS id"), (second_url, "SELECT id FROM source")):
        create_tables(local, url)
        local.run_query(f"CREATE VIEW feed AS {query}", url)
    local.configure(
        build_process(
            "reader", build_sql("INSERT INTO target SELECT id FROM feed"), targetGroup="shops"
        ),
        build_process("writer", build_sql("INSERT INTO source VALUES (1)"), targetGroup="shops"),
    )

    local.run("submit-batch")

    assert get_predecessors_by_process(local)["reader"] == ["writer"]
    assert local.run_query("SELECT id FROM target", second_url) == [(1,)]


@pytest.fixture
def workers_only_url(fleet, create_database):
    """A warehouse whose URL needs a variable that only the worker has."""
    url = create_database("postgresql")
    create_tables(fleet, url)
    fleet.run_query("CREATE VIEW feed AS SELECT 0 AS id", url)
    server, _, database = url.rpartition("/")
    fleet.write_settings(wh=f"{server}/${{DATABASE}}")
    reader = build_process(
        "reader", build_sql("INSERT INTO target SELECT id FROM feed"), connection="wh"
    )
    fleet.write_processes(reader, WRITER)
    fleet.run("configure", DATABASE=database)
    fleet.start("worker", DATABASE=database).wait_for_output("is ready")
    return url


def test_a_process_fails_if_a_catalog_unreachable_at_submission_has_changed(
    fleet, workers_only_url
):
    fleet.run_query("CREATE OR REPLACE VIEW feed AS SELECT id FROM source", workers_only_url)

    output = fleet.run("submit-batch", exit_code=1).stdout

    assert "shares tables with writer" in output
    assert fleet.run_query("SELECT id FROM target", workers_only_url) == []


def test_a_process_runs_if_a_catalog_unreachable_at_submission_is_unchanged(
    fleet, workers_only_url
):
    fleet.run("submit-batch")

    assert fleet.run_query("SELECT id FROM target", workers_only_url) == [(0,)]


def test_a_process_that_reads_and_updates_a_table_waits_for_its_loader(local, url):
    consumer = build_process(
        "consumer", build_sql(f"{COPY}; UPDATE source SET id = 0"), writes=["target"]
    )
    local.configure(consumer, WRITER)

    assert get_predecessors_by_process(local)["consumer"] == ["writer"]


def test_the_writers_of_a_cleared_table_run_serially(local, url):
    append = build_sql("INSERT INTO target VALUES (1)")
    local.configure(
        build_process("clear", build_sql("DELETE FROM target")),
        build_process("one", append, writes=["a"], after=["two"]),
        build_process("two", append, writes=["b"]),
    )

    assert get_predecessors_by_process(local) == {"clear": [], "one": ["two"], "two": ["clear"]}


@pytest.mark.parametrize(
    ("condition", "check"),
    [("WHERE 1 NOT IN (SELECT id FROM target)", ""), ("", CHECK.replace("source", "target"))],
)
def test_a_load_follows_an_extract_that_also_reads_its_table(local, url, condition, check):
    extract = build_sql(f"DELETE FROM source; INSERT INTO source SELECT 1 {condition}")
    local.configure(
        build_process("load", build_sql(COPY), writes=["target"]),
        build_process("extract", extract, writes=["source"], extra=check),
    )

    assert get_predecessors_by_process(local) == {"load": ["extract"], "extract": []}


def test_a_batch_warns_of_a_cycle_that_the_order_of_declaration_decides(local, url):
    local.configure(
        build_process("one", build_sql(COPY), writes=["target"]),
        build_process(
            "two", build_sql("INSERT INTO source SELECT id FROM target"), writes=["source"]
        ),
    )

    assert "'one' reads source before two writes it" in local.run("submit-batch").stdout
