"""A selection neither hides a failed batch nor makes it repeat work."""

import pytest

from tests.support.incremental import IncrementalProject, build_sql_process
from tests.support.process_xml import build_command, build_process, build_python, build_sql


@pytest.fixture
def failed_project(any_store):
    """A project whose batch 1 has failed at `load`, which blocks `report`."""
    any_store.configure(
        build_process("extract"),
        build_process("load", after=["extract"]),
        build_process("report", after=["load"]),
        build_process("other"),
    )
    any_store.inject_failure("load")
    any_store.run("submit-batch", exit_code=1)
    return any_store


def test_a_failed_batch_stays_the_status_of_its_group(failed_project):
    summary = failed_project.run("submit-batch", "--select", "other").stdout

    assert "Batch 1 is unfinished: orchestrator restart --batch 1" in summary
    batch = failed_project.run_json("status")["batch"]
    assert (batch["id"], batch["status"]) == (1, "Errored")


def test_a_restart_does_not_repeat_what_a_selection_did(failed_project):
    failed_project.clear_failure("load")
    failed_project.run("submit-batch", "--select", "load")

    output = failed_project.run("restart").stdout

    assert "another batch has run it: load" in output
    assert sorted(failed_project.trace.starts) == ["extract", "load", "load", "other", "report"]
    assert failed_project.run_json("status")["batch"]["status"] == "Done"


@pytest.fixture
def failed_local_project(local):
    local.configure(
        build_process("load"), build_process("report", after=["load"]), build_process("other")
    )
    local.inject_failure("load")
    local.run("submit-batch", exit_code=1)
    return local


def test_a_restart_resumes_the_full_batch_after_a_selection_also_failed(failed_local_project):
    failed_local_project.run("submit-batch", "--select", "load", exit_code=1)
    failed_local_project.clear_failure("load")

    assert failed_local_project.run_json("restart")["batch"]["id"] == 1
    assert failed_local_project.run_json("status")["batch"]["status"] == "Done"


def test_a_process_that_was_selected_before_its_input_requires_rewind_or_skip(failed_local_project):
    failed_local_project.run("submit-batch", "--select", "report")
    failed_local_project.clear_failure("load")

    output = failed_local_project.run("restart", exit_code=1).stdout

    assert "Stopped: report\n  Batch 2 has run it since" in output
    assert failed_local_project.trace.starts[-2:] == ["report", "load"]


def test_a_selection_for_another_date_requires_rewind_or_skip(failed_local_project):
    failed_local_project.clear_failure("load")
    failed_local_project.run("submit-batch", "--select", "load", "--date", "2020-01-01")

    assert "orchestrator rewind load" in failed_local_project.run("restart", exit_code=1).stdout
    assert failed_local_project.trace.starts.count("load") == 2
    failed_local_project.run("rewind", "load")
    failed_local_project.run("restart")
    assert failed_local_project.trace.starts[-2:] == ["load", "report"]


@pytest.mark.parametrize("arguments", [[], ["--select", "other", "--abandon"]])
def test_a_full_batch_or_the_abandon_option_supersedes_a_failed_batch(
    failed_local_project, arguments
):
    failed_local_project.clear_failure("load")
    failed_local_project.run("submit-batch", *arguments)

    assert failed_local_project.run_json("status")["batch"]["id"] == 2
    assert "can no longer" in failed_local_project.run("restart", "--batch", 1, exit_code=2).stderr


def test_a_restart_runs_only_the_targets_that_a_selection_did_not_finish(local):
    local.write_settings(
        '[target_groups.shops]\ninclude = [{ connection = "one" }, { connection = "two" }]',
        one="sqlite:///one.db",
        two="sqlite:///two.db",
    )
    urls = [f"sqlite:///{local.root}/{name}.db" for name in ("one", "two")]
    for url in urls:
        local.run_query("CREATE TABLE unrelated (n)", url)
    local.configure(
        build_process("each", build_sql("INSERT INTO t VALUES (1)"), targetGroup="shops")
    )
    local.run("submit-batch", exit_code=1)
    local.write_processes(
        build_process("each", build_sql("INSERT INTO t VALUES (1)"), targetGroup="shops"),
        build_process("x"),
    )
    local.run("configure")
    local.run_query("CREATE TABLE t (n)", urls[0])
    local.run("submit-batch", "--select", "each", exit_code=1)
    local.run_query("CREATE TABLE t (n)", urls[1])

    local.run("restart")

    assert [local.run_query("SELECT n FROM t", url) for url in urls] == [[(1,)], [(1,)]]
    assert local.run_json("status")["batch"]["status"] == "Done"


