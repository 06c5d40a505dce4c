"""A full batch that ends Done has the expected rows after any failures and restarts.

The sequences include selections. Both loads pass rows through a staging table that a separate
process empties.
"""

import os
import random
import re

import pytest

from tests.support.incremental import IncrementalProject, build_sql_process
from tests.support.process_xml import build_process, build_python

#: Raise it for a longer search.
SEED_COUNT = int(os.environ.get("ORCHESTRATOR_TEST_LIFE_SEEDS", "2"))
ROUND_COUNT = 3
TAGGING_EXTRACT = """
import sqlite3
from contextlib import closing

import extracts


def extract(warehouse, batch_id: int, sprockit_process_watermark: int = 0):
    extracts.extract(warehouse, sprockit_process_watermark)
    with closing(sqlite3.connect(warehouse)) as connection, connection:
        connection.execute("UPDATE staging SET tag = ?", [batch_id])
"""
TAG_FILTER = "AND tag IN (CAST(:batch_id AS integer))"


def configure_daily_load(fixture_project, project, tag_filter):
    project.execute_sql("prod", "ALTER TABLE staging ADD tag INTEGER")
    stage = "INSERT INTO staging VALUES (:batch_date, {})".format(":batch_id" if tag_filter else 0)
    load = (
        f"INSERT INTO fact SELECT id FROM staging WHERE 1 {tag_filter} EXCEPT SELECT id FROM fact"
    )
    fixture_project.configure(
        build_sql_process("clear", "DELETE FROM staging"),
        build_sql_process("stage", stage, after=["clear"]),
        build_sql_process("load", load),
    )
    return ["clear", "stage", "load"]


def configure_incremental_load(fixture_project, project, tag_filter):
    for table in ("staging", "clean"):
        project.execute_sql("prod", f"DROP TABLE IF EXISTS {table}")
        project.execute_sql("prod", f"CREATE TABLE {table} (id, tag INTEGER)")
    source = (fixture_project.root / "extracts.py").read_text()
    fixture_project.write_file("extracts.py", source.replace("INTO staging", "INTO staging (id)"))
    fixture_project.write_file("tagging.py", TAGGING_EXTRACT)
    clean = f"INSERT INTO clean SELECT id, :batch_id FROM staging WHERE 1 {tag_filter}"
    load = f"INSERT INTO fact SELECT id FROM clean WHERE 1 {TAG_FILTER} EXCEPT SELECT id FROM fact"
    module = "tagging" if tag_filter else "extracts"
    fixture_project.configure(
        build_process("extract", build_python(f"{module}:extract"), writes=["wh.staging"]),
        build_sql_process("clear", "DELETE FROM clean"),
        build_sql_process("clean", clean, after=["clear"]),
        build_sql_process("load", load),
    )
    return ["extract", "clear", "clean", "load"]


def run_command(project, *arguments):
    result = project.run(*arguments, exit_code=None)
    print(*arguments, f"exited with {result.exit_code}", result.output)
    return result


def finish_batch(project, batch_id):
    """Restart batch `batch_id`, and apply each rewind that the output suggests.

    Return whether the batch ends Done within four restarts.
    """
    for _ in range(4):
        result = run_command(project, "restart", "--batch", batch_id)
        names = re.findall(r"orchestrator rewind (\w+)", result.stdout)
        if not names:
            return result.exit_code == 0
        for name in names:
            run_command(project, "rewind", name, "--batch", batch_id)
    return False


@pytest.mark.parametrize("seed", range(SEED_COUNT))
@pytest.mark.parametrize("configure_load", [configure_daily_load, configure_incremental_load])
def test_a_restarted_batch_that_ends_done_has_loaded_its_rows(local, configure_load, seed):
    generator, project = random.Random(seed), IncrementalProject(local)
    names = configure_load(local, project, TAG_FILTER if seed % 2 else "")
    project.add_source_rows(1)
    local.run("submit-batch", "--date", "2026-12-31")

    for round_number in range(1, ROUND_COUNT + 1):
        day = f"2027-01-0{round_number}"
        project.add_source_rows(2)
        project.inject_failure(generator.choice(names))
        if run_command(local, "submit-batch", "--date", day).exit_code != 1:
            break
        batch_id = local.run_json("status")["batch"]["id"]
        for _ in range(generator.randint(1, 3)):
            project.clear_failures()
            if generator.random() < 0.25:
                project.inject_failure(generator.choice(names))
            selector = generator.choice(["{}", "{}", "+{}", "{}+"]).format(generator.choice(names))
            selected_day = generator.choice([day, day, "2026-06-01"])
            run_command(local, "submit-batch", "--select", selector, "--date", selected_day)
        project.clear_failures()
        if not finish_batch(local, batch_id):
            break
        expected = [day] if configure_load is configure_daily_load else project.source_ids
        assert set(expected) <= set(project.get_loaded_ids())

    if configure_load is configure_incremental_load:
        project.clear_failures()
        if run_command(local, "submit-batch").exit_code == 0:
            assert project.get_loaded_ids() == project.source_ids
