"""Which changes make a process run, on each database."""

import os

import pytest

from orchestrator.databases.postgresql.fingerprints import PostgresqlFingerprinter
from orchestrator.databases.postgresql.session import PostgresqlSession
from orchestrator.operations.batches.control import rewind_process
from orchestrator.operations.lookup import BatchSelector
from tests.support.inline_batches import REBUILD_B, REBUILD_C, build_sql_process, create_tables

DIALECTS = ["sqlite", "postgresql", "sqlserver"]
SERVERS = DIALECTS[1:]
ALL_FIRST = dict.fromkeys("bc", "it has no earlier success to compare with")


def qualify(project, name):
    return {"sqlite": "main", "postgresql": "public", "mssql": "dbo"}[project.dialect] + f".{name}"


@pytest.mark.parametrize("dialect", DIALECTS)
def test_only_the_processes_that_a_change_reaches_run(create_chain, dialect):
    project = create_chain(dialect)
    a, b = qualify(project, "a"), qualify(project, "b")
    assert project.get_run_reasons() == ALL_FIRST
    assert project.run_batch() == {}
    project.run_sql("UPDATE a SET v = 30 - v")
    assert project.run_batch() == {
        "b": f"its input {a} has changed",
        "c": f"its input {b} has changed",
    }
    assert project.run_sql("SELECT * FROM b") == [(1, 20), (2, 10)]
    assert project.run_batch() == {}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_changed_output_is_rebuilt_and_an_identical_reload_wakes_no_reader(create_chain, dialect):
    project = create_chain(dialect)
    project.run_sql("DELETE FROM b WHERE id = 1")
    assert project.run_batch() == {"b": f"its output {qualify(project, 'b')} has changed"}
    project.run_sql("DELETE FROM a", "INSERT INTO a VALUES (2, 20), (1, 10)")
    assert project.run_batch() == {}


@pytest.mark.parametrize(
    ("dialect", "column_type", "first", "second"),
    [
        ("sqlite", "", "1", "1.0"),
        ("sqlite", "", "NULL", "''"),
        ("postgresql", "numeric", "1.0", "1.00"),
        ("postgresql", "bigint", "1", "4294967296"),
        ("postgresql", "json", "'{}'", "'{ }'"),
        ("sqlserver", "float", "0.1234567891", "0.1234567892"),
        ("sqlserver", "money", "1.0001", "1.0002"),
        ("sqlserver", "datetime", "'2026-01-01 00:00:01'", "'2026-01-01 00:00:02'"),
        ("sqlserver", "varchar(5)", "'a'", "'A '"),
        ("sqlserver", "varbinary(5)", "0x0001", "0x01"),
    ],
)
def test_similar_values_differ(create_chain, dialect, column_type, first, second):
    setup = f"ALTER TABLE a ADD x {column_type}", f"UPDATE a SET x = {first}"
    project = create_chain(dialect, REBUILD_B, *setup)
    assert project.run_batch() == {}
    project.run_sql(f"UPDATE a SET x = {second}")
    assert list(project.run_batch()) == ["b"]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_redefined_view_counts_but_its_comments_do_not(create_chain, dialect):
    sql = REBUILD_B.replace("FROM a", "FROM w")
    project = create_chain(dialect, sql, "CREATE VIEW w AS SELECT id, v FROM a")
    project.run_sql("DROP VIEW w", "CREATE VIEW w AS SELECT id,   v /* c */ FROM a")
    assert project.run_batch() == {}
    project.run_sql("DROP VIEW w", "CREATE VIEW w AS SELECT id, v + 1 AS v FROM a")
    assert project.run_batch()["b"] == "its definition or code has changed"


@pytest.mark.parametrize("dialect", SERVERS)
def test_procedure_runs_when_a_procedure_that_it_calls_changes(create_project, dialect):
    project = create_project(db=dialect)
    create_tables(project)
    is_tsql = dialect == "sqlserver"

    def create_procedure(name, body):
        return (
            f"CREATE PROCEDURE {name} AS {body}"
            if is_tsql
            else f"CREATE PROCEDURE {name}() LANGUAGE plpgsql AS $$ BEGIN {body}; END $$"
        )

    def redefine_inner(body):
        project.run_sql("DROP PROCEDURE inner_load", create_procedure("inner_load", body))

    call = "EXEC inner_load" if is_tsql else "CALL inner_load()"
    project.run_sql(create_procedure("inner_load", REBUILD_B), create_procedure("outer_load", call))
    project.configure('<Process name="outer_load"/>')
    project.run_batch()
    # A T-SQL procedure has no transaction, so a second run confirms its result.
    assert list(project.run_batch()) == ["outer_load"] * is_tsql
    redefine_inner(f"-- a comment\n  {REBUILD_B}")
    assert project.run_batch() == {}
    redefine_inner(f"{REBUILD_B} WHERE id = 1")
    assert project.run_batch() == {"outer_load": "its definition or code has changed"}


