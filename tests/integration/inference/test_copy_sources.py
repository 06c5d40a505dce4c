"""The inferred resources of <Copy>, and the validation of transfers."""

import pytest

from orchestrator.config.project import Project
from orchestrator.operations.definitions.validate import validate_process_files
from tests.support.process_xml import build_process, build_sql

_TENANTS = '[target_groups.tenants]\ninclude = [{ connection = "source" }]'


def build_copy(element, **attributes):
    table = '<OutputTable connection="wh" name="raw"/>'
    return build_process("copy", element + table, **(attributes or {"connection": "source"}))


def validate_strictly(local):
    result = validate_process_files(Project.load(local.root), [], offline=False, strict=True)
    return [*map(str, result.errors), *result.warnings]


def get_copy_node(local):
    return next(node for node in local.run_json("graph")["processes"] if node["name"] == "copy")


@pytest.mark.parametrize("dialect", ["sqlite", "postgresql", "sqlserver"])
def test_a_copy_waits_for_the_writer_of_its_source(local, create_database, dialect):
    url = create_database(dialect)
    local.run_query("CREATE TABLE orders (id INT)", url)
    local.run_query("CREATE VIEW open_orders AS SELECT id FROM orders", url)
    local.write_settings(_TENANTS, source=url, wh="sqlite:///wh.db")
    local.write_file("processes/query.sql", "SELECT id FROM orders")
    schema = {"sqlite": "main", "postgresql": "public", "sqlserver": "dbo"}[dialect]
    elements = [
        '<Copy table="orders"/>',
        '<Copy table="Open_Orders"/>',
        f'<Copy table="[{schema}].[open_orders]"/>',
        '<Copy file="query.sql"/>',
        "<Copy>SELECT id FROM open_orders WHERE id > :batch_id</Copy>",
    ]
    if dialect != "sqlite":
        database_name = url.partition("?")[0].rpartition("/")[2]
        elements.append(f'<Copy table="{database_name}.{schema}.open_orders"/>')
    locations = [{"connection": "source"}, {"targetGroup": "tenants"}]
    copies = [
        build_process(
            f"{element} {location}",
            f'{element}<OutputTable connection="wh" name="raw" shared="true"/>',
            **location,
        )
        for element in elements
        for location in locations
    ]
    writer = build_process("write", build_sql("INSERT INTO orders VALUES (1)"), connection="source")
    local.configure(*copies, writer)

    *nodes, _ = local.run_json("graph")["processes"]

    assert [node["name"] for node in nodes if node["needs"] != ["write"]] == []
    assert len(nodes) == len(copies)
    assert validate_strictly(local) == []


@pytest.mark.parametrize("location", [{"connection": "source"}, {"targetGroup": "tenants"}])
def test_the_table_of_a_source_without_a_parser_is_inferred(local, location):
    local.write_settings(_TENANTS, source="mysql://localhost/shop", wh="sqlite:///wh.db")

    result = local.configure(
        build_copy('<Copy table="orders" cursor="id"/>', **location),
        build_process("write", connection="source", writes=["orders"]),
    )

    node = get_copy_node(local)
    assert (node["inputs"], node["needs"]) == (["orders"], ["write"])
    assert node["transfer"] == {"mode": "append", "key": [], "cursor": "id", "file": None}
    assert (result.stderr, validate_strictly(local)) == ("", [])


def test_a_load_is_shown_with_its_file(local):
    local.write_settings(wh="sqlite:///wh.db")
    load = '<Load file="in/*.csv"/><OutputTable name="prices" mode="merge" key="id, day"/>'
    local.configure(build_process("load", load), build_process("download", writes=["in/a.csv"]))

    upstream = local.run_json("lineage", "prices")["upstream"]

    assert {node["name"] for node in upstream} == {"load", "in/*.csv", "in/a.csv", "download"}
    assert "merge key=id,day file=in/*.csv  download" in local.run("graph").stdout
    assert validate_strictly(local) == []


def test_invalid_file_patterns_are_reported(local):
    local.write_settings(wh="sqlite:///wh.db")
    load = '<Load file="{batch_date:YYYY}.csv"/><OutputTable name="prices"/>'
    local.write_processes(build_process("load", load, extra='<WaitFor file="{batch_date-1d}"/>'))

    load_error, wait_error = validate_strictly(local)

    assert "<Load> uses {batch_date:YYYY}, whose format is invalid" in load_error
    assert "<WaitFor> has the invalid placeholder {batch_date-1d}" in wait_error
