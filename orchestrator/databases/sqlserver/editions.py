"""The editions of SQL Server and of its cloud services."""

from enum import IntEnum

EDITION_SQL = "CAST(SERVERPROPERTY('EngineEdition') AS INT)"


class Edition(IntEnum):
    """A value of `EDITION_SQL`."""

    STANDARD = 2
    ENTERPRISE = 3
    EXPRESS = 4
    AZURE_SQL_DATABASE = 5
    SYNAPSE_DEDICATED = 6
    MANAGED_INSTANCE = 8
    #: Also a Synapse serverless pool.
    FABRIC_WAREHOUSE = 11
    FABRIC_SQL_DATABASE = 12
