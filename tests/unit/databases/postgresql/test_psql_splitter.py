"""Splitting scripts that have `\\copy` and COPY ... FROM STDIN."""

import pytest

from orchestrator.databases.postgresql.psql_splitter import split_psql_script
from orchestrator.databases.script import CopyFile


def test_rows_belong_to_their_copy_and_count_as_lines():
    script = "SELECT 1;\nCOPY t FROM stdin; -- rows\n'; /*\n\\.\n\\copy t FROM stdin\n\\.\nSELECT 2"

    assert [(s.text, s.line, s.copy_rows) for s in split_psql_script(script)] == [
        ("SELECT 1", 1, None),
        ("COPY t FROM stdin", 2, "'; /*\n"),
        ("copy t FROM STDIN", 5, ""),
        ("SELECT 2", 7, None),
    ]


@pytest.mark.parametrize(
    ("command", "sql", "file"),
    [
        ("t (a) FROM d/a.csv;", "t (a) FROM STDIN", CopyFile("d/a.csv", True)),
        ("t FROM 'it''s' NULL ';'; -- c", "t FROM STDIN NULL ';'", CopyFile("it's", True)),
        ("t FROM 'stdin'", "t FROM STDIN", CopyFile("stdin", True)),
        ("t FROM programs.csv", "t FROM STDIN", CopyFile("programs.csv", True)),
        ("t FROM program.csv", "t FROM STDIN", CopyFile("program.csv", True)),
        ("t FROM PROGRAM 'zcat a.gz' CSV", "t FROM STDIN CSV", CopyFile("a.gz", True, True)),
        ("(SELECT a FROM t) TO 'a'", "(SELECT a FROM t) TO STDOUT", CopyFile("a", False)),
        ("t TO stdout", "t TO STDOUT", None),
    ],
)
def test_a_copy_command_becomes_a_statement_and_a_file(command, sql, file):
    (statement,) = split_psql_script(f"\\COPY {command}")

    assert (statement.text, statement.copy_file) == (f"COPY {sql}", file)
