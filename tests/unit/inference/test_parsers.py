"""The table access of each kind of statement, without a catalog."""

import sqlite3
from contextlib import closing, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.table_access import analyze_with_definitions, format_access

TSQL_CASES = [
    ("SELECT * FROM a JOIN s.b ON 1 = 1, [s].[c.d] WHERE x = :day", 'a s.b s."c.d"'),
    ("INSERT t (x) SELECT x FROM a WITH (NOLOCK) SELECT * FROM b (NOLOCK)", "a b >t"),
    ("INSERT t VALUES (1), ((SELECT 1 FROM a)) SELECT 1 FROM b", "a b >t"),
    ("INSERT t DEFAULT VALUES DELETE u TRUNCATE TABLE v", ">t >u >v"),
    ("SET NOCOUNT ON DELETE t UPDATE u SET x = 1 SET @a = (SELECT 1 FROM a)", "a >t >u"),
    ("UPDATE x SET n += 1 FROM t x JOIN a ON 1 = 1", "a >t"),
    ("UPDATE TOP (5) t SET n = 1 FROM a INNER HASH JOIN s.t ON 1 = 1", "a >s.t"),
    ("UPDATE x SET n = 1 FROM (SELECT * FROM t WHERE i IN (SELECT i FROM a)) x", "a >t"),
    ("UPDATE t SET n = (SELECT 1 FROM a t)", "a >t"),
    ("UPDATE x SET n = 1 FROM #work x JOIN a ON 1 = 1", "a"),
    ("DELETE x FROM a JOIN t AS x ON 1 = 1", "a >t"),
    ("DELETE TOP (9) FROM x FROM a, t x", "a >t"),
    ("WITH c AS (SELECT *, 1 n FROM t) DELETE FROM c WHERE n > 1", ">t"),
    ("WITH c AS (SELECT * FROM t) UPDATE x SET n = 1 FROM c x", ">t"),
    ("WITH a (n) AS (SELECT 1 FROM s.a), b (n) AS (SELECT 1 FROM a) SELECT 1 FROM b", "s.a"),
    ("WITH c AS (SELECT 1 n) SELECT * FROM c SELECT * FROM c", "c"),
    ("WITH c AS (SELECT 1 FROM a UNION ALL SELECT 1 FROM c) INSERT t SELECT * FROM c", "a >t"),
    (
        "MERGE t WITH (HOLDLOCK) x USING a ON 1 = 1 WHEN MATCHED THEN UPDATE SET n = 1 "
        "WHEN NOT MATCHED BY TARGET THEN INSERT (n) VALUES (1) WHEN NOT MATCHED BY SOURCE "
        "THEN DELETE OUTPUT $action, inserted.n INTO audit (a, n); SELECT 1 FROM b",
        "a b >audit >t",
    ),
    ("DELETE t OUTPUT deleted.* INTO @gone OUTPUT deleted.n WHERE n = 1", ">t"),
    ("INSERT t (n) OUTPUT inserted.n INTO audit SELECT n FROM a", "a >audit >t"),
    ("SELECT TOP 5 PERCENT WITH TIES * INTO t FROM a ORDER BY 1 OPTION (MAXDOP 1)", "a >t"),
    ("SELECT * INTO #t FROM a SELECT * INTO ##g FROM #t", "a >tempdb.dbo.##g"),
    ("DECLARE @t TABLE (n INT) INSERT @t SELECT 1 FROM a SELECT @n = 1 FROM @t", "a"),
    ("IF EXISTS (SELECT 1 FROM a) DELETE t ELSE BEGIN DELETE u END", "a >t >u"),
    ("WHILE (SELECT 1 FROM a) > CASE WHEN 1 = 1 THEN 1 ELSE 0 END again: DELETE t", "a >t"),
    ("BEGIN TRY BEGIN TRAN DELETE t COMMIT END TRY BEGIN CATCH THROW END CATCH", ">t"),
    ("DECLARE c CURSOR FOR SELECT 1 FROM a FOR UPDATE OF n OPEN c FETCH NEXT FROM c", "a"),
    ("DECLARE c CURSOR FOR WITH w AS (SELECT 1 n FROM a) SELECT n FROM w DELETE t", "a >t"),
    ("UPDATE t SET n = 1 WHERE CURRENT OF c", ">t"),
    ("SELECT 1 FROM a ORDER BY 1 OFFSET 1 ROWS FETCH NEXT 1 ROWS ONLY", "a"),
    ("SELECT (SELECT n FROM a FOR XML PATH(''), TYPE).value('.', 'int') FROM b", "a b"),
    ("SELECT x.n.value('.', 'int') FROM a CROSS APPLY a.doc.nodes('/') x(n)", "a"),
    ("SELECT * FROM a FOR SYSTEM_TIME FROM @x TO @y AS h, b", "a b"),
    ("SELECT * FROM OPENJSON(@j) WITH (n INT '$.n') j, a", "a"),
    ("SELECT * FROM (SELECT * FROM a) s PIVOT (SUM(n) FOR k IN ([1])) p, b", "a b"),
    ("SELECT * FROM ((a JOIN b ON 1 = 1) JOIN c ON 1 = 1)", "a b c"),
    ("SELECT NEXT VALUE FOR s.ids, geography::Point(1, 2, 3)", "s.ids"),
    ("SELECT * FROM sys.tables, INFORMATION_SCHEMA.COLUMNS, sysobjects", ""),
    ("EXEC sprockit.usp__LogExecutionEvent :id, 'x' EXEC @r = sp_getapplock 'x'", ""),
    ("SELECT 1 FROM Other..a\nGO\nUSE Other\nGO 2\nDELETE s.t", "Other.dbo.a >Other.s.t"),
    ("DROP TABLE IF EXISTS t, u IF EXISTS (SELECT 1 FROM a) DROP VIEW v", "a >t >u >v"),
    ("CREATE TABLE t (n INT REFERENCES a (n) ON DELETE CASCADE) DELETE u", "a >t >u"),
    ("ALTER TABLE t DROP COLUMN n DROP TABLE u ALTER TABLE v ALTER COLUMN n INT", ">t >u >v"),
    ("ALTER TABLE t ADD FOREIGN KEY (n) REFERENCES a ON DELETE SET NULL", "a >t"),
    ("ALTER TABLE t SWITCH PARTITION 1 TO u PARTITION 1", ">t >u"),
    ("EXEC sp_rename 's.t', 'u' ALTER SCHEMA z TRANSFER s.v", ">s.t >s.u >s.v >z.v"),
    ("EXEC sp_rename @objname = 's.t.c', @newname = 'd', @objtype = 'COLUMN'", ">s.t"),
    ("BULK INSERT t FROM 'f.csv' WITH (FIRSTROW = 2) DBCC CHECKIDENT ('u')", ">t >u"),
    ("CREATE UNIQUE INDEX i ON t (n) DROP INDEX i ON u DROP INDEX v.i", "^t ^u ^v"),
    ("ALTER INDEX ALL ON t REBUILD UPDATE STATISTICS u SET @n = 1 DELETE t", ">t ^u"),
    ("CREATE VIEW v AS SELECT * FROM a;\nGO\nCREATE PROC p AS DELETE t", "a >p >v"),
    ("CREATE PROC p @n AS INT WITH EXECUTE AS OWNER AS DELETE t\nGO\np 1", "p >p >t"),
    ("EXEC ('DELETE ' + 't') EXEC sp_executesql N'USE x DELETE u' DELETE v", ">t >v >x.dbo.u"),
    ("DECLARE @s NVARCHAR(99) = 'DELETE t' EXEC (@s) SET @s = 'DELETE u' EXEC (@s)", ">t >u"),
    ("INSERT t EXEC ('SELECT 1 FROM a')", "a >t"),
    ("BEGIN ATOMIC WITH (LANGUAGE = N'English') DELETE t END", ">t"),
    ("SET @n = NEXT VALUE FOR s.ids INSERT TOP (1) s.t (n) VALUES (@n)", "s.ids >s.t"),
    ("UPDATE t SET n = 1 FROM s.t x TABLESAMPLE SYSTEM (1 PERCENT), window", "s.t window >t"),
    ("SELECT 1 FROM lateral limit, b", "lateral b"),
    ("GRANT SELECT, DELETE ON a TO x WITH GRANT OPTION DELETE t", ">t"),
    ("/* DELETE a /* DELETE b */ */ PRINT 'DELETE c' -- DELETE d", ""),
]

