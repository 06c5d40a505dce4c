"""The resolution of SQL through a catalog."""

import random
import sys
from unittest.mock import Mock

import pytest

from orchestrator.databases.catalog import CatalogListing, CatalogObject, ObjectKind
from orchestrator.inference import (
    ChainedCatalog,
    DefaultDatabase,
    FileCatalog,
    LiveCatalog,
    SummaryCache,
    UnresolvedStatement,
    analyze_object,
    analyze_script,
)
from orchestrator.inference.resolver import AccessResolver
from tests.support.table_access import analyze_with_definitions, build_file_catalog, format_access


def build_procedure(name, body, options=""):
    return f"CREATE PROCEDURE {name}() {options} LANGUAGE plpgsql AS $$ BEGIN {body}; END $$;"


TSQL_FILES = [
    "CREATE VIEW v AS SELECT * FROM t WHERE n IN (SELECT n FROM dbo.f(1))",
    "CREATE FUNCTION f (@n INT) RETURNS TABLE RETURN WITH c AS (SELECT 1 n FROM a) SELECT n FROM c",
    "CREATE PROC ping AS DELETE b EXEC pong\nGO\nCREATE PROC pong AS EXEC ping",
    "CREATE PROC etl.load AS DELETE own DELETE anywhere CREATE TABLE made (n INT)",
    "CREATE TABLE etl.own (n INT) CREATE SYNONYM far FOR Other.s.t CREATE SYNONYM p FOR ping",
    "CREATE TRIGGER g ON child AFTER DELETE AS INSERT audit SELECT * FROM deleted",
    "CREATE TABLE child (n INT REFERENCES parent (id) ON DELETE CASCADE ON UPDATE CASCADE)",
    "CREATE TABLE now (n INT) WITH (SYSTEM_VERSIONING = ON (HISTORY_TABLE = dbo.past))",
    "CREATE VIEW w AS SELECT * FROM a\nGO\nCREATE TRIGGER h ON w INSTEAD OF INSERT AS DELETE b",
    "USE Other\nGO\nCREATE PROC s.there AS DELETE dbo.t",
]
POSTGRES_FILES = [
    "CREATE TABLE p (n int) PARTITION BY LIST (n); CREATE TABLE p1 PARTITION OF p DEFAULT",
    "CREATE MATERIALIZED VIEW m AS TABLE v; CREATE VIEW v AS TABLE a; CREATE INDEX i ON m (n)",
    "SET search_path = x; CREATE TABLE only_x (n int); CREATE VIEW bound AS TABLE only_x",
    "CREATE FUNCTION loose() RETURNS int AS 'TABLE b'; CREATE VIEW calls AS SELECT loose()",
    build_procedure("fill", "INSERT INTO work TABLE a"),
    build_procedure("own", "DELETE FROM t", "SET search_path = x"),
    build_procedure("moves", "SET search_path = x"),
    "CREATE TABLE parent (n int); CREATE TABLE child (n int REFERENCES parent)",
    "CREATE FUNCTION log() RETURNS trigger AS $$ BEGIN INSERT INTO audit TABLE fresh; END $$ "
    "LANGUAGE plpgsql; CREATE TRIGGER g AFTER INSERT ON child REFERENCING NEW TABLE AS fresh "
    "EXECUTE FUNCTION log()",
    "CREATE RULE r AS ON UPDATE TO ruled DO ALSO (DELETE FROM t; DELETE FROM u)",
    "CREATE TABLE keyed (i int, j int, CONSTRAINT c FOREIGN KEY (i, j) REFERENCES parent); "
    "ALTER TABLE keyed ADD COLUMN k int NOT NULL REFERENCES a",
    build_procedure("commits", "COMMIT"),
    "CREATE POLICY mine ON guarded USING (n IN (TABLE a))",
]


