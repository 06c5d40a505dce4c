"""The classification of row changes: which tables a second run of the same SQL would change."""

import pytest

from tests.support.table_access import analyze_with_definitions

CLEAR_PROCEDURE = "CREATE PROCEDURE clear_t AS TRUNCATE TABLE t"
INSERT = "INSERT INTO t SELECT * FROM s;"


@pytest.mark.parametrize(
    ("dialect", "script"),
    [
        ("sqlite", f"DELETE FROM t; {INSERT} UPDATE t SET n = n + 1"),
        ("sqlite", "DROP TABLE IF EXISTS t; CREATE TABLE t AS SELECT * FROM s"),
        ("sqlite", f"CREATE TEMP TABLE t (n); {INSERT}"),
        ("postgres", f"TRUNCATE t; {INSERT}"),
        ("postgres", f"DO $$ BEGIN DELETE FROM public.t; IF true THEN {INSERT} END IF; END $$"),
        ("tsql", f"DELETE t {INSERT}"),
        ("tsql", f"BEGIN TRY EXEC clear_t {INSERT} END TRY BEGIN CATCH THROW END CATCH"),
        ("tsql", "DELETE t WHERE n < 5"),
    ],
)
def test_sql_that_clears_what_it_loads_accumulates_nothing(dialect, script):
    definitions = [CLEAR_PROCEDURE] if dialect == "tsql" else []
    access = analyze_with_definitions(script, dialect, *definitions)

    assert (access.accumulates, access.unresolved_statements) == ((), ())


@pytest.mark.parametrize(
    ("dialect", "script"),
    [
        ("sqlite", INSERT),
        ("sqlite", "UPDATE t SET n = n + 1"),
        ("sqlite", f"DELETE FROM t WHERE n < 5; {INSERT}"),
        ("sqlite", f"CREATE TABLE IF NOT EXISTS t (n); {INSERT}"),
        ("sqlite", "DELETE FROM u; INSERT INTO u SELECT * FROM t; DELETE FROM t"),
        ("postgres", f"DO $$ BEGIN IF false THEN TRUNCATE t; END IF; {INSERT} END $$"),
        ("postgres", f"DELETE FROM t USING s; {INSERT}"),
        ("tsql", f"IF 1 = 0 TRUNCATE TABLE t {INSERT}"),
        ("tsql", f"IF 1 = 0 EXEC clear_t {INSERT}"),
        ("tsql", f"IF 1 = 0 EXEC ('TRUNCATE TABLE t') {INSERT}"),
        ("tsql", f"DELETE TOP (5) FROM t {INSERT}"),
        ("tsql", f"BEGIN TRY SELECT 1 END TRY BEGIN CATCH TRUNCATE TABLE t END CATCH {INSERT}"),
        ("tsql", "MERGE t USING s ON 1 = 0 WHEN NOT MATCHED THEN INSERT VALUES (1);"),
    ],
)
def test_other_changes_accumulate(dialect, script):
    definitions = [CLEAR_PROCEDURE] if dialect == "tsql" else []

    (table,) = analyze_with_definitions(script, dialect, *definitions).accumulates

    assert table.rpartition(".")[2] == "t"


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (INSERT, True),
        ("INSERT INTO t VALUES (1) ON CONFLICT (n) DO UPDATE SET n = 2", True),
        ("UPDATE t SET n = 1", False),
        (f"DELETE FROM t WHERE n < 5; {INSERT}", False),
        (f"{INSERT} ALTER TABLE t RENAME TO u", False),
    ],
)
def test_only_inserts_and_merges_keep_existing_rows(script, expected):
    assert (
        analyze_with_definitions(
            f"CREATE TABLE IF NOT EXISTS t (n int); {script}", "postgres"
        ).keeps_rows
        is expected
    )


