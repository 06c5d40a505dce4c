"""The lineage of database views that no process creates."""

import sqlite3
from contextlib import closing, contextmanager

from orchestrator.operations.definitions.configure import configure_processes
from orchestrator.operations.reports.lineage import list_resources, trace_lineage
from orchestrator.store.schema import open_store
from orchestrator.store.view_lineage import load_view_sources
from tests.support.process_xml import build_process, build_sql
from tests.support.project_files import write_project

PROCESSES = (
    build_process("load", build_sql("INSERT INTO orders VALUES (1)"), connection="db"),
    build_process("report", build_sql("INSERT INTO totals SELECT id FROM v3"), connection="db"),
)
SCHEMA = """
CREATE TABLE orders (id); CREATE TABLE other (id); CREATE TABLE totals (id);
CREATE VIEW v1 AS SELECT id FROM orders;
CREATE VIEW v2 AS SELECT id FROM v1;
CREATE VIEW v3 AS SELECT id FROM v2 UNION SELECT id FROM other;
"""


def execute_script(root, script):
    with closing(sqlite3.connect(root / "w.db")) as connection:
        connection.executescript(script)


@contextmanager
def open_configured_project(root):
    execute_script(root, SCHEMA)
    files = {"processes/all.xml": f"<Processes>{''.join(PROCESSES)}</Processes>"}
    project = write_project(root, files)
    with open_store(project) as store:
        configure_processes(project, store)
        yield project, store


def test_a_view_has_its_tables_upstream_without_the_database(tmp_path):
    with open_configured_project(tmp_path) as (project, store):
        (tmp_path / "w.db").unlink()

        upstream = trace_lineage(project, store, "v2").upstream
        downstream = trace_lineage(project, store, "orders").downstream
        view_keys = list_resources(project, store, "").view_keys

    assert [node.name for node in upstream] == ["main.v1", "main.orders", "load"]
    assert (3, "resource", "main.v3") in downstream
    assert view_keys == {"db.main.v1", "db.main.v2", "db.main.v3"}


def test_only_the_current_direct_sources_are_stored(tmp_path):
    with open_configured_project(tmp_path) as (project, store):
        execute_script(tmp_path, "DROP VIEW v1; CREATE TABLE v1 (id)")

        configure_processes(project, store)

        with store.connect() as connection:
            assert load_view_sources(connection) == {
                "db": {"main.v2": ["main.v1"], "main.v3": ["main.other", "main.v2"]}
            }