def test_a_rewind_does_not_load_again_the_rows_of_a_later_selection(local):
    extract = build_command(
        "echo row >> rows; orchestrator log-property SprockitProcessWatermark $$"
    )
    local.configure(build_process("extract", extract), build_process("other"))
    local.inject_failure("other")
    local.run("submit-batch", exit_code=1)
    local.run("submit-batch", "--select", "extract")

    assert "Batch 2 has run 'extract'" in local.run("rewind", "extract", exit_code=3).stderr


@pytest.fixture
def project(local):
    project = IncrementalProject(local)
    project.add_source_rows(10)
    return project


def test_unrelated_work_runs_while_staged_rows_wait(local, project):
    project.inject_failure("load")
    local.run("submit-batch", exit_code=1)

    local.run("submit-batch", "--select", "unrelated")

    assert "did not finish load" in local.run("submit-batch", exit_code=3).stderr
    assert (
        "did not finish load"
        in local.run("submit-batch", "--select", "extract", exit_code=3).stderr
    )


def test_a_failure_after_the_rows_are_loaded_blocks_no_batch(local, project):
    project.inject_failure("report")
    local.run("submit-batch", exit_code=1)
    project.clear_failures()
    project.add_source_rows(5)

    local.run("submit-batch")

    assert project.get_loaded_ids() == project.source_ids


def test_a_selection_that_loads_the_staged_rows_allows_the_next_batch(local, project):
    project.inject_failure("load")
    local.run("submit-batch", exit_code=1)
    project.clear_failures()
    project.add_source_rows(5)

    local.run("submit-batch", "--select", "load")
    local.run("submit-batch")

    assert project.get_loaded_ids() == project.source_ids


def test_a_restart_loads_what_a_selected_extract_has_staged(local, project):
    project.inject_failure("extract")
    local.run("submit-batch", exit_code=1)
    project.clear_failures()
    local.run("submit-batch", "--select", "extract", "--date", "2020-01-01")

    local.run("restart")
    local.run("submit-batch")

    assert project.get_loaded_ids() == project.source_ids


APPEND = "INSERT INTO fact SELECT id FROM staging"


def test_a_restart_stages_again_what_a_selection_has_overwritten(local, project):
    stage = "DELETE FROM staging; INSERT INTO staging VALUES (:batch_date)"
    local.configure(build_sql_process("stage", stage), build_sql_process("load", APPEND))
    project.inject_failure("load")
    local.run("submit-batch", "--date", "2027-01-01", exit_code=1)
    project.clear_failures()
    local.run("submit-batch", "--select", "stage", "--date", "2027-01-02")

    local.run("restart")

    assert project.get_loaded_ids() == ["2027-01-01"]


def test_consumers_that_ran_in_the_wrong_order_do_not_allow_the_next_batch(local, project):
    project.execute_sql("prod", "CREATE TABLE clean (id)")
    local.configure(
        project.build_processes()[0],
        build_sql_process("clean", "DELETE FROM clean; INSERT INTO clean SELECT id FROM staging"),
        build_sql_process("load", "INSERT INTO fact SELECT id FROM clean"),
    )
    project.inject_failure("clean")
    local.run("submit-batch", exit_code=1)
    project.clear_failures()
    local.run("submit-batch", "--select", "load")
    local.run("submit-batch", "--select", "clean")

    assert "did not finish load" in local.run("submit-batch", exit_code=3).stderr


def test_a_failed_repeat_of_a_load_does_not_block_the_next_batch(local, project):
    local.run("submit-batch", "--select", "extract")
    local.run("submit-batch", "--select", "load")
    project.inject_failure("load")
    local.run("submit-batch", "--select", "load", exit_code=1)
    project.clear_failures()

    local.run("submit-batch")

    assert project.get_loaded_ids() == project.source_ids