@pytest.mark.parametrize(
    ("dialect", "text", "expected"),
    [
        ("tsql", "SELECT * FROM V", "v t f a"),
        ("tsql", "EXEC p", "p ping pong >b"),
        ("tsql", "EXEC etl.load", "etl.load >etl.own >etl.anywhere >anywhere >made"),
        ("tsql", "DELETE far", "far >Other.s.t"),
        ("tsql", "EXEC Other.s.there", "Other.s.there >Other.dbo.t"),
        ("tsql", "DELETE parent", ">parent >child >audit"),
        ("tsql", "UPDATE parent SET id = 1", ">parent >child"),
        ("tsql", "UPDATE parent SET name = id", ">parent"),
        ("tsql", "INSERT child VALUES (1) UPDATE now SET n = 1", ">child >now >past"),
        ("tsql", "INSERT w VALUES (1)", "w a >b"),
        ("tsql", "DELETE w", "w >a"),
        ("tsql", "DROP VIEW w", ">w"),
        ("postgres", "TABLE p; TABLE m", "p p1 m"),
        ("postgres", "CREATE TABLE pg_notes (); TABLE pg_notes", "pg_notes >pg_notes"),
        ("postgres", "TRUNCATE p", ">p >p1"),
        ("postgres", "DELETE FROM p1; DROP INDEX i", ">p1 ^m"),
        ("postgres", "REFRESH MATERIALIZED VIEW m", "v a >m"),
        ("postgres", "SET search_path = y, x; TABLE only_x", "x.only_x"),
        ("postgres", "TABLE x.bound", "x.bound x.only_x"),
        ("postgres", "SET search_path = x; TABLE public.calls", "calls loose x.b"),
        ("postgres", "CREATE TEMP TABLE a (n int); TABLE v", "v a"),
        ("postgres", "CREATE TEMP TABLE work (n int); CALL fill()", "fill a"),
        (
            "postgres",
            "CREATE TEMP TABLE work (); CALL fill(); DROP TABLE work; CALL fill()",
            "fill a >work",
        ),
        ("postgres", "CREATE TEMP TABLE w (); COMMIT; DELETE FROM w", ""),
        ("postgres", "CREATE TEMP TABLE w () ON COMMIT DROP; DELETE FROM w; COMMIT", ""),
        ("postgres", "CREATE TEMP TABLE w ON COMMIT DROP AS TABLE a; END; DELETE FROM w", "a >w"),
        ("postgres", "CREATE TEMP TABLE w () ON COMMIT DROP; CALL commits(); TABLE w", "commits w"),
        ("postgres", "CALL own(); TABLE a", "own a >x.t"),
        ("postgres", "CALL moves(); RESET ALL; CALL moves(); TABLE a", "moves x.a"),
        ("postgres", "TRUNCATE parent CASCADE", ">parent >child >keyed"),
        ("postgres", "ALTER TABLE child ALTER COLUMN n TYPE bigint", "parent >child"),
        ("postgres", "ALTER TABLE child ALTER m TYPE text, ALTER n SET NOT NULL", ">child"),
        ("postgres", "ALTER TABLE keyed ALTER j SET DATA TYPE bigint", "parent >keyed"),
        ("postgres", "ALTER TABLE keyed ALTER k TYPE bigint", "a >keyed"),
        ("postgres", "COPY child FROM 'f'; TABLE fresh", "log fresh >child >audit"),
        ("postgres", "UPDATE ruled SET n = 1; TABLE guarded", "guarded a >ruled >t >u"),
    ],
)
def test_sql_is_resolved_through_the_catalog(dialect, text, expected):
    access = analyze_with_definitions(
        text, dialect, *(TSQL_FILES if dialect == "tsql" else POSTGRES_FILES)
    )

    assert access.unresolved_statements == ()
    assert format_access(access) == set(expected.split())


def test_an_unresolved_statement_has_its_object_line_and_text():
    catalog = build_file_catalog(
        "postgres", "\n" + build_procedure("p", "DELETE FROM t;\nEXECUTE   q")
    )

    access = analyze_object("P", catalog)

    assert access.unresolved_statements == (
        UnresolvedStatement("public.p", 3, "EXECUTE q", "runs dynamic SQL"),
    )
    assert (access.kind, format_access(access)) == ("procedure", {"p", ">t"})


