"""A statement that moves a table's rows runs in declared order with the table's loader."""

from itertools import pairwise

import pytest

from orchestrator.graph.dag import Graph
from orchestrator.graph.work_tables import find_refills
from orchestrator.inference.process_analyzer import AnalysisResult
from orchestrator.model.names import DatabaseScopes
from tests.support.graphs import build_definition, get_predecessor_names
from tests.support.table_access import analyze_with_definitions

for_each_move = pytest.mark.parametrize(
    ("dialect", "move_sql"),
    [
        ("tsql", "ALTER TABLE s SWITCH TO t"),
        ("tsql", "DELETE s OUTPUT deleted.n INTO t"),
        ("tsql", "UPDATE s SET is_sent = 1 OUTPUT inserted.n INTO t"),
        ("tsql", "MERGE s USING u ON 1 = 1 WHEN MATCHED THEN DELETE OUTPUT deleted.n INTO t;"),
        (
            "tsql",
            "MERGE s USING u ON 1 = 1 WHEN NOT MATCHED THEN INSERT (n) VALUES (1) "
            "WHEN NOT MATCHED BY SOURCE THEN DELETE OUTPUT deleted.n INTO t;",
        ),
        ("tsql", "UPDATE s SET is_sent = 1 OUTPUT inserted.n INTO t; INSERT s SELECT 1"),
        ("tsql", "EXEC sp_rename 's', 't'"),
        ("postgres", "WITH d AS (DELETE FROM s RETURNING n) INSERT INTO t SELECT n FROM d"),
        ("postgres", "WITH d AS (UPDATE s SET m = 1 RETURNING n) INSERT INTO t SELECT n FROM d"),
        (
            "postgres",
            "WITH d AS (UPDATE s SET m = 1 RETURNING n), i AS (INSERT INTO s VALUES (1)) "
            "INSERT INTO t SELECT n FROM d",
        ),
        ("postgres", "ALTER TABLE t ATTACH PARTITION s DEFAULT"),
        ("sqlite", "ALTER TABLE s RENAME TO t"),
    ],
)
ARCHIVE = "DELETE s OUTPUT deleted.n INTO t;"
RELOAD = "DELETE FROM s; INSERT INTO s SELECT 1"


def list_execution_order(definitions):
    """Return the names in the only order that the graph allows."""
    graph = Graph(definitions, DatabaseScopes({}))
    order = graph.topological_order
    assert all(first in graph.get_ancestors([second]) for first, second in pairwise(order))
    return [definitions[process].name for process in order]


def build_script_definition(name, script, dialect, **fields):
    inferred = AnalysisResult(analyze_with_definitions(script, dialect), None).inferred
    assert not inferred.unresolved_statements
    return build_definition(name, kind="Sql", inferred=inferred, **fields)


def build_supplemented_definitions(dialect, **scripts):
    """Build a process from each (script, declared output) pair."""
    return [
        build_script_definition(name, script, dialect, writes=[output], is_supplemented=True)
        for name, (script, output) in scripts.items()
    ]


@for_each_move
@pytest.mark.parametrize("prefix", ["", "DELETE FROM s;", "SELECT n FROM s;"])
@pytest.mark.parametrize(("first", "second"), [("move", "load"), ("load", "move")])
def test_mover_and_loader_run_in_declared_order(dialect, move_sql, prefix, first, second):
    scripts = {
        "move": (move_sql, "t"),
        "load": (f"{prefix} INSERT INTO s SELECT 1", "s"),
    }
    definitions = build_supplemented_definitions(
        dialect, **{name: scripts[name] for name in (first, second)}
    )

    assert get_predecessor_names(definitions) == {first: [], second: [first]}


@for_each_move
def test_mover_that_clears_its_source_is_not_a_refill(dialect, move_sql):
    definitions = [
        build_script_definition("load", "INSERT INTO s SELECT 1", dialect, sequence="nightly"),
        build_script_definition("move", f"{move_sql}; DELETE FROM s", dialect, sequence="nightly"),
    ]
    graph = Graph(definitions, DatabaseScopes({}))

    (table,) = graph.get_outputs(0)
    assert list(graph.get_predecessors(1)) == [0]
    assert find_refills(graph, 0, table) == []


@for_each_move
def test_an_earlier_reader_of_the_loader_does_not_reverse_the_writers(dialect, move_sql):
    definitions = build_supplemented_definitions(
        dialect,
        report=("INSERT INTO r SELECT n FROM w", "r"),
        move=(move_sql, "t"),
        load=("DELETE FROM s; INSERT INTO s SELECT 1; INSERT INTO w SELECT 1", "w"),
    )

    assert get_predecessor_names(definitions) == {"report": ["load"], "move": [], "load": ["move"]}


