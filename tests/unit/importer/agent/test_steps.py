"""The processes for each subsystem of a step."""

import subprocess

import pytest

from orchestrator.importer.server_lookup import select_database
from orchestrator.model.kinds import PackageOptions, PropertyOverride
from orchestrator.model.process import Parameter, RetryOverrides
from tests.support.agent_jobs import build_step, import_job
from tests.support.project_files import write_project

TWO_STATEMENTS = "INSERT INTO dbo.a VALUES (1); INSERT INTO dbo.b VALUES (1);"
PACKAGE = r'/ISSERVER "\"\SSISDB\Etl\Sales 2.0\Load.dtsx\"" /SERVER "\".\""'


def import_step(root, command, **arguments):
    result, (definition,) = import_job(root, build_step("s", command, **arguments))
    return result, definition


def run_command(definition):
    return subprocess.run(["sh", "-ec", definition.body], capture_output=True, text=True)


def test_a_step_is_split_into_its_statements(tmp_path):
    assert len(import_job(tmp_path, build_step("s", TWO_STATEMENTS))[1]) == 2


def test_a_step_with_retries_stays_whole_and_commits_each_statement(tmp_path):
    _, definition = import_step(tmp_path, TWO_STATEMENTS, retry_attempts=3, retry_interval=5)

    assert (definition.body, definition.transaction) == (TWO_STATEMENTS, False)
    assert definition.retry == RetryOverrides(3, 300, 300, multiplier=1)


def test_a_step_uses_the_connection_for_its_database_on_the_same_server(tmp_path):
    settings = "".join(
        f'connections.{name}.url = "mssql://{name}.invalid/Crm"\n' for name in ("other", "sql1")
    )
    project = write_project(tmp_path, {}, "mssql://sql1.invalid/Dw", settings=settings)

    assert select_database(project, "db", "CRM") == ("sql1", "")


def test_a_step_selects_a_database_that_has_no_connection(tmp_path):
    _, definition = import_step(tmp_path, "DELETE FROM dbo.a", database_name="Crm")

    assert definition.body.startswith("USE [Crm]")


def test_double_quotes_keep_their_meaning_in_agent(tmp_path):
    _, definition = import_step(tmp_path, 'INSERT INTO a VALUES ("text")')

    assert definition.body.startswith("SET QUOTED_IDENTIFIER OFF\nGO\n")


def test_a_constant_token_is_replaced_by_its_escaped_value(tmp_path):
    _, definition = import_step(tmp_path, "INSERT INTO a VALUES ('$(ESCAPE_SQUOTE(JOBNAME))')")

    assert "('Ann''s load')" in definition.body


@pytest.mark.parametrize("command", ["EXEC p", "p"])
def test_the_start_date_token_becomes_the_batch_date(tmp_path, command):
    _, definition = import_step(tmp_path, f"{command} N'$(ESCAPE_SQUOTE(STRTDT))'")

    declaration, call = definition.body.splitlines()
    assert ":batch_date" in declaration
    assert call.split() == ["EXEC", "p", declaration.split()[1]]


@pytest.mark.parametrize(
    ("subsystem", "command", "expected"),
    [
        ("TSQL", "SELECT * INTO a_$(ESCAPE_NONE(DATE)) FROM a", "tokens: DATE"),
        ("TSQL", "EXEC p $(ESCAPE_NONE(JOBID))", "tokens: JOBID"),
        ("CmdExec", r"bcp a out C:\export\a.csv -T", "Windows paths"),
        ("CmdExec", "load.bat", "Windows paths"),
        ("CmdExec", "echo %DATE%", "Windows paths"),
        ("PowerShell", r"Remove-Item \\files\inbox\a.csv", "Windows paths"),
        ("SSIS", r'/FILE "\"C:\Load.dtsx\""', "not in the SSISDB catalog"),
        ("SSIS", f"{PACKAGE} /CONFIGFILE a.dtsConfig", "arguments"),
        ("ANALYSISCOMMAND", "<Process/>", "ANALYSISCOMMAND"),
    ],
)
def test_a_step_that_cannot_be_converted_fails_with_the_reason(
    tmp_path, subsystem, command, expected
):
    result, definition = import_step(tmp_path, command, subsystem=subsystem)

    completed = run_command(definition)
    assert completed.returncode == 1
    assert expected in completed.stderr
    assert any(expected in check for check in result.checks)


