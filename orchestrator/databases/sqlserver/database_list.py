"""Lists the databases of a SQL Server instance.

sys.databases omits the databases that the login lacks permission to view.
"""

from orchestrator.databases.database_list import DatabaseList
from orchestrator.databases.session import Session
from orchestrator.databases.sqlserver.editions import EDITION_SQL, Edition

_SYSTEM_DATABASES = frozenset({"master", "model", "msdb", "tempdb"})
#: Created by Integration Services, PolyBase and Amazon RDS. In lower case.
_FEATURE_DATABASES = frozenset(
    {"ssisdb", "dwconfiguration", "dwdiagnostics", "dwqueue", "rdsadmin"}
)
#: In these editions, only a connection to master lists the other user databases.
_LOGICAL_SERVER_EDITIONS = (
    Edition.AZURE_SQL_DATABASE,
    Edition.SYNAPSE_DEDICATED,
    Edition.FABRIC_SQL_DATABASE,
)
#: In these editions, a database can be set offline.
_INSTALLED_EDITIONS = (Edition.STANDARD, Edition.ENTERPRISE, Edition.EXPRESS)

_EDITION = f"SELECT {EDITION_SQL}, DB_NAME()"
_PERMISSIONS = """
    SELECT HAS_PERMS_BY_NAME(NULL, NULL, 'VIEW ANY DATABASE'),
        HAS_PERMS_BY_NAME(NULL, NULL, 'ALTER ANY DATABASE'),
        HAS_PERMS_BY_NAME('master', 'DATABASE', 'CREATE DATABASE')
"""
_DATABASES = """
    SELECT name, CASE WHEN source_database_id IS NOT NULL OR is_distributor = 1 THEN 1 ELSE 0 END
    FROM sys.databases
"""
# The server assigns the lowest free id, and keeps those from 32760 for internal databases.
_NAMES_BY_ID = """
    WITH digits AS (SELECT n FROM (VALUES (0), (1), (2), (3), (4), (5), (6), (7)) AS v (n)),
    ids AS (
        SELECT a.n + 8 * b.n + 64 * c.n + 512 * d.n + 4096 * e.n AS id
        FROM digits a, digits b, digits c, digits d, digits e
    )
    SELECT DB_NAME(id) FROM ids
    WHERE id BETWEEN 1 AND 32759 AND id <= (SELECT MAX(database_id) + 1000 FROM sys.databases)
"""


def list_databases(session: Session) -> DatabaseList:
    ((edition, current_database),) = session.run_query(_EDITION)
    flags = {name: bool(is_system) for name, is_system in session.run_query(_DATABASES)}
    incomplete_reason = None
    if edition in _LOGICAL_SERVER_EDITIONS:
        if current_database != "master":
            incomplete_reason = (
                f"Azure SQL lists no other user database from '{current_database}'. "
                "Connect to master."
            )
    else:
        ((can_view, can_alter, can_create),) = session.run_query(_PERMISSIONS)
        can_view_offline = can_alter or can_create
        if not (can_view or can_view_offline):
            incomplete_reason = (
                "The login sees only its current database and those that it owns. "
                "Grant it VIEW ANY DATABASE."
            )
        elif not can_view_offline and edition in _INSTALLED_EDITIONS:
            # sys.databases may omit an offline database. DB_NAME needs only VIEW ANY DATABASE.
            flags = {name: False for (name,) in session.run_query(_NAMES_BY_ID) if name} | flags
    return DatabaseList(
        {name: is_flagged or _has_system_name(name) for name, is_flagged in flags.items()},
        incomplete_reason,
    )


def _has_system_name(name: str) -> bool:
    return name in _SYSTEM_DATABASES or name.lower() in _FEATURE_DATABASES
