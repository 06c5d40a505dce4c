"""The permissions that each edition of SQL Server requires to view and to end other sessions."""

from typing import NamedTuple

from orchestrator.databases.query import RunQuery
from orchestrator.databases.sqlserver.editions import EDITION_SQL, Edition

_VERSION_SQL = f"SELECT {EDITION_SQL}, CAST(SERVERPROPERTY('ProductMajorVersion') AS INT)"
#: These have no server-level permissions.
_DATABASE_SCOPED_EDITIONS = (Edition.AZURE_SQL_DATABASE, Edition.FABRIC_SQL_DATABASE)
#: In these, only an administrative role can end a session.
_WAREHOUSE_EDITIONS = (Edition.SYNAPSE_DEDICATED, Edition.FABRIC_WAREHOUSE)
_SQL_SERVER_2022 = 16


class Permission(NamedTuple):
    name: str
    #: A T-SQL condition that is true if the current login has the permission.
    condition: str


class SessionPermissions(NamedTuple):
    view: Permission
    #: None if no permission that can be granted allows KILL.
    kill: Permission | None


def get_session_permissions(run_query: RunQuery) -> SessionPermissions:
    """Return the permissions that the connected server's edition and version require."""
    ((edition, major_version),) = run_query(_VERSION_SQL)
    if edition in _WAREHOUSE_EDITIONS:
        return SessionPermissions(_build_database_permission("VIEW DATABASE STATE"), None)
    if edition in _DATABASE_SCOPED_EDITIONS:
        return SessionPermissions(
            _build_database_permission("VIEW DATABASE STATE"),
            _build_database_permission("KILL DATABASE CONNECTION"),
        )
    is_granular = (major_version or 0) >= _SQL_SERVER_2022
    view_name = "VIEW SERVER PERFORMANCE STATE" if is_granular else "VIEW SERVER STATE"
    return SessionPermissions(
        _build_server_permission(view_name), _build_server_permission("ALTER ANY CONNECTION")
    )


def find_missing_permissions(run_query: RunQuery) -> list[str]:
    """Return the names of the permissions that the login lacks to find and end another session."""
    required = [permission for permission in get_session_permissions(run_query) if permission]
    columns = (f"CASE WHEN {permission.condition} THEN 1 ELSE 0 END" for permission in required)
    (grants,) = run_query(f"SELECT {', '.join(columns)}")
    return [
        permission.name
        for permission, is_granted in zip(required, grants, strict=True)
        if not is_granted
    ]


def _build_server_permission(name: str) -> Permission:
    # Babelfish reports that a sysadmin lacks ALTER ANY CONNECTION, and lets it run KILL.
    return Permission(
        name, f"HAS_PERMS_BY_NAME(NULL, NULL, '{name}') = 1 OR IS_SRVROLEMEMBER('sysadmin') = 1"
    )


def _build_database_permission(name: str) -> Permission:
    return Permission(name, f"HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', '{name}') = 1")