def test_a_function_that_takes_batch_id_blocks_the_next_batch(local, project):
    local.write_file("job.py", "def publish(batch_id): raise RuntimeError")
    publish = build_process("publish", build_python("job:publish"), reads=["wh.fact"])
    local.configure(*project.build_processes(), publish)
    local.run("submit-batch", exit_code=1)

    assert "did not finish publish" in local.run("submit-batch", exit_code=3).stderr


def test_a_restart_loads_the_rows_that_a_failed_selection_has_staged(local, project):
    project.inject_failure("extract")
    local.run("submit-batch", "--date", "2027-01-01", exit_code=1)
    project.clear_failures()
    project.inject_failure("load")
    local.run("submit-batch", "--select", "extract", "--select", "load", exit_code=1)

    local.run("restart", exit_code=1)
    assert "did not finish load" in local.run("submit-batch", exit_code=3).stderr
    project.clear_failures()
    local.run("restart")

    assert local.run_json("status")["batch"]["status"] == "Done"
    assert project.get_loaded_ids() == project.source_ids


def test_a_restart_does_not_extract_again_what_later_selections_have_loaded(local, project):
    local.configure(project.build_processes()[0], build_sql_process("load", APPEND))
    project.inject_failure("load")
    local.run("submit-batch", "--date", "2027-01-01", exit_code=1)
    project.clear_failures()
    local.run("submit-batch", "--select", "load")
    project.add_source_rows(3)
    local.run("submit-batch", "--select", "extract+", "--date", "2027-01-02")
    project.add_source_rows(2)

    local.run("restart")
    local.run("submit-batch")

    assert project.get_loaded_ids() == project.source_ids


STAGE_DAY = "INSERT INTO staging VALUES (:batch_date)"
RELOAD = f"DELETE FROM fact; {APPEND}"


def test_a_rewind_stages_again_what_a_selection_has_overwritten(local, project):
    local.configure(
        build_sql_process("stage", f"DELETE FROM staging; {STAGE_DAY}"),
        build_sql_process("load", RELOAD),
        build_sql_process("other", "SELECT 1"),
    )
    project.inject_failure("other")
    local.run("submit-batch", "--date", "2027-01-01", exit_code=1)
    project.clear_failures()
    local.run("submit-batch", "--select", "stage+", "--date", "2027-01-02")

    local.run("rewind", "load")
    local.run("restart")

    assert project.get_loaded_ids() == ["2027-01-01"]


@pytest.mark.parametrize("selector", ["+stage", "clear"])
def test_restaging_after_a_selection_also_reruns_the_process_that_clears_staging(
    local, project, selector
):
    local.configure(
        build_sql_process("clear", "DELETE FROM staging"),
        build_sql_process("stage", STAGE_DAY, after=["clear"]),
        build_sql_process("load", RELOAD),
    )
    project.inject_failure("load")
    local.run("submit-batch", "--date", "2027-01-01", exit_code=1)
    project.clear_failures()
    local.run("submit-batch", "--select", selector, "--date", "2027-01-02")

    assert "orchestrator rewind stage" in local.run("restart", exit_code=1).stdout
    local.run("rewind", "stage")
    local.run("restart")

    assert project.get_loaded_ids() == ["2027-01-01"]


def test_a_load_that_ran_before_its_dimension_does_not_allow_the_next_batch(local, project):
    load = build_sql_process("load", APPEND, after=["dimension"])
    local.configure(project.build_processes()[0], build_process("dimension"), load)
    local.inject_failure("dimension")
    local.run("submit-batch", exit_code=1)
    local.run("submit-batch", "--select", "load")

    assert "did not finish load" in local.run("submit-batch", exit_code=3).stderr


def test_a_backfill_of_unrelated_work_leaves_a_failed_batch_restartable(failed_local_project):
    days = "--from", "2027-01-01", "--to", "2027-01-02"
    failed_local_project.run("backfill", *days, "--select", "other")
    failed_local_project.clear_failure("load")

    assert failed_local_project.run_json("restart")["batch"]["id"] == 1


FIRST_DAY, SECOND_DAY = ("--date", "2027-01-01"), ("--date", "2027-01-02")


