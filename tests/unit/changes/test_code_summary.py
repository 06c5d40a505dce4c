import pytest

from orchestrator.databases import get_database
from orchestrator.inference import FileCatalog, SummaryCache, analyze_script
from orchestrator.inference.code_summary import CodeSummarizer

RELOAD = "DELETE FROM b; INSERT INTO b SELECT {} FROM a"


def summarize_script(scheme, script):
    database = get_database(scheme)
    catalog = FileCatalog({}, database.sql_dialect, SummaryCache())
    summarizer = CodeSummarizer(database, catalog, catalog)
    return summarizer.summarize_code(script, analyze_script(script, catalog))


@pytest.mark.parametrize(
    ("scheme", "expression"),
    [
        *(
            ("postgresql", expression)
            for expression in (
                "NOW /* c */ ()",
                "current_date",
                "age(born)",
                "'today'::date",
                "pg_catalog.random()",
                "current_setting('app.day')",
                "(SELECT count(*) FROM pg_class)",
            )
        ),
        *(("sqlite", e) for e in ("date()", "date('now')", "strftime('%s')", "randomblob(4)")),
        *(("mssql", e) for e in ("GETDATE()", "NEWID()", "@@SPID", "OBJECT_ID('x')")),
    ],
)
def test_volatile_expression_is_a_hazard(scheme, expression):
    assert summarize_script(scheme, RELOAD.format(expression)).hazard.startswith("its SQL ")


@pytest.mark.parametrize(
    ("scheme", "script"),
    [
        ("postgresql", RELOAD.format("age, age(x, y), random, 'nowhere' /* now() */")),
        ("postgresql", "DROP TABLE IF EXISTS b; CREATE TABLE b AS SELECT pg_sleep(1) FROM a"),
        ("postgresql", "CREATE OR REPLACE VIEW v AS SELECT * FROM a"),
        ("sqlite", RELOAD.format("date(day), strftime('%Y', day)")),
        ("mssql", "IF OBJECT_ID('b', 'U') IS NOT NULL DROP TABLE b; SELECT * INTO b FROM a"),
        ("mssql", "TRUNCATE TABLE b; INSERT b SELECT * FROM a; PRINT @@ROWCOUNT"),
        ("mssql", f"CREATE PROC dbo.sp_load AS {RELOAD.format('sp_id')}\nGO\nEXEC sp_load"),
    ],
)
def test_deterministic_rebuild_has_no_hazard(scheme, script):
    assert summarize_script(scheme, script).hazard is None


@pytest.mark.parametrize(
    "script",
    [
        "DELETE FROM b WHERE id = 1",
        "UPDATE b SET v = 1",
        "DO $$ BEGIN TRUNCATE b; EXCEPTION WHEN others THEN NULL; END $$",
        "INSERT INTO c SELECT * FROM b; TRUNCATE b",
        "ALTER TABLE b RENAME TO c; ALTER TABLE a RENAME TO b; ALTER TABLE c RENAME TO a",
    ],
)
def test_write_that_depends_on_the_table_s_earlier_rows_is_a_hazard(script):
    assert "without always emptying it first" in summarize_script("postgresql", script).hazard


@pytest.mark.parametrize(
    "script",
    [
        "TRUNCATE TABLE b WITH (PARTITIONS (1)); INSERT b SELECT * FROM a",
        "DELETE TOP (1) FROM b; INSERT b SELECT * FROM a",
        "INSERT c SELECT * FROM v; DROP VIEW v; EXEC('CREATE VIEW v AS SELECT 1 x')",
        "EXEC msdb.dbo.sp_send_dbmail @subject = 'x'",
        "EXEC msdb.dbo.sp_start_job 'x'",
        "EXEC sp_refreshview 'v'",
        "\nGO\nCREATE PROC #p AS DELETE b\nGO\nALTER PROC #p AS INSERT b SELECT 1\nGO\nEXEC #p",
    ],
)
def test_t_sql_that_is_not_idempotent_is_a_hazard(script):
    assert summarize_script("mssql", f"DELETE c; {script}").hazard


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        ("SELECT a,b FROM t", "SELECT a , -- c\n b /* d */ FROM t;", True),
        ("DO $$ BEGIN NULL; END $$", "DO $x$ BEGIN -- c\n NULL; END $x$", True),
        ("SELECT 'a b'", "SELECT 'a  b'", False),
        ("SELECT $$a b$$", "SELECT $$a  b$$", False),
        ("SELECT '--a'", "SELECT '--b'", False),
        ("COPY t FROM stdin;\na b\n\\.\n", "COPY t FROM stdin;\na  b\n\\.\n", False),
    ],
)
def test_digest_ignores_only_comments_and_whitespace(first, second, is_same):
    digests = {summarize_script("postgresql", script).digest for script in (first, second)}
    assert len(digests) == (1 if is_same else 2)
