"""An imported sequence fits beside the project's other processes."""

from orchestrator.operations.definitions.import_load import import_load
from tests.support.imports import import_sql
from tests.support.project_files import write_project

URL, SCRIPT = "sqlite:///w.db", "DELETE FROM t1; DELETE FROM t2;"


def test_the_names_of_another_group_are_not_reused(tmp_path):
    project = write_project(tmp_path, {"load.sql": SCRIPT}, URL)
    first = import_load(project, str(tmp_path / "load.sql"), None, "weekly")
    _, definitions = import_sql(tmp_path, SCRIPT, URL, {"processes/a.xml": first.xml})
    assert [(d.sequence, d.name) for d in definitions] == [
        *(("load", "t1"), ("load", "t2")),
        *(("load (default)", "t1 (2)"), ("load (default)", "t2 (2)")),
    ]


def test_a_second_import_keeps_the_names_of_the_first(tmp_path):
    assert import_sql(tmp_path, SCRIPT, URL) == import_sql(tmp_path, SCRIPT, URL)