def run_batch_with_failing_load(fixture_project, project, *processes):
    fixture_project.configure(*processes)
    project.inject_failure("load")
    fixture_project.run("submit-batch", *FIRST_DAY, exit_code=1)
    project.clear_failures()


def test_a_restart_does_not_empty_a_table_without_reopening_its_writer(local, project):
    project.execute_sql("prod", "CREATE TABLE days (id)")
    run_batch_with_failing_load(
        local,
        project,
        build_sql_process("clear", "DELETE FROM staging; DELETE FROM days"),
        build_sql_process("fill", "INSERT INTO staging VALUES (1)", after=["clear"]),
        build_sql_process("stage", "INSERT INTO days VALUES (:batch_date)", after=["clear"]),
        build_sql_process("load", f"{APPEND} UNION ALL SELECT id FROM days"),
    )
    local.run("submit-batch", "--select", "stage", *SECOND_DAY)

    local.run("restart", exit_code=1)
    local.run("rewind", "stage")
    assert "orchestrator rewind fill" in local.run("restart", exit_code=1).stdout
    local.run("rewind", "fill")
    local.run("restart")

    assert project.get_loaded_ids() == [1, "2027-01-01"]


def test_a_selection_for_another_date_does_not_complete_a_daily_load_after_an_extract(
    local, project
):
    daily = build_sql_process("load", "INSERT INTO fact SELECT MAX(:batch_date) FROM staging")
    run_batch_with_failing_load(local, project, project.build_processes()[0], daily)
    local.run("submit-batch", "--select", "load", *SECOND_DAY)

    assert "orchestrator rewind load" in local.run("restart", exit_code=1).stdout


def test_a_restart_restages_after_a_partially_failed_selection(local, project):
    script = "DELETE FROM staging;"
    script += "INSERT INTO staging SELECT 1 UNION SELECT abs(row_count) FROM report"
    stage = build_sql_process("stage", script, transaction="false")
    run_batch_with_failing_load(local, project, stage, build_sql_process("load", APPEND))
    project.execute_sql("prod", "INSERT INTO report VALUES (-9223372036854775807 - 1)")
    local.run("submit-batch", "--select", "stage", *FIRST_DAY, exit_code=1)
    project.execute_sql("prod", "DELETE FROM report")

    local.run("restart")

    assert project.get_loaded_ids() == [1]


def test_a_selection_that_restages_the_failed_batch_date_finishes_the_load(local, project):
    stage = build_sql_process("stage", f"DELETE FROM staging; {STAGE_DAY}")
    run_batch_with_failing_load(local, project, stage, build_sql_process("load", APPEND))
    local.run("submit-batch", "--select", "stage", *SECOND_DAY)
    local.run("submit-batch", "--select", "+load", *FIRST_DAY)

    local.run("restart")

    assert project.get_loaded_ids() == ["2027-01-01"]


def test_a_done_command_is_not_repeated_because_a_selection_of_it_failed(local, project):
    append = build_process("append", build_command("test ! -e down\necho row >> rows"))
    run_batch_with_failing_load(
        local, project, append, build_sql_process("load", APPEND, after=["append"])
    )
    marker = local.write_file("down", "")
    local.run("submit-batch", "--select", "append", *FIRST_DAY, exit_code=1)
    marker.unlink()

    local.run("restart", exit_code=1)

    assert (local.root / "rows").read_text() == "row\n"


def test_a_shared_log_table_does_not_reopen_an_appending_predecessor(local, project):
    log = "INSERT INTO report VALUES (0)"
    project.execute_sql("prod", "CREATE TABLE history (id)")
    run_batch_with_failing_load(
        local,
        project,
        build_sql_process("archive", f"INSERT INTO history VALUES (1); {log}"),
        build_sql_process("clear", "DELETE FROM staging"),
        build_sql_process("stage", f"{STAGE_DAY}; {log}", after=["clear", "archive"]),
        build_sql_process("load", APPEND),
    )
    local.run("submit-batch", "--select", "clear", "--select", "stage", *SECOND_DAY)

    local.run("restart", exit_code=1)

    assert local.get_statuses()["archive"] == "Done"