@pytest.mark.parametrize(
    ("dialect", "load_sql"),
    [
        ("tsql", "DELETE stg.s OUTPUT deleted.n INTO dw.s"),
        ("tsql", "DELETE stg.s OUTPUT deleted.n INTO t; UPDATE dw.s SET n = 1"),
        (
            "tsql",
            "MERGE dw.s USING u ON 1 = 1 WHEN MATCHED THEN UPDATE SET n = 1 "
            "WHEN NOT MATCHED THEN INSERT (n) VALUES (1) OUTPUT $action INTO t;",
        ),
        (
            "postgres",
            "WITH d AS (UPDATE dw.s SET n = 1 RETURNING n) "
            "INSERT INTO dw.s SELECT 1 WHERE NOT EXISTS (SELECT FROM d)",
        ),
    ],
)
def test_a_loader_that_also_moves_rows_precedes_an_earlier_updater(dialect, load_sql):
    definitions = build_supplemented_definitions(
        dialect,
        enrich=("UPDATE dw.s SET m = (SELECT max(n) FROM dw.s)", "r"),
        load=(load_sql, "dw.s"),
    )

    assert get_predecessor_names(definitions) == {"enrich": ["load"], "load": []}


@for_each_move
def test_a_mover_that_reads_the_table_waits_for_a_later_loader_unless_it_removes_rows(
    dialect, move_sql
):
    definitions = build_supplemented_definitions(
        dialect,
        move=(f"SELECT n FROM s; {move_sql}", "t"),
        load=(RELOAD, "s"),
    )

    expected_order = ["load", "move"] if "UPDATE" in move_sql else ["move", "load"]
    assert list_execution_order(definitions) == expected_order


def test_an_archiver_that_also_inserts_follows_an_earlier_updater():
    definitions = build_supplemented_definitions(
        "tsql",
        load=("INSERT s SELECT 2 WHERE NOT EXISTS (SELECT 1 FROM s)", "r"),
        archive=(f"{ARCHIVE} INSERT s SELECT -1", "t"),
    )

    assert list_execution_order(definitions) == ["load", "archive"]


@pytest.mark.parametrize("first_sql", [ARCHIVE, "TRUNCATE TABLE s;"])
@pytest.mark.parametrize(
    "other_sql",
    ["INSERT r SELECT n FROM w;", "UPDATE s SET n = (SELECT max(n) FROM s);"],
)
def test_a_conflict_with_a_third_writer_does_not_reverse_the_other_two(first_sql, other_sql):
    definitions = build_supplemented_definitions(
        "tsql",
        other=(f"{other_sql} INSERT log SELECT 1", "r"),
        first=(f"{first_sql} INSERT log SELECT 1", "t"),
        load=("INSERT s SELECT 1; INSERT w SELECT 1; INSERT log SELECT 1", "w"),
        purge=("TRUNCATE TABLE log", "log"),
    )

    assert list_execution_order(definitions) == ["first", "load", "other", "purge"]


def test_a_conflict_on_another_table_does_not_move_an_archiver_before_its_loader():
    definitions = build_supplemented_definitions(
        "tsql",
        report=("INSERT r SELECT n FROM t; INSERT log SELECT 1", "r"),
        load=("INSERT s SELECT 1; INSERT log SELECT 1", "s"),
        archive=(f"{ARCHIVE} INSERT log SELECT 1", "t"),
        purge=("TRUNCATE TABLE log", "log"),
    )

    assert list_execution_order(definitions) == ["load", "archive", "report", "purge"]


def test_a_later_writer_that_must_run_first_does_not_reverse_the_others():
    definitions = build_supplemented_definitions(
        "tsql",
        reload=("TRUNCATE TABLE s; INSERT s SELECT n FROM r", "w"),
        archive=(f"{ARCHIVE} SELECT n FROM r", "t"),
        append=("INSERT s SELECT 1; INSERT r SELECT 1", "r"),
    )

    assert list_execution_order(definitions) == ["append", "reload", "archive"]


@pytest.mark.parametrize(
    "script",
    ["DELETE stg.s OUTPUT deleted.n INTO dw.s", "TRUNCATE TABLE stg.s; INSERT dw.s SELECT 1"],
)
def test_a_short_name_is_ordered_with_a_writer_of_two_tables_that_it_may_refer_to(script):
    definitions = [
        build_definition("load", writes=["s"]),
        *build_supplemented_definitions("tsql", move=(script, "r")),
    ]

    assert get_predecessor_names(definitions) == {"load": [], "move": ["load"]}
