"""Runs and monitors a package through the SSISDB catalog."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from orchestrator.config.secrets import SecretMasker, is_sensitive_override
from orchestrator.databases.odbc import OdbcSession
from orchestrator.databases.session import Session
from orchestrator.databases.sqlserver.activity import SET_SAMPLE_LOCK_TIMEOUT
from orchestrator.databases.sqlserver.ssis_types import TypedValue, convert_parameter
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.kinds import SSIS_LOGGING_LEVELS, PackageOptions
from orchestrator.model.names import split_name

CREATED, SUCCEEDED = 1, 7
#: How each final status is described in a message.
FINAL_STATUS_DESCRIPTIONS = {
    3: "was cancelled",
    4: "failed",
    6: "ended unexpectedly",
    7: "succeeded",
    9: "completed",
}
ACTIVE_STATUS_NAMES = {1: "Created", 2: "Running", 5: "Pending", 8: "Stopping"}
WARNING, ERROR = 110, 120

_PROJECT, _SYSTEM = 20, 50
_CUSTOM_LOGGING_LEVEL = 100
_INCOMPATIBLE_TYPE, _SQL_LOGIN_REJECTED = 27147, 27123
_KERBEROS_HINT = (
    "On Linux, a Windows login needs Kerberos: leave the user and password out of the "
    "connection's URL, and set KRB5_CLIENT_KTNAME to the account's keytab. "
    "See docs/reference/ssis.md."
)

_FIND = """
    SELECT p.project_id, f.name, p.name, k.name
    FROM SSISDB.catalog.folders f
    JOIN SSISDB.catalog.projects p ON p.folder_id = f.folder_id
    JOIN SSISDB.catalog.packages k ON k.project_id = p.project_id
    WHERE f.name = ? AND p.name = ? AND k.name = ?
"""
_PARAMETERS = f"""
    SELECT object_type, parameter_name, data_type FROM SSISDB.catalog.object_parameters
    WHERE project_id = ? AND (object_type = {_PROJECT} OR object_name = ?)
"""
_REFERENCES = """
    SELECT reference_id, environment_folder_name, environment_name
    FROM SSISDB.catalog.environment_references WHERE project_id = ?
"""
_CREATE = """
    DECLARE @id BIGINT;
    EXEC SSISDB.catalog.create_execution @folder_name = ?, @project_name = ?, @package_name = ?,
        @reference_id = ?, @use32bitruntime = ?, @execution_id = @id OUTPUT;
    SELECT @id;
"""
_SET_PARAMETER = """
    DECLARE @value {sql_type} = ?;
    EXEC SSISDB.catalog.set_execution_parameter_value
        @execution_id = ?, @object_type = ?, @parameter_name = ?, @parameter_value = @value;
"""
_OVERRIDE = """
    EXEC SSISDB.catalog.set_execution_property_override_value
        @execution_id = ?, @property_path = ?, @property_value = ?, @sensitive = ?;
"""
# Microsoft's reference does not state whether BufferSizeTuning and PipelineInitialization appear in
# `event_name` or in `message`, so both columns are tested.
_MESSAGES = f"""
    SELECT TOP 1000 event_message_id, message_type, message_code, message, message_source_name
    FROM SSISDB.catalog.event_messages
    WHERE operation_id = ? AND event_message_id > ? AND (
        message_type IN ({WARNING}, {ERROR})
        OR event_name LIKE '%BufferSizeTuning%' OR event_name LIKE '%PipelineInitialization%'
        OR message LIKE '%BufferSizeTuning%' OR message LIKE '%PipelineInitialization%')
    ORDER BY event_message_id
"""
_COUNTERS = """
    SELECT counter_name, counter_value FROM catalog.dm_execution_performance_counters({})
    WHERE counter_name IS NOT NULL AND counter_value IS NOT NULL
