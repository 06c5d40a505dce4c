"""Inference through the catalogs of running databases."""

from contextlib import ExitStack, closing
from pathlib import Path
from unittest.mock import Mock

import pytest
import sqlalchemy

from orchestrator.databases import resolve_url
from orchestrator.inference import LiveCatalog, SummaryCache, analyze_object, analyze_script
from tests.support.project import build_odbc_url
from tests.support.table_access import format_access

SHARED_DDL = """
    CREATE TABLE a (n INT); CREATE TABLE audit (n INT);
    CREATE TABLE parent (id INT PRIMARY KEY, name INT);
    CREATE TABLE child (n INT REFERENCES parent (id) ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE INDEX by_n ON a (n);
"""
VIEW = "CREATE VIEW v AS SELECT name FROM parent WHERE id IN (SELECT n FROM a)"
SHARED_CASES = {
    "SELECT * FROM v": "v parent a",
    "DELETE FROM v": "v a >parent >child >audit",
    "UPDATE parent SET name = 1": ">parent",
    "UPDATE parent SET id = 1": ">parent >child",
}
DDL_BY_DIALECT = {
    "sqlite": f"""{SHARED_DDL} {VIEW};
        CREATE TRIGGER g AFTER DELETE ON child BEGIN INSERT INTO audit VALUES (old.n); END""",
    "postgresql": f"""{SHARED_DDL} {VIEW};
        CREATE FUNCTION log() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN INSERT INTO audit VALUES (old.n); RETURN old; END $$;
        CREATE TRIGGER g AFTER DELETE ON child FOR EACH ROW EXECUTE FUNCTION log();
        CREATE PROCEDURE p() BEGIN ATOMIC DELETE FROM a; END;
        CREATE SCHEMA x; CREATE TABLE x.a (n int) PARTITION BY LIST (n);
        CREATE TABLE x.a1 PARTITION OF x.a DEFAULT;
        CREATE MATERIALIZED VIEW m AS TABLE a;
        CREATE FUNCTION f(int, int) RETURNS int RETURN (TABLE audit);
        CREATE AGGREGATE total(int) (SFUNC = f, STYPE = int);
        CREATE TABLE d (n int DEFAULT f(1, 2)); CREATE POLICY o ON d USING (n IN (TABLE a));
        CREATE SCHEMA postgres; CREATE TABLE postgres.own (n int);
        CREATE EXTENSION hstore""",
    "sqlserver": f"""{SHARED_DDL}\nGO\n{VIEW}\nGO
        CREATE TRIGGER g ON child AFTER DELETE AS INSERT audit SELECT n FROM deleted\nGO
        CREATE PROCEDURE p AS DELETE a""",
}
CASES_BY_DIALECT = {
    "sqlite": {"DROP INDEX by_n; DROP TRIGGER g; DELETE FROM not_yet": "^a >child >not_yet"},
    "postgresql": {
        "CALL p(); DROP INDEX IF EXISTS gone": "p >a",
        "SET search_path = x, public; TABLE a; REFRESH MATERIALIZED VIEW m": "x.a x.a1 a >m",
        "TRUNCATE parent CASCADE; DROP INDEX by_n": ">parent >child ^a",
        'SET search_path = x, "$user"; TABLE own': "postgres.own",
        "ALTER TABLE child ALTER COLUMN n TYPE bigint": "parent >child",
        "ALTER TABLE child ALTER n SET NOT NULL": ">child",
        "SELECT total(1), akeys('')": "total f audit",
        "INSERT INTO d DEFAULT VALUES": "f audit a >d",
    },
    "sqlserver": {"EXEC p DELETE not_yet": "p >a >not_yet"},
}


@pytest.fixture
def open_session():
    with ExitStack() as sessions:

        def open_session(url, script=""):
            database, address = resolve_url(url, Path(), "the test")
            session = sessions.enter_context(closing(database.connect(address, Mock())))
            for statement in database.split_script(script):
                session.execute_statement(statement, {})
            return session, database.sql_dialect

        yield open_session


@pytest.mark.parametrize("kind", DDL_BY_DIALECT)
def test_sql_is_resolved_through_a_live_catalog(kind, create_database, open_session):
    catalog = LiveCatalog(
        *open_session(create_database(kind), DDL_BY_DIALECT[kind]), SummaryCache()
    )
    cases = SHARED_CASES | CASES_BY_DIALECT[kind]

    accesses = {text: analyze_script(text, catalog) for text in cases}

    assert [
        unresolved for access in accesses.values() for unresolved in access.unresolved_statements
    ] == []
    assert {text: format_access(access) - {"log"} for text, access in accesses.items()} == {
        text: set(expected.split()) for text, expected in cases.items()
    }
    assert {name.partition(".")[2] for name, _ in catalog.list_objects()} <= {
        *"vpmf",
        "log",
        "total",
    }
    assert analyze_object("v", catalog).kind == "view"


def test_postgresql_is_also_listed_through_odbc(create_database, open_session):
    session, dialect = open_session(
        build_odbc_url(create_database("postgresql")), DDL_BY_DIALECT["postgresql"]
    )

    assert format_access(analyze_object("p", LiveCatalog(session, dialect, SummaryCache()))) == {
        "p",
        ">a",
    }
    assert session.run_query("SHOW search_path")[0][0] == '"$user", public'


@pytest.mark.parametrize("kind", ["sqlserver"])
def test_another_database_is_listed_when_it_is_named(kind, create_database, open_session):
    default_url, other_url = create_database(kind), create_database(kind)
    default_database, other_database = (
        sqlalchemy.make_url(url).database for url in (default_url, other_url)
    )
    open_session(other_url, DDL_BY_DIALECT[kind])
    session, dialect = open_session(default_url)
    catalog = LiveCatalog(session, dialect, SummaryCache())

    access = analyze_script(
        f"EXEC {other_database}..p DELETE {default_database}.dbo.t DELETE gone..t", catalog
    )

    assert format_access(access) == {
        f"{other_database}.dbo.p",
        f">{other_database}.dbo.a",
        ">t",
        ">gone.dbo.t",
    }
    assert [
        "cannot be listed" in unresolved.reason for unresolved in access.unresolved_statements
    ] == [True]
    assert session.run_query("SELECT DB_NAME()")[0][0] == default_database