@pytest.mark.parametrize(("command", "expected"), [("false", 0), ("true", 1)])
def test_a_command_keeps_its_success_code(tmp_path, command, expected):
    _, definition = import_step(tmp_path, command, subsystem="CmdExec", cmdexec_success_code=1)

    assert run_command(definition).returncode == expected


def test_a_powershell_step_runs_in_pwsh(tmp_path):
    _, definition = import_step(tmp_path, "Write-Output $env:HOME", subsystem="PowerShell")

    assert definition.body.endswith("-Command 'Write-Output $env:HOME'")


@pytest.mark.parametrize(("subsystem", "program"), [("SSIS", ""), ("CmdExec", "DTExec.exe ")])
def test_a_package_step_keeps_its_options(tmp_path, subsystem, program):
    command = (
        rf'{program}{PACKAGE} /X86 /Par "\"$Project::Region\"";"\"north; east\"" /Par Days(Int32);7'
        r' /Par "\"$ServerOption::LOGGING_LEVEL(Int16)\"";3 /Set \Package.Variables[A].Value;4'
        r' /Par "\"$ServerOption::SYNCHRONIZED(Boolean)\"";True /CALLERINFO SQLAGENT /REPORTING E'
    )

    _, definition = import_step(tmp_path, command, subsystem=subsystem)

    assert (definition.kind, definition.body) == ("Ssis", "Etl.[Sales 2.0].Load.dtsx")
    assert definition.parameters == (Parameter("Region", "north; east"), Parameter("Days", "7"))
    override = PropertyOverride(r"\Package.Variables[A].Value", "4")
    assert definition.options == PackageOptions(None, "verbose", True, (override,))


def test_a_package_does_not_run_without_its_environment(tmp_path):
    _, definition = import_step(tmp_path, f"{PACKAGE} /ENVREFERENCE 8", subsystem="SSIS")

    assert definition.options.environment == "reference 8"


@pytest.mark.parametrize(
    ("subsystem", "command"),
    [
        ("TSQL", "ALTER LOGIN etl WITH PASSWORD = 'Tr0ub4dor'"),
        ("CmdExec", "sqlcmd -U etl -P Tr0ub4dor -Q go"),
        ("CmdExec", "dtexec /SQL Load /U etl /P Tr0ub4dor"),
        ("PowerShell", "$p = ConvertTo-SecureString 'Tr0ub4dor' -AsPlainText"),
        ("SSIS", rf'{PACKAGE} /Par "\"$Project::SourcePassword\"";"\"Tr0ub4dor\""'),
        ("SSIS", rf'{PACKAGE} /Par "\"CM.Crm.ConnectionString\"";"\"Uid=a;Pwd=Tr0ub4dor\""'),
        ("SSIS", rf"{PACKAGE} /Set \Package.Connections[Crm].Properties[Password];Tr0ub4dor"),
        ("SSIS", r'/FILE a.dtsx /DECRYPT Tr0ub4dor /CONNECTION Crm;"\"Password=Tr0ub4dor;\""'),
        ("Snapshot", "-PublisherPassword Tr0ub4dor"),
    ],
)
def test_a_password_is_never_printed(tmp_path, subsystem, command):
    result, _ = import_step(tmp_path, command, subsystem=subsystem)

    assert "Tr0ub4dor" not in repr(result)


def test_a_check_that_several_steps_have_is_listed_once(tmp_path):
    steps = build_step("a", proxy_name="etl"), build_step("b"), build_step("c", proxy_name="etl")

    result, _ = import_job(tmp_path, *steps)

    assert [check for check in result.checks if "proxy" in check] == [
        "For each of 'a', 'c': The step ran under the Agent proxy etl, which is not used now."
    ]
