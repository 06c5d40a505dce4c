"""T-SQL's optional semicolons, partial names, indirect writes and linked servers."""

import pytest

from tests.support.table_access import analyze_with_definitions, format_access


def assert_access(text, expected, *definitions):
    access = analyze_with_definitions(text, "tsql", *definitions)

    assert access.unresolved_statements == ()
    assert format_access(access) == set(expected.split())


@pytest.mark.parametrize("query", ["(SELECT n INTO t FROM a)", "((SELECT n INTO t FROM a))"])
@pytest.mark.parametrize(
    "statement",
    [
        "DROP TABLE #w",
        "TRUNCATE TABLE #w",
        "CREATE TABLE #w (n INT)",
        "CREATE INDEX i ON #w (n)",
        "ALTER TABLE #w ADD m INT",
        "UPDATE STATISTICS #w",
        "COMMIT",
        "BEGIN TRAN",
        "CLOSE c",
        "SET NOCOUNT ON",
        "PRINT 1",
        "GRANT SELECT ON x TO y",
        "EXEC sp_who",
        "EXEC ('PRINT 1')",
        "INSERT #w VALUES (1)",
        "DELETE #w WHERE n = 1",
    ],
)
def test_a_query_in_parentheses_is_a_separate_statement(statement, query):
    assert_access(f"{statement}\n{query}", "a >t")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("SELECT 1 FROM .s.a JOIN ..b ON 1 = 1, .c, .x.s.d", "s.a b c x.s.d"),
        ("INSERT INTO .s.t SELECT 1. FROM a WHERE n > .5 DELETE..u", "a >s.t >u"),
        ("UPDATE .s.t SET n = 1 TRUNCATE TABLE ..u", ">s.t >u"),
        ("MERGE .s.t USING .s.a ON 1 = 1 WHEN MATCHED THEN DELETE;", "s.a >s.t"),
        ("WITH a AS (SELECT 1 n) SELECT n FROM ..a", "a"),
        ("EXEC .sys.sp_executesql N'DELETE t'", ">t"),
        ("ALTER TABLE t DROP COLUMN after DELETE u", ">t >u"),
        ("PRINT 1 MERGE range USING a ON 1 = 1 WHEN MATCHED THEN DELETE;", "a >range"),
        ("EXEC sp_who -1.5E+3, @n OUT, DEFAULT", ""),
        ("DELETE TOP (1) .s.t CREATE SCHEMA x CREATE TABLE x.u (n INT)", ">s.t >x.u"),
        ("PRINT 1 -- note\rDELETE t", ">t"),
        ("IF @n = 1 THROW 50000, 'x', 1 DELETE t", ">t"),
        ("SELECT TOP 1 (SELECT 1 FROM a), ABS((SELECT 1 FROM b))", "a b"),
        ("INSERT t (n) (SELECT 1 FROM a) (SELECT 1 FROM b)", "a b >t"),
        ("TRUNCATE TABLE u COPY INTO t (n) FROM 'f' WITH (FIRSTROW = 2)", ">t >u"),
        ("DELETE u COPY INTO t FROM 'f'", ">t >u"),
        ("SELECT n copy INTO t FROM a", "a >t"),
        ("PRINT 1 RENAME OBJECT::s.t TO u", ">s.t >s.u"),
        ("CREATE TABLE t WITH (HEAP) AS WITH w AS (SELECT n FROM a) SELECT n FROM w", "a >t"),
        ("CREATE TABLE t AS (SELECT n FROM a) UNION (SELECT n FROM b)", "a b >t"),
        ("DBCC SHRINKDATABASE (x) WITH NO_INFOMSGS EXEC sys.sp_updatestats", ""),
        ("ALTER PARTITION FUNCTION f() MERGE RANGE (1) DELETE t", ">t"),
        ("SELECT $partition.f(n), x.$PARTITION.f(n) FROM a", "a"),
        ("SELECT 1FROM a WHERE n > = 1e3AND n ! = 0x1F OR n < > 2DELETE t", "a >t"),
        ("SELECT apply, glob, xor, div FROM a WHERE (apply = 1)", "a"),
        ("SELECT TRIM('x' FROM LOWER(n)) FROM a FOR XML PATH('r'), ROOT('s')", "a"),
        ("DELETE FROM t OUTPUT deleted.n, GETDATE() INTO u", ">t >u"),
        ("SELECT * FROM fn_my_permissions(NULL, 'SERVER')", ""),
        ("EXEC msdb.dbo.sp_send_dbmail @subject = 's', @body = @text", ""),
        ("EXEC msdb..sp_send_dbmail @query = 'SELECT 1 FROM a'", "a"),
        (
            "EXEC msdb..sp_send_dbmail @query = 'SELECT 1 FROM a', @execute_query_database = 'x'",
            "x.dbo.a",
        ),
        ("INSERT t SELECT 1 FROM far.x.s.a, [far]...b", "far.x.s.a far...b >t"),
        ("INSERT t SELECT * FROM OPENQUERY(far, 'SELECT f(n) FROM s.a') q", "far..s.a >t"),
        ("SELECT * FROM a, OPENQUERY(far, 'SHOW ALL')", "a far...OPENQUERY"),
    ],
)
def test_a_statement_has_the_expected_access(text, expected):
    assert_access(text, expected)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT n, m FROM t JOIN (SELECT k, MAX(m) m FROM a GROUP BY k) g ON 1 = 1", "a >t"),
        ("SELECT n, m FROM t, (SELECT DISTINCT m FROM a) g", "a >t"),
        ("SELECT x.n, a.m FROM a JOIN t x ON 1 = 1", "a >t"),
        ("SELECT a.n AS m, t.m AS n FROM a JOIN t ON 1 = 1", "a >t"),
        ("SELECT n FROM (SELECT t.n FROM a, t) d", "a >t"),
        ("SELECT * FROM t JOIN u ON 1 = 1", "t u >t >u"),
        ("SELECT n FROM (t JOIN u ON 1 = 1)", "t u >t >u"),
    ],
)
def test_an_update_through_a_join_writes_only_the_updatable_table(query, expected):
    assert_access(f"WITH c AS ({query}) UPDATE c SET n = m", expected)
    assert_access(f"UPDATE c SET c.n = m FROM ({query}) c", expected)


