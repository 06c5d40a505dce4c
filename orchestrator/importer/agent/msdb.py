"""Reads an Agent job from the tables of msdb."""

from collections.abc import Sequence
from typing import Any

from orchestrator.databases.base import REQUEST_TIMEOUT_SECONDS
from orchestrator.databases.session import Session
from orchestrator.databases.timeouts import enforce_request_timeout
from orchestrator.importer.agent.conversion import convert_job
from orchestrator.importer.agent.job import AgentJob, JobSchedule, JobStep
from orchestrator.importer.context import ImportContext
from orchestrator.importer.loads import MAX_SOURCE_BYTES, ImportedLoad, build_source_error
from orchestrator.model.errors import InvalidInputError, PreconditionError, SourceLocation
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.formatting import format_suggestion

_STEP_COLUMNS = tuple(f for f in JobStep._fields if f not in ("location", "proxy_name"))
_JOB_QUERY = """
    SELECT j.name, j.enabled, j.start_step_id, o.name, CAST(j.job_id AS char(36)),
        (SELECT SUM(CAST(DATALENGTH(s.command) AS bigint))
         FROM msdb.dbo.sysjobsteps s WHERE s.job_id = j.job_id)
    FROM msdb.dbo.sysjobs j
    LEFT JOIN msdb.dbo.sysoperators o ON o.id = j.notify_email_operator_id
    WHERE j.name = ?
"""
_JOB_NAMES_QUERY = "SELECT name FROM msdb.dbo.sysjobs"
_STEPS_QUERY = f"""
    SELECT {", ".join(_STEP_COLUMNS)} FROM msdb.dbo.sysjobsteps
    WHERE job_id = CAST(? AS uniqueidentifier) ORDER BY step_id
"""
_SCHEDULES_QUERY = f"""
    SELECT {", ".join(f"s.{column}" for column in JobSchedule._fields)}
    FROM msdb.dbo.sysschedules s JOIN msdb.dbo.sysjobschedules j ON j.schedule_id = s.schedule_id
    WHERE j.job_id = CAST(? AS uniqueidentifier) ORDER BY s.schedule_id
"""
_ENVIRONMENTS_QUERY = """
    SELECT reference_id, environment_folder_name, environment_name
    FROM SSISDB.catalog.environment_references
"""


def load_agent_job(session: Session, job_name: str, context: ImportContext) -> ImportedLoad:
    """Return the processes for the job `job_name` on the server of `session`."""
    try:
        with enforce_request_timeout(session, REQUEST_TIMEOUT_SECONDS):
            job = _read_job(session, job_name, context.connection)
    except ProcessFailed as error:
        raise PreconditionError(
            f"The Agent jobs of '{context.connection}' could not be read: "
            f"{str(error).rstrip('.')}. The login needs SELECT on sysjobs, sysjobsteps, "
            "sysjobschedules, sysschedules and sysoperators in msdb. Alternatively, script the job "
            "in Management Studio, and import that file."
        ) from None
    if any("/envreference" in step.command.lower() for step in job.steps):
        job = job._replace(environments=_read_environments(session))
    return convert_job(job, context)


def _read_job(session: Session, job_name: str, connection: str) -> AgentJob:
    rows = session.run_query(_JOB_QUERY, job_name)
    if not rows:
        hint = format_suggestion(
            job_name, (name for (name,) in session.run_query(_JOB_NAMES_QUERY))
        )
        raise InvalidInputError(f"The server of '{connection}' has no job '{job_name}'.{hint}")
    if len(rows) > 1:
        raise InvalidInputError(
            f"The server of '{connection}' has {len(rows)} jobs named '{job_name}'. Script one in "
            "Management Studio, and import that file."
        )
    name, enabled, start_step_id, operator, job_id, command_bytes = rows[0]
    location = SourceLocation(f"Agent job '{name}'")
    if (command_bytes or 0) > MAX_SOURCE_BYTES:
        cause = f"The job's commands are larger than {MAX_SOURCE_BYTES // 10**6} MB."
        raise build_source_error(location, cause)
    steps = []
    for row in session.run_query(_STEPS_QUERY, job_id):
        fields = _omit_nulls(_STEP_COLUMNS, row)
        steps.append(JobStep(SourceLocation(f"{location}, step {fields['step_id']}"), **fields))
    schedules = [
        JobSchedule(**_omit_nulls(JobSchedule._fields, row))
        for row in session.run_query(_SCHEDULES_QUERY, job_id)
    ]
    return AgentJob(location, name, enabled, start_step_id, operator or "", steps, schedules)


def _omit_nulls(columns: Sequence[str], row: Sequence[Any]) -> dict[str, Any]:
    return {column: value for column, value in zip(columns, row, strict=True) if value is not None}


def _read_environments(session: Session) -> dict[int, str]:
    """Return the environment of each reference in the SSIS catalog, or {} if it is unreadable.

    A step whose reference is missing from the result gets a comment.
    """
    try:
        with enforce_request_timeout(session, REQUEST_TIMEOUT_SECONDS):
            rows = session.run_query(_ENVIRONMENTS_QUERY)
    except ProcessFailed:
        return {}
    return {int(key): f"{folder}/{name}" if folder else name for key, folder, name in rows}
