"""A project that loads a source into staging by watermark, and staging into a fact table."""

import sqlite3
from contextlib import closing

from tests.support.process_xml import build_process, build_python, build_sql

_EXTRACT_MODULE = """
import sqlite3
from contextlib import closing

import orchestrator


def extract(warehouse, sprockit_process_watermark: int = 0):
    with closing(sqlite3.connect(warehouse)) as connection, connection:
        connection.execute("ATTACH 'source.db' AS source")
        if connection.execute("SELECT 1 FROM fault WHERE name = 'extract'").fetchone():
            raise RuntimeError("extract is broken")
        connection.execute("DELETE FROM staging")
        connection.execute(
            "INSERT INTO staging SELECT id FROM source.orders WHERE id > ?",
            [sprockit_process_watermark],
        )
        (last_id,) = connection.execute("SELECT MAX(id) FROM staging").fetchone()
    if last_id:
        orchestrator.log_property("SprockitProcessWatermark", last_id)
"""
#: It overflows, and so fails, while the table `fault` has the name.
_FAIL_IF_BROKEN = "SELECT abs(-9223372036854775807 - 1) FROM fault WHERE name = '{}';"
#: It is safe to repeat, as a selection of it alone requires.
_LOAD = "INSERT INTO fact SELECT id FROM staging WHERE id NOT IN (SELECT id FROM fact);"
_REPORT = "DELETE FROM report; INSERT INTO report SELECT COUNT(*) FROM fact;"
_TABLES = "staging (id)", "fact (id)", "report (row_count)", "fault (name)"
ENVIRONMENTS = "prod", "dev"


def build_sql_process(name, script, **attributes):
    """Return the XML of process `name`, which runs `script` on the warehouse.

    The process fails after a call to `inject_failure` with `name`.
    """
    return build_process(
        name, build_sql(_FAIL_IF_BROKEN.format(name) + script), connection="wh", **attributes
    )


class IncrementalProject:
    """An incremental-load project.

    The default environment loads prod.db, and the environment `dev` loads dev.db.
    """

    def __init__(self, project, settings="", **connections):
        self.project = project
        self.source_ids = []
        project.write_file("extracts.py", _EXTRACT_MODULE)
        project.write_settings(
            f'{settings}\n[parameters]\nwarehouse = "prod.db"',
            wh="sqlite:///prod.db",
            **connections,
        )
        project.write_file(
            "orchestrator.dev.toml",
            '[parameters]\nwarehouse = "dev.db"\n[connections.wh]\nurl = "sqlite:///dev.db"',
        )
        self.execute_sql("source", "CREATE TABLE orders (id INTEGER)")
        for environment in ENVIRONMENTS:
            for table in _TABLES:
                self.execute_sql(environment, f"CREATE TABLE {table}")
        project.configure(*self.build_processes())

    def build_processes(self, extract_name="extract", **extract_attributes):
        return [
            build_process(
                extract_name,
                build_python("extracts:extract"),
                writes=["wh.staging"],
                **extract_attributes,
            ),
            build_sql_process("load", _LOAD),
            build_sql_process("report", _REPORT),
            build_process("unrelated"),
        ]

    def execute_sql(self, database, statement):
        with (
            closing(sqlite3.connect(self.project.root / f"{database}.db")) as connection,
            connection,
        ):
            return connection.execute(statement).fetchall()

    def add_source_rows(self, row_count):
        new_ids = range(len(self.source_ids) + 1, len(self.source_ids) + row_count + 1)
        self.source_ids += new_ids
        values = ", ".join(f"({row_id})" for row_id in new_ids)
        self.execute_sql("source", f"INSERT INTO orders (id) VALUES {values}")

    def inject_failure(self, name, environment="prod"):
        self.execute_sql(environment, f"INSERT INTO fault VALUES ('{name}')")

    def clear_failures(self, environment="prod"):
        self.execute_sql(environment, "DELETE FROM fault")

    def get_loaded_ids(self, environment="prod", table="fact"):
        return [
            row_id
            for (row_id,) in self.execute_sql(environment, f"SELECT id FROM {table} ORDER BY 1")
        ]
