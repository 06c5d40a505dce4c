"""The order of a script that creates views, and of scripts that load files."""

import pytest

from orchestrator.graph.dag import Graph
from orchestrator.graph.validation import validate_graph
from orchestrator.inference.process_analyzer import AnalysisResult
from orchestrator.model.names import DatabaseScopes
from orchestrator.model.process import Definition
from tests.support.graphs import build_definition, get_predecessor_names
from tests.support.table_access import analyze_with_definitions

TABLES = "CREATE TABLE arrivals (id INT); CREATE TABLE members (id INT)"
VIEW = "CREATE VIEW newcomers AS SELECT id FROM arrivals EXCEPT SELECT id FROM members"
LOAD = "INSERT INTO members SELECT id FROM newcomers"


def build_scripts(**scripts):
    def build_script(name, text):
        access = analyze_with_definitions(text, "postgres", *scripts.values())
        return Definition(name, "Sql", text, inferred=AnalysisResult(access, None).inferred)

    return [build_script(name, text) for name, text in scripts.items()]


def list_errors(definitions):
    return [error.message for error in validate_graph(Graph(definitions, DatabaseScopes()))]


def test_a_table_can_be_loaded_from_its_own_view():
    definitions = build_scripts(load=LOAD, view=VIEW, tables=TABLES)

    assert get_predecessor_names(definitions) == {
        "load": ["view", "tables"],
        "view": ["tables"],
        "tables": [],
    }


def test_one_script_can_create_the_views_of_several_layers():
    definitions = build_scripts(
        views="CREATE VIEW staged AS TABLE raw; CREATE VIEW report AS TABLE facts",
        publish="INSERT INTO published TABLE report",
        load="INSERT INTO facts TABLE staged",
        extract="INSERT INTO raw VALUES (1)",
    )

    assert get_predecessor_names(definitions) == {
        "views": ["extract"],
        "publish": ["views", "load"],
        "load": ["views", "extract"],
        "extract": [],
    }


def test_a_command_can_load_a_table_from_its_view():
    load = build_definition("load", reads=["public.newcomers"], writes=["public.members"])

    assert list_errors([*build_scripts(view=VIEW), load]) == []


def test_a_declared_reader_of_the_view_waits_for_the_load():
    export = build_definition("export", reads=["public.newcomers"])

    predecessors = get_predecessor_names([export, *build_scripts(view=VIEW, load=LOAD)])

    assert predecessors["export"] == ["view", "load"]


@pytest.mark.parametrize(
    ("view", "load"),
    [
        (VIEW, "CREATE TABLE members AS SELECT id FROM newcomers"),
        (VIEW, f"DROP TABLE members; {LOAD}"),
        (VIEW.replace("VIEW", "MATERIALIZED VIEW"), LOAD),
        (f"{VIEW}; INSERT INTO copied TABLE newcomers", LOAD),
        (
            """CREATE FUNCTION f() RETURNS bigint LANGUAGE sql AS 'SELECT count(*) FROM members';
            CREATE VIEW newcomers AS SELECT f() AS id; INSERT INTO counts SELECT f()""",
            LOAD,
        ),
    ],
    ids=["created", "dropped", "materialized", "queried", "function"],
)
def test_a_cycle_remains_if_the_script_needs_the_load(view, load):
    (error,) = list_errors(build_scripts(view=view, load=load))

    assert "cycle" in error


def test_a_copy_from_a_file_waits_for_the_writer_of_the_file():
    download = build_definition("download", writes=["inbox/"])

    predecessors = get_predecessor_names(
        [*build_scripts(load="\\copy t FROM inbox/a.csv"), download]
    )

    assert predecessors["load"] == ["download"]