"""


class PackageParameter(NamedTuple):
    object_type: int
    name: str
    data_type: str


class PackageName(NamedTuple):
    folder: str
    project: str
    file: str


class SsisPackage(NamedTuple):
    project_id: int
    folder: str
    project: str
    name: str
    parameters: list[PackageParameter]


class SsisMessage(NamedTuple):
    id: int
    type: int
    code: int | None
    text: str | None
    source: str | None


def parse_package_name(full_name: str) -> PackageName:
    parts = split_name(full_name)
    file = ".".join(parts[2:])
    if not file.lower().endswith(".dtsx"):
        raise ProcessFailed(f"Name the package '{full_name}' as folder.project.package.dtsx.")
    return PackageName(parts[0], parts[1], file)


def find_package(session: OdbcSession, full_name: str) -> SsisPackage:
    folder, project, file = parse_package_name(full_name)
    rows = session.run_query(_FIND, folder, project, file)
    if not rows:
        raise ProcessFailed(
            f"There is no package '{file}' in project '{project}' of folder '{folder}' in the "
            "SSIS catalog, or this login may not see it."
        )
    project_id, folder, project, name = rows[0]
    parameters = map(PackageParameter._make, session.run_query(_PARAMETERS, project_id, name))
    return SsisPackage(project_id, folder, project, name, list(parameters))


def create_execution(
    session: OdbcSession,
    package: SsisPackage,
    options: PackageOptions,
    values: Mapping[str, str],
    secrets: SecretMasker,
) -> int:
    """Create an execution of `package` that is ready to start, and return its catalog id."""
    settings = [(p, values[p.name]) for p in package.parameters if p.name in values]
    if level := options.logging_level:
        level_number = SSIS_LOGGING_LEVELS.get(level.lower(), _CUSTOM_LOGGING_LEVEL)
        # The catalog takes a custom level's name only after its number.
        settings.append((PackageParameter(_SYSTEM, "LOGGING_LEVEL", "Int16"), str(level_number)))
        if level_number == _CUSTOM_LOGGING_LEVEL:
            settings.append(
                (PackageParameter(_SYSTEM, "CUSTOMIZED_LOGGING_LEVEL", "String"), level)
            )
    # Convert the values first, so that an invalid one leaves no execution in the catalog.
    typed_settings = [(p, convert_parameter(p.name, p.data_type, text)) for p, text in settings]
    reference_id = (
        _find_reference_id(session, package, options.environment) if options.environment else None
    )

    ((execution_id,),) = session.run_query(
        _CREATE, package.folder, package.project, package.name, reference_id, options.use_32_bit
    )
    for parameter, candidates in typed_settings:
        _set_parameter(session, execution_id, parameter, candidates)
    for override in options.overrides:
        path, value = override.path, override.value
        is_sensitive = is_sensitive_override(path, value) or secrets.mask(value) != value
        session.run_query(_OVERRIDE, execution_id, path, value, is_sensitive)
    return int(execution_id)


def start_execution(session: OdbcSession, execution_id: int) -> None:
    session.run_query("EXEC SSISDB.catalog.start_execution @execution_id = ?", execution_id)


def stop_execution(session: OdbcSession, execution_id: int) -> None:
    session.run_query("EXEC SSISDB.catalog.stop_operation @operation_id = ?", execution_id)


def get_status(session: OdbcSession, execution_id: int) -> int | None:
    """Return the status of `execution_id`, or None if the catalog has no such execution."""
    query = "SELECT status FROM SSISDB.catalog.executions WHERE execution_id = ?"
    return next((int(row[0]) for row in session.run_query(query, execution_id)), None)


def list_messages(session: OdbcSession, execution_id: int, after_id: int) -> list[SsisMessage]:
    """Return the errors, warnings and tuning messages whose ids are above `after_id`."""
    return list(map(SsisMessage._make, session.run_query(_MESSAGES, execution_id, after_id)))


def list_counters(session: Session, execution_id: int) -> list[tuple[str, int]]:
    """Return the name and value of each performance counter of `execution_id`."""
    session.run_query(f"{SET_SAMPLE_LOCK_TIMEOUT} IF UPPER(DB_NAME()) <> 'SSISDB' USE SSISDB")
    rows = session.run_query(_COUNTERS.format(int(execution_id)))
    return [(name, int(value)) for name, value in rows]


def add_login_hint(error: ProcessFailed) -> ProcessFailed:
    """Return `error`, with a hint added if the catalog or Kerberos rejected the login."""
    cause = error.failures[0]
    if cause.number == _SQL_LOGIN_REJECTED or "SSPI" in cause.message:
        error.failures[0] = cause._replace(message=f"{cause.message} {_KERBEROS_HINT}")
        error.args = (error.failures[0].message,)
    return error


def _set_parameter(
    session: OdbcSession,
    execution_id: int,
    parameter: PackageParameter,
    candidates: Sequence[TypedValue],
) -> None:
    """Set `parameter` to the first of `candidates` whose SQL type the catalog accepts."""
    for sql_type, value in candidates:
        try:
            statement = _SET_PARAMETER.format(sql_type=sql_type)
            session.run_query(statement, value, execution_id, parameter.object_type, parameter.name)
            return
        except ProcessFailed as error:
            cause = error.failures[0]
            if cause.number != _INCOMPATIBLE_TYPE:
                raise
    sql_types = " or ".join(candidate.sql_type for candidate in candidates)
    message = f"The catalog rejected {sql_types} for parameter '{parameter.name}': {cause.message}"
    raise ProcessFailed(cause._replace(message=message))


def _find_reference_id(session: OdbcSession, package: SsisPackage, environment: str) -> int:
    """Return the id of the project's reference to `environment`, or raise ProcessFailed.

    `environment` is `Name` for an environment in the project's catalog folder, or `Folder/Name` for
    an environment in any catalog folder.
    """
    references = {
        f"{folder or package.folder}/{name}": int(reference_id)
        for reference_id, folder, name in session.run_query(_REFERENCES, package.project_id)
    }
    expected_path = environment if "/" in environment else f"{package.folder}/{environment}"
    for path, reference_id in references.items():
        if path.lower() == expected_path.lower():
            return reference_id
    raise ProcessFailed(
        f"Project '{package.project}' has no reference to the environment '{expected_path}'. "
        f"It has: {', '.join(references) or 'none'}."
    )