@pytest.mark.parametrize(
    ("dialect", "sql", "setup", "expected"),
    [
        ("sqlite", "INSERT INTO b SELECT * FROM a", (), "it changes main.b without always"),
        ("sqlite", f"{REBUILD_B} WHERE random()", (), "its SQL uses random"),
        (
            "sqlite",
            REBUILD_B.replace("FROM a", "FROM w"),
            ["CREATE VIEW w AS SELECT * FROM a WHERE date('now')"],
            "main.w reads the clock",
        ),
        (
            "postgresql",
            REBUILD_B,
            ["ALTER TABLE b ADD loaded_at timestamp DEFAULT now()"],
            "a column of public.b reads the clock (now)",
        ),
        ("postgresql", REBUILD_B, ["ALTER TABLE b ADD k serial"], "public.b generates new keys"),
        (
            "postgresql",
            REBUILD_B,
            ["ALTER TABLE a ENABLE ROW LEVEL SECURITY"],
            "public.a has row-level security",
        ),
        (
            "sqlserver",
            REBUILD_B.replace("INTO b", "INTO b (id, v)"),
            ["ALTER TABLE b ADD loaded_at datetime DEFAULT GETDATE()"],
            "a column of dbo.b reads the clock",
        ),
    ],
)
def test_work_that_a_repeat_could_change_always_runs(create_chain, dialect, sql, setup, expected):
    assert create_chain(dialect, sql, *setup).run_batch()["b"].startswith(expected)


def test_attribute_overrides_inference(create_chain):
    project = create_chain(
        "sqlite", "INSERT INTO b SELECT * FROM a", attributes='skipUnchanged="true"'
    )
    assert project.run_batch() == {}
    project.configure(build_sql_process("c", REBUILD_C, 'skipUnchanged="false"'))
    assert project.run_batch() == {"c": 'it has skipUnchanged="false"'}


def test_only_the_parameters_that_a_process_takes_count(create_chain):
    project = create_chain("sqlite", f"{REBUILD_B} WHERE id >= :n")
    assert project.run_batch("n=1") == {}
    assert project.run_batch("n=0") == {"b": "its parameter n has changed"}


def test_failure_and_rewind_run_the_work_again(create_chain):
    project = create_chain(
        "sqlite",
        REBUILD_B,
        "CREATE TABLE z (id)",
        children='<Check name="none">SELECT * FROM z</Check>',
    )
    assert project.run_batch() == {}
    project.run_sql("INSERT INTO z VALUES (1)")
    assert project.run_batch() == {"b": "Errored"}
    project.run_sql("DELETE FROM z")
    assert project.run_batch() == {"b": "its last execution did not succeed"}
    project.finish_batch(rewind_process(project.project, project.store, BatchSelector(), "c").batch)
    assert project.get_run_reasons() == {"c": "it was rewound"}


def test_table_is_recreated_for_the_process_that_indexes_it(create_project):
    project = create_project(db="postgresql")
    create_tables(project)
    project.configure(
        build_sql_process("create", "DROP TABLE IF EXISTS d; CREATE TABLE d AS SELECT * FROM a"),
        build_sql_process("index", "CREATE INDEX i ON d (id)"),
    )
    project.run_batch()
    expected = {"create": "its output public.d has changed", "index": "it writes no table"}
    assert project.run_batch() == expected


@pytest.mark.parametrize("table", ["a", "b"])
def test_write_that_commits_during_the_work_is_not_absorbed(create_chain, table, monkeypatch):
    """The row is in the table while the process reads it. In the input, it is gone afterwards."""
    project = create_chain("postgresql")
    project.run_sql("INSERT INTO a VALUES (3, 30)")
    execute = PostgresqlSession.execute_statement

    def execute_between_writes(session, statement, parameters):
        is_load = statement.text.startswith("INSERT INTO b")
        if is_load:
            project.run_sql(f"INSERT INTO {table} VALUES (9, 9)")
        execute(session, statement, parameters)
        if is_load:
            project.run_sql("DELETE FROM a WHERE id = 9")

    with monkeypatch.context() as patch:
        patch.setattr(PostgresqlSession, "execute_statement", execute_between_writes)
        project.run_batch()
    project.run_batch()
    assert project.run_sql("SELECT id FROM b") == [(1,), (2,), (3,)]


