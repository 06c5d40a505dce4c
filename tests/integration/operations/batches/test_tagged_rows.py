"""Processes that may pass rows by `batch_id` stay within one batch."""

import pytest

from tests.support.incremental import IncrementalProject, build_sql_process
from tests.support.process_xml import build_process, build_python, build_sql

STAGE = build_sql_process("stage", "DELETE FROM staging; INSERT INTO staging VALUES (:batch_id)")
COPY = build_sql_process("copy", "DELETE FROM report; INSERT INTO report SELECT id FROM staging")
LOAD = build_sql_process(
    "load", "DELETE FROM fact; INSERT INTO fact SELECT * FROM report WHERE row_count IN (:batch_id)"
)


@pytest.fixture
def pipeline(local):
    pipeline = IncrementalProject(local)
    pipeline.add_source_rows(3)
    return pipeline


def fail_batch(local, pipeline, name, *arguments):
    pipeline.inject_failure(name)
    local.run("submit-batch", *arguments, exit_code=1)
    pipeline.clear_failures()


@pytest.mark.parametrize("selector", ["stage", "load", "stage+"])
def test_a_selection_may_not_split_the_processes_of_a_failed_batch(local, pipeline, selector):
    local.configure(STAGE, COPY, LOAD, build_process("other"))
    fail_batch(local, pipeline, "load")

    error = local.run("submit-batch", "--select", selector, exit_code=3).stderr

    assert "Batch 1 is unfinished and depends on load, which may select its input rows" in error
    local.run("restart")
    assert pipeline.get_loaded_ids() == [1]


def test_a_process_that_does_not_use_batch_id_may_be_selected(local, pipeline):
    local.configure(STAGE, COPY, LOAD)
    fail_batch(local, pipeline, "copy")

    local.run("submit-batch", "--select", "copy")
    local.run("restart")

    assert pipeline.get_loaded_ids() == [1]


def test_a_selection_may_supersede_a_failed_selection(local, pipeline):
    local.configure(STAGE, COPY, LOAD, build_process("other"))
    fail_batch(local, pipeline, "load", "--select", "stage+")

    local.run("submit-batch", "--select", "stage+")

    assert pipeline.get_loaded_ids() == [2]


def test_an_output_table_tags_its_rows(local, pipeline):
    output_table = '<OutputTable name="landing" connection="wh"/>'
    load = "INSERT INTO fact SELECT id FROM landing WHERE sprockit_batch_id = :batch_id"
    local.configure(
        build_process("stage", build_sql("SELECT 1 AS id"), extra=output_table, connection="wh"),
        build_sql_process("load", load),
    )
    fail_batch(local, pipeline, "load")

    assert "by batch_id" in local.run("submit-batch", "--select", "load", exit_code=3).stderr


def test_a_restart_may_not_split_the_processes_of_another_failed_batch(local, pipeline):
    local.configure(STAGE, COPY, LOAD, build_process("other"))
    fail_batch(local, pipeline, "stage", "--select", "stage", "--select", "other")
    fail_batch(local, pipeline, "stage", "--select", "stage+")

    assert "restart --batch 2" in local.run("restart", "--batch", 1, exit_code=3).stderr
    local.run("restart", "--batch", 2)
    local.run("restart", "--batch", 1)

    assert pipeline.get_loaded_ids() == [2]


def test_a_rewind_must_include_the_process_that_a_later_batch_has_run(local, pipeline):
    local.configure(STAGE, COPY, LOAD, build_sql_process("other", "SELECT 1"))
    fail_batch(local, pipeline, "other")
    local.run("submit-batch", "--select", "stage+")

    assert "a later batch has run stage" in local.run("rewind", "load", exit_code=3).stderr
    local.run("rewind", "stage")
    local.run("restart")

    assert pipeline.get_loaded_ids() == [1]


def test_a_load_under_another_batch_id_does_not_allow_the_next_extract(local, pipeline):
    local.write_file(
        "tagging.py",
        "import extracts\n"
        "def extract(warehouse, batch_id, sprockit_process_watermark: int = 0):\n"
        "    extracts.extract(warehouse, sprockit_process_watermark)",
    )
    local.configure(
        build_process("extract", build_python("tagging:extract"), writes=["wh.staging"]),
        build_sql_process("load", "INSERT INTO fact SELECT id FROM staging WHERE :batch_id = 1"),
    )
    local.run("submit-batch", "--select", "extract")
    local.run("submit-batch", "--select", "load")

    assert "Load the rows of batch 1" in local.run("submit-batch", exit_code=3).stderr


def test_a_selection_may_not_repeat_a_done_filter_whose_rows_are_needed(local, pipeline):
    local.configure(STAGE, COPY, LOAD, build_sql_process("publish", "SELECT * FROM fact"))
    fail_batch(local, pipeline, "publish")

    assert "depends on load" in local.run("submit-batch", "--select", "load", exit_code=3).stderr


def test_a_selection_may_not_run_the_replacement_of_an_unfinished_filter(local, pipeline):
    local.configure(STAGE, COPY, LOAD)
    fail_batch(local, pipeline, "load")
    script = "INSERT INTO fact SELECT * FROM report WHERE row_count = :batch_id"
    local.configure(STAGE, COPY, build_sql_process("reload", script))

    assert (
        "depends on reload" in local.run("submit-batch", "--select", "reload", exit_code=3).stderr
    )


def test_the_later_of_two_failed_batches_can_always_restart(local, pipeline):
    local.configure(STAGE, COPY, LOAD, build_sql_process("other", "SELECT 1"))
    fail_batch(local, pipeline, "other")
    fail_batch(local, pipeline, "load", "--select", "stage+")
    local.run("rewind", "stage", "--batch", 1)

    local.run("restart", "--batch", 2)

    assert pipeline.get_loaded_ids() == [2]
