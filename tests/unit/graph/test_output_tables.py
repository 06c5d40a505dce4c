"""The database, schema and table that each output refers to."""

import pytest

from orchestrator.graph.dag import Graph
from orchestrator.graph.output_tables import MaintenancePlanner
from orchestrator.model.names import DatabaseScope, DatabaseScopes
from orchestrator.model.process import OutputTable
from orchestrator.model.properties import Properties
from tests.support.graphs import build_definition, get_predecessor_names

SCOPES = {
    "dw": DatabaseScope("dw", "dbo"),
    "dw.eu": DatabaseScope("dw.eu", "dbo"),
    "lite": DatabaseScope("lite", "main", has_schemas=False),
}


def list_maintained_tables(definition, *other_definitions):
    planner = MaintenancePlanner(Graph([definition, *other_definitions], DatabaseScopes(SCOPES)))
    tables = planner.build_spec(definition, Properties.from_stored_values({})).tables
    return [(table.database_key, table.schema, table.name) for table in tables]


@pytest.mark.parametrize(
    ("name", "connection", "expected"),
    [
        ("Orders", "Dw", [("dw", "", "Orders")]),
        ("Sales.Orders", "Dw", [("dw", "Sales", "Orders")]),
        ("DW.Sales.Orders", None, [("dw", "Sales", "Orders")]),
        ("dw.Orders", None, [("dw", "", "Orders")]),
        ("lite.Orders", "Dw", [("lite", "", "Orders")]),
        ("Orders", None, []),
        ("unknown.dbo.Orders", "Dw", []),
        ("server.dw.dbo.Orders", "Dw", []),
        ("data/orders.csv", "Dw", []),
    ],
)
def test_an_output_is_located_by_its_name_and_connection(name, connection, expected):
    definition = build_definition("a", writes=[name], connection=connection)

    assert list_maintained_tables(definition) == expected


def test_a_short_output_without_a_connection_is_located_by_its_longer_match():
    writer, reader = (
        build_definition("a", writes=["Orders"]),
        build_definition("b", ["dw.s.orders"]),
    )

    assert list_maintained_tables(writer, reader) == [("dw", "s", "Orders")]


def test_an_output_table_is_located_in_its_own_connection():
    definition = build_definition("a", connection="Dw", output_table=OutputTable("Dw.EU", "[a.b]"))

    assert list_maintained_tables(definition) == [("dw.eu", "", "a.b")]


@pytest.mark.parametrize("connection", ["dw", "dw.eu", "lite"])
@pytest.mark.parametrize("template", ["t", "[{}]..t"])
def test_a_reader_of_an_output_table_waits_for_its_writer(connection, template):
    writer = build_definition("writer", output_table=OutputTable(connection, "t"))
    reader = build_definition("reader", [template.format(connection)], connection=connection)

    assert get_predecessor_names([writer, reader], SCOPES)["reader"] == ["writer"]


@pytest.mark.parametrize(
    ("name", "expected"), [("dw..t", "dw"), ("other.s.t", "other"), ("s.t", None), ("a/b", None)]
)
def test_a_resource_has_the_key_of_its_database(name, expected):
    (resource,) = Graph([build_definition("a", [name])], DatabaseScopes(SCOPES)).resources

    assert resource.database_key == expected
