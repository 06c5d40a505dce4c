"""The programs that are compared. Each turns a transfer into the command that is timed."""

import json
import shlex
from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar, NamedTuple
from xml.sax.saxutils import quoteattr

from benchmarks.drivers import TRANSFER_VARIABLE
from benchmarks.engines.virtual_environment import VirtualEnvironment
from benchmarks.machine import get_postgresql_version
from benchmarks.transfers.columns import TableLayout
from benchmarks.transfers.databases import TransferDatabase
from benchmarks.workspace import BenchmarkWorkspace, Command
from orchestrator import __version__
from tests.support.process_xml import build_process, build_sql
from tests.support.project import COMMAND
from tests.support.servers import find_program

OUTPUT_SCHEMA = "transferred"
OUTPUT_TABLE = f"{OUTPUT_SCHEMA}.orders"


class Transfer(NamedTuple):
    layout: TableLayout
    #: None if `source` is a file.
    source_database: TransferDatabase | None
    #: The name of a table, or the path of a file.
    source: str
    #: The database of `OUTPUT_TABLE`.
    destination: TransferDatabase
    mode: str = "replace"
    key: str | None = None
    cursor: str | None = None

    def create_output_table(self) -> None:
        is_sql_server = self.destination.is_sql_server
        statement = self.layout.build_create_table(OUTPUT_TABLE, is_sql_server=is_sql_server)
        self.destination.execute_sql(statement)


class TransferEngine(ABC):
    name: ClassVar[str]
    is_peer: ClassVar[bool] = True

    def install_packages(self, peers_directory: Path) -> None:  # noqa: B027
        """Install what the engine needs under `peers_directory`, unless it is already there."""

    @abstractmethod
    def get_version(self) -> str: ...

    @abstractmethod
    def prepare_transfer(self, workspace: BenchmarkWorkspace, transfer: Transfer) -> Command:
        """Do the setup that is not timed, and return the command that runs `transfer`."""

    def load_initial_rows(self, workspace: BenchmarkWorkspace, transfer: Transfer) -> None:
        """Create and fill the output table for a later merge or incremental copy."""
        workspace.run(self.prepare_transfer(workspace, transfer))


class OrchestratorEngine(TransferEngine):
    name = "orchestrator"
    is_peer = False
    metadata_columns: ClassVar[str | None] = None

    def get_version(self) -> str:
        return __version__

    def prepare_transfer(self, workspace: BenchmarkWorkspace, transfer: Transfer) -> Command:
        source_database = transfer.source_database or transfer.destination
        workspace.environment.update(
            SOURCE_URL=source_database.url, DESTINATION_URL=transfer.destination.url
        )
        (workspace.directory / "orchestrator.toml").write_text(
            '[connections.source]\nurl = "${SOURCE_URL}"\n'
            '[connections.destination]\nurl = "${DESTINATION_URL}"\n'
        )
        process_file = workspace.directory / "processes/transfer.xml"
        process_file.parent.mkdir(exist_ok=True)
        process_file.write_text(f"<Processes>{self._build_process(transfer)}</Processes>")
        workspace.run([COMMAND, "configure"])
        return [COMMAND, "submit-batch"]

    def _build_process(self, transfer: Transfer) -> str:
        connection = "destination"
        if transfer.source_database is None:
            body = _build_element("Load", file=transfer.source)
        elif transfer.source_database is transfer.destination:
            body = build_sql(f"SELECT * FROM {transfer.source}")
        else:
            connection = "source"
            body = _build_element("Copy", table=transfer.source, cursor=transfer.cursor)
        body += _build_element(
            "OutputTable",
            connection="destination",
            name=OUTPUT_TABLE,
            mode=transfer.mode,
            key=transfer.key,
            metadataColumns=self.metadata_columns,
        )
        return build_process("transfer", body, connection=connection)


class NoMetadataEngine(OrchestratorEngine):
    name = "no-metadata"
    metadata_columns = "false"