POSTGRES_CASES = [
    ('SELECT extract(day FROM d), x IS DISTINCT FROM y FROM ONLY a, "S"."B"', "a S.B"),
    ("SELECT j->>'a', j #> '{}', v @@ q, n::double precision[], a[1:2] FROM a", "a"),
    ("SELECT sum(n) FILTER (WHERE n IN (SELECT 1 FROM b)) OVER w FROM a WINDOW w AS ()", "a b"),
    ("SELECT ARRAY(SELECT 1 FROM a), ARRAY[(SELECT 1 FROM b)], (c).* FROM c", "a b c"),
    ("SELECT * FROM a, LATERAL (TABLE b) x, unnest(y) WITH ORDINALITY u(n, i)", "a b"),
    ("SELECT rows FROM a, ROWS FROM (unnest((TABLE b))) x", "a b"),
    ("(SELECT 1 FROM a) UNION (SELECT 1 FROM b) ORDER BY 1", "a b"),
    ("WITH a AS (SELECT * FROM a), b AS (TABLE c), c AS (SELECT 1) TABLE b", "a c"),
    ("WITH RECURSIVE a AS (SELECT * FROM b), b(n) AS (SELECT 1) SELECT * FROM a", ""),
    ('WITH "A" AS (SELECT 1) SELECT * FROM a, "A"', "a"),
    ("SELECT * FROM (WITH a AS (SELECT 1) SELECT * FROM a) x, a", "a"),
    ("WITH m AS (DELETE FROM t RETURNING *) INSERT INTO u SELECT * FROM m", ">t >u"),
    ("WITH t AS (SELECT 1 FROM a) INSERT INTO t AS x (n) TABLE t", "a >t"),
    ("UPDATE t x SET (n, m) = (SELECT 1, 2 FROM b) FROM a WHERE n = :n RETURNING *", "a b >t"),
    ("DELETE FROM t x USING a JOIN b USING (n), c", "a b c >t"),
    ("INSERT INTO t VALUES (1) ON CONFLICT (n) WHERE n > 0 DO UPDATE SET n = (TABLE a)", "a >t"),
    ("MERGE INTO t USING a ON true WHEN MATCHED THEN DELETE", "a >t"),
    ("SELECT * INTO UNLOGGED t FROM a FOR UPDATE OF a SKIP LOCKED", "a >t"),
    ("DROP TABLE IF EXISTS w; CREATE TEMP TABLE w AS TABLE a; INSERT INTO t TABLE w", "a >t"),
    ("CREATE TEMP TABLE t AS TABLE public.t; DROP TABLE t; DELETE FROM t", "t >t"),
    ("CREATE TEMP VIEW w AS TABLE t; DELETE FROM w", "t >t"),
    ("CREATE TABLE t (LIKE a, n int REFERENCES b) INHERITS (p)", "a b >p >t"),
    ("CREATE MATERIALIZED VIEW m AS TABLE a WITH NO DATA", "a >m"),
    ("TRUNCATE t, ONLY u RESTART IDENTITY; COPY v (n) FROM 'f'; COPY a TO 'f'", "a >t >u >v"),
    ("COPY (SELECT * FROM a) TO STDOUT; LOCK TABLE b IN SHARE MODE", "a b"),
    ("ALTER TABLE s.t RENAME TO u; ALTER TABLE v SET SCHEMA z", ">s.t >s.u >v >z.v"),
    ("ALTER TABLE t DETACH PARTITION u; ALTER TABLE v RENAME n TO m", ">t >u >v"),
    ("DROP INDEX IF EXISTS i; CREATE INDEX i ON t (n); VACUUM (ANALYZE) u, v (n)", "^t ^u ^v"),
    ("SET search_path TO x, y; CREATE TABLE t AS TABLE a; TABLE t", "x.a x.t y.a >x.t"),
    ("BEGIN; SET LOCAL search_path = x; TABLE a; COMMIT; TABLE b", "b x.a"),
    ("SELECT set_config('search_path', 'x', false); TABLE a; RESET ALL; TABLE b", "b x.a"),
    ("SELECT nextval('s'), setval(pg_get_serial_sequence('t', 'n'), 1) FROM pg_class", "s >t"),
    ("PREPARE p AS DELETE FROM t; EXECUTE p; EXPLAIN ANALYZE DELETE FROM u", ">t >u"),
    ("CREATE PROCEDURE p() BEGIN ATOMIC DELETE FROM t; DELETE FROM u; END", ">p"),
    ("CREATE PROCEDURE p() BEGIN ATOMIC DELETE FROM t; END; CALL p()", "p >p >t"),
    ("CREATE FUNCTION f() RETURNS int RETURN (TABLE a); SELECT f()", "a f >f"),
    ("CREATE FUNCTION lower(int) RETURNS int AS 'TABLE a'; SELECT lower(1)", "a lower >lower"),
    (
        """DO $$ <<top>> DECLARE n int := (TABLE a); c CURSOR (k int) FOR TABLE b; r t%ROWTYPE;
        BEGIN
            SELECT 1, 2 INTO STRICT n, r.n FROM c;
            n := count(*) FROM d;
            IF CASE WHEN true THEN EXISTS (TABLE e) END THEN DELETE FROM t RETURNING 1 INTO n;
            ELSIF false THEN PERFORM 1 FROM f; ELSE RAISE NOTICE '%', (TABLE g); END IF;
            FOR r IN SELECT * FROM h LOOP EXIT top WHEN r.n = 1; END LOOP;
            FOR i IN 1..(TABLE i) LOOP CASE n WHEN 1 THEN TRUNCATE u; END CASE; END LOOP;
            OPEN c FOR TABLE j; GET DIAGNOSTICS n = ROW_COUNT;
            EXECUTE 'DELETE FROM ' || 'v WHERE n = $1' USING (TABLE k);
        EXCEPTION WHEN others THEN INSERT INTO w VALUES (1);
        END $$""",
        "a b c d e f g h i j k >t >u >v >w",
    ),
]

