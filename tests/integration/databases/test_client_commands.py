"""psql and sqlcmd scripts in batches."""

import pytest
from sqlalchemy import make_url

from tests.support.process_xml import build_parameters, build_process

SCRIPT = '<Sql file="../sql/main.sql"/>'


def configure_script(project, url, extra="", **scripts):
    project.write_settings(db=url)
    for name, text in scripts.items():
        project.write_file(f"sql/{name}.sql", text)
    project.configure(build_process("s", SCRIPT + extra))


def test_the_output_of_pg_dump_is_restored(local, create_database, postgresql):
    source_url, url = create_database("postgresql"), create_database("postgresql")
    source = make_url(source_url).database
    postgresql.run_script(
        source,
        r"""CREATE TABLE t (n SERIAL PRIMARY KEY, v TEXT); CREATE VIEW w AS TABLE t;
        INSERT INTO t (v) VALUES (E'\\.\n\t''; :a /* é'), (NULL), ('')""",
    )
    configure_script(local, url, main=postgresql.run_client("pg_dump", source))

    local.run("submit-batch")

    assert local.run_query("TABLE w", url) == local.run_query("TABLE w", source_url)


@pytest.mark.parametrize(
    ("dialect", "main", "included"),
    [
        (
            "postgresql",
            "\\set t words\n\\set v one\n\\i included.sql\n\\copy words FROM data.txt",
            "CREATE TABLE :t (v TEXT); INSERT INTO :t VALUES (:'v'), (:p)",
        ),
        (
            "sqlserver",
            ":setvar t words\n:setvar v one\n:r included.sql\nINSERT INTO $(t) VALUES (@v)",
            "CREATE TABLE $(t) (v VARCHAR(9))\nGO\nDECLARE @v VARCHAR(9) = 'two'\n"
            "INSERT INTO [$(t)] VALUES ('$(v)'), (:p)",
        ),
    ],
    ids=["postgresql", "sqlserver"],
)
def test_a_script_runs_with_includes_constants_and_parameters(
    local, create_database, dialect, main, included
):
    url = create_database(dialect)
    local.write_file("data.txt", "two\n")
    configure_script(local, url, build_parameters(p="'$(v)"), main=main, included=included)

    local.run("submit-batch")

    rows = local.run_query("SELECT v FROM words", url)
    assert {value for (value,) in rows} == {"one", "two", "'$(v)"}


def test_an_error_names_the_included_file_and_its_line(local, create_database):
    included = "SELECT 1;\n\nSELECT 2,\nnothing"
    configure_script(local, create_database("postgresql"), main="\n\\i a.sql", a=included)

    local.run("submit-batch", exit_code=1)

    assert "is sql/a.sql:4." in local.run_json("executions")[-1]["error"]


def test_a_batch_is_rejected_after_an_included_file_changes(local, create_database):
    configure_script(local, create_database("postgresql"), main="\\i a.sql", a="SELECT 1")
    local.write_file("sql/a.sql", "SELECT 2")

    result = local.run("submit-batch", exit_code=2)

    assert "Changed since it was loaded: sql/a.sql" in result.output