class PsqlEngine(TransferEngine):
    """CREATE TABLE AS within a database, and a piped binary COPY between two."""

    name = "psql"

    def get_version(self) -> str:
        return get_postgresql_version()

    def prepare_transfer(self, workspace: BenchmarkWorkspace, transfer: Transfer) -> Command:
        def build_command(database: TransferDatabase, statement: str) -> list[str]:
            program = find_program("initdb").resolve().with_name("psql")
            return [str(program), "-Xqc", statement, database.libpq_url]

        source, destination = transfer.source_database, transfer.destination
        if source is destination:
            return build_command(source, f"CREATE TABLE {OUTPUT_TABLE} AS TABLE {transfer.source}")
        transfer.create_output_table()
        reader = build_command(source, f"COPY {transfer.source} TO STDOUT (FORMAT binary)")
        writer = build_command(destination, f"COPY {OUTPUT_TABLE} FROM STDIN (FORMAT binary)")
        return ["sh", "-c", f"{shlex.join(reader)} | {shlex.join(writer)}"]


class PythonPeerEngine(TransferEngine):
    """A library that a module of `benchmarks.drivers` calls, in its own virtual environment."""

    #: The name of the package, of its virtual environment and of its driver.
    package: ClassVar[str]
    requirements: ClassVar[tuple[str, ...]]
    python: ClassVar[str] = "python3.14"

    def install_packages(self, peers_directory: Path) -> None:
        self._environment = VirtualEnvironment(peers_directory / self.package)
        self._environment.install_missing(self.python, *self.requirements)

    def get_version(self) -> str:
        return self._environment.describe_version(self.package)

    def _prepare_driver(
        self, workspace: BenchmarkWorkspace, transfer: Transfer, **arguments: str | bool | None
    ) -> Command:
        arguments |= {"source": transfer.source, "output_table": OUTPUT_TABLE}
        # A URL may have a password, and error messages quote the command line.
        workspace.environment[TRANSFER_VARIABLE] = json.dumps(arguments)
        driver = f"benchmarks.drivers.{self.package}_driver"
        return [self._environment.python, "-m", driver]


class DltEngine(PythonPeerEngine):
    name = package = "dlt"
    requirements = (
        "dlt[postgres,sql_database,parquet]~=1.34",
        "connectorx",
        "adbc-driver-postgresql",
    )
    imports_file = False

    def prepare_transfer(self, workspace: BenchmarkWorkspace, transfer: Transfer) -> Command:
        workspace.environment["DLT_DATA_DIR"] = str(workspace.directory)
        return self._prepare_driver(
            workspace,
            transfer,
            source_url=transfer.source_database and transfer.source_database.libpq_url,
            destination_url=transfer.destination.libpq_url,
            mode=transfer.mode,
            key=transfer.key,
            cursor=transfer.cursor,
            imports_file=self.imports_file,
        )

    def load_initial_rows(self, workspace: BenchmarkWorkspace, transfer: Transfer) -> None:
        # A merge would leave a copy of every row in dlt's staging table.
        super().load_initial_rows(workspace, transfer._replace(mode="append"))


class DltImportEngine(DltEngine):
    """dlt's `with_file_import`, which passes a file to the destination without checking it."""

    name = "dlt-import"
    imports_file = True


class PandasEngine(PythonPeerEngine):
    name = package = "pandas"
    requirements = ("pandas~=3.1", "sqlalchemy", "pyodbc", "psycopg[binary]")
    uses_copy = False

    def prepare_transfer(self, workspace: BenchmarkWorkspace, transfer: Transfer) -> Command:
        # The table that pandas would create has VARCHAR(MAX) columns, which slow fast_executemany.
        transfer.create_output_table()
        return self._prepare_driver(
            workspace,
            transfer,
            source_url=transfer.source_database.url,
            destination_url=transfer.destination.url,
            uses_copy=self.uses_copy,
        )


class PandasCopyEngine(PandasEngine):
    """pandas with a `method` for `to_sql` that calls PostgreSQL's COPY."""

    name = "pandas-copy"
    uses_copy = True


def _build_element(tag: str, **attributes: str | None) -> str:
    items = (f"{name}={quoteattr(value)}" for name, value in attributes.items() if value)
    return f"<{tag} {' '.join(items)}/>"
