"""`\\copy` and COPY ... FROM STDIN in a PostgreSQL session."""

import gzip
from contextlib import closing

import pytest

from orchestrator.databases import resolve_url
from orchestrator.databases.session import NullListener
from orchestrator.model.execution import ProcessFailed


@pytest.fixture(scope="module")
def url(create_module_database):
    return create_module_database("postgresql")


@pytest.fixture
def session(url, tmp_path):
    """A session with the temporary table t, and a method `run_script`."""
    database, resolved_url = resolve_url(url, tmp_path, "db")
    with closing(database.connect(resolved_url, NullListener())) as session:

        def run_script(script):
            for statement in database.split_script(script):
                session.execute_statement(statement.resolve_file(tmp_path), {})

        session.run_script = run_script
        run_script("CREATE TEMP TABLE t (n INT, v TEXT)")
        yield session


@pytest.mark.parametrize("source", ["a.csv", "PROGRAM 'gzip -dc a.csv.gz'"])
def test_a_file_is_loaded(session, tmp_path, source):
    data = 'n,v\n1,"é\nb"\n'.encode()
    (tmp_path / "a.csv").write_bytes(data)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(data))

    session.run_script(f"\\copy t FROM {source} CSV HEADER")

    assert session.run_query("TABLE t") == [(1, "é\nb")]


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_text_is_sent_in_the_client_encoding_that_the_script_sets(session, encoding):
    session.run_script(
        f"SET client_encoding = '{encoding}'; INSERT INTO t VALUES (1, 'é');"
        "COPY t FROM stdin;\n2\tå\n\\.\nRESET client_encoding"
    )

    assert session.run_query("TABLE t") == [(1, "é"), (2, "å")]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("COPY t FROM stdin;\n1\ta\nx\tb\n\\.", r"column n\. .* line 2 of the rows.*script line 2"),
        ("\\copy nowhere FROM a.gz", "nowhere.*script line 2"),
        ("\\copy t FROM b.csv", "There is no file .*b.csv"),
        ("\\copy t FROM PROGRAM 'zcat a.gz'", "Cannot read .*a.gz"),
        ("\\copy t TO d/a.csv", "Cannot write .*d/a.csv: No such file"),
        ("\\copy t TO .", "not a regular file"),
        ("SET client_encoding = 'LATIN1'; SELECT '€'", "'€' does not exist in .*client_encoding"),
    ],
)
def test_a_failed_copy_names_its_cause_and_loads_nothing(session, tmp_path, script, expected):
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"1\ta\n" * 100_000)[:-4])

    with pytest.raises(ProcessFailed, match=expected):
        session.run_script(f"\n{script}")

    assert session.run_query("TABLE t") == []


def test_a_result_replaces_the_file(session, tmp_path):
    (tmp_path / "a.csv").write_text("earlier contents")

    session.run_script("\\copy (SELECT 'é' AS v) TO a.csv CSV HEADER")

    assert (tmp_path / "a.csv").read_text() == "v\né\n"


def test_a_failed_query_leaves_the_earlier_file(session, tmp_path):
    (tmp_path / "a.csv").write_text("earlier contents")

    with pytest.raises(ProcessFailed, match="division by zero"):
        session.run_script("\\copy (SELECT 1 / n FROM generate_series(-50000, 0) n) TO a.csv")

    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier contents"]
