"""Skipping the load of extracted rows does not let the next extract overwrite them."""

from datetime import timedelta
from unittest import mock

import pytest

from orchestrator.config.project import Project
from orchestrator.inference.process_analyzer import AnalysisResult
from orchestrator.operations.batches.skipped_readers import replaces_outputs
from orchestrator.store import retention, schema
from orchestrator.store.clock import get_store_time
from tests.support.graphs import build_definition
from tests.support.incremental import IncrementalProject, build_sql_process
from tests.support.process_xml import build_parameters, build_process, build_python, build_sql
from tests.support.table_access import analyze_with_definitions

APPEND = "INSERT INTO fact SELECT id FROM staging"
UNRESOLVED_STATEMENT = "CALL unknown_procedure()"
REJECTION = "moved the watermark of extract, and skipped load"


@pytest.fixture
def pipeline(local):
    pipeline = IncrementalProject(local)
    pipeline.add_source_rows(3)
    return pipeline


@pytest.fixture
def extract():
    body = build_python("extracts:extract") + build_parameters(do_extract=1)
    return build_process("extract", body, writes=["wh.staging"], when="do_extract")


def build_optional_load(name, script, **attributes):
    parameters = build_parameters(do_load=1)
    return build_sql_process(name, script, extra=parameters, when="do_load", **attributes)


def test_a_load_disabled_by_a_parameter_must_run_before_the_next_extract(local, pipeline, extract):
    local.configure(extract, build_optional_load("load", APPEND))
    local.run("submit-batch", "--param", "do_load=0")
    pipeline.add_source_rows(2)

    assert REJECTION in local.run("submit-batch", exit_code=3).stderr
    local.run("submit-batch", "--param", "do_extract=0")
    local.run("submit-batch")

    assert pipeline.get_loaded_ids() == pipeline.source_ids


def test_a_skipped_load_must_run_before_the_next_extract(local, pipeline, extract):
    local.configure(extract, build_sql_process("load", APPEND))
    pipeline.inject_failure("load")
    local.run("submit-batch", exit_code=1)
    pipeline.clear_failures()
    local.run("skip", "load")
    local.run("restart")

    assert REJECTION in local.run("submit-batch", exit_code=3).stderr
    local.run("submit-batch", "--select", "load")
    local.run("submit-batch")

    assert pipeline.get_loaded_ids() == pipeline.source_ids


def test_a_disabled_load_blocks_the_next_extract(local, pipeline, extract):
    local.configure(extract, build_sql_process("load", APPEND, enabled="false"))
    local.run("submit-batch")

    assert REJECTION in local.run("submit-batch", exit_code=3).stderr


def test_a_consumer_may_be_disabled_if_another_consumer_loads_the_rows(local, pipeline, extract):
    export = build_optional_load("export", "INSERT INTO report SELECT id FROM staging")
    local.configure(extract, build_sql_process("load", APPEND), export)
    local.run("submit-batch", "--param", "do_load=0")
    pipeline.add_source_rows(2)

    local.run("submit-batch")

    assert pipeline.get_loaded_ids() == pipeline.source_ids


def test_a_skipped_report_after_the_load_blocks_nothing(local, pipeline, extract):
    load = build_sql_process("load", f"DELETE FROM fact WHERE id < 0; {APPEND}")
    report = build_optional_load("report", "INSERT INTO report SELECT COUNT(*) FROM fact")
    local.configure(extract, load, report)
    local.run("submit-batch", "--param", "do_load=0")
    pipeline.add_source_rows(2)

    local.run("submit-batch")

    assert pipeline.get_loaded_ids() == pipeline.source_ids


def test_a_notification_does_not_count_as_a_load(local, pipeline, extract):
    notify = build_process("notify", after=["extract"])
    local.configure(extract, build_optional_load("load", APPEND), notify)
    local.run("submit-batch", "--param", "do_load=0")

    assert REJECTION in local.run("submit-batch", exit_code=3).stderr


def test_a_batch_that_skips_the_extract_keeps_its_rows_protected(local, pipeline, extract):
    local.configure(extract, build_optional_load("load", APPEND))
    local.run("submit-batch", "--param", "do_load=0")
    local.run("submit-batch", "--param", "do_load=0", "--param", "do_extract=0")

    assert REJECTION in local.run("submit-batch", exit_code=3).stderr


def test_a_batch_that_skips_the_extract_may_not_supersede_a_failed_load(local, pipeline, extract):
    export = build_sql_process("export", "SELECT id FROM staging", enabled="false")
    local.configure(extract, build_sql_process("load", APPEND), export)
    pipeline.inject_failure("load")
    local.run("submit-batch", exit_code=1)

    result = local.run("submit-batch", "--param", "do_extract=0", exit_code=3)

    assert "did not finish load" in result.stderr


