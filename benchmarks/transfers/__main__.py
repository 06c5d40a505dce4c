"""The command line: `python -m benchmarks.transfers`."""

import argparse
import json
import logging
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.errors import EngineError
from benchmarks.machine import describe_machine, get_postgresql_version
from benchmarks.summary import Json
from benchmarks.transfers.cases import CASES, CaseFixtures
from benchmarks.transfers.columns import COLUMN_COUNTS, TableLayout
from benchmarks.transfers.data_set import DataSet
from benchmarks.transfers.databases import PostgresqlDatabase
from benchmarks.transfers.engines import TransferEngine
from benchmarks.transfers.measurement import measure_case
from benchmarks.transfers.options import parse_options
from benchmarks.transfers.report import LEGEND, format_environment, format_result
from tests.support.servers import PostgresqlTestServer

# With the defaults, checkpoints and autovacuum would start at arbitrary points in a run.
_SERVER_SETTINGS = {"max_wal_size": "16GB", "checkpoint_timeout": "1h", "autovacuum": "off"}


def main() -> int:
    options = parse_options()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    # Raise KeyboardInterrupt, so that cleanup stops the servers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        engines = _install_engines(options)
        versions = {name: engine.get_version() for name, engine in engines.items()}
        versions["server"] = get_postgresql_version()
    except EngineError as error:
        print(error, file=sys.stderr)
        return 2
    report = {"machine": describe_machine(), "versions": versions, "results": []}
    # With --json, the tables are progress output.
    table_file = sys.stderr if options.json else sys.stdout
    print(LEGEND, end="\n\n", file=table_file)
    try:
        for result in _measure_cases(options, engines):
            report["results"].append(result)
            print(format_result(result), end="\n\n", file=table_file, flush=True)
    except KeyboardInterrupt:
        return 130
    print(json.dumps(report, indent=2) if options.json else format_environment(report))
    entries = (entry for result in report["results"] for entry in result["engines"].values())
    return int(any("error" in entry for entry in entries))


def _install_engines(options: argparse.Namespace) -> dict[str, TransferEngine]:
    engines = {
        engine.name: engine()
        for name in options.cases
        for engine in CASES[name].engines
        if engine.name in options.engines
    }
    for engine in engines.values():
        engine.install_packages(options.peers)
    return engines


def _measure_cases(
    options: argparse.Namespace, engines: Mapping[str, TransferEngine]
) -> Iterator[Json]:
    """Yield the result of each case, for each table and row count. Each data set is built once."""
    cases_by_row_count: dict[int, list[str]] = {}
    for name in options.cases:
        for row_count in options.mssql_rows if CASES[name].needs_sql_server else options.rows:
            cases_by_row_count.setdefault(row_count, []).append(name)
    with _start_database() as source, _start_database() as destination:
        for row_count, table in product(sorted(cases_by_row_count), options.tables):
            with ExitStack() as cleanup:
                data_set = DataSet(
                    source,
                    Path(cleanup.enter_context(TemporaryDirectory(prefix="transfers-"))),
                    TableLayout(COLUMN_COUNTS[table]),
                    row_count,
                )
                fixtures = CaseFixtures(data_set, destination, options.sql_server_url, cleanup)
                for name in cases_by_row_count[row_count]:
                    case = CASES[name]
                    selected = [engines[e.name] for e in case.engines if e.name in engines]
                    yield {
                        "case": name,
                        "rows": row_count,
                        "columns": COLUMN_COUNTS[table],
                        "engines": measure_case(
                            case, fixtures, selected, options.repeats, options.timeout
                        ),
                    }


@contextmanager
def _start_database() -> Iterator[PostgresqlDatabase]:
    """Yield a database on a new server."""
    with PostgresqlTestServer() as server:
        with server.connect() as connection:
            for name, value in (_SERVER_SETTINGS | {"timezone": "UTC"}).items():
                connection.execute(f"ALTER SYSTEM SET {name} = '{value}'")
            connection.execute("SELECT pg_reload_conf()")
        yield PostgresqlDatabase(server)


if __name__ == "__main__":
    sys.exit(main())
