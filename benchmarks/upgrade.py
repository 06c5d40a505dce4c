"""Times `upgrade` on stores of format 0001, with a short history and with a long one."""

import argparse
import warnings

from sqlalchemy import Connection, MetaData, Table, insert, literal, select
from sqlalchemy.exc import SAWarning

from benchmarks.machine import describe_machine
from benchmarks.workspace import open_temporary_workspace
from orchestrator.config.project import Project
from orchestrator.store.store import Store
from tests.support.project import COMMAND
from tests.support.release_records import copy_project_files, restore_store
from tests.support.servers import PostgresqlTestServer

#: Above every id in the restored store.
_FIRST_ID = 1000


def _add_history(connection: Connection, schema: str | None, size: int, batch_count: int) -> None:
    """Copy one execution and its process, as successes in `batch_count` batches of `size`."""
    metadata = MetaData(schema)
    # The reflection warns of each xml column.
    with warnings.catch_warnings(action="ignore", category=SAWarning):
        metadata.reflect(connection)
    tables = {table.name.lower(): table for table in metadata.tables.values()}

    def get_column(table: Table, name: str):
        return next(column for column in table.c if column.name.lower() == name)

    def load_row(table_name: str, **keys: object) -> dict[str, object]:
        table = tables[table_name]
        query = select(table).where(*(get_column(table, n) == v for n, v in keys.items()))
        return {n.lower(): v for n, v in connection.execute(query).mappings().first().items()}

    def insert_rows(table_name: str, template: dict[str, object], changes: list[dict]) -> None:
        table = tables[table_name]
        rows = (template | change for change in changes)
        connection.execute(
            insert(table), [{c.name: row[c.name.lower()] for c in table.c} for row in rows]
        )

    execution = load_row("execution", targetnumber=0)
    execution |= {"endstatus": "Done", "effect": "Complete", "orders": None, "findings": None}
    # Each transaction on PostgreSQL leaves a recovery token.
    execution["receipt"] = "735 1799371331.201113"
    process_key, batch_key = ({name: execution[name]} for name in ("processid", "batchid"))
    process_ids = [{"processid": _FIRST_ID + index} for index in range(size)]
    insert_rows(
        "process",
        load_row("process", **process_key),
        [ids | {"processkey": f"p{ids['processid']}"} for ids in process_ids],
    )
    version = execution["definitionversion"]
    definition = load_row("processdefinition", **process_key, definitionversion=version)
    insert_rows("processdefinition", definition, process_ids)
    batch_ids = [{"batchid": _FIRST_ID + index} for index in range(batch_count)]
    insert_rows("batch", load_row("batch", **batch_key), batch_ids)
    job = load_row("batchprocess", **process_key, **batch_key)
    insert_rows("batchprocess", job | batch_ids[0], process_ids)
    insert_rows(
        "execution",
        execution | batch_ids[0],
        [ids | {"executionid": ids["processid"]} for ids in process_ids],
    )
    for table in (tables["batchprocess"], tables["execution"]):
        batch_id = get_column(table, "batchid")
        for index in range(1, batch_count):
            columns = (
                literal(_FIRST_ID + index)
                if column is batch_id
                else (column + index * size if column.name.lower() == "executionid" else column)
                for column in table.c
            )
            rows = select(*columns).where(batch_id == _FIRST_ID)
            connection.execute(insert(table).from_select(list(table.c), rows))


def _time_upgrade(server: PostgresqlTestServer | None, size: int, batch_count: int) -> float:
    with open_temporary_workspace(3600) as workspace:
        directory = workspace.directory
        url = (
            server.build_url(server.create_database())
            if server
            else f"sqlite:///{directory}/store.db"
        )
        workspace.environment["ORCHESTRATOR_STORE"] = url
        copy_project_files(directory)
        restore_store(directory, url)
        with Store(Project(directory, store=url)) as store, store.transaction() as connection:
            _add_history(connection, store.database.store_schema, size, batch_count)
        return workspace.run([COMMAND, "upgrade"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.upgrade", description=__doc__)
    parser.add_argument("--processes", type=int, default=5000)
    parser.add_argument("--batches", type=int, default=200)
    parser.add_argument("--store", choices=["sqlite", "postgresql"], action="append")
    options = parser.parse_args()
    print(describe_machine())
    print("Store       Executions  upgrade s")
    with PostgresqlTestServer() as server:
        for store_type in options.store or ["sqlite", "postgresql"]:
            for size, batch_count in (20, 1), (options.processes, options.batches):
                store_server = server if store_type == "postgresql" else None
                seconds = _time_upgrade(store_server, size, batch_count)
                print(f"{store_type:<10} {size * batch_count:11,} {seconds:10.2f}", flush=True)


if __name__ == "__main__":
    main()
