"""An imported program gives the tables of its serial run."""

import os
import random
import re
from contextlib import closing
from xml.sax.saxutils import escape

import pytest

from orchestrator.config.project import Project
from orchestrator.databases.scopes import build_scopes
from orchestrator.databases.session import NullListener
from orchestrator.databases.targets import resolve_connection
from orchestrator.inference.process_analyzer import ProcessAnalyzer
from orchestrator.operations.definitions.parallelism import build_inferred_graph
from orchestrator.operations.definitions.script_expansion import load_process_files
from tests.support import master_programs
from tests.support.imports import import_sql
from tests.support.project_files import write_project
from tests.support.serial_programs import sort_by_priority

PROGRAM_COUNT = int(os.environ.get("IMPORTED_PROGRAM_COUNT", 6))


class Warehouse:
    def __init__(self, root, url, dialect):
        self.root, self.url, self.dialect = root, url, dialect
        self._database, self._url = resolve_connection(write_project(root, {}, url), "db")
        self._session = self._database.connect(self._url, NullListener())
        for statement in master_programs.list_schema_statements(dialect):
            self._run_in_session(self._session, statement, {})

    def close(self):
        self._session.close()

    def run_scripts(self, *scripts):
        """Reset the tables, run each script in a new session, and return the tables' rows."""
        self.reset_tables()
        for script in scripts:
            with closing(self._database.connect(self._url, NullListener())) as session:
                self._run_in_session(session, script, {"base": "7"})
        return self.read_tables()

    def reset_tables(self):
        self._run_in_session(self._session, master_programs.build_reset_script(self.dialect), {})

    def read_tables(self):
        return {
            name: sorted(
                (row[0] for row in self._session.run_query(f"SELECT n FROM {name}")), key=repr
            )
            for name in master_programs.list_tables(self.dialect)
        }

    def _run_in_session(self, session, script, parameters):
        for statement in self._database.split_script(script):
            session.execute_statement(statement, parameters)


@pytest.fixture(params=master_programs.FORMS)
def form(request):
    return request.param


@pytest.fixture
def warehouse(form, local, create_database):
    dialect = form.split()[0]
    with closing(Warehouse(local.root, create_database(dialect), dialect)) as fixture:
        yield fixture


# Each step has its own session, and a login to Babelfish takes seconds.
@pytest.mark.timeout(900)
def test_a_random_program_gives_the_serial_tables_in_any_allowed_order(form, warehouse):
    reordered_count = 0
    for seed in range(PROGRAM_COUNT):
        generator = random.Random(seed)
        text, call = master_programs.generate_program(form, generator)
        expected = warehouse.run_scripts(text, call)
        result, definitions = import_sql(warehouse.root, text, warehouse.url)
        if definitions[0].kind == "Procedure":
            continue
        project = Project.load(warehouse.root)
        with ProcessAnalyzer(project) as analyzer:
            graph = build_inferred_graph(analyzer, definitions, build_scopes(project))
        serial_order = list(range(len(graph)))
        for priorities in (serial_order[::-1], generator.sample(serial_order, len(graph))):
            order = sort_by_priority(graph, priorities)
            tables = warehouse.run_scripts(*(definitions[index].body for index in order))
            assert tables == expected, f"Seed {seed}, order {order}:\n{text}\n{result.xml}"
            reordered_count += order != serial_order
    assert reordered_count >= PROGRAM_COUNT // 2


def test_a_batch_with_random_delays_gives_the_serial_tables(form, warehouse, local):
    generator = random.Random(0)
    text, call = master_programs.generate_program(form, generator)
    expected = warehouse.run_scripts(text, call)
    warehouse.reset_tables()
    local.write_file("load.sql", text)
    xml, delay_count = re.subn(
        "<Sql>",
        lambda match: match[0] + escape(master_programs.generate_delay(form, generator)),
        local.run("import", "load.sql").stdout,
    )
    assert delay_count > 1
    local.write_file("processes/load.xml", xml)
    local.run("submit-batch", "processes")
    assert warehouse.read_tables() == expected


@pytest.mark.parametrize(
    ("form", "definition"),
    [
        (
            "postgresql master",
            "CREATE PROCEDURE nightly() LANGUAGE plpgsql AS $$ BEGIN CALL append(8); "
            "UPDATE t1 SET n = 1 / (n - n); "
            "EXCEPTION WHEN OTHERS THEN INSERT INTO stage VALUES (sign(length(SQLERRM))); RAISE; "
            "END $$",
        ),
        (
            "sqlserver master",
            "CREATE PROCEDURE nightly AS BEGIN TRY EXEC append 8; UPDATE t1 SET n = 1 / (n - n); "
            "END TRY BEGIN CATCH INSERT stage VALUES (sign(len(ERROR_MESSAGE()))); THROW END CATCH",
        ),
    ],
    ids=["postgresql", "sqlserver"],
)
def test_the_handler_of_a_live_master_runs_after_a_failure(warehouse, local, definition):
    warehouse.run_scripts(definition)
    result = local.run("import", "db", "--procedure", "nightly")
    local.write_file("processes/load.xml", result.stdout)
    local.run("submit-batch", "processes", exit_code=1)
    assert local.get_statuses() == {"append": "Done", "t1": "Errored", "error handler": "Done"}
    assert warehouse.read_tables()["stage"] == [1]


@pytest.mark.installed
def test_the_process_file_is_utf_8_in_any_locale(local):
    sql = "CREATE TABLE größe AS SELECT '日本\x85' AS name;"
    write_project(local.root, {"load.sql": sql})
    xml = local.run("import", "load.sql", LC_ALL="C", PYTHONIOENCODING="latin-1").stdout
    assert "größe AS SELECT '日本&#133;'" in xml
    local.write_file("processes/load.xml", xml)
    process_files = load_process_files(Project.load(local.root), [local.root / "processes"])
    assert [d.definition.body for d in process_files.declarations.values()] == [sql]