@pytest.mark.parametrize(
    ("expression", "is_repeatable"),
    [
        ("n", True),
        ('(("n")::text)::numeric(10, 2)', True),
        ("CAST(t.N::double precision AS character varying(5))::text[]", True),
        ("n::timestamp(3) with time zone", True),
        ("n * 100", False),
        ("n::int * 100", False),
        ("CAST(n + 1 AS int)", False),
        ("CAST(n AS int) + 1", False),
        ("(-n)::int", False),
        ("md5(n)", False),
        ("other::int", False),
        ("n::timestamp AT TIME ZONE zone", False),
        ("n::text IS NULL", False),
    ],
)
def test_type_change_is_repeatable_only_if_it_casts_the_column(expression, is_repeatable):
    script = f"ALTER TABLE t ADD m int, ALTER COLUMN n TYPE text USING {expression}"
    access = analyze_with_definitions(script, "postgres")

    assert not access.unresolved_statements
    assert access.accumulates == (() if is_repeatable else ("public.t",))


@pytest.mark.parametrize(
    ("dialect", "statement"),
    [
        ("postgres", "ALTER TABLE t ALTER n SET DATA TYPE int USING n * 100"),
        ("postgres", "ALTER TABLE t RENAME a TO b"),
        ("postgres", "ALTER TABLE p DETACH PARTITION t"),
        ("postgres", "ALTER TABLE p ATTACH PARTITION t DEFAULT"),
        ("postgres", "ALTER TABLE t INHERIT p"),
        ("postgres", "ALTER TABLE t NO INHERIT p"),
        ("sqlite", "ALTER TABLE t RENAME COLUMN a TO b"),
        ("tsql", "EXEC sp_rename 't.a', 'b', 'COLUMN'"),
    ],
)
def test_ddl_that_changes_values_is_repeatable_only_after_the_table_is_cleared(dialect, statement):
    (table,) = analyze_with_definitions(statement, dialect).accumulates
    assert table.endswith(".t")
    assert analyze_with_definitions(f"DELETE FROM t; {statement}", dialect).accumulates == ()


@pytest.mark.parametrize(
    ("dialect", "statement"),
    [
        ("postgres", "ALTER TABLE s DROP n, ADD n int"),
        ("postgres", "ALTER TABLE s ALTER n TYPE int"),
        ("sqlite", "ALTER TABLE s DROP COLUMN n"),
        ("tsql", "ALTER TABLE s DROP COLUMN n"),
        ("tsql", "ALTER TABLE s DROP CONSTRAINT c, COLUMN n"),
        ("tsql", "ALTER TABLE s ALTER COLUMN n int"),
    ],
)
def test_ddl_that_discards_values_is_not_repeatable_after_a_read(dialect, statement):
    assert analyze_with_definitions(statement, dialect).accumulates == ()
    (table,) = analyze_with_definitions(f"DELETE FROM t; {INSERT} {statement}", dialect).accumulates
    assert table.endswith(".s")


@pytest.mark.parametrize(
    ("dialect", "clause"),
    [
        ("postgres", "DROP CONSTRAINT c, ALTER n DROP NOT NULL"),
        ("postgres", "RENAME CONSTRAINT a TO b"),
        ("tsql", "DROP c"),
        ("tsql", "NOCHECK CONSTRAINT ALL"),
    ],
)
def test_ddl_that_keeps_values_is_repeatable_after_a_read(dialect, clause):
    script = f"DELETE FROM t; {INSERT} ALTER TABLE s {clause}"
    assert analyze_with_definitions(script, dialect).accumulates == ()


def test_renaming_an_enum_label_is_unresolved():
    access = analyze_with_definitions("ALTER TYPE e RENAME VALUE 'a' TO 'b'", "postgres")
    assert access.unresolved_statements


@pytest.mark.parametrize(
    ("dialect", "column"), [("postgres", "output"), ("sqlite", "output"), ("tsql", "returning")]
)
def test_returning_keyword_of_another_dialect_is_a_column_name(dialect, column):
    access = analyze_with_definitions(f"DELETE FROM t WHERE {column} = 1", dialect)

    assert access.writes
    assert (access.reads, access.accumulates) == ((), ())
