"""Builds the script of an Agent job in Management Studio's layout, and imports it."""

from tests.support.imports import import_sql
from tests.support.project_files import UNREACHABLE_SQL_SERVER

QUIT_WITH_SUCCESS, QUIT_WITH_FAILURE, NEXT_STEP, GO_TO_STEP = 1, 2, 3, 4


def format_call(procedure, **arguments):
    def format_value(value):
        return "N'" + value.replace("'", "''") + "'" if isinstance(value, str) else value

    text = "".join(f", \n\t\t@{name}={format_value(value)}" for name, value in arguments.items())
    return (
        f"EXEC @ReturnCode = msdb.dbo.{procedure} @job_id=@jobId{text}\n"
        "IF (@@ERROR <> 0 OR @ReturnCode <> 0) GOTO QuitWithRollback\n"
    )


def build_step(name, command=None, *, on_success=None, on_failure=None, **arguments):
    """Return the arguments of a step. `on_success` and `on_failure` are step ids to go to."""
    step = {"step_name": name, "command": command or f"INSERT INTO dbo.{name} VALUES (1)"}
    step |= {"database_name": "Dw", "on_success_action": NEXT_STEP}
    if on_success:
        step |= {"on_success_action": GO_TO_STEP, "on_success_step_id": on_success}
    if on_failure:
        step |= {"on_fail_action": GO_TO_STEP, "on_fail_step_id": on_failure}
    return step | arguments


def build_job_script(*steps, start_step_id=1, schedule=None):
    calls = [format_call("sp_add_jobstep", step_id=n, **step) for n, step in enumerate(steps, 1)]
    calls.append(format_call("sp_update_job", start_step_id=start_step_id))
    if schedule:
        calls.append(format_call("sp_add_jobschedule", name="Nights", **schedule))
    return f"""USE [msdb]
GO
BEGIN TRANSACTION
DECLARE @ReturnCode INT
SELECT @ReturnCode = 0
DECLARE @jobId BINARY(16)
EXEC @ReturnCode =  msdb.dbo.sp_add_job @job_name=N'Ann''s load', @enabled=1,
\t\t@owner_login_name=N'sa', @job_id = @jobId OUTPUT
{"".join(calls)}COMMIT TRANSACTION
GOTO EndSave
QuitWithRollback:
    IF (@@TRANCOUNT > 0) ROLLBACK TRANSACTION
EndSave:
GO
"""


def import_job(root, *steps, **job_options):
    """Return the result of importing a job with `steps`, and its definitions."""
    script = build_job_script(*steps, **job_options)
    return import_sql(root, script, UNREACHABLE_SQL_SERVER)
