"""Times a psql driver script before and after `orchestrator import`, and compares the tables."""

import argparse
import shutil
import time
from pathlib import Path

from psycopg import sql

from benchmarks.machine import describe_machine
from benchmarks.workspace import open_temporary_workspace
from orchestrator.config.project import PROCESS_DIRECTORY, SETTINGS_FILE, Project
from orchestrator.operations.definitions.import_load import import_load
from tests.support.project import COMMAND
from tests.support.servers import PostgresqlTestServer

_TIMEOUT_SECONDS = 3600
_CHECKSUM = """
    SELECT count(*), sum(('x' || left(md5(t::text), 15))::bit(60)::bigint) FROM {} t
"""


def copy_with_delays(driver: Path, directory: Path, delay_seconds: float) -> Path:
    """Copy the directory of `driver`, make each other script sleep, and return the new driver."""
    # A script can load a file from a sibling of its directory.
    directory.mkdir()
    for sibling in set(driver.parent.parent.iterdir()) - {driver.parent}:
        (directory / sibling.name).symlink_to(sibling)
    new_driver = shutil.copytree(driver.parent, directory / driver.parent.name) / driver.name
    for path in set(new_driver.parent.rglob("*.sql")) - {new_driver}:
        path.write_text(f"{path.read_text()}\n;SELECT pg_sleep({delay_seconds});\n")
    return new_driver


def run_psql(server: PostgresqlTestServer, database: str, script: Path) -> float:
    """Run `script` in its own directory, and return the elapsed seconds."""
    start = time.monotonic()
    arguments = ("-X", "--set", "ON_ERROR_STOP=1", "--file", str(script))
    server.run_client("psql", database, *arguments, cwd=script.parent)
    return time.monotonic() - start


def read_checksums(server: PostgresqlTestServer, database: str) -> dict[str, object]:
    """Return the row count and the checksum of each table, by name."""
    with server.connect(database) as connection:
        tables = connection.execute("SELECT schemaname, relname FROM pg_stat_user_tables")
        return {
            ".".join(name): connection.execute(
                sql.SQL(_CHECKSUM).format(sql.Identifier(*name))
            ).fetchone()
            for name in tables.fetchall()
        }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.imported_load", description=__doc__)
    parser.add_argument("driver", type=Path, help="a script that includes one file for each step")
    parser.add_argument("--setup", type=Path, nargs="+", default=[], help="scripts to run first")
    parser.add_argument("--delay", type=float, default=1.0, help="seconds to add to each step")
    parser.add_argument("--handlers", type=int, default=8)
    options = parser.parse_args()
    print(describe_machine())
    with PostgresqlTestServer() as server, open_temporary_workspace(_TIMEOUT_SECONDS) as workspace:
        root = workspace.directory
        driver = copy_with_delays(options.driver.resolve(), root / "sql", options.delay)
        serial_database, parallel_database = server.create_database(), server.create_database()
        databases = serial_database, parallel_database
        for database in databases:
            for script in options.setup:
                run_psql(server, database, script.resolve())
        initial_checksums = read_checksums(server, serial_database)
        serial_seconds = run_psql(server, serial_database, driver)

        url = server.build_url(parallel_database)
        (root / SETTINGS_FILE).write_text(f'[connections.db]\nurl = "{url}"')
        result = import_load(Project.load(root), str(driver), None, "default")
        (root / PROCESS_DIRECTORY).mkdir()
        (root / PROCESS_DIRECTORY / "load.xml").write_text(result.xml)
        workspace.run([COMMAND, "configure"])
        workspace.run([COMMAND, "property", "set", "MaxConcurrentHandlers", options.handlers])
        parallel_seconds = workspace.run([COMMAND, "submit-batch"])
        expected, actual = (read_checksums(server, database) for database in databases)
    print(f"{result.process_count} processes, with a depth of {result.parallelism.depth}")
    print(f"psql: {serial_seconds:.1f} s. submit-batch: {parallel_seconds:.1f} s.")
    print(f"{serial_seconds / parallel_seconds:.1f} times as fast.")
    if names := sorted({name for name, _ in expected.items() ^ actual.items()}):
        raise SystemExit(f"These tables differ: {', '.join(names)}")
    written = [value for name, value in expected.items() if value != initial_checksums.get(name)]
    filled_count = sum(value != (0, None) for value in written)
    print(f"The {len(written)} written tables are equal, and {filled_count} of them have rows.")


if __name__ == "__main__":
    main()