SQLITE_CASES = [
    ("INSERT OR REPLACE INTO t SELECT * FROM a INDEXED BY i, json_each(a.j)", "a >t"),
    ("REPLACE INTO t VALUES (replace('a', 'b', :c)); UPDATE OR IGNORE u SET n = 1", ">t >u"),
    ("INSERT INTO t SELECT * FROM `a` WHERE true ON CONFLICT (n) DO UPDATE SET n = 1", "a >t"),
    ("DELETE FROM t WHERE n IN a AND (n NOT IN b)", "a b >t"),
    ("PRAGMA foreign_keys = ON; DROP TABLE IF EXISTS t; CREATE TABLE t AS SELECT 1", ">t"),
    ("CREATE TEMP TABLE w (n); INSERT INTO w SELECT * FROM a; SELECT * FROM temp.w", "a"),
    ("ALTER TABLE t RENAME TO u; CREATE INDEX i ON v (n); ANALYZE w; VACUUM", ">t >u ^v ^w"),
    (
        "CREATE TRIGGER g AFTER DELETE ON t BEGIN DELETE FROM u; SELECT 1 FROM a; END; "
        "DELETE FROM t",
        "a >t >u",
    ),
]

UNRESOLVED_CASES = [
    ("tsql", "EXEC (@sql)", "dynamic"),
    ("tsql", "DECLARE @s CHAR(99) = 'DELETE t' SET @s += @x EXEC (@s)", "dynamic"),
    ("tsql", "DECLARE @s CHAR(99) = 'DELETE t' SELECT @s = s FROM a EXEC (@s)", "dynamic"),
    ("tsql", "DECLARE @s CHAR(99) = 'DELETE t' FETCH c INTO @s EXEC sp_executesql @s", "dynamic"),
    ("tsql", "EXEC @name", "variable"),
    ("tsql", "EXEC dbo.p", "unknown procedure dbo.p"),
    ("tsql", "SELECT TOP (1) dbo.f(1)", "unknown function dbo.f"),
    ("tsql", "SELECT * FROM a CROSS APPLY f(1)", "unknown function f"),
    ("tsql", "SELECT * FROM OPENQUERY(far, @query)", "OPENQUERY"),
    ("tsql", "EXEC ('DELETE t') AT far", "another server"),
    ("tsql", "DELETE far.db.dbo.t", "linked server"),
    ("tsql", "DELETE $(table)", "sqlcmd"),
    ("tsql", "DELETE [$(Staging)].dbo.t", "sqlcmd"),
    ("tsql", "INSERT OPENQUERY(far, 'SELECT 1') VALUES (1)", "OPENQUERY"),
    ("tsql", "IF 1 = 1 USE x", "may or may not"),
    ("postgres", "SELECT 1DELETE FROM t", "malformed"),
    ("tsql", "SELECT 'x FROM a", "malformed"),
    ("tsql", "PRINT 1 /* DELETE t", "malformed"),
    ("tsql", "SELECT * FROM a b c", "parsed"),
    ("tsql", "PRINT 1; RECEIVE * FROM q", "kind"),
    ("tsql", "RESTORE DATABASE x FROM DISK = 'f'", "kind"),
    ("tsql", "SELECT " + "(" * 3000 + "SELECT 1 FROM a" + ")" * 3000, "deeply"),
    ("postgres", "DO $$ BEGIN EXECUTE format('TRUNCATE %I', t); END $$", "dynamic"),
    ("postgres", "DO $$ BEGIN FOR r IN EXECUTE q LOOP END LOOP; END $$", "dynamic"),
    ("postgres", "DO $$ BEGIN IF a THEN SET search_path = x; END IF; END $$", "may or may not"),
    ("postgres", "DO LANGUAGE plpython3u $$ pass $$", "plpython3u"),
    ("postgres", "DO $$ BEGIN FOR i IN 1..f() LOOP END LOOP; END $$", "unknown function f"),
    ("postgres", "ALTER TABLE t ADD n int DEFAULT f()", "unknown function f"),
    ("postgres", "CALL p()", "unknown procedure p"),
    ("postgres", "SELECT DISTINCT ON (n) datetime_diff(1) FROM a", "unknown function"),
    ("postgres", "SELECT * FROM a, f(1) AS (n int)", "unknown function"),
    ("postgres", "SELECT * FROM dblink('far', 'TABLE a') AS t(n int)", "dblink"),
    ("postgres", "SELECT query_to_xml(q, true, true, '')", "dynamic"),
    ("postgres", "SELECT set_config('search_path', :path, false)", "search path"),
    ("postgres", "REFRESH MATERIALIZED VIEW m", "unknown materialized view"),
    ("postgres", "TRUNCATE t CASCADE", "cascades"),
    ("postgres", "DROP SCHEMA s CASCADE", "depends"),
    ("postgres", "DROP INDEX i", "whose table"),
    ("postgres", "\\i other.sql\nSELECT 1", "psql"),
    ("postgres", "SELEC * FROM a", "kind"),
    ("postgres", "SELECT 1 FROM a DELETE FROM t", "parsed"),
    ("sqlite", "SELECT * FROM", "parsed"),
    ("sqlite", "SELECT * FROM 'a'", "parsed"),
]


