"""A renamed process loads no row twice."""

import pytest

from tests.support.process_xml import build_command, build_process, build_sql

EXTRACT = build_command(
    'echo "from ${SPROCKIT_PARAM_SPROCKITPROCESSWATERMARK:-0}" >> loads\n'
    "orchestrator log-property SprockitProcessWatermark 100"
)


@pytest.fixture
def loaded_project(local):
    """A project whose process `old` has run once, and has a watermark."""
    local.configure(build_process("old", EXTRACT))
    local.run("submit-batch")
    return local


def read_load_log(project):
    return (project.root / "loads").read_text().splitlines()


@pytest.mark.parametrize("options", [(), ("--prune",)])
def test_an_undeclared_rename_is_rejected(loaded_project, options):
    loaded_project.write_processes(build_process("new", EXTRACT))

    assert 'renamedFrom="old"' in loaded_project.run("configure", *options, exit_code=2).stderr


def test_a_copy_of_an_undefined_process_is_rejected_until_it_is_pruned(local):
    local.configure(build_process("old", build_command("true")))
    local.write_processes(build_process("new", build_command("true")))

    assert "would run the same work" in local.run("configure", exit_code=2).stderr
    local.run("configure", "--prune")


def test_a_process_can_be_pruned_once_its_watermark_is_cleared(loaded_project):
    loaded_project.run("watermark", "clear", "old")

    assert "Retired: old" in loaded_project.configure(build_process("other")).stdout


def test_a_declared_rename_keeps_the_watermark_and_the_history(loaded_project):
    loaded_project.configure(build_process("new", EXTRACT, renamedFrom="OLD"))

    loaded_project.run("submit-batch")

    assert read_load_log(loaded_project) == ["from 0", "from 100"]
    assert loaded_project.run_query("SELECT FqProcessName FROM Process") == [("new",)]


def test_configuring_renamed_from_a_second_time_changes_nothing(loaded_project):
    loaded_project.configure(build_process("new", EXTRACT, renamedFrom="old"))

    assert loaded_project.run_json("configure")["unchanged"] == 1


def test_a_process_can_take_the_name_of_a_retired_one(local):
    local.configure(build_process("new"))
    local.configure(build_process("old", EXTRACT))
    local.run("submit-batch")
    local.configure(build_process("new", EXTRACT, renamedFrom="old"))

    local.run("submit-batch")

    assert read_load_log(local) == ["from 0", "from 100"]


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (build_process("old"), "is still defined"),
        (build_process("other", renamedFrom="old"), "has the same renamedFrom"),
    ],
)
def test_a_former_name_cannot_be_shared(loaded_project, other, expected):
    loaded_project.write_processes(build_process("new", EXTRACT, renamedFrom="old"), other)

    assert expected in loaded_project.run("configure", exit_code=2).stderr


def test_a_restart_does_not_repeat_a_renamed_process(local):
    local.configure(build_process("old", EXTRACT), build_process("load", after=["old"]))
    local.inject_failure("load")
    local.run("submit-batch", exit_code=1)
    local.clear_failure("load")
    local.configure(
        build_process("new", EXTRACT, renamedFrom="old"), build_process("load", after=["new"])
    )

    local.run("restart")

    assert read_load_log(local) == ["from 0"]


def test_a_renamed_process_replaces_the_rows_tagged_with_its_former_names(local):
    url = f"sqlite:///{local.root}/data.db"
    local.write_settings('[target_groups.all]\ninclude = [{ connection = "db" }]', db=url)
    body = (
        build_sql("SELECT 1 AS n") + '<OutputTable connection="db" name="counts" mode="replace"/>'
    )
    local.configure(build_process("first", body, targetGroup="all"))
    local.run("submit-batch")
    local.configure(build_process("second", body, targetGroup="all", renamedFrom="first"))
    local.configure(build_process("third", body, targetGroup="all", renamedFrom="second"))
    local.configure(build_process("third", body, targetGroup="all"), build_process("first"))

    local.run("submit-batch")

    assert local.run_query("SELECT sprockit_process FROM counts", url) == [("third",)]


def test_a_restart_keeps_the_parameters_given_for_a_renamed_process(local):
    body = build_command("[ ! -e fail-load ]\necho $SPROCKIT_PARAM_REGION >> loads")
    local.configure(build_process("old", body))
    local.inject_failure("load")
    local.run("submit-batch", "--param", "old:region=west", exit_code=1)
    local.clear_failure("load")
    local.configure(build_process("new", body, renamedFrom="old"))

    local.run("restart")

    assert read_load_log(local) == ["west"]


def test_an_already_configured_process_cannot_inherit_a_watermark_by_a_rename(loaded_project):
    loaded_project.configure(build_process("old", EXTRACT), build_process("new"))
    loaded_project.write_processes(build_process("new", renamedFrom="old"))

    assert "watermark set" in loaded_project.run("configure", exit_code=2).stderr


def test_a_rename_needs_the_file_that_defined_the_former_name(loaded_project):
    loaded_project.write_processes(
        build_process("new", EXTRACT, renamedFrom="old"), file="processes/new.xml"
    )

    assert (
        "Load that file too"
        in loaded_project.run("configure", "processes/new.xml", exit_code=2).stderr
    )


def test_watermark_clear_removes_a_value_set_before_the_process_had_a_target_group(local):
    local.write_settings(
        '[target_groups.all]\ninclude = [{ connection = "db" }]', db="sqlite:///a.db"
    )
    local.configure(build_process("old", build_sql("SELECT 1")))
    local.run("watermark", "set", "old", "5")
    local.configure(build_process("old", build_sql("SELECT 1"), targetGroup="all"))

    local.run("watermark", "clear", "old")

    assert "Retired: old" in local.configure(build_process("other")).stdout


def test_an_undeclared_rename_keeps_the_targets_that_have_finished(local):
    group = '[target_groups.shops]\ninclude = [{ connection = "one" }, { connection = "two" }]'
    local.write_settings(group, one="sqlite:///one.db", two="sqlite:///two.db")
    first_url, second_url = (f"sqlite:///{local.root}/{name}.db" for name in ("one", "two"))
    local.run_query("CREATE TABLE t (n)", first_url)
    local.run_query("CREATE TABLE other (n)", second_url)
    append = build_sql("INSERT INTO t VALUES (1)")
    local.configure(build_process("old", append, targetGroup="shops"))
    local.run("submit-batch", exit_code=1)
    local.run_query("CREATE TABLE t (n)", second_url)
    local.configure(build_process("new", append, targetGroup="shops"))

    local.run("restart")

    assert (
        local.run_query("SELECT n FROM t", first_url)
        == local.run_query("SELECT n FROM t", second_url)
        == [(1,)]
    )
