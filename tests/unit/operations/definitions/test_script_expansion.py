"""Loading process files whose scripts have client commands."""

import pytest

from orchestrator.config.process_files import loader
from orchestrator.databases.line_markers import find_source_location
from orchestrator.operations.definitions.script_expansion import (
    load_process_files,
    load_process_text,
)
from orchestrator.operations.definitions.validate import validate_process_files
from tests.support.process_xml import build_process, build_sql
from tests.support.project_files import UNREACHABLE_SQL_SERVER, write_project

POSTGRESQL = "postgresql://${UNSET_HOST}/dw"
FILE_PROCESS = build_process("p", '<Sql file="../sql/main.sql"/>')


def load_files(root, process, files=frozendict(), url=POSTGRESQL, settings=""):
    project = write_project(root, {"processes/p.xml": process, **files}, url, settings=settings)
    return load_process_files(project, [root / "processes"])


def test_each_stored_line_maps_to_its_file(tmp_path):
    scripts = {"sql/main.sql": "\\i a.sql\n\nTABLE m", "sql/a.sql": "\nTABLE a -- no semicolon"}

    body = load_files(tmp_path, FILE_PROCESS, scripts).declarations["p"].definition.body

    assert [
        str(find_source_location(body, line))
        for line, text in enumerate(body.split("\n"), 1)
        if text.startswith("TABLE")
    ] == ["sql/a.sql:2", "sql/main.sql:3"]


def test_a_file_that_only_sets_constants_has_a_fingerprint(tmp_path):
    scripts = {"sql/main.sql": "\\i a.sql\nSELECT :a", "sql/a.sql": "\\set a 1"}

    files = load_files(tmp_path, FILE_PROCESS, scripts)

    assert "sql/a.sql" in files.fingerprints["processes/p.xml"]


def test_an_inline_include_is_relative_to_the_xml_file_and_has_sql_encoding(tmp_path):
    files = load_files(
        tmp_path,
        build_process("p", build_sql(":r a.sql")),
        {"processes/a.sql": "SELECT '€'".encode("cp1252")},
        UNREACHABLE_SQL_SERVER,
        'sql_encoding = "cp1252"',
    )

    assert files.declarations["p"].definition.body.endswith("\nSELECT '€'")


def test_validate_reports_an_inline_command_once_at_its_xml_line(tmp_path):
    process = '<Process name="p">\n<Sql>\n  SELECT 1;\n  \\gexec\n</Sql></Process>'
    project = write_project(tmp_path, {"processes/p.xml": process}, POSTGRESQL)

    (error,) = validate_process_files(project, [], offline=True, strict=False).errors

    assert str(error).startswith("processes/p.xml:4: The psql command \\gexec")


@pytest.mark.parametrize(
    ("script", "url", "attributes", "cause"),
    [
        ("\\echo done", POSTGRESQL, {}, "no SQL"),
        ("\\copy t FROM a.csv", "postgresql+pyodbc://${UNSET_HOST}/dw", {}, "ODBC"),
        ("\\copy t TO a.csv", POSTGRESQL, {"targetGroup": "g"}, "for each target"),
    ],
)
def test_a_script_that_its_process_cannot_run_is_rejected(tmp_path, script, url, attributes, cause):
    process = build_process("p", build_sql(script), **attributes)
    settings = '[target_groups.g]\ninclude = [{connection = "db"}]'

    (diagnostic,) = load_files(tmp_path, process, url=url, settings=settings).diagnostics

    assert cause in diagnostic.message


@pytest.mark.parametrize("script", ["\\i a.sql", "\\copy t FROM a.sql", "\\copy t TO a.sql"])
def test_a_queued_request_cannot_use_a_file(tmp_path, script):
    project = write_project(tmp_path, {"a.sql": "SELECT 1"}, POSTGRESQL)

    files = load_process_text(project, "request", build_process("p", build_sql(script)))

    (diagnostic,) = files.diagnostics
    assert "process file" in diagnostic.message


def test_includes_count_towards_the_size_limit_of_the_project(tmp_path, monkeypatch):
    monkeypatch.setattr(loader, "MAX_TOTAL_BYTES", 1000)
    scripts = {"sql/main.sql": "\\i a.sql\n" * 3, "sql/a.sql": "SELECT 1" + " " * 400}

    with pytest.raises(loader.SizeLimitError):
        load_files(tmp_path, FILE_PROCESS, scripts)
