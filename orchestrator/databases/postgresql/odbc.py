"""The `Database` implementation for PostgreSQL through its ODBC driver."""

from pathlib import Path

from sqlalchemy import URL

from orchestrator.databases.catalog import CatalogListing
from orchestrator.databases.database_list import DatabaseLister
from orchestrator.databases.odbc import OdbcDatabase, OdbcSession
from orchestrator.databases.postgresql import catalog
from orchestrator.databases.postgresql.database import DATABASE as NATIVE_DATABASE
from orchestrator.databases.postgresql.database_list import list_databases
from orchestrator.databases.script import SqlTokenizer, Statement
from orchestrator.databases.session import Session, SessionListener


class PostgresqlOdbcDatabase(OdbcDatabase):
    default_schema = NATIVE_DATABASE.default_schema
    default_port = NATIVE_DATABASE.default_port
    sql_dialect = NATIVE_DATABASE.sql_dialect

    def connect(self, url: URL, listener: SessionListener) -> Session:
        return PostgresqlOdbcSession(self.open_connection(url), listener)

    def complete_url(self, url: URL, root: Path) -> URL:
        """Return `url` with its port moved to an option.

        The driver parses `host,port` as two hosts.
        """
        if url.port is None:
            return url
        return url._replace(port=None).update_query_dict({"port": str(url.port)})

    def get_database_lister(self) -> DatabaseLister:
        return list_databases

    def split_script(self, text: str) -> list[Statement]:
        return NATIVE_DATABASE.split_script(text)

    def get_tokenizer(self) -> SqlTokenizer:
        return NATIVE_DATABASE.get_tokenizer()

    def list_client_copies(self, text: str) -> list[Statement]:
        return NATIVE_DATABASE.list_client_copies(text)


class PostgresqlOdbcSession(OdbcSession):
    def read_catalog(self, database: str | None) -> CatalogListing:
        return super().read_catalog(database) if database else catalog.read_listing(self.run_query)


DATABASE = PostgresqlOdbcDatabase()