def test_rows_copied_to_a_second_staging_table_still_block_the_next_extract(
    local, pipeline, extract
):
    clean = build_sql_process(
        "clean", "DELETE FROM report; INSERT INTO report SELECT * FROM staging"
    )
    local.configure(
        extract, clean, build_optional_load("load", "INSERT INTO fact SELECT * FROM report")
    )
    local.run("submit-batch", "--param", "do_load=0")

    assert REJECTION in local.run("submit-batch", exit_code=3).stderr
    local.run("submit-batch", "--select", "load+")
    local.run("submit-batch")

    assert pipeline.get_loaded_ids() == pipeline.source_ids


def test_a_load_that_empties_its_staging_table_counts_as_its_reader(local, pipeline, extract):
    load = build_sql_process("load", f"{APPEND}; DELETE FROM staging", after=["extract"])
    local.configure(extract, load, build_optional_load("export", "SELECT id FROM staging"))
    local.run("submit-batch", "--param", "do_load=0")
    pipeline.add_source_rows(2)

    local.run("submit-batch")

    assert pipeline.get_loaded_ids() == pipeline.source_ids


def test_each_staging_table_of_an_extract_must_be_loaded(local, pipeline):
    body = build_python("extracts:extract")
    local.configure(
        build_process("extract", body, writes=["wh.staging", "wh.report"]),
        build_optional_load("load", APPEND),
        build_sql_process("other", "SELECT * FROM report"),
    )
    local.run("submit-batch", "--param", "do_load=0")

    assert REJECTION in local.run("submit-batch", exit_code=3).stderr


def test_a_selection_is_not_advised_for_rows_that_an_earlier_stage_tagged(local, pipeline, extract):
    pipeline.execute_sql("prod", "CREATE TABLE tagged (tag)")
    local.configure(
        extract,
        build_sql_process(
            "tag", "DELETE FROM tagged; INSERT INTO tagged SELECT :batch_id FROM staging"
        ),
        build_sql_process("copy", "DELETE FROM report; INSERT INTO report SELECT * FROM tagged"),
        build_optional_load(
            "load", "INSERT INTO fact SELECT * FROM report WHERE row_count = :batch_id"
        ),
    )
    local.run("submit-batch", "--param", "do_load=0")

    assert "Load the rows of batch 1 manually" in local.run("submit-batch", exit_code=3).stderr


def test_a_validation_of_the_staging_table_does_not_count_as_a_load(local, pipeline, extract):
    script = "DELETE FROM staging WHERE id IS NULL; INSERT INTO report VALUES (1)"
    validate = build_sql_process("validate", script, after=["extract"])
    local.configure(extract, validate, build_optional_load("load", APPEND))
    local.run("submit-batch", "--param", "do_load=0")

    assert REJECTION in local.run("submit-batch", exit_code=3).stderr


def test_skipped_exports_of_other_tables_do_not_block_loaded_rows(local, pipeline, extract):
    pipeline.execute_sql("prod", "CREATE TABLE clean (id)")
    local.configure(
        extract,
        build_sql_process("clean", "DELETE FROM clean; INSERT INTO clean SELECT id FROM staging"),
        build_sql_process("load", "INSERT INTO fact SELECT id FROM clean"),
        build_sql_process("sum", "DELETE FROM report; INSERT INTO report SELECT id FROM staging"),
        build_optional_load("export", "SELECT * FROM report, clean"),
    )
    local.run("submit-batch", "--param", "do_load=0")
    local.run("submit-batch", "--select", "clean")
    pipeline.add_source_rows(2)

    local.run("submit-batch")

    assert pipeline.get_loaded_ids() == pipeline.source_ids


def test_a_summary_of_the_staging_table_does_not_hide_a_skipped_load(local, pipeline, extract):
    pipeline.execute_sql("prod", "CREATE TABLE clean (id)")
    local.configure(
        extract,
        build_sql_process("clean", "DELETE FROM clean; INSERT INTO clean SELECT id FROM staging"),
        build_optional_load("load", "INSERT INTO fact SELECT id FROM clean"),
        build_sql_process("sum", "DELETE FROM report; INSERT INTO report SELECT id FROM staging"),
    )
    local.run("submit-batch", "--param", "do_load=0")

    assert REJECTION in local.run("submit-batch", exit_code=3).stderr


def test_a_load_that_deletes_its_loaded_rows_counts_as_a_reader(local, pipeline, extract):
    script = f"{APPEND}; DELETE FROM staging WHERE id IN (SELECT id FROM fact)"
    load = build_sql_process("load", script, after=["extract"])
    local.configure(extract, load, build_optional_load("export", "SELECT id FROM staging"))
    local.run("submit-batch", "--param", "do_load=0")
    pipeline.add_source_rows(2)

    local.run("submit-batch")

    assert pipeline.get_loaded_ids() == pipeline.source_ids