def test_a_grouped_cte_or_subquery_is_only_read():
    grouped_query = "SELECT k FROM a GROUP BY k"

    assert_access(
        f"WITH g AS ({grouped_query}), c AS (SELECT * FROM t, g) UPDATE c SET n = 1", "a >t"
    )
    assert_access(
        "UPDATE v SET n = 1", "v a >t", f"CREATE VIEW v AS SELECT * FROM t, ({grouped_query}) g"
    )


def test_a_stub_is_replaced_by_its_altered_procedure():
    script = "IF 1 = 1 EXEC sp_executesql N'CREATE PROC p AS'\nGO\nALTER PROC p AS DELETE t"

    assert_access("EXEC p", "p >t", script)


@pytest.mark.parametrize("separator", ["/* a */ GO", "/* a\n*/GO", "GO /* a */ -- b", "GO /*\n*/"])
def test_a_go_line_can_have_comments(separator):
    assert_access(f"CREATE PROC p AS DELETE u\n{separator}\nDELETE t", ">p >t")


@pytest.mark.parametrize(
    "text",
    [
        "TRUNCATE TABLE t s.p",
        "COMMIT s.p",
        "USE x y",
        "PRINT 1 s.p",
        "SET NOCOUNT ON s.p",
        "SET @n = 1 s.p",
        "EXEC sp_who 1 s.p",
        "CREATE TABLE t (n INT) s.p",
        "CREATE TABLE t (n INT DEFAULT (SELECT 1 FROM a))",
        "CREATE INDEX i ON t (n) RECEIVE * FROM q",
        "DROP INDEX i ON t SEND ON CONVERSATION @h",
        "END CONVERSATION @h",
        "CREATE INDEX i ON t (n) s.p",
        "WAITFOR (RECEIVE * FROM q)",
        "SELECT TOP (1) .s.f(1)",
        "CREATE SCHEMA s CREATE TABLE t (n INT)",
        "DELETE FROM OPENQUERY(far, 'SELECT n FROM a')",
        "UPDATE q SET n = 1 FROM OPENQUERY(far, 'SELECT n FROM a') q",
        "SELECT * FROM OPENQUERY(far, 'DELETE t SELECT 1')",
        "UPDATE q SET n = 1 FROM far.x.s.t q",
        "EXEC far.x.s.p",
        "EXEC msdb.dbo.sp_send_dbmail @query = @text",
        "CREATE VIEW v AS SELECT * FROM OPENROWSET('p', 'c', 'SELECT 1') r",
        "CREATE VIEW v AS SELECT * FROM [$(Source)].s.a",
        "CREATE VIEW v AS SELECT * FROM OPENQUERY(far, 'SELECT n FROM a')\nGO\nDELETE v",
        "CREATE TRIGGER g ON DATABASE FOR CREATE_TABLE AS INSERT t VALUES (1)",
    ],
)
def test_text_that_no_rule_accounts_for_is_unresolved(text):
    assert analyze_with_definitions(text, "tsql").unresolved_statements


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("CREATE PROC #p AS DELETE t\nGO\nEXEC #P", ">t"),
        ("CREATE PROC #p AS DELETE t\nGO\nALTER PROC #p AS DELETE u\nGO\nEXEC #p", ">t >u"),
        ("ALTER DATABASE CURRENT SET RECOVERY SIMPLE DELETE t", ">t"),
        ("CREATE DATABASE AUDIT SPECIFICATION s ADD (SELECT, UPDATE ON t BY u) DELETE u", ">u"),
        ("IF 1 = 1 BEGIN DELETE t END USE x DELETE u", ">t >x.dbo.u"),
        (
            "DECLARE @s CHAR(9) = 'DELETE t' IF 1 = 0 SET @s = '' EXEC (@s) USE x EXEC (@s)",
            ">t >x.dbo.t",
        ),
        ("SELECT n FROM a FOR XML AUTO UNION SELECT n FROM b", "a b"),
        ("EXEC sp_sequence_get_range 's.n', 1, @first OUTPUT", "s.n"),
        ("SELECT n FROM f()", "f a b"),
        ("DROP SECURITY POLICY IF EXISTS security.p", ">s.t"),
        ("EXEC sp_rename 'known.old', 'new'", ">known >known.old >known.new"),
        ("EXEC x..sp_rename 'x.s.old', 'new'", ">x.s.old >x.s.new"),
        ("ALTER SCHEMA s TRANSFER TYPE::dbo.money2 DELETE t", ">t"),
        ("USE x EXEC sp_rename 'x.s.old', 'new'", ">x.x.s >x.s.old >x.s.new"),
    ],
)
def test_session_state_and_administration_are_resolved(text, expected):
    assert_access(
        text,
        expected,
        "CREATE FUNCTION f() RETURNS TABLE RETURN (SELECT n FROM a) UNION (SELECT n FROM b)",
        "CREATE SECURITY POLICY security.p ADD FILTER PREDICATE dbo.g(n) ON s.t",
        "CREATE TABLE known (old INT)",
    )


