"""The parts of a script with includes, and the limits on its expansion."""

import pytest

from orchestrator.databases import script_reader
from orchestrator.databases.client_scripts import expand_client_commands
from orchestrator.model.errors import InvalidConfigurationError
from tests.support.client_scripts import expand_files, get_expansion_error


def test_parts_are_in_execution_order_with_their_lines(tmp_path):
    files = {"a.sql": "TABLE a1;\n\\i b.sql\nTABLE a3", "b.sql": "TABLE b"}
    script = "TABLE m1;\n\n\\i a.sql\n-- a comment\n\\i b.sql\nTABLE m6"

    parts = expand_files(tmp_path, "postgres", script, files)

    assert [(part.path.name, part.line, part.text, part.is_whole_file) for part in parts] == [
        ("main.sql", 1, "TABLE m1;\n\n", False),
        ("a.sql", 1, "TABLE a1;\n", False),
        ("b.sql", 1, "TABLE b", True),
        ("a.sql", 2, "\nTABLE a3", False),
        ("b.sql", 1, "TABLE b", True),
        ("main.sql", 5, "\nTABLE m6", False),
    ]


@pytest.mark.parametrize(
    ("text", "is_whole_file"),
    [
        ("SELECT :parameter", True),
        ("\\set a 2\nSELECT :a", True),
        ("SELECT :a", False),
        ("\\set b :a\nSELECT :b", False),
    ],
)
def test_a_file_is_whole_unless_it_uses_a_constant_of_another(tmp_path, text, is_whole_file):
    (part,) = expand_files(tmp_path, "postgres", "\\set a 1\n\\i a.sql", {"a.sql": text})

    assert part.is_whole_file is is_whole_file


def test_a_constant_outlives_the_file_that_sets_it(tmp_path):
    (part,) = expand_files(tmp_path, "tsql", ":r a.sql\nSELECT $(a)", {"a.sql": ":setvar a 1"})

    assert part.text == "\nSELECT 1"


def test_an_included_file_has_the_given_encoding(tmp_path):
    (tmp_path / "a.sql").write_bytes("SELECT '€'".encode("cp1252"))

    (part,) = expand_client_commands(":r a.sql", tmp_path / "main.sql", "tsql", "cp1252")

    assert part.text == "SELECT '€'"


def test_a_sqlite_script_has_no_client_commands(tmp_path):
    (part,) = expand_files(tmp_path, "sqlite", "SELECT\n:r a.sql")

    assert part.text == "SELECT\n:r a.sql"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, "main.sql:1: There is no file a.sql"),
        ({"a.sql/b.sql": ""}, "main.sql:1: There is no file a.sql"),
        ({"a.sql": "\n\\gexec"}, "a.sql:2: The psql command \\gexec"),
        ({"a.sql": "TABLE a;\n/* b"}, "a.sql:2: The /* on this line is never closed"),
        ({"a.sql": "SELECT 'a"}, "a.sql:1: The ' on this line is never closed"),
        (
            {"a.sql": "\\i d/b.sql", "d/b.sql": "\\ir ../a.sql"},
            "d/b.sql:1: The includes form a cycle: main.sql -> a.sql -> d/b.sql -> a.sql",
        ),
        (
            {f"{'a' * n}.sql": f"\\i {'a' * n}a.sql" for n in range(1, 35)},
            "nested more than 32 levels",
        ),
    ],
)
def test_an_invalid_include_is_reported_where_it_is(tmp_path, files, expected):
    assert expected in get_expansion_error(tmp_path, "postgres", "\\i a.sql", files)


@pytest.mark.parametrize(
    ("dialect", "script", "has_advice"),
    [
        ("postgres", "\\i sql/a.sql", True),
        ("tsql", ":r sql\\a.sql", True),
        ("postgres", "\\i sql/missing.sql", False),
    ],
)
def test_an_include_relative_to_an_ancestor_directory_gets_advice(
    tmp_path, dialect, script, has_advice
):
    script_directory = tmp_path / "sql"
    script_directory.mkdir()
    (script_directory / "a.sql").write_text("SELECT 1")

    with pytest.raises(InvalidConfigurationError) as error:
        expand_client_commands(script, script_directory / "main.sql", dialect, "utf-8")

    advice = f"To include {script_directory / 'a.sql'}, move the script to {tmp_path / 'main.sql'}."
    assert str(error.value).endswith(advice if has_advice else "to include.")


@pytest.mark.parametrize("name", ["a" * 300, "a" * 5000 + "/b"])
def test_a_name_that_the_file_system_rejects_is_a_missing_file(tmp_path, name):
    assert "There is no file" in get_expansion_error(tmp_path, "postgres", f"\\i {name}")


def test_includes_that_double_at_each_level_reach_the_count_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(script_reader, "MAX_INCLUDE_COUNT", 50)
    files = {f"{n}.sql": f"\\i {n + 1}.sql\n" * 2 for n in range(20)} | {"20.sql": ""}

    assert "over 50 includes" in get_expansion_error(tmp_path, "postgres", "\\i 0.sql", files)


@pytest.mark.parametrize(
    ("dialect", "script"),
    [
        ("postgres", "\\set a x\n" + "\\set a :a :a\n" * 60),
        ("tsql", ":setvar a x\n" + ":setvar a $(a)$(a)\n" * 60),
        ("tsql", ":r a.sql\n" * 20),
    ],
    ids=["psql constant", "sqlcmd constant", "include"],
)
def test_an_expansion_stops_at_the_size_limit(tmp_path, monkeypatch, dialect, script):
    monkeypatch.setattr(script_reader, "MAX_EXPANSION_BYTES", 10**6)
    files = {"a.sql": "--" + "x" * 10**5}

    assert "add over 1 MB" in get_expansion_error(tmp_path, dialect, script, files)