def test_large_table_is_scanned_once_unless_a_process_may_have_written_it(
    create_project, monkeypatch
):
    project = create_project(db="postgresql")
    create_tables(project)
    project.run_sql("INSERT INTO a SELECT n, n FROM generate_series(3, 20000) n")
    rebuild = "DELETE FROM {0}; INSERT INTO {0} SELECT count(*), sum(v) FROM a"
    first = build_sql_process("b", rebuild.format("b"))
    last = build_sql_process("c", rebuild.format("c"), "", '<After><Process name="b"/></After>')
    project.configure(first, last)
    project.run_batch()
    scanned_tables, read_row_versions = [], PostgresqlFingerprinter.read_row_versions

    def count_scan(fingerprinter, table, row_filter):
        scanned_tables.append(table.relation_sql)
        return read_row_versions(fingerprinter, table, row_filter)

    monkeypatch.setattr(PostgresqlFingerprinter, "read_row_versions", count_scan)
    assert project.run_batch() == {}
    assert scanned_tables.count("public.a") == 1
    project.run_sql("UPDATE a SET v = v")
    assert project.run_batch() == {}
    hidden_write = build_sql_process(
        "hidden", "UPDATE a SET v = 0", 'infer="false"', '<After><Process name="b"/></After>'
    )
    project.configure(first, hidden_write, last.replace('name="b"', 'name="hidden"'))
    assert list(project.run_batch()) == ["hidden", "c"]


@pytest.mark.parametrize(
    "dialect", [*DIALECTS[:2], pytest.param("sqlserver", marks=pytest.mark.timeout(600))]
)
def test_each_target_is_compared_separately(create_project, dialect):
    group = 'target_groups.shops.include = [{connection = "x"}, {connection = "y"}]'
    project = create_project(group, x=dialect, y=dialect, hub=dialect)
    for name in "xy":
        create_tables(project, on=name)
    output = '<OutputTable connection="hub" name="all_b" mode="replace"/>'
    project.configure(
        build_sql_process("b", REBUILD_B, 'targetGroup="shops"'),
        build_sql_process("collect", "SELECT * FROM b", 'targetGroup="shops"', output),
    )
    assert len(project.run_batch()) == 4
    assert project.run_batch() == {}
    project.run_sql("DELETE FROM a WHERE id = 1", on="y")
    assert [name.partition("/")[0] for name in project.run_batch()] == ["b on y", "collect on y"]
    assert project.run_sql("SELECT id FROM all_b", on="hub") == [(1,), (2,), (2,)]
    assert project.run_batch() == {}


def test_copy_and_load_are_skipped_until_their_sources_change(create_project):
    project = create_project(db="postgresql", source="sqlite")
    create_tables(project, on="source")
    (path := project.root / "prices.csv").write_text("id,price\n1,5\n")
    project.configure(
        '<Process name="copy" connection="source"><Copy table="a"/>'
        '<OutputTable connection="db" name="a" mode="replace"/></Process>',
        '<Process name="load"><Load file="*.csv"/><OutputTable name="p" mode="replace"/></Process>',
    )
    project.run_batch()
    path.write_text(path.read_text())
    assert project.run_batch() == {}
    status = path.stat()
    path.write_text("id,price\n1,6\n")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    project.run_sql("DELETE FROM a WHERE id = 1", on="source")
    assert project.run_batch() == {
        "copy": "its input main.a has changed",
        "load": "its input *.csv has changed",
    }


def test_command_is_skipped_only_if_it_says_so(create_project):
    project = create_project(db="sqlite")
    create_tables(project)
    project.run_sql("CREATE VIEW w AS SELECT * FROM a")
    (script := project.root / "export.sh").write_text("echo 1 > out.txt\n")
    command = """<Process name="export" {}><Command>sh export.sh</Command>
        <Inputs><Resource name="{}"/></Inputs>
        <Outputs><Resource name="out.txt"/></Outputs></Process>"""

    def run_twice(attribute, input_name):
        project.configure(command.format(attribute, input_name))
        project.run_batch()
        return project.run_batch().get("export")

    assert run_twice("", "db.w").startswith("it is not SQL")
    assert run_twice('skipUnchanged="true"', "orders feed") == (
        "orders feed is not a table, a view or a file"
    )
    assert run_twice('skipUnchanged="true"', "db.w") is None
    project.run_sql("DELETE FROM a")
    assert project.run_batch() == {"export": "its input db.w has changed"}
    (project.root / "out.txt").write_text("edited")
    assert project.run_batch() == {"export": "its output out.txt has changed"}
    script.write_text("echo 2 > out.txt\n")
    assert project.run_batch() == {"export": "its definition or code has changed"}