def test_rows_that_a_selection_tags_again_and_loads_are_loaded(local, pipeline, extract):
    pipeline.execute_sql("prod", "CREATE TABLE tagged (id, tag INTEGER)")
    tag = "DELETE FROM tagged; INSERT INTO tagged SELECT id, :batch_id FROM staging"
    load = "INSERT INTO fact SELECT id FROM tagged WHERE tag = :batch_id"
    local.configure(extract, build_sql_process("tag", tag), build_optional_load("load", load))
    local.run("submit-batch", "--param", "do_load=0")
    local.run("submit-batch", "--select", "tag+")

    local.run("submit-batch")

    assert pipeline.get_loaded_ids() == pipeline.source_ids


LOGGING_EXPORT = "INSERT INTO report SELECT id FROM staging; INSERT INTO log VALUES (1)"
LOGGING_EXPORTS = {
    "resolved_sql": build_optional_load("export", LOGGING_EXPORT),
    "unresolved_sql": build_optional_load(
        "export", f"{LOGGING_EXPORT}; {UNRESOLVED_STATEMENT}", writes=["wh.report"]
    ),
    "output_table": build_process(
        "export",
        build_sql("SELECT 1 AS message")
        + '<OutputTable connection="wh" name="log" shared="true"/>',
        extra=build_parameters(do_load=1),
        reads=["wh.staging"],
        writes=["wh.report"],
        connection="wh",
        infer="false",
        when="do_load",
    ),
}


@pytest.mark.parametrize("export_kind", LOGGING_EXPORTS)
def test_a_skipped_writer_of_a_shared_log_table_is_not_its_reader(local, pipeline, export_kind):
    pipeline.execute_sql("prod", "CREATE TABLE log (message)")
    body = build_python("extracts:extract")
    local.configure(
        build_process("extract", body, writes=["wh.staging"], shares=["wh.log"]),
        build_sql_process("load", APPEND),
        LOGGING_EXPORTS[export_kind],
    )
    local.run("submit-batch", "--param", "do_load=0")
    pipeline.add_source_rows(2)

    local.run("submit-batch", "--param", "do_load=0")

    assert pipeline.get_loaded_ids() == pipeline.source_ids


def test_a_load_may_replace_its_target_and_empty_its_staging_table(local, pipeline, extract):
    load = build_sql_process(
        "load", f"DELETE FROM fact; {APPEND}; DELETE FROM staging", after=["extract"]
    )
    local.configure(extract, load, build_optional_load("export", "SELECT id FROM staging"))
    local.run("submit-batch", "--param", "do_load=0")
    pipeline.add_source_rows(2)

    local.run("submit-batch")

    assert pipeline.get_loaded_ids() == [4, 5]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("TRUNCATE TABLE fact; DELETE staging OUTPUT deleted.id INTO fact", True),
        ("TRUNCATE TABLE fact; ALTER TABLE staging SWITCH TO fact", True),
        ("DELETE staging OUTPUT deleted.id INTO fact", False),
    ],
)
def test_a_load_that_moves_staged_rows_replaces_its_outputs_if_it_empties_its_target(
    script, expected
):
    access = analyze_with_definitions(f"{script}; TRUNCATE TABLE staging", "tsql")
    definition = build_definition(
        "load", kind="Sql", inferred=AnalysisResult(access, None).inferred
    )

    assert replaces_outputs(definition) is expected


def test_a_load_with_unknown_reads_may_read_its_declared_outputs(local, pipeline, extract):
    load = build_process(
        "load",
        extra=build_parameters(do_load=1),
        writes=["wh.fact", "wh.staging"],
        after=["extract"],
        when="do_load",
    )
    local.configure(extract, load)
    local.run("submit-batch", "--param", "do_load=0")

    assert REJECTION in local.run("submit-batch", exit_code=3).stderr


@pytest.mark.parametrize(
    ("script", "shared_outputs"),
    [
        (f"{APPEND}; DELETE FROM staging WHERE id > 0; {UNRESOLVED_STATEMENT}", ["wh.staging"]),
        (f"{UNRESOLVED_STATEMENT}; DELETE FROM staging", []),
    ],
    ids=["reads", "empties"],
)
def test_a_load_with_an_unresolved_statement_is_a_reader_of_its_staging_table(
    local, pipeline, extract, script, shared_outputs
):
    load = build_optional_load(
        "load", script, writes=["wh.fact"], shares=shared_outputs, after=["extract"]
    )
    local.configure(extract, load)
    local.run("submit-batch", "--param", "do_load=0")

    assert REJECTION in local.run("submit-batch", exit_code=3).stderr