def test_a_file_catalog_lists_the_objects_of_each_text():
    catalog = build_file_catalog("postgres", build_procedure("p", "DELETE FROM t"))

    assert catalog.list_objects_by_label("0") == [("public.p", "procedure")]


def test_an_unknown_object_is_unresolved():
    access = analyze_object("q", build_file_catalog("postgres", build_procedure("p", "NULL")))

    assert access.kind is None
    assert access.unresolved_statements


def test_names_omit_the_default_database():
    catalog = FileCatalog({}, "tsql", SummaryCache(), DefaultDatabase("MyDb"))

    access = analyze_script("USE x DELETE mydb..t USE [MYDB] DELETE u", catalog)

    assert access.writes == ("dbo.t", "dbo.u")


def test_the_first_catalog_replaces_a_routine_but_not_its_overloads():
    old_catalog = build_file_catalog(
        "postgres",
        "CREATE FUNCTION f() RETURNS int AS 'TABLE a'",
        "CREATE FUNCTION f(int) RETURNS int AS 'TABLE b'",
    )
    new_catalog = build_file_catalog("postgres", "CREATE FUNCTION f() RETURNS int AS 'TABLE c'")

    assert format_access(analyze_object("f", ChainedCatalog(new_catalog, old_catalog))) == {
        "f",
        "b",
        "c",
    }


def test_call_depth_can_exceed_the_recursion_limit():
    depth = sys.getrecursionlimit() * 2
    chain = "".join(f"CREATE PROC p{n} AS EXEC p{n + 1}\nGO\n" for n in range(depth))

    access = analyze_with_definitions("EXEC p0", "tsql", chain, f"CREATE PROC p{depth} AS DELETE t")

    assert (len(access.reads), access.writes) == (depth + 1, ("dbo.t",))


def test_a_hidden_definition_is_unresolved():
    """Check that a procedure or trigger without a readable definition is unresolved.

    The listing is a mock, because Babelfish can neither encrypt nor hide a module.
    """
    objects = [
        CatalogObject("dbo", "p", ObjectKind.PROCEDURE, None),
        CatalogObject("dbo", "t", ObjectKind.TABLE),
        CatalogObject("dbo", "g", ObjectKind.TRIGGER, None, "t"),
    ]
    session = Mock(read_catalog=lambda _: CatalogListing("db", (), objects, [], is_complete=False))

    access = analyze_script(
        "EXEC p DELETE t DELETE unseen", LiveCatalog(session, "tsql", SummaryCache())
    )

    assert [unresolved.object_name for unresolved in access.unresolved_statements] == [
        "dbo.p",
        "dbo.g",
        None,
    ]
    assert "encrypted" in access.unresolved_statements[0].reason
    assert "VIEW DEFINITION" in access.unresolved_statements[2].reason


@pytest.mark.parametrize("dialect", ["tsql", "postgres", "sqlite"])
def test_cached_view_sources_match_uncached_resolution(dialect, monkeypatch):
    generator = random.Random(1)

    def build_query(view_count):
        names = ["t0", "t1", "unknown", *(f"v{index}" for index in range(view_count))]
        return " UNION ".join(f"SELECT n FROM {name}" for name in generator.choices(names, k=2))

    views = [f"CREATE VIEW v{index} AS {build_query(index)}" for index in range(12)]
    catalog = build_file_catalog(
        dialect, "CREATE TABLE t0 (n int)", "CREATE TABLE t1 (n int)", *views
    )
    separator = "\nGO\n" if dialect == "tsql" else ";\n"
    scripts = [
        separator.join(
            generator.choice(
                [
                    f"INSERT INTO t1 {build_query(12)}",
                    "DELETE FROM t0",
                    f"CREATE VIEW v{generator.randrange(12)} AS {build_query(12)}",
                ]
            )
            for _ in range(3)
        )
        for _ in range(60)
    ]
    actual = [analyze_script(script, catalog) for script in scripts]

    monkeypatch.setattr(AccessResolver, "_get_view_sources", lambda *_: None)
    assert actual == [analyze_script(script, catalog) for script in scripts]
