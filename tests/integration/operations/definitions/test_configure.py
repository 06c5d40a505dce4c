"""Loading process files into the store."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.support.process_xml import build_command, build_process
from tests.support.project import ProjectFixture

TABLES = ("Process", "ProcessDefinition", "Resource", "Dependency", "SourceFile", "Lease")


def dump_tables(project):
    return {table: project.run_query(f"SELECT * FROM sprockit.{table}") for table in TABLES}


def test_every_error_is_reported_at_once_and_the_store_is_unchanged(local):
    local.configure(build_process("kept", writes=["t"]))
    initial_rows = dump_tables(local)
    local.write_processes(
        build_process("fine"),
        build_process("typo", priorty=1),
        build_process("fine"),
        build_process("a", reads=["y"], writes=["x"]),
        build_process("b", reads=["x"], writes=["y"]),
        build_process("second writer", writes=["t"]),
        build_process("late", after=["fnie"]),
        file="processes/more.xml",
    )

    lines = local.run("configure", exit_code=2).stderr.splitlines()

    errors = [line for line in lines if line.startswith("processes/more.xml:")]
    expected = {3: "'priority'", 4: "Duplicate", 5: "a -> b -> a", 7: "both write", 8: "'fine'?"}
    assert [int(line.split(":")[1]) for line in errors] == list(expected)
    assert all(text in line for text, line in zip(expected.values(), errors, strict=True))
    assert dump_tables(local) == initial_rows


@pytest.fixture(scope="module")
def reconfiguration(tmp_path_factory):
    """The `configure` commands after a change that adds `d`, updates `b` and removes `c`."""
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        local.configure(build_process("a"), build_process("b"), build_process("c"))
        local.run("submit-batch")
        local.write_processes(
            build_process("a"), build_process("b", priority=1), build_process("d")
        )

        recording.preview = local.run_json("configure", "--prune", "--dry-run")
        recording.changes = local.run_json("configure")
        recording.pruned_changes = local.run_json("configure", "--prune")
        recording.pruned_graph = local.run_json("graph")
        recording.retired_statuses = local.get_attempt_statuses("c")
        local.configure(build_process("c"))
        recording.process_count_rows = local.run_query("SELECT COUNT(*) FROM sprockit.Process")
    return recording


@pytest.mark.xdist_group("reconfiguration")
def test_a_dry_run_previews_every_change(reconfiguration):
    preview = reconfiguration.preview

    assert (preview["added"], preview["updated"], preview["retired"]) == (["d"], ["b"], ["c"])


@pytest.mark.xdist_group("reconfiguration")
def test_configure_without_prune_retires_nothing(reconfiguration):
    changes = reconfiguration.changes

    assert (changes["added"], changes["retired"], changes["missing"]) == (["d"], [], ["c"])


@pytest.mark.xdist_group("reconfiguration")
def test_prune_retires_a_missing_process(reconfiguration):
    assert reconfiguration.pruned_changes["retired"] == ["c"]
    assert [node["name"] for node in reconfiguration.pruned_graph["processes"]] == ["a", "b", "d"]


@pytest.mark.xdist_group("reconfiguration")
def test_a_retired_process_keeps_its_history(reconfiguration):
    assert reconfiguration.retired_statuses == ["Done"]


@pytest.mark.xdist_group("reconfiguration")
def test_a_retired_process_that_is_configured_again_reuses_its_row(reconfiguration):
    assert reconfiguration.process_count_rows == [(4,)]


def test_an_unreadable_file_does_not_hide_a_cycle_in_another(local):
    local.write_processes(
        build_process("a", after=["b"]), build_process("b", after=["a", "in the other file"])
    )
    local.write_file("processes/other.xml", "<Process")

    message = local.run("configure", exit_code=2).stderr

    assert "a -> b -> a" in message
    assert "other.xml:1" in message
    assert "in the other file" not in message


def test_an_empty_file_retires_nothing(local):
    local.configure(build_process("a"))
    local.write_file("processes/all.xml", "")

    assert "processes/all.xml:1" in local.run("configure", "--prune", exit_code=2).stderr
    assert len(local.run_json("graph")["processes"]) == 1


def test_inputs_without_a_writer_in_the_group_are_listed_and_add_no_dependency(local):
    result = local.configure(
        build_process("other", writes=["elsewhere"], group="g2"),
        build_process("a", reads=["elsewhere", "feed"]),
    )

    assert "taken as available: elsewhere, feed" in result.stdout
    local.run("submit-batch", "--group", "default")
    assert local.trace.starts == ["a"]


def test_a_batch_warns_of_a_file_that_is_not_loaded(local):
    local.configure(build_process("a"))
    local.write_file("processes/new.xml", build_process("b"))

    assert "Not loaded: processes/new.xml" in local.run("submit-batch").stderr

    assert local.trace.starts == ["a"]
    assert [event["is_warning"] for event in local.run_json("events")] == [True]


def test_a_batch_never_runs_the_stale_definitions_of_a_changed_file(local):
    local.write_settings(db="sqlite:///db.sqlite")
    local.write_file("processes/s.sql", "SELECT 1")
    local.configure(
        build_process("a", '<Sql file="s.sql"/>'), build_process("b", build_command("false"))
    )
    local.run("submit-batch", exit_code=1)

    local.write_file("processes/s.sql", "SELECT 2")

    for command in ("submit-batch", "restart"):
        message = local.run(command, exit_code=2).stderr
        assert "processes/s.sql" in message
        assert "orchestrator configure" in message
    assert "Updated: a" in local.run("submit-batch", "processes", exit_code=1).stdout


def test_an_is_enabled_table_edit_persists_until_the_value_in_the_file_changes(local):
    local.configure(build_process("a"))
    local.run_query("UPDATE sprockit.Process SET IsEnabled = 0, LogLevel = 0")
    local.configure(build_process("a", priority=1))

    local.run("submit-batch")

    assert local.get_attempt_statuses() == ["Skipped"]
    local.configure(build_process("a", logLevel=2))
    assert local.run_query("SELECT IsEnabled, LogLevel FROM sprockit.Process") == [(0, 2)]


def test_a_kind_with_no_runner_is_rejected_before_anything_starts(local):
    local.configure(build_process("a"), '<Process Path="pipelines/Copy" Type="ADF"/>')

    message = local.run("submit-batch", exit_code=2).stderr

    assert "pipelines/Copy" in message
    assert "'ADF'" in message
    assert local.run_json("status") == {"batch": None, "processes": []}


def test_a_process_name_is_never_interpreted_as_markup_sql_or_shell(local):
    name = "[bold]x[/bold]'; DROP TABLE Process; -- $(touch pwned) %s :a"
    local.configure(build_process(name, build_command("echo hi; exit 4")))

    assert name in local.run("submit-batch", exit_code=1).stdout
    assert "hi" in local.run("logs", name).stdout
    assert not (local.root / "pwned").exists()


def test_a_disabled_sprockit_process_may_have_the_type_of_a_built_in_kind(local):
    local.write_processes('<Process Path="notebooks/load.py" Type="Python" enabled="false"/>')

    assert "1 added" in local.run("configure").stdout
