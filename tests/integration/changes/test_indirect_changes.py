"""Changes that reach a process's result other than through its SQL or its inputs' rows."""

from pathlib import Path
from tempfile import NamedTemporaryFile

import pytest

from orchestrator.changes.tracker import ChangeTracker
from orchestrator.databases.postgresql.session import PostgresqlSession
from orchestrator.databases.sqlite.fingerprints import SqliteFingerprinter
from orchestrator.databases.sqlite.session import SqliteSession
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.store import watermarks
from tests.support.inline_batches import REBUILD_B, build_sql_process, create_tables

REBUILD_IDS = "DELETE FROM b; INSERT INTO b (id) SELECT id FROM a"
CREATE_TRIGGER = """
    CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.v = 7; RETURN NEW; END';
    CREATE TRIGGER t BEFORE INSERT ON b FOR EACH ROW EXECUTE FUNCTION f()"""


def test_ddl_that_rewrites_no_row_counts(create_chain):
    setup = CREATE_TRIGGER, "ALTER TABLE b DISABLE TRIGGER t"
    sql = "DELETE FROM b; INSERT INTO b (id) SELECT v FROM a WHERE id = 1"
    project = create_chain("postgresql", sql, *setup)
    for change, expected in [
        ("ALTER TABLE a DROP v; ALTER TABLE a ADD v int DEFAULT 3", (3, None)),
        ("ALTER TABLE a DROP v; ALTER TABLE a ADD v int DEFAULT 4", (4, None)),
        ("ALTER TABLE b ALTER v SET DEFAULT 5", (4, 5)),
        ("ALTER TABLE b ENABLE TRIGGER t", (4, 7)),
    ]:
        project.run_sql(change)
        project.run_batch()
        assert project.run_sql("SELECT * FROM b") == [expected], change
    assert project.run_batch() == {}


@pytest.mark.parametrize("dialect", ["sqlserver"])
def test_default_and_trigger_of_an_output_count(create_chain, dialect):
    trigger = "CREATE TRIGGER t ON b AFTER INSERT AS UPDATE b SET v = 7"
    project = create_chain(dialect, REBUILD_IDS, trigger, "ALTER TABLE b DISABLE TRIGGER t")
    assert project.run_batch() == {}
    for change, expected in [("ADD DEFAULT 5 FOR v", 5), ("ENABLE TRIGGER t", 7)]:
        project.run_sql(f"ALTER TABLE b {change}")
        project.run_batch()
        assert project.run_sql("SELECT DISTINCT v FROM b") == [(expected,)]


@pytest.mark.parametrize("dialect", ["sqlite", "postgresql"])
def test_unique_index_of_an_output_counts(create_chain, dialect):
    sql = "DELETE FROM b; INSERT INTO b SELECT id, 0 FROM a WHERE true ON CONFLICT DO NOTHING"
    create_index = "CREATE UNIQUE INDEX i ON b (v)"
    project = create_chain(dialect, sql, create_index)
    project.run_sql("CREATE INDEX j ON b (id)")
    assert project.run_batch() == {}
    project.run_sql("DROP INDEX i")
    project.run_batch()
    assert project.run_sql("SELECT * FROM b") == [(1, 0), (2, 0)]
    for predicate in ("id > 1", "id > 2"):
        project.run_sql("DROP INDEX IF EXISTS i", f"{create_index} WHERE {predicate}")
        assert project.run_batch().keys() == {"b"}
    assert project.run_batch() == {}


def test_work_that_a_repeat_could_change_always_runs(create_project):
    project = create_project(db="postgresql")
    create_tables(project)
    project.run_sql(
        CREATE_TRIGGER,
        "CREATE EXTENSION tablefunc; CREATE EXTENSION citext",
        "CREATE MATERIALIZED VIEW m1 AS SELECT * FROM a",
        "CREATE MATERIALIZED VIEW m2 AS SELECT * FROM m1",
        *(f"CREATE TABLE k{index} (k serial, id int)" for index in range(4)),
    )
    load = "INSERT INTO {} (id) SELECT id FROM a"
    scripts = {
        "refresh": "REFRESH MATERIALIZED VIEW m2; REFRESH MATERIALIZED VIEW m1",
        "compiled": "DELETE FROM c; INSERT INTO c SELECT normal_rand(1, 0, 1)",
        "immutable": "DROP TABLE IF EXISTS d; CREATE TABLE d AS SELECT max(id) FROM a",
        "delete": f"TRUNCATE k0 RESTART IDENTITY; DELETE FROM k1; {load.format('k1')}",
        "ensure": f"CREATE TABLE IF NOT EXISTS k2 (k serial); TRUNCATE k2; {load.format('k2')}",
        "restart": f"TRUNCATE k3 RESTART IDENTITY; {load.format('k3')}",
    }
    output = '<OutputTable name="b" mode="replace" metadataColumns="false"/>'
    project.configure(
        *(build_sql_process(name, sql) for name, sql in scripts.items()),
        build_sql_process("trigger", "SELECT * FROM a", "", output),
    )
    project.run_batch()
    assert project.run_batch() == {
        "refresh": "it reads public.m1 before it writes it",
        "compiled": "it calls public.normal_rand, which is compiled and volatile",
        "delete": "public.k1 generates new keys at each load",
        "ensure": "public.k2 generates new keys at each load",
        "trigger": "b has a trigger that has not been analyzed",
    }


