"""Parsing the script of an Agent job."""

import pytest

from orchestrator.importer.agent import is_job_script
from orchestrator.model.errors import InvalidConfigurationError
from orchestrator.operations.definitions.import_load import import_load
from tests.support.agent_jobs import build_job_script, build_step
from tests.support.imports import UNREACHABLE_POSTGRESQL, import_sql
from tests.support.project_files import UNREACHABLE_SQL_SERVER, write_project

SCRIPT = build_job_script(build_step("a"), build_step("b"))
ADD_JOB = "EXEC sp_add_job 'j'\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (SCRIPT, True),
        ("execute msdb..[sp_add_job] @job_name = 'j'", True),
        ("USE msdb\nGO\ndbo.sp_add_job @job_name = 'j'", True),
        ("-- EXEC sp_add_job 'j'\nPRINT 'EXEC sp_add_job'", False),
        (f"CREATE PROCEDURE p AS {ADD_JOB}", False),
    ],
)
def test_only_a_call_of_sp_add_job_makes_a_job_script(text, expected):
    assert is_job_script(text) is expected


def test_a_handwritten_script_can_use_variables_and_positional_arguments(tmp_path):
    script = """DECLARE @name sysname = N'j', @sql nvarchar(max), @id uniqueidentifier;
        SET @sql = 'DELETE FROM a';
        EXEC sp_add_job @name, @job_id = @id OUTPUT;
        EXEC sp_add_jobstep @id, NULL, 1, 'clear', 'TSQL', @sql, @database_name = Dw;
        EXEC sp_update_jobstep @job_name = @name, @step_id = 1, @retry_attempts = 2;
        EXEC sp_add_schedule 'daily', @freq_type = 4, @freq_interval = 1;
        EXEC sp_attach_schedule @job_name = @name, @schedule_name = 'daily';"""

    result, (step,) = import_sql(tmp_path, script, UNREACHABLE_SQL_SERVER)

    assert (step.sequence, step.name, step.body) == ("j", "clear", "DELETE FROM a")
    assert step.retry.attempts == 2
    assert 'cron = "0 0 * * *"' in result.xml


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (ADD_JOB, ":1: The job has no steps"),
        (ADD_JOB * 2, ":2: The script adds more than one job"),
        (ADD_JOB + "EXEC sp_add_jobstep @job_name = 'other'", ":2: .*has not added"),
        (ADD_JOB + "EXEC sp_add_jobstep @command = 'DELETE", ":2: A string .* not terminated"),
        (ADD_JOB + "EXEC sp_add_jobstep @step_id = 1 @command = 'x'", ":2: .*are malformed"),
        (ADD_JOB + "EXEC sp_add_jobstep @step_id = 1,", ":2: .*are malformed"),
        (ADD_JOB + "EXEC sp_add_jobstep @step_id = 'one'", ":2: @step_id must be an integer"),
        (ADD_JOB + "EXEC sp_delete_jobstep @step_id = 1", ":2: sp_delete_jobstep is not"),
        *(
            (f"{ADD_JOB}{assignments}\nEXEC sp_add_jobstep @command = @c", ":3: @command is comp")
            for assignments in (
                "SET @c = 'x' + @@SERVERNAME",
                "SET @c = 'x' SET @c += 'y'",
                "SET @c = 'x' IF @d = 1 SET @c = 'y'",
            )
        ),
        (SCRIPT.partition("COMMIT")[0], r":\d+: .*may be truncated"),
        (build_job_script(build_step("a", on_failure=7)), r":\d+: Step 1 goes to step 7"),
        (build_job_script(build_step("a"), start_step_id=3), ":7: The job starts at step 3"),
        (build_job_script(build_step("a", "PRINT '\x01'")), r":\d+: .*U\+0001"),
    ],
    ids=range(15),
)
def test_a_malformed_script_is_rejected_with_its_line(tmp_path, script, expected):
    with pytest.raises(InvalidConfigurationError, match=f"load.sql{expected}"):
        import_sql(tmp_path, script, UNREACHABLE_SQL_SERVER)


def test_a_statement_outside_the_job_is_reported(tmp_path):
    result, _ = import_sql(tmp_path, f"TRUNCATE TABLE t\nGO\n{SCRIPT}", UNREACHABLE_SQL_SERVER)

    assert "not part of the job, which were not imported. See line 1." in result.xml


@pytest.mark.parametrize(("job_name", "expected"), [("ann's load", 2), ("Other", 1)])
def test_one_job_is_selected_from_a_script_with_several(tmp_path, job_name, expected):
    other_script = build_job_script(build_step("c")).replace("Ann''s load", "Other")
    project = write_project(tmp_path, {"jobs.sql": SCRIPT + other_script}, UNREACHABLE_SQL_SERVER)

    result = import_load(project, str(tmp_path / "jobs.sql"), None, "default", agent_job=job_name)

    assert result.process_count == expected


@pytest.mark.parametrize(("job_name", "expected"), [("first", "a"), ("second", "b")])
def test_a_step_belongs_to_the_job_whose_id_it_is_given(tmp_path, job_name, expected):
    script = """EXEC sp_add_job 'first', @job_id = @first OUTPUT
        EXEC sp_add_job 'second', @job_id = @second OUTPUT
        EXEC sp_add_jobstep @job_id = @first, @step_name = 'a', @command = 'DELETE FROM t'
        EXEC sp_add_jobstep @job_id = @second, @step_name = 'b', @command = 'DELETE FROM t'"""
    project = write_project(tmp_path, {"jobs.sql": script}, UNREACHABLE_SQL_SERVER)

    result = import_load(project, str(tmp_path / "jobs.sql"), None, "default", agent_job=job_name)

    assert result.process_count == 1
    assert f'<Process name="{expected}"' in result.xml


def test_a_call_that_starts_its_batch_needs_no_exec(tmp_path):
    script = "sp_add_job 'j'\nGO\nsp_add_jobstep @job_name = 'j', @command = 'DELETE a'\nGO\nother"

    result, (step,) = import_sql(tmp_path, script, UNREACHABLE_SQL_SERVER)

    assert step.body.endswith("\nDELETE a;")
    assert "not part of the job, which were not imported. See line 5." in result.xml


@pytest.mark.parametrize("retry_attempts", [0, 1])
def test_a_tsql_step_is_rejected_on_a_connection_of_another_dialect(tmp_path, retry_attempts):
    script = build_job_script(build_step("a", retry_attempts=retry_attempts))

    with pytest.raises(InvalidConfigurationError, match=r":\d+: Step 1 has T-SQL, but .* 'db'"):
        import_sql(tmp_path, script, UNREACHABLE_POSTGRESQL)
