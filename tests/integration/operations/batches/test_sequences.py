"""Batches of a <Sequence>, and of processes with `runOn`."""

from contextlib import closing

import pytest

from tests.support.process_xml import build_process, build_sql
from tests.support.project import ProjectFixture

TABLES = (
    "CREATE TABLE sales (amount int)",
    "CREATE TABLE snapshot (amount int)",
    "CREATE TABLE work (amount int)",
    "CREATE TABLE first (amount int)",
    "CREATE TABLE second (amount int)",
    "CREATE TABLE parent (id int PRIMARY KEY)",
    "CREATE TABLE child (id int REFERENCES parent)",
    "INSERT INTO sales VALUES (1)",
)
SCRIPTS = {
    "snapshot": "DELETE FROM snapshot; INSERT INTO snapshot SELECT * FROM sales",
    "reload": "DELETE FROM sales; INSERT INTO sales VALUES (2)",
    "fill": "DELETE FROM work; INSERT INTO work VALUES (10)",
    "use": "DELETE FROM first; INSERT INTO first SELECT * FROM work",
    "refill": "DELETE FROM work; INSERT INTO work VALUES (20)",
    "reuse": "DELETE FROM second; INSERT INTO second SELECT * FROM work",
    "parent": "INSERT INTO parent VALUES (1)",
    "child": "INSERT INTO child VALUES (1)",
}
AMOUNTS = "SELECT * FROM snapshot, sales, first, second"


def build_sequence(*processes, name="nightly", attributes=""):
    return f'<Sequence name="{name}" {attributes}>{"".join(processes)}</Sequence>'


def open_warehouse(project, url):
    project.url = url
    project.write_settings(dw=url)
    for statement in TABLES:
        project.run_query(statement, url)
    steps = (build_process(name, build_sql(script)) for name, script in SCRIPTS.items())
    project.configure(build_sequence(*steps))
    project.run("submit-batch")


@pytest.mark.xdist_group("sequence")
class TestFinishedSequence:
    @pytest.fixture(scope="class", params=["sqlite", "postgresql"])
    @classmethod
    def finished(cls, request, tmp_path_factory, create_module_database):
        with closing(ProjectFixture(tmp_path_factory.mktemp("sequence") / "project")) as project:
            open_warehouse(project, create_module_database(request.param))
            yield project

    def test_the_result_is_that_of_a_serial_run(self, finished):
        assert finished.run_query(AMOUNTS, finished.url) == [(1, 2, 10, 20)]

    def test_the_graph_names_the_resource_that_orders_two_steps(self, finished):
        nodes = {node["name"]: node for node in finished.run_json("graph")["processes"]}
        assert {name: node["needs"] for name, node in nodes.items() if node["needs"]} == {
            "reload": ["snapshot"],
            "use": ["fill"],
            "refill": ["use"],
            "reuse": ["refill"],
            "child": ["parent"],
        }
        (dependency,) = nodes["reload"]["sequence"]["follows"]
        assert dependency["reason"].endswith("sales before reload changes it")
        assert "child follows parent, which writes a table to which" in finished.run("graph").output

    def test_a_selection_must_fill_its_work_table(self, finished):
        result = finished.run("submit-batch", "--select", "use", exit_code=2)
        assert "'refill' also writes that table. Select fill too." in result.output

    def test_a_rewind_fills_an_overwritten_work_table_again(self, finished):
        assert finished.run_json("rewind", "use")["processes"] == ["use", "fill", "refill", "reuse"]
        finished.run("restart")
        assert finished.run_query(AMOUNTS, finished.url) == [(1, 2, 10, 20)]


def test_dynamic_sql_is_a_barrier_unless_its_group_has_other_processes(local, create_database):
    local.write_settings(dw=create_database("postgresql"))
    dynamic_sql = "DO $$ BEGIN EXECUTE 'CREATE TABLE ' || current_user || '_t (a int)'; END $$"
    sequence = build_sequence(
        build_process("dynamic", build_sql(dynamic_sql)),
        build_process("load", build_sql("INSERT INTO postgres_t VALUES (1)")),
    )
    local.configure(sequence)
    local.run("submit-batch")
    assert "dynamic is a barrier: it has SQL that cannot be analyzed." in local.run("graph").output
    # Group names are case-insensitive.
    local.write_processes(sequence, build_process("export", group="DEFAULT"))
    assert "into its sequence" in local.run("configure", exit_code=2).output


