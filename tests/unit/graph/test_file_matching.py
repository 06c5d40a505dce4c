"""The dependencies of a <Load> on the processes that declare files as outputs."""

import pytest

from orchestrator.graph.dag import Graph
from orchestrator.model.kinds import LoadOptions
from orchestrator.model.names import DatabaseScopes
from orchestrator.model.process import Definition, OutputTable
from tests.support.graphs import build_definition


def build_graph(pattern, output_name):
    load = Definition(
        "load", "Load", options=LoadOptions(pattern), output_table=OutputTable("wh", "prices")
    )
    return Graph([load, build_definition("write", writes=[output_name])], DatabaseScopes())


@pytest.mark.parametrize(
    ("pattern", "output_name"),
    [
        ("in/prices.csv", "IN/Prices.csv"),
        ("./in/*.csv", "in/prices.csv"),
        ("*.csv", "prices.csv"),
        ("in/prices_*.csv", "in/*_eu.csv"),
        ("in/prices_{batch_date:%Y%m%d}*", "in/prices_{batch_date}.csv"),
        ("in/{batch_date-1:%Y/%b}/a.csv", "in/2026/jan/a.csv"),
        ("in/**/*.csv", "in/a.csv"),
        ("in/**/*.csv", "in/a/b/c.csv"),
        ("in/a/[a-c]?.csv", "in/a/b1.csv"),
        ("in/a/*.csv", "in/"),
        ("{directory}/prices.csv", "in/a/prices.csv"),
    ],
)
def test_a_load_waits_for_the_writer_of_a_matching_file(pattern, output_name):
    assert build_graph(pattern, output_name).get_predecessors(0) == [1]


@pytest.mark.parametrize(
    ("pattern", "output_name"),
    [
        ("in/*.csv", "out/prices.csv"),
        ("in/*.csv", "in/prices.json"),
        ("in/*.csv", "in/archive/prices.csv"),
        ("in/{batch_date}.csv", "in/report.csv"),
        ("in/[a-c].csv", "in/d.csv"),
        ("*.csv", "in/prices.csv"),
        ("prices*", "prices_history"),
        ("{path}", "out/report.csv"),
    ],
)
def test_a_load_does_not_wait_for_the_writer_of_another_resource(pattern, output_name):
    assert build_graph(pattern, output_name).get_predecessors(0) == []


@pytest.mark.parametrize(
    ("output_name", "expected"),
    [("in/*.csv", ["in/*.csv"]), ("in/a.csv", ["in/*.csv", "in/a.csv"]), ("t", ["in/*.csv"])],
)
def test_the_pattern_is_an_input_of_the_load(output_name, expected):
    inputs = build_graph("in/*.csv", output_name).get_inputs(0)

    assert sorted(resource.name for resource in inputs) == expected
