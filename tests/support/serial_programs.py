"""Runs a serial SQL program in the orders that the graph of its <Sequence> allows."""

import sqlite3
from contextlib import closing

import psycopg
import sqlalchemy

from orchestrator.config.process_files.loader import read_process_files
from orchestrator.config.project import Project
from orchestrator.databases.scopes import build_scopes
from orchestrator.graph.dag import Graph
from orchestrator.inference.process_analyzer import ProcessAnalyzer
from orchestrator.operations.definitions.infer import infer_resources
from tests.support.process_xml import build_process, build_sql

_TABLE_QUERIES = {
    "sqlite": "SELECT name FROM sqlite_master WHERE type = 'table'",
    "postgresql": "SELECT relid::regclass::text FROM pg_stat_user_tables",
}


def build_sequence_xml(steps):
    """Return a <Sequence>. Each of `steps` is a list of SQL statements, or a <Process>."""
    processes = (
        step if isinstance(step, str) else build_process(f"s{index}", build_sql(";\n".join(step)))
        for index, step in enumerate(steps)
    )
    return f'<Sequence name="nightly">{"".join(processes)}</Sequence>'


def infer_graph(project_fixture, steps):
    project_fixture.write_processes(build_sequence_xml(steps))
    project = Project.load(project_fixture.root)
    files = read_process_files(project, [project.root / "processes"])
    with ProcessAnalyzer(project) as analyzer:
        analyzer.register_definitions(d.definition for d in files.declarations.values())
        inference = infer_resources(analyzer, files.declarations, {})
    assert not (files.diagnostics or inference.diagnostics)
    return Graph([d.definition for d in inference.declarations.values()], build_scopes(project))


def sort_by_priority(graph, priorities):
    """Return a topological order in which each of `priorities` in turn runs as early as it can."""
    order = {}
    for process in priorities:
        order |= dict.fromkeys(sorted({process, *graph.get_ancestors([process])}))
    return list(order)


class ScratchDatabase:
    """A database in which each run of a program is rolled back."""

    def __init__(self, url, schema_statements):
        self.url, parsed_url = url, sqlalchemy.make_url(url)
        self.dialect = parsed_url.get_backend_name()
        if self.dialect == "sqlite":
            self._connection = sqlite3.connect(parsed_url.database, autocommit=True)
            self._connection.execute("PRAGMA foreign_keys = ON")
        else:
            address = parsed_url.set(drivername="postgresql").render_as_string(hide_password=False)
            self._connection = psycopg.connect(address, autocommit=True, prepare_threshold=None)
        for statement in schema_statements:
            self._run_statement(statement)

    def close(self):
        self._connection.close()

    def run_steps(self, steps, order):
        """Return each step's results, with None if it failed, and the rows of each table."""
        self._run_statement("BEGIN")
        try:
            return {index: self._run_step(steps[index]) for index in order}, self.read_tables()
        finally:
            self._run_statement("ROLLBACK")

    def read_tables(self):
        names = self._run_statement(_TABLE_QUERIES[self.dialect])
        return {name: self._run_statement(f"SELECT * FROM {name}") for (name,) in names}

    def _run_step(self, statements):
        self._run_statement("SAVEPOINT step")
        try:
            return [self._run_statement(statement) for statement in statements]
        except sqlite3.Error, psycopg.Error:
            self._run_statement("ROLLBACK TO step")
            return None

    def _run_statement(self, statement):
        with closing(self._connection.execute(statement)) as cursor:
            return sorted(cursor.fetchall(), key=repr) if cursor.description else []
