"""The `definitions` directory of a connection, as a catalog."""

import sqlite3
from contextlib import closing

import pytest

from orchestrator.inference import DefaultDatabase, SummaryCache
from orchestrator.inference.definition_catalog import DefinitionCatalog
from orchestrator.inference.names import ObjectName
from orchestrator.inference.process_analyzer import ProcessAnalyzer
from orchestrator.model.errors import InvalidInputError
from orchestrator.model.kinds import ProcessKind
from orchestrator.model.process import Definition
from tests.support.project_files import UNREACHABLE_SQL_SERVER, write_project

LOAD = Definition("db.dbo.load", ProcessKind.PROCEDURE, "db.dbo.load", infer=True)
SCRIPTS = {
    "ddl/Procedures/load.SQL": "CREATE PROCEDURE dbo.load AS INSERT dbo.fact SELECT n FROM dbo.v",
    "ddl/Views/v.sql": "USE Dw\nGO\nCREATE VIEW dbo.v AS SELECT n FROM stg.orders",
}


@pytest.fixture
def analyzer(tmp_path):
    project = write_project(tmp_path, SCRIPTS, UNREACHABLE_SQL_SERVER, definitions="ddl")
    with ProcessAnalyzer(project) as analyzer:
        yield analyzer


def test_a_procedure_is_analyzed_without_a_server(analyzer):
    inferred = analyzer.analyze_process(LOAD).inferred

    assert inferred.reads == ("dbo.load", "dbo.v", "stg.orders")
    assert inferred.writes == ("dbo.fact",)
    assert inferred.is_complete


def test_definitions_do_not_verify_the_live_catalog(analyzer):
    analyzer.analyze_process(LOAD)

    assert analyzer.verified_catalogs == set()


def test_a_live_only_analyzer_ignores_definitions(tmp_path):
    project = write_project(tmp_path, SCRIPTS, UNREACHABLE_SQL_SERVER, definitions="ddl")

    assert ProcessAnalyzer(project, is_live_only=True).analyze_process(LOAD).catalog_error


def test_scripts_are_keyed_by_display_path(analyzer):
    assert analyzer.get_definition_scripts("DB") == SCRIPTS


def test_a_connection_without_the_setting_has_no_scripts(tmp_path):
    assert ProcessAnalyzer(write_project(tmp_path, SCRIPTS)).get_definition_scripts("db") == {}


def test_build_output_and_hidden_files_are_not_read(tmp_path):
    extra_files = dict.fromkeys(["ddl/dw.sqlproj", "ddl/bin/a.sql", "ddl/.vs/b.sql"], "SELECT 1")
    project = write_project(tmp_path, SCRIPTS | extra_files, definitions="ddl")

    assert ProcessAnalyzer(project).get_definition_scripts("db") == SCRIPTS


def test_the_live_definition_takes_precedence(tmp_path):
    script = "CREATE VIEW v AS SELECT * FROM old; CREATE VIEW w AS SELECT * FROM undeployed"
    project = write_project(tmp_path, {"ddl/views.sql": script}, definitions="ddl")
    with closing(sqlite3.connect(tmp_path / "w.db")) as connection:
        connection.execute("CREATE VIEW v AS SELECT * FROM deployed")
    query = Definition("query", ProcessKind.SQL, "SELECT * FROM v, w", connection="db")

    with ProcessAnalyzer(project) as analyzer:
        reads = analyzer.analyze_process(query).access.reads

    assert reads == ("main.deployed", "main.undeployed", "main.v", "main.w")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "names 'ddl', which is not a directory"),
        ({"ddl/notes.txt": "text"}, "has no .sql files"),
        ({"ddl/a.sql": b"SELECT '\xe9'"}, "ddl/a.sql"),
    ],
)
def test_an_unusable_directory_is_an_error(tmp_path, files, message):
    project = write_project(tmp_path, files, UNREACHABLE_SQL_SERVER, definitions="ddl")

    with pytest.raises(InvalidInputError, match=message):
        ProcessAnalyzer(project).analyze_process(LOAD)


def test_a_postgis_function_needs_no_definition(tmp_path):
    project = write_project(tmp_path, {}, "postgresql://${UNSET_HOST}/dw")
    query = Definition("query", ProcessKind.SQL, "SELECT ST_Area(geom) FROM lots", connection="db")

    assert ProcessAnalyzer(project).analyze_process(query).unresolved_statements == ()


@pytest.mark.parametrize(
    ("url", "header"),
    [
        (UNREACHABLE_SQL_SERVER, ':setvar Name "Dw"\n:on error exit\nGO\nUSE [$(Name)]\nGO\n'),
        ("postgresql://${UNSET_HOST}/dw", "\\restrict key\n"),
    ],
)
def test_client_commands_do_not_hide_a_definition(tmp_path, url, header):
    files = {"ddl/dump.sql": f"{header}CREATE VIEW dbo.v AS SELECT n FROM stg.orders"}
    project = write_project(tmp_path, files, url, definitions="ddl")
    query = Definition("query", ProcessKind.SQL, "SELECT n FROM dbo.v", connection="db")

    assert "stg.orders" in ProcessAnalyzer(project).analyze_process(query).access.reads


def test_a_script_that_only_inserts_rows_is_not_parsed():
    cache = SummaryCache()
    cache.get_summary("", "tsql")
    script = "INSERT INTO t (CreatedBy, note) SELECT 'Walter', 'renamed'"

    catalog = DefinitionCatalog({"seed": script}, "tsql", cache, DefaultDatabase())

    assert (cache.parsed_count, catalog.list_objects_by_label("seed")) == (1, [])


@pytest.mark.parametrize(
    "script",
    [
        "SELECT 1 n -- insert\nINTO t",
        "EXEC ('CRE' + 'ATE TABLE t (n INT)')",
        "sp_rename 'old', 't'",
        "ALTER SCHEMA dbo TRANSFER s.t",
    ],
)
def test_a_script_without_the_word_create_can_define_a_table(script):
    catalog = DefinitionCatalog({"script": script}, "tsql", SummaryCache(), DefaultDatabase())

    assert catalog.find_entries(ObjectName("", "dbo", "t"))


@pytest.mark.parametrize(
    ("script", "expected"),
    [("EXEC ('CREATE SCHEMA ' + @name)", True), ("DELETE t -- CREATE SCHEMA s", False)],
)
def test_untracked_ddl_is_found_in_an_unresolved_statement(analyzer, script, expected):
    definition = Definition(
        "a", ProcessKind.SQL, script, connection="db", infer=True, sequence="load"
    )

    inferred = analyzer.analyze_process(definition).get_inferred_resources(definition)

    assert inferred.changes_untracked_objects is expected
