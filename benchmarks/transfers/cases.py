"""The transfers that are measured: their engines, their setup and their expected results."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property
from typing import NamedTuple

from sqlalchemy import URL

from benchmarks import sql_server
from benchmarks.transfers.columns import KEY
from benchmarks.transfers.data_set import CHANGE_TABLE, SOURCE_TABLE, DataSet
from benchmarks.transfers.databases import (
    PostgresqlDatabase,
    SqlServerDatabase,
    TableChecksum,
    TransferDatabase,
)
from benchmarks.transfers.engines import (
    OUTPUT_SCHEMA,
    OUTPUT_TABLE,
    DltEngine,
    DltImportEngine,
    NoMetadataEngine,
    OrchestratorEngine,
    PandasCopyEngine,
    PandasEngine,
    PsqlEngine,
    Transfer,
    TransferEngine,
)
from benchmarks.workspace import open_temporary_workspace

_SETUP_TIMEOUT_SECONDS = 3600

#: Runs a transfer without timing it.
type InitialLoader = Callable[[Transfer], None]
#: Yields the transfer to time, and the checksum that its output table must have.
type PreparedTransfer = Iterator[tuple[Transfer, TableChecksum]]


class CaseFixtures:
    """Sets up each case for one data set. Every run gets an empty output schema."""

    def __init__(
        self,
        data_set: DataSet,
        destination: PostgresqlDatabase,
        sql_server_url: URL | None,
        cleanup: ExitStack,
    ) -> None:
        self._data_set = data_set
        self._destination = destination
        self._sql_server_url = sql_server_url
        self._cleanup = cleanup

    @contextmanager
    def prepare_copy(self, _: InitialLoader) -> PreparedTransfer:
        with _create_output_schema(self._destination) as destination:
            yield self._build_copy(destination), self._data_set.checksum

    @contextmanager
    def prepare_csv_load(self, _: InitialLoader) -> PreparedTransfer:
        data_set = self._data_set
        with _create_output_schema(self._destination) as destination:
            transfer = Transfer(data_set.layout, None, str(data_set.csv_path), destination)
            yield transfer, data_set.checksum

    @contextmanager
    def prepare_parquet_load(self, _: InitialLoader) -> PreparedTransfer:
        data_set = self._data_set
        with _create_output_schema(self._destination) as destination:
            transfer = Transfer(data_set.layout, None, str(data_set.parquet_path), destination)
            yield transfer, data_set.checksum

    @contextmanager
    def prepare_merge(self, load_initial_rows: InitialLoader) -> PreparedTransfer:
        with _create_output_schema(self._destination) as destination:
            transfer = self._build_copy(destination)._replace(mode="merge", key=KEY)
            load_initial_rows(transfer)
            destination.execute_sql(f"VACUUM ANALYZE {OUTPUT_TABLE}")
            yield transfer._replace(source=CHANGE_TABLE), self._data_set.merged_checksum

    @contextmanager
    def prepare_select(self, _: InitialLoader) -> PreparedTransfer:
        with _create_output_schema(self._data_set.database) as destination:
            yield self._build_copy(destination), self._data_set.checksum

    @contextmanager
    def prepare_increment(self, load_initial_rows: InitialLoader) -> PreparedTransfer:
        data_set, source = self._data_set, self._data_set.database
        with _create_output_schema(self._destination) as destination:
            transfer = self._build_copy(destination)._replace(mode="append", cursor=KEY)
            load_initial_rows(transfer)
            destination.execute_sql(f"VACUUM ANALYZE {OUTPUT_TABLE}")
            source.execute_sql(f"INSERT INTO {SOURCE_TABLE} {data_set.build_new_rows_query(100)}")
            delete_sql = f"DELETE FROM {SOURCE_TABLE} WHERE {KEY} > {data_set.row_count}"
            with _execute_sql_on_exit(source, delete_sql, f"VACUUM {SOURCE_TABLE}"):
                yield transfer, source.compute_checksum(data_set.layout, SOURCE_TABLE)

    @contextmanager
    def prepare_copy_to_sql_server(self, _: InitialLoader) -> PreparedTransfer:
        with self._create_sql_server_database() as destination:
            yield self._build_copy(destination), self._data_set.checksum

    @contextmanager
    def prepare_copy_from_sql_server(self, _: InitialLoader) -> PreparedTransfer:
        data_set = self._data_set
        with _create_output_schema(self._destination) as destination:
            transfer = Transfer(data_set.layout, self._sql_server_source, OUTPUT_TABLE, destination)
            yield transfer, data_set.checksum

    @cached_property
    def _sql_server_source(self) -> SqlServerDatabase:
        database = self._cleanup.enter_context(self._create_sql_server_database())
        transfer = self._build_copy(database)
        transfer.create_output_table()
        with open_temporary_workspace(_SETUP_TIMEOUT_SECONDS) as workspace:
            NoMetadataEngine().load_initial_rows(workspace, transfer)
        return database

    def _build_copy(self, destination: TransferDatabase) -> Transfer:
        return Transfer(self._data_set.layout, self._data_set.database, SOURCE_TABLE, destination)

    @contextmanager
    def _create_sql_server_database(self) -> Iterator[SqlServerDatabase]:
        with sql_server.create_database(self._sql_server_url) as url:
            database = SqlServerDatabase(url, self._data_set.database)
            database.execute_sql(f"CREATE SCHEMA {OUTPUT_SCHEMA}")
            yield database


@contextmanager
def _create_output_schema(database: PostgresqlDatabase) -> Iterator[PostgresqlDatabase]:
    database.execute_sql(f"CREATE SCHEMA {OUTPUT_SCHEMA}")
    # The second schema is dlt's.
    drop_sql = f"DROP SCHEMA IF EXISTS {OUTPUT_SCHEMA}, {OUTPUT_SCHEMA}_staging CASCADE"
    with _execute_sql_on_exit(database, drop_sql):
        yield database


@contextmanager
def _execute_sql_on_exit(database: PostgresqlDatabase, *statements: str) -> Iterator[None]:
    """Execute `statements` after the block, except on Ctrl-C, which also stops the server."""
    try:
        yield
    except Exception:
        database.execute_sql(*statements)
        raise
    database.execute_sql(*statements)


class TransferCase(NamedTuple):
    title: str
    prepare_run: Callable[
        [CaseFixtures, InitialLoader], AbstractContextManager[tuple[Transfer, TableChecksum]]
    ]
    peers: tuple[type[TransferEngine], ...]
    needs_sql_server: bool = False

    @property
    def engines(self) -> tuple[type[TransferEngine], ...]:
        return (OrchestratorEngine, NoMetadataEngine, *self.peers)


_FILE_PEERS = (DltEngine, DltImportEngine)
CASES = {
    "copy": TransferCase(
        "PostgreSQL to PostgreSQL", CaseFixtures.prepare_copy, (DltEngine, PsqlEngine)
    ),
    "csv": TransferCase("CSV to PostgreSQL", CaseFixtures.prepare_csv_load, _FILE_PEERS),
    "parquet": TransferCase(
        "Parquet to PostgreSQL", CaseFixtures.prepare_parquet_load, _FILE_PEERS
    ),
    "merge": TransferCase("Merge of 10%", CaseFixtures.prepare_merge, (DltEngine,)),
    "select": TransferCase("SELECT in one database", CaseFixtures.prepare_select, (PsqlEngine,)),
    "incremental": TransferCase(
        "Incremental copy of 1%", CaseFixtures.prepare_increment, (DltEngine,)
    ),
    "to-mssql": TransferCase(
        "PostgreSQL to SQL Server",
        CaseFixtures.prepare_copy_to_sql_server,
        (PandasEngine,),
        needs_sql_server=True,
    ),
    "from-mssql": TransferCase(
        "SQL Server to PostgreSQL",
        CaseFixtures.prepare_copy_from_sql_server,
        (PandasEngine, PandasCopyEngine),
        needs_sql_server=True,
    ),
}