@pytest.mark.parametrize(
    ("dialect", "text", "expected"),
    [
        pytest.param(dialect, text, expected, id=f"{dialect}: {text[:60]}")
        for dialect, cases in (
            ("tsql", TSQL_CASES),
            ("postgres", POSTGRES_CASES),
            ("sqlite", SQLITE_CASES),
        )
        for text, expected in cases
    ],
)
def test_a_supported_statement_has_the_expected_access(dialect, text, expected):
    access = analyze_with_definitions(text, dialect)

    assert access.unresolved_statements == ()
    assert format_access(access) == set(expected.split())


@pytest.mark.parametrize(
    ("dialect", "text", "reason"), UNRESOLVED_CASES, ids=lambda value: value[:60]
)
def test_an_unsupported_statement_is_unresolved_with_a_reason(dialect, text, reason):
    assert reason in " ".join(
        unresolved.reason
        for unresolved in analyze_with_definitions(text, dialect).unresolved_statements
    )


STANDALONE_CASES = [
    case for case in TSQL_CASES if not any(word in case[0] for word in ("GO", "USE", "--", "@s"))
]


@given(st.lists(st.sampled_from([text for text, _ in STANDALONE_CASES]), min_size=2, max_size=5))
@settings(max_examples=150)
def test_semicolons_do_not_affect_tsql_access(texts):
    def analyze_joined_statements(separator):
        access = analyze_with_definitions(separator.join(texts), "tsql")
        assert access.unresolved_statements == ()
        return access

    assert analyze_joined_statements("\n") == analyze_joined_statements(";\n")


