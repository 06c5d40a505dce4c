"""The backslash commands and variables of psql scripts."""

import pytest

from tests.support.client_scripts import expand_files, get_expansion_error
from tests.support.table_access import analyze_with_definitions


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("\\echo it's :x\n\\timing on\nSELECT 1", "\n\nSELECT 1"),
        ("\\restrict k\nSELECT 1;\n\\unrestrict k", "\nSELECT 1;\n"),
        ("\\set ON_ERROR_STOP on\nSELECT 1", "\nSELECT 1"),
        ("SELECT\n\\echo 'a \\\\ b'\n1", "SELECT\n\n1"),
        ("\\set a 1 \\set b 2 \\\\SELECT :a + :b", " SELECT 1 + 2"),
        ("\\set s mart\nTABLE :s.t_:s", "\nTABLE mart.t_mart"),
        ("\\set v 'it''s'\nSELECT :'v' AS :\"v\"", "\nSELECT 'it''s' AS \"it's\""),
        ("\\set v 'a\\nb\\\\'\nSELECT :'v'", "\nSELECT  E'a\\nb\\\\'"),
        ("\\set v '\\303\\xa9'\nSELECT :'v'", "\nSELECT 'é'"),
        ("\\set a x\n\\set b :a _ 'y z'\nSELECT :'b'", "\n\nSELECT 'x_y z'"),
        ("\\set a 12:30 now()::date\nSELECT :'a'", "\nSELECT '12:30now()::date'"),
        ("\\set int 1\nSELECT :int::int, :INT, :day", "\nSELECT 1::int, :INT, :day"),
        ("\\set a 1\nSELECT ':a', $$:a$$ -- :a", "\nSELECT ':a', $$:a$$ -- :a"),
        ("DELETE FROM t WHERE v =:'a'||:'b'", "DELETE FROM t WHERE v = :a || :b "),
        (
            "SET standard_conforming_strings = off; SELECT 'a\\'; b'; RESET ALL; SELECT '\\'",
            "SET standard_conforming_strings = off; SELECT  E'a\\'; b'; RESET ALL; SELECT '\\'",
        ),
        ("\\set a 1\n\\unset a\nSELECT :a", "\n\nSELECT :a"),
        (
            "\\set a 1\nCOPY t FROM stdin;\n:a\t\\N'\n\\.\n:a",
            "\nCOPY t FROM stdin;\n:a\t\\N'\n\\.\n1",
        ),
    ],
)
def test_commands_are_applied_and_no_line_moves(tmp_path, script, expected):
    (part,) = expand_files(tmp_path, "postgres", script)

    assert part.text == expected


@pytest.mark.parametrize(
    "script",
    [
        "SELECT '\n\\i a', E'\\'\\i', \"\\q\", $f$\n\\gset$f$ /*\n\\! ls */ -- \\c",
        "SELECT a[1:'2'], a[:\"n\"] FROM t; SELECT json_object('a' :'b')",
        "SELECT 'a'::\"text\" FROM stdin;",
        "SELECT E'a'\n  'b \\'c\\' d'",
        "COPY (SELECT * FROM stdin) TO STDOUT;",
        "\\copy t FROM 'a.csv' CSV",
        "-- only a comment, with \\",
    ],
)
def test_sql_and_data_transfers_are_unchanged(tmp_path, script):
    (part,) = expand_files(tmp_path, "postgres", script)

    assert part.text == script


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("\\connect other", "one process for each database"),
        ("SELECT 1 AS a \\gset", "\\gset is not supported"),
        ("\\if :a", "DO block"),
        ("\\!ls", "<Command>"),
        ("\\echo a \\o out.txt", "\\o is not supported"),
        ("SELECT 1 \\; SELECT 2", "not supported"),
        ("\\echo `date`", "backquotes"),
        ("\\set day `date`", "backquotes"),
        ("\\set a 'b", "never closed"),
        ("\\set a '\\0'", "NUL"),
        ("\\set a=1", "not a variable name"),
        ("\\set a :day", "No \\set gives a value to :day"),
        ("SELECT DATE :'day'", "cannot be bound in this position"),
        ("CREATE TABLE t AS SELECT :'day'", "cannot be bound in this position"),
        ('SELECT :"name"', "cannot be bound in this position"),
        ("\\set ON_ERROR_STOP 0", "always runs with ON_ERROR_STOP on"),
        ("\\set AUTOCOMMIT off", "always runs with AUTOCOMMIT on"),
        ("\\set a 1 -- one \\\\ SELECT :a + 1", "a comment"),
        ("\\set a '''' \\\\ SELECT :a", "an unclosed quote"),
        ("\\set a '\\\\q' \\\\ SELECT :a", "a command"),
        ("\\set a ':a' \\\\ SELECT :a", "another variable"),
        ("\\restrict k \\i a.sql", "not allowed between"),
        ("\\restrict k \\unrestrict j", "does not have the key"),
        ("\\i", "name of a file"),
        ("SELECT \\i a.sql", "Add a semicolon"),
        ("SELECT \\copy t FROM a", "Add a semicolon"),
        ("\\copy t", "FROM or TO"),
        ("\\copy t FROM PROGRAM 'gzip -dc a.gz | head'", "no PROGRAM"),
        ("\\copy t FROM 'a.csv' CSV; ANALYZE t;", "alone on its line"),
        ("\\copy t FROM pstdin", "cannot use pstdin"),
        ("\\copy t FROM :'file'", "no variables"),
        ("\\copy (SELECT :day) TO a.csv", "no variables"),
        ("COPY t FROM stdin;\n1\n2", "file is complete"),
        ("COPY t FROM stdin; SELECT 1;\n1\n\\.", "start on the next line"),
    ],
)
def test_an_unsupported_command_is_rejected_at_its_line(tmp_path, script, cause):
    message = get_expansion_error(tmp_path, "postgres", f"SELECT 1;\n{script}")

    assert message.startswith("main.sql:2: ")
    assert cause in message


@pytest.mark.parametrize(("command", "expected"), [("i", "TABLE top"), ("ir", "TABLE nested")])
def test_a_nested_include_starts_from_the_directory_that_psql_uses(tmp_path, command, expected):
    files = {"d/a.sql": f"\\{command} b.sql;", "b.sql": "TABLE top", "d/b.sql": "TABLE nested"}

    (part,) = expand_files(tmp_path, "postgres", "\\set d d\n\\i :d/a.sql", files)

    assert part.text == expected


def test_a_continued_escape_string_is_analyzed_as_one_statement():
    script = "DO $$ BEGIN EXECUTE E'INSERT INTO a SELECT * FROM '\n 'b'; END $$"

    assert analyze_with_definitions(script, "postgres").reads == ("public.b",)
