"""On PostgreSQL, the tables that dynamic SQL really uses are compared with the batch's order."""

from contextlib import closing
from functools import partial

import pytest

from tests.support.process_xml import build_process, build_sql
from tests.support.project import ProjectFixture

SCHEMA = """DO $$ BEGIN
    CREATE TABLE rates (n int);
    CREATE TABLE lookup (n int);
    CREATE TABLE log (n int);
    CREATE TABLE samples (n int);
    CREATE TABLE parent (n int PRIMARY KEY);
    CREATE TABLE child (n int REFERENCES parent);
    CREATE FUNCTION list_numbers(table_name text) RETURNS SETOF int LANGUAGE plpgsql
    AS 'BEGIN RETURN QUERY EXECUTE ''SELECT 7 UNION SELECT 7 FROM '' || table_name; END';
END $$"""
build_dw_process = partial(build_process, connection="dw")


def build_query_process(name, connection, table):
    output = f'<OutputTable name="{name}" connection="{connection}"/>'
    query = build_sql(f"SELECT list_numbers('{table}') AS n")
    return build_dw_process(name, query, writes=[f"{name}_marker"], extra=output)


def build_dynamic_process(name, sql, **options):
    script = f"CREATE TABLE {name} (n int); DO $$ BEGIN EXECUTE lower('{sql}'); END $$"
    return build_dw_process(name, build_sql(script), writes=[name], **options)


@pytest.mark.xdist_group("locked tables")
class TestDynamicSql:
    @pytest.fixture(scope="class")
    @classmethod
    def finished(cls, tmp_path_factory, create_module_database):
        with closing(ProjectFixture(tmp_path_factory.mktemp("locks") / "project")) as project:
            project.url = create_module_database("postgresql")
            project.write_settings(dw=project.url, copy=create_module_database("postgresql"))
            project.run_query(SCHEMA, project.url)
            after_load = '<After><Process name="load"/></After>'
            project.configure(
                build_dw_process("load", build_sql("INSERT INTO rates VALUES (1)")),
                build_dynamic_process("reader", "SELECT FROM rates"),
                build_dynamic_process("writer", "INSERT INTO rates VALUES (2)"),
                build_dynamic_process("declared", "SELECT FROM rates", reads=["rates"]),
                build_dynamic_process("ordered", "SELECT FROM rates", extra=after_load),
                build_dynamic_process("unrelated", "DELETE FROM lookup"),
                build_dw_process("parent reader", build_sql("SELECT FROM parent")),
                build_dynamic_process("child_dropper", "DROP TABLE child"),
                build_dw_process(
                    "logger", build_sql("INSERT INTO log VALUES (1)"), writes=["other"]
                ),
                build_dynamic_process("dynamic_logger", "INSERT INTO log VALUES (2)"),
                build_dw_process(
                    "sampler", build_sql("INSERT INTO samples VALUES (1)"), writes=["sampled"]
                ),
                build_dynamic_process("truncater", "TRUNCATE samples"),
                build_query_process("staged", "dw", "lookup"),
                build_query_process("streamed", "copy", "lookup"),
                build_query_process("staged_reader", "dw", "rates"),
                build_query_process("streamed_reader", "copy", "rates"),
            )
            project.run("submit-batch", exit_code=1)
            yield project

    def test_only_an_unordered_use_fails(self, finished):
        statuses = finished.get_statuses()
        assert {name for name in statuses if statuses[name] != "Done"} == {
            "reader",
            "writer",
            "truncater",
            "staged_reader",
            "streamed_reader",
        }

    def test_the_error_names_the_missing_declaration(self, finished):
        errors = {p["name"]: p["error"] for p in finished.run_json("status")["processes"]}
        assert "read public.rates, in no fixed order with load." in errors["reader"]
        assert 'Add <Resource name="public.rates"/> to its <Outputs>.' in errors["writer"]

    def test_an_output_table_has_only_the_rows_of_the_query(self, finished):
        assert finished.run_query("SELECT n FROM staged", finished.url) == [(7,)]

    def test_the_work_is_rolled_back(self, finished):
        assert finished.run_query("SELECT * FROM rates", finished.url) == [(1,)]
