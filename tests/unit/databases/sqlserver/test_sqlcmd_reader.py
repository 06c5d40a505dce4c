"""The commands and scripting variables of sqlcmd scripts."""

import pytest

from tests.support.client_scripts import expand_files, get_expansion_error


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (":on error exit\nSELECT 1", "\nSELECT 1"),
        (":SETVAR Db dw -- c\nUSE [$(db)]; EXEC $(DB).a_$(Db)", "\nUSE [dw]; EXEC dw.a_dw"),
        (':setvar a "x ""y"""\nSELECT \'$(a)-$(a)\'', '\nSELECT \'x "y"-x "y"\''),
        (':setvar a ""\nSELECT 1$(a)', "\nSELECT 1"),
        ('SELECT 1\n  :setvar a 2\n:setvar b "$(a)3"\n+ $(b)', "SELECT 1\n  \n\n+ 23"),
        (":setvar a it's\n:setvar n 2\nSELECT 1\nGO $(n)", "\n\nSELECT 1\nGO 2"),
        (":setvar a 1\nSELECT :a -- $(unset)", "\nSELECT :a -- $(unset)"),
    ],
)
def test_commands_are_applied_and_no_line_moves(tmp_path, script, expected):
    (part,) = expand_files(tmp_path, "tsql", script)

    assert part.text == expected


@pytest.mark.parametrize(
    "script",
    [
        "/*\n:r .\\myfile.sql\n$(TableName) */ SELECT '\n:connect a\n'",
        "SELECT '$(ESCAPE_SQUOTE(JOBID))', '$(document)', 1 AS [Price $(USD)]",
        "INSERT INTO Sheet1$(a) VALUES (\n:r *t.a,\n:out,\n:error\n)",
        "SELECT\n:r AS rate WHERE\n:reset = 1 AND\n:on = t.a AND\n:r IN(t.a)",
    ],
)
def test_plain_tsql_with_parameters_is_unchanged(tmp_path, script):
    (part,) = expand_files(tmp_path, "tsql", script)

    assert part.text == script


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (":connect sql2", "one process for each server"),
        ("!! del a.txt", "<Command>"),
        (":out result.txt", ":out is not supported"),
        (":exit(SELECT 1)", ":exit is not supported"),
        (":on error ignore", "always stops"),
        (":setvar a b c", "double quotes"),
        (":r my file.sql", "double quotes"),
        (":r $(Path)\\a.sql", "No :setvar gives a value to $(Path)"),
        ("DELETE $(Table)", "$(Table)"),
        ("DELETE [$(Db)].dbo.t", "$(Db)"),
        ("SELECT '$(Day)'\n:on error exit", "$(Day)"),
    ],
)
def test_an_unsupported_command_is_rejected_at_its_line(tmp_path, script, cause):
    message = get_expansion_error(tmp_path, "tsql", f"SELECT 1;\n{script}")

    assert message.startswith("main.sql:2: ")
    assert cause in message


def test_setvar_without_a_value_removes_the_constant(tmp_path):
    message = get_expansion_error(tmp_path, "tsql", ":setvar a 1\n:setvar a\nSELECT $(a)")

    assert message.startswith("main.sql:3: No :setvar")


@pytest.mark.parametrize("name", ["b.sql", "my d/b.sql"])
def test_a_nested_include_can_be_beside_either_script(tmp_path, name):
    files = {"my d/a.sql": "SELECT 1\n:r .\\b.sql", name: "SELECT 2"}

    parts = expand_files(tmp_path, "tsql", ':setvar d "my d"\n:r "$(d)"\\a.sql', files)

    assert [part.path for part in parts] == [tmp_path / "my d/a.sql", tmp_path / name]


def test_a_nested_include_that_is_beside_both_scripts_is_rejected(tmp_path):
    files = {"d/a.sql": ":r b.sql", "b.sql": "", "d/b.sql": ""}

    message = get_expansion_error(tmp_path, "tsql", ":r d/a.sql", files)

    assert message.startswith("d/a.sql:1: 'b.sql' can mean b.sql or d/b.sql.")