def test_input_that_the_work_indexes_is_still_an_input(create_project, monkeypatch):
    project = create_project(db="sqlite")
    create_tables(project)
    sql = f"CREATE INDEX IF NOT EXISTS i ON a (id); {REBUILD_B}"
    project.configure(build_sql_process("b", sql, 'transaction="false"'))
    execute = SqliteSession.execute_statement

    def execute_before_write(session, statement, parameters):
        execute(session, statement, parameters)
        if statement.text.startswith("INSERT INTO b"):
            project.run_sql("DELETE FROM a WHERE id = 1")

    monkeypatch.setattr(SqliteSession, "execute_statement", execute_before_write)
    project.run_batch()
    project.run_batch()
    assert project.run_sql("SELECT * FROM b") == [(2, 20)]
    assert [list(project.run_batch()) for _ in range(2)] == [["b"], []]


def test_input_that_cannot_be_found_makes_the_work_run(create_chain):
    sql = f"DO $$ BEGIN {REBUILD_B}; IF false THEN PERFORM FROM hidden; END IF; END $$"
    project = create_chain("postgresql", sql)
    assert project.run_batch() == {"b": "public.hidden was not found"}


def test_file_that_a_script_writes_is_an_output(create_project):
    project = create_project(db="postgresql")
    create_tables(project)
    (project.root / "out").mkdir()
    project.configure(build_sql_process("b", "\\copy a TO 'out/a.csv'\n", 'skipUnchanged="true"'))
    project.run_batch()
    assert project.run_batch() == {}
    (project.root / "out/a.csv").unlink()
    assert project.run_batch() == {"b": "its output out/a.csv has changed"}


def test_newly_deployed_procedure_can_commit(create_project):
    project = create_project(db="postgresql")
    create_tables(project)
    procedure = "CREATE OR REPLACE PROCEDURE load_b() LANGUAGE plpgsql AS $$ BEGIN {}; END $$"
    project.run_sql(procedure.format(REBUILD_B))
    deploy = build_sql_process("deploy", procedure.format(f"{REBUILD_B}; COMMIT"))
    project.configure(deploy, '<Process name="load_b"/>')
    project.run_batch()
    assert str(project.updates["load_b"].status) == "Done"


def test_directory_with_a_table_s_name_does_not_hide_the_table(create_project):
    project = create_project(db="sqlite")
    create_tables(project)
    for path in ("a", "data"):
        (project.root / path).mkdir()
    (project.root / "a/notes.txt").touch()
    (project.root / "a/link").symlink_to(project.root / "data")
    project.configure(
        '<Process name="p" skipUnchanged="true"><Command>true</Command>'
        '<Inputs><Resource name="a"/></Inputs></Process>'
    )
    project.run_batch()
    assert project.run_batch() == {}
    project.run_sql("DELETE FROM a")
    assert project.run_batch() == {"p": "its input a has changed"}
    (project.root / "data/new.csv").touch()
    assert project.run_batch() == {"p": "its input a has changed"}


def test_work_that_advanced_its_watermark_runs_after_a_reset(create_project):
    project = create_project(db="sqlite")
    (project.root / "etl.py").write_text(
        "from orchestrator import log_property\n"
        "def extract(sprockit_process_watermark=''):\n"
        "    log_property('SprockitProcessWatermark', '5')\n"
    )
    project.configure(
        '<Process name="p" skipUnchanged="true"><Python>etl:extract</Python></Process>'
    )
    project.run_batch()
    assert project.updates["p"].watermark == "5"
    with project.store.write_transaction() as (connection, _):
        watermarks.set_watermark(connection, 1, None, None)
    assert project.run_batch() == {"p": "it changed its watermark"}
    project.run_batch()
    assert project.run_batch() == {}