@pytest.mark.parametrize(
    "text",
    [
        "EXEC #p",
        "CREATE PROC ##p AS DELETE t\nGO\nEXEC ##p",
        "CREATE PROC #p AS DELETE t\nGO\nUSE x EXEC #p",
        "CREATE PROC #p AS DELETE t\nGO\nEXEC ('ALTER PROC #p AS DELETE u') EXEC #p",
        "ALTER DATABASE x SET SINGLE_USER",
        "ALTER DATABASE x MODIFY NAME = y",
        "DROP SECURITY POLICY IF EXISTS p",
        "IF 1 = 1 BEGIN BEGIN TRAN PRINT 1 USE x END",
        "IF 1 = 1 RETURN USE x",
        "DECLARE @s CHAR(9) = 'DELETE t' (SELECT @s = q FROM a) EXEC (@s)",
        "DECLARE @s CHAR(9) = 'DELETE t' EXEC sp_who @s OUT WITH RECOMPILE EXEC (@s)",
    ],
)
def test_uncertain_session_state_and_administration_are_unresolved(text):
    assert analyze_with_definitions(text, "tsql").unresolved_statements


def build_padded_delete(length):
    return f"'{'DELETE t':>{length}}'"


@pytest.mark.parametrize(
    ("type_sql", "value", "is_truncated"),
    [
        ("varchar(8)", "'DELETE t  '", False),
        ("varchar(8)", "'DELETE t_old'", True),
        ("varchar(8)", "'DELETE é'", True),
        ("varchar", "'DELETE t'", True),
        ("AS [nvarchar] (MAX)", "N'DELETE t'", False),
        ("national char varying(8)", "'DELETE t'", False),
        ("sysname", build_padded_delete(128), False),
        ("sysname", build_padded_delete(129), True),
        ("dbo.alias_type", "'DELETE t'", True),
        ("nvarchar(max)", f"' ' + {build_padded_delete(7999)}", False),
        ("nvarchar(max)", f"(' ' + {build_padded_delete(8000)})", True),
        ("nvarchar(max)", f"N' ' + {build_padded_delete(4000)}", True),
        ("nvarchar(max)", f"N{build_padded_delete(4001)} + ';'", False),
        ("nvarchar(max)", f"N' ' + N{build_padded_delete(4001)}", False),
        ("nvarchar(max)", f"N' ' + N{build_padded_delete(4000)} + N'{' ' * 4001}'", True),
    ],
    ids=lambda value: str(value)[:20],
)
@pytest.mark.parametrize("assignment", ["=", "SET @s ="])
def test_a_string_that_the_server_may_truncate_is_dynamic_sql(
    type_sql, value, is_truncated, assignment
):
    access = analyze_with_definitions(
        f"DECLARE @s {type_sql} {assignment} {value} EXEC (@s)", "tsql"
    )

    reasons = [statement.reason for statement in access.unresolved_statements]
    assert reasons == (["runs dynamic SQL"] if is_truncated else [])
    assert format_access(access) == (set() if is_truncated else {">t"})


def test_ddl_for_an_untracked_object_is_found_inside_a_procedure():
    procedure = "CREATE PROC p AS ALTER PARTITION FUNCTION f() SPLIT RANGE (1) DELETE t"

    assert analyze_with_definitions("EXEC p", "tsql", procedure).has_untracked_ddl
    assert not analyze_with_definitions(procedure, "tsql").has_untracked_ddl