def test_conditional_processes_run_after_a_failure_and_again_at_a_restart(local):
    local.configure(
        build_sequence(
            build_process("load", writes=["t"]),
            build_process("restore", writes=["c"], runOn="completion"),
            build_process("publish", writes=["p"]),
        ),
        build_process("alert", runOn="failure"),
    )
    local.inject_failure("load")
    local.run("submit-batch", exit_code=1)
    assert local.get_statuses() == {
        "load": "Errored",
        "restore": "Done",
        "publish": "Blocked",
        "alert": "Done",
    }
    assert local.run_json("why", "publish")["waiting_for"] == "load, which is Errored"
    local.clear_failure("load")
    local.run("restart")
    assert [local.get_attempt_statuses(name) for name in ("restore", "publish", "alert")] == [
        ["Done", "Done"],
        ["Done"],
        ["Done", "Skipped"],
    ]


def test_a_skip_repeats_a_conditional_process_after_the_unblocked_ones(local):
    local.configure(
        build_sequence(
            build_process("extract", writes=["t"]),
            build_process("load", reads=["t"], writes=["u"]),
            build_process("restore", writes=["c"], runOn="completion"),
            build_process("publish", reads=["u"], writes=["p"]),
        )
    )
    local.inject_failure("extract")
    local.run("submit-batch", exit_code=1)
    local.run("skip", "extract")
    assert local.get_statuses()["publish"] == "Not ready"
    local.run("restart")
    assert local.trace.starts == ["extract", "restore", "load", "restore", "publish"]


def test_a_restart_is_rejected_while_a_conditional_process_runs(local):
    local.configure(build_process("load"), build_process("restore", runOn="completion"))
    local.inject_failure("load")
    local.block_steps("restore")
    local.start("submit-batch")
    local.wait_until_steps_start("restore")
    assert "Still running, with runOn: restore" in local.run("restart", exit_code=None).output


def test_a_restart_is_rejected_if_a_cleanup_step_has_emptied_a_work_table(local, create_database):
    local.write_settings(dw=(url := create_database("sqlite")))
    local.run_query("CREATE TABLE work (amount int)", url)
    local.configure(
        build_sequence(
            build_process("fill", build_sql(SCRIPTS["fill"])),
            build_process("use", build_sql(SCRIPTS["use"])),
            build_process("clean", build_sql("DELETE FROM work"), runOn="completion"),
        )
    )
    local.run("submit-batch", exit_code=1)
    local.run_query("CREATE TABLE first (amount int)", url)
    assert "which 'clean' has emptied since" in local.run("restart", exit_code=None).output
    local.run("rewind", "use")
    local.run("restart")
    assert local.run_query("SELECT * FROM first", url) == [(10,)]


def test_a_sequence_gives_defaults_to_its_processes(local):
    local.configure(build_sequence(build_process("a"), attributes='group="night" priority="7"'))
    (node,) = local.run_json("graph")["processes"]
    assert (node["group"], node["priority"], node["sequence"]["name"]) == ("night", 7, "nightly")


@pytest.mark.parametrize(
    ("sequences", "expected"),
    [
        ([build_sequence()], "<Sequence> is empty"),
        ([build_sequence(build_process(name)) for name in "ab"], "sequence 'nightly' is already"),
        ([build_sequence(build_process("a"), build_process("b", group="x"))], "Use one group"),
        ([build_sequence(build_sequence(name="inner"))], "<Sequence> has no element 'Sequence'"),
    ],
)
def test_an_invalid_sequence_is_rejected(local, sequences, expected):
    local.write_processes(*sequences)
    assert expected in local.run("configure", exit_code=2).output


def test_a_restart_fills_a_work_table_that_a_later_selection_overwrote(local, create_database):
    local.write_settings(dw=(url := create_database("sqlite")))
    local.run_query("CREATE TABLE work (amount int)", url)
    steps = (build_process(name, build_sql(SCRIPTS[name])) for name in ("fill", "use", "refill"))
    local.configure(build_sequence(*steps))
    local.run("submit-batch", exit_code=1)
    local.run("submit-batch", "--select", "refill")
    local.run_query("CREATE TABLE first (amount int)", url)
    local.run("restart", "--batch", 1)
    assert local.run_query("SELECT * FROM first, work", url) == [(10, 20)]


def test_a_restart_repeats_a_conditional_process_after_a_later_selection(local):
    local.configure(build_process("load"), build_process("restore", runOn="completion"))
    local.inject_failure("load")
    local.run("submit-batch", exit_code=1)
    local.clear_failure("load")
    local.run("submit-batch", "--select", "load")
    local.run("restart", "--batch", 1)
    assert local.trace.starts == ["load", "restore", "load", "restore"]


def test_a_plan_gives_no_time_to_a_failure_handler(local):
    local.configure(build_process("load"), build_process("alert", runOn="failure"))
    plan = local.run_json("plan")
    assert (plan["critical_path"], plan["without_history"]) == (["load"], ["load"])
    assert plan["lower_bound_seconds"] <= plan["seconds"]