def test_error_in_a_fingerprint_that_ends_the_transaction_is_transient(create_chain, monkeypatch):
    project = create_chain("sqlite")
    read_contents = SqliteFingerprinter.read_contents

    def fail_in_transaction(fingerprinter, relation, row_filter):
        if fingerprinter.session.is_in_transaction():
            fingerprinter.session.run_query("ROLLBACK")
            raise ProcessFailed("Divide by zero.")
        return read_contents(fingerprinter, relation, row_filter)

    monkeypatch.setattr(SqliteFingerprinter, "read_contents", fail_in_transaction)
    project.run_sql("DELETE FROM a")
    assert project.run_batch() == {"b": "Errored"}
    assert project.updates["b"].is_transient


def test_shared_output_is_read_after_the_commit_without_snapshots(create_project, monkeypatch):
    """On SQL Server, each target's scan would wait for the uncommitted rows of the others."""
    group = 'target_groups.shops.include = [{connection = "x"}]'
    project = create_project(group, x="sqlite", hub="sqlite")
    create_tables(project, on="x")
    read_contents = SqliteFingerprinter.read_contents

    def read_outside_transaction(fingerprinter, relation, row_filter):
        assert not fingerprinter.session.is_in_transaction()
        return read_contents(fingerprinter, relation, row_filter)

    monkeypatch.setattr(SqliteFingerprinter, "has_snapshots", False)
    monkeypatch.setattr(SqliteFingerprinter, "read_contents", read_outside_transaction)
    output = '<OutputTable connection="hub" name="all_a" mode="replace"/>'
    project.configure(build_sql_process("p", "SELECT * FROM a", 'targetGroup="shops"', output))
    project.run_batch()
    assert project.run_batch() == {}


def test_foreign_table_is_outside_the_snapshot(create_project, monkeypatch):
    project = create_project(db="postgresql")
    create_tables(project)
    execute = PostgresqlSession.execute_statement
    # The server's user cannot access pytest's temporary directory.
    with NamedTemporaryFile("w") as file:
        (path := Path(file.name)).chmod(0o644)
        project.run_sql(
            "DROP TABLE a; CREATE EXTENSION file_fdw",
            "CREATE SERVER s FOREIGN DATA WRAPPER file_fdw",
            f"CREATE FOREIGN TABLE a (id int, v int) SERVER s OPTIONS (filename '{path}')",
        )

        def execute_before_write(session, statement, parameters):
            execute(session, statement, parameters)
            if statement.text.startswith("INSERT INTO b"):
                path.write_text("1\t10\n")

        monkeypatch.setattr(PostgresqlSession, "execute_statement", execute_before_write)
        project.configure(build_sql_process("b", REBUILD_B))
        project.run_batch()
        project.run_batch()
        assert project.run_sql("SELECT * FROM b") == [(1, 10)]
        assert project.run_batch() == {}


def test_new_parameter_counts_for_a_command(create_project):
    project = create_project(db="sqlite")
    project.configure(
        '<Process name="p" skipUnchanged="true"><Command>env > out.txt</Command></Process>',
        build_sql_process("q", "SELECT :region", 'enabled="false"'),
    )
    project.run_batch()
    assert project.run_batch("region=north") == {"p": "its parameter region has changed"}


@pytest.mark.parametrize("dialect", ["sqlite", "postgresql"])
def test_outside_write_to_an_output_during_work_without_a_transaction_is_undone(
    create_chain, dialect, monkeypatch
):
    project = create_chain(dialect, attributes='transaction="false"')
    project.run_sql("INSERT INTO a VALUES (3, 30)")
    observe_before_commit = ChangeTracker.observe_before_commit

    def delete_and_observe(*arguments):
        patch.undo()
        project.run_sql("DELETE FROM b WHERE id = 3")
        observe_before_commit(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(ChangeTracker, "observe_before_commit", delete_and_observe)
        project.run_batch()
    assert project.run_sql("SELECT count(*) FROM b") == [(2,)]

    assert [list(project.run_batch()) for _ in range(3)] == [["b", "c"], ["b"], []]
    assert project.run_sql("SELECT count(*) FROM b") == [(3,)]


def test_view_that_is_replaced_during_the_confirming_run_is_restored(create_chain, monkeypatch):
    sql = f"{REBUILD_B}; DROP VIEW IF EXISTS w; CREATE VIEW w AS SELECT 1"
    project = create_chain("sqlite", sql, attributes='transaction="false"')
    observe_before_commit = ChangeTracker.observe_before_commit

    def replace_and_observe(*arguments):
        patch.undo()
        project.run_sql("DROP VIEW w", "CREATE VIEW w AS SELECT 2")
        observe_before_commit(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(ChangeTracker, "observe_before_commit", replace_and_observe)
        assert list(project.run_batch()) == ["b"]

    assert [list(project.run_batch()) for _ in range(3)] == [["b"], ["b"], []]
    assert project.run_sql("SELECT * FROM w") == [(1,)]
