"""The access that a table's definition or the end of a temporary table implies."""

import pytest

from tests.support.table_access import analyze_with_definitions, format_access

FUNCTIONS = {
    "tsql": "CREATE FUNCTION s.f (@n INT) RETURNS INT AS BEGIN RETURN (SELECT 1 FROM dbo.a) END",
    "postgres": "CREATE FUNCTION s.f(int) RETURNS int AS 'TABLE a'",
}
INSERT = "INSERT INTO t VALUES (1)"
SELECT = "SELECT * FROM v"
POLICY = "CREATE SECURITY POLICY p ADD FILTER PREDICATE s.f(n) ON t WITH (STATE = ON)"


@pytest.mark.parametrize(
    ("dialect", "definition", "text", "expected"),
    [
        ("tsql", "CREATE TABLE t (n INT DEFAULT s.f(1) NOT NULL)", INSERT, "s.f a >t"),
        ("tsql", "CREATE TABLE t (n INT DEFAULT s.f(1))", SELECT, "v t"),
        ("tsql", "CREATE TABLE t (n INT, m AS s.f(n))", SELECT, "v t s.f a"),
        ("tsql", "ALTER TABLE t WITH CHECK ADD CHECK (s.f(n) = 1)", INSERT, "s.f a >t"),
        ("tsql", f"CREATE TABLE t (n INT) {POLICY}", SELECT, "v t s.f a"),
        (
            "tsql",
            "ALTER SECURITY POLICY p ADD BLOCK PREDICATE s.f(n) ON t AFTER INSERT",
            INSERT,
            "s.f a >t",
        ),
        ("postgres", "CREATE TABLE t (n int CHECK (s.f(n) > 0))", INSERT, "s.f a >t"),
        ("postgres", "ALTER TABLE t ALTER n SET DEFAULT s.f(1)", INSERT, "s.f a >t"),
        (
            "postgres",
            "CREATE TABLE t (n int DEFAULT nextval('q'), m uuid DEFAULT g())",
            INSERT,
            ">t",
        ),
    ],
)
def test_a_function_in_a_table_definition_is_followed(dialect, definition, text, expected):
    view = "CREATE VIEW v AS SELECT * FROM t"

    access = analyze_with_definitions(text, dialect, FUNCTIONS[dialect], definition, view)

    assert access.unresolved_statements == ()
    assert format_access(access) == set(expected.split())


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ("ROLLBACK", ">t"),
        ("COMMIT; DISCARD TEMP", ">t"),
        ("COMMIT; SET search_path = x; DISCARD ALL", ">t"),
        ("SAVEPOINT s; ROLLBACK TO s", ""),
        ("COMMIT; BEGIN; ROLLBACK", ""),
        ("DISCARD PLANS", ""),
    ],
)
def test_a_removed_temporary_table_no_longer_hides_a_permanent_one(statements, expected):
    text = f"BEGIN; CREATE TEMP TABLE t (n int); {statements}; DELETE FROM t"

    access = analyze_with_definitions(text, "postgres")

    assert access.unresolved_statements == ()
    assert format_access(access) == set(expected.split())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("SELECT AddGeometryColumn('s', 't', 'geom', 4326, 'POINT', 2)", {">s.t"}),
        ("SELECT DropGeometryColumn('t', 'geom')", {">t"}),
        ("SELECT AddGeometryColumn('t', 'geom', '4326', 'POINT', 2)", None),
        ("SELECT AddGeometryColumn('s', 't', name, 4326, 'POINT', 2)", None),
        ('SET "search_path" = s; DELETE FROM t', {">s.t"}),
    ],
)
def test_a_postgresql_name_in_quotes_is_resolved(text, expected):
    access = analyze_with_definitions(text, "postgres")

    assert (None if access.unresolved_statements else format_access(access)) == expected