def test_a_validation_with_unknown_reads_does_not_hide_a_load_with_unknown_writes(
    local, pipeline, extract
):
    validate = build_process("validate", writes=["wh.staging", "wh.report"], after=["extract"])
    load = build_optional_load("load", APPEND, infer="false", reads=["wh.staging"])
    local.configure(extract, validate, load)
    local.run("submit-batch", "--param", "do_load=0")

    assert REJECTION in local.run("submit-batch", exit_code=3).stderr


@pytest.mark.parametrize(("load_inputs", "infer_export"), [([], "true"), (["wh.staging"], "false")])
def test_a_skipped_export_does_not_block_a_load_with_unknown_reads(
    local, pipeline, extract, load_inputs, infer_export
):
    outputs = ["wh.fact", "wh.staging"]
    load = build_sql_process(
        "load", APPEND, infer="false", reads=load_inputs, writes=outputs, after=["extract"]
    )
    export = build_optional_load(
        "export", "SELECT id FROM staging", infer=infer_export, reads=["wh.staging"]
    )
    local.configure(extract, load, export)
    local.run("submit-batch", "--param", "do_load=0")
    pipeline.add_source_rows(2)

    local.run("submit-batch")

    assert pipeline.get_loaded_ids() == pipeline.source_ids


def purge_all_history(fixture):
    with mock.patch.dict("os.environ", fixture.environment):
        project = Project.find()
    with schema.open_store(project) as store, store.connect() as connection:
        list(retention.purge_history(connection, get_store_time(connection) + timedelta(days=1)))


@pytest.mark.parametrize("load_arguments", [("--param", "do_extract=0"), ("--select", "load")])
def test_loaded_rows_do_not_block_the_extract_after_a_purge(
    local, pipeline, extract, load_arguments
):
    local.configure(extract, build_optional_load("load", APPEND))
    local.run("submit-batch", "--param", "do_load=0")
    local.run("submit-batch", *load_arguments)
    local.run("submit-batch", "--param", "do_extract=0", "--param", "do_load=0")
    purge_all_history(local)
    pipeline.add_source_rows(2)

    local.run("submit-batch")

    assert pipeline.get_loaded_ids() == pipeline.source_ids


def test_unloaded_rows_block_the_extract_after_a_purge(local, pipeline, extract):
    local.configure(extract, build_optional_load("load", APPEND))
    local.run("submit-batch", "--param", "do_load=0")
    for _ in range(2):
        local.run("submit-batch", "--param", "do_extract=0", "--param", "do_load=0")
    purge_all_history(local)

    assert REJECTION in local.run("submit-batch", exit_code=3).stderr


def test_a_new_load_that_fails_and_is_skipped_blocks_the_next_extract(local, pipeline, extract):
    local.configure(extract, build_optional_load("old_load", APPEND))
    local.run("submit-batch", "--param", "do_load=0")
    local.write_processes(extract, build_sql_process("load", APPEND))
    local.run("configure", "--prune")
    pipeline.inject_failure("load")
    local.run("submit-batch", "--param", "do_extract=0", exit_code=1)
    local.run("skip", "load")
    local.run("restart")

    assert REJECTION in local.run("submit-batch", exit_code=3).stderr


def configure_reused_staging(local, extract, load):
    refill = build_sql_process(
        "refill", "DELETE FROM staging; INSERT INTO staging (id) VALUES (-1)"
    )
    reuse = build_sql_process("reuse", "INSERT INTO report SELECT id FROM staging")
    local.configure(f'<Sequence name="nightly">{extract}{load}{refill}{reuse}</Sequence>')


def test_a_reader_of_a_refilled_work_table_does_not_count_as_a_load(local, pipeline, extract):
    load = build_optional_load("load", f"DELETE FROM fact WHERE id < 0; {APPEND}")
    configure_reused_staging(local, extract, load)
    local.run("submit-batch", "--param", "do_load=0")

    assert REJECTION in local.run("submit-batch", exit_code=3).stderr


def test_a_selection_may_not_refill_a_work_table_that_has_unloaded_rows(local, pipeline, extract):
    configure_reused_staging(local, extract, build_sql_process("load", APPEND))
    pipeline.inject_failure("load")
    local.run("submit-batch", exit_code=1)

    assert (
        "did not finish load" in local.run("submit-batch", "--select", "refill", exit_code=3).stderr
    )
    pipeline.clear_failures()
    local.run("restart")
    local.run("submit-batch")
    assert pipeline.get_loaded_ids() == pipeline.source_ids