NAMES = st.sampled_from("abc")


def _build_compound_queries(query):
    source = NAMES | query.map("({})".format)
    return st.one_of(
        st.builds("SELECT 1 AS n FROM {} x, {} y".format, source, source),
        st.builds("SELECT ({}) + abs(n) AS n FROM {}".format, query, source),
        st.builds("SELECT n FROM ({}) UNION SELECT n FROM {}".format, query, source),
        st.builds("WITH {0} AS ({1}) SELECT x.n FROM {0} x, {2} y".format, NAMES, query, source),
    )


@given(st.recursive(NAMES.map("SELECT n FROM {}".format), _build_compound_queries, max_leaves=6))
@settings(max_examples=150)
def test_ctes_are_scoped_as_sqlite_scopes_them(query):
    with closing(sqlite3.connect(":memory:")) as database, suppress(sqlite3.OperationalError):
        database.executescript("".join(f"CREATE TABLE {name} (n);" for name in "abc"))
        database.execute(query)
        expected_reads = set()
        # SQLite rejects the query if and only if a table that it reads has been dropped.
        for name in "abc":
            database.executescript(f"BEGIN; DROP TABLE {name}")
            try:
                database.execute(query)
            except sqlite3.OperationalError:
                expected_reads.add(name)
            database.rollback()

        assert format_access(analyze_with_definitions(query, "sqlite")) == expected_reads
