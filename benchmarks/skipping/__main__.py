"""Times batches that skip unchanged work, beside full batches and `dbt run` on the same SQL."""

import argparse
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from xml.sax.saxutils import escape

from benchmarks.engines.dbt import DbtEngine, format_ref, write_dbt_settings
from benchmarks.engines.virtual_environment import VirtualEnvironment
from benchmarks.imported_load import read_checksums
from benchmarks.machine import describe_machine
from benchmarks.skipping import warehouse
from benchmarks.workspace import BenchmarkWorkspace, open_temporary_workspace
from orchestrator.config.project import PROCESS_DIRECTORY, SETTINGS_FILE
from tests.support.project import COMMAND
from tests.support.servers import PostgresqlTestServer

_TIMEOUT_SECONDS = 3600
#: Two of the twenty sources: the orders of one large area, and those of one small area.
_SOME_AREAS = (0, warehouse.LARGE_AREA_COUNT)


class SkippingBenchmark:
    def __init__(self, server: PostgresqlTestServer, workspace: BenchmarkWorkspace) -> None:
        self._server, self._workspace = server, workspace
        self._database = server.create_database()
        self.seconds_by_case: defaultdict[str, list[float]] = defaultdict(list)

    def create_project(self, order_count: int, handler_count: int) -> None:
        for area in range(warehouse.AREA_COUNT):
            self._run_sql(warehouse.build_source_sql(area, order_count))
        root, url = self._workspace.directory, self._server.build_url(self._database)
        (root / SETTINGS_FILE).write_text(f'[connections.db]\nurl = "{url}"')
        processes = (
            f'<Process name="{name}"><Sql>DROP TABLE IF EXISTS {name}; '
            f"CREATE TABLE {name} AS {escape(query)}</Sql></Process>"
            for name, query in warehouse.build_queries().items()
        )
        (root / PROCESS_DIRECTORY).mkdir()
        xml = f'<Processes connection="db">{"".join(processes)}</Processes>'
        (root / PROCESS_DIRECTORY / "warehouse.xml").write_text(xml)
        self._workspace.run([COMMAND, "configure"])
        self._workspace.run([COMMAND, "property", "set", "MaxConcurrentHandlers", handler_count])

    def measure_full_batch(self) -> None:
        self._change_sources(range(warehouse.AREA_COUNT), ["orders", "customers"])
        self._time_batch("Full batch, without skipping")
        selectors = (f"--select=a{area}_stg_orders+" for area in _SOME_AREAS)
        self._time_batch("Exactly the affected processes, without skipping", *selectors)

    def measure_first_batch(self) -> None:
        self._time_batch("First batch with skipping", "--skip-unchanged")

    def measure_skipping(self) -> None:
        self._change_sources(range(warehouse.AREA_COUNT), ["orders", "customers"])
        self._time_batch("Everything changed", "--skip-unchanged")
        self._time_batch("Nothing changed", "--skip-unchanged")
        self._change_sources(_SOME_AREAS, ["orders"])
        self._time_batch("One source in ten changed", "--skip-unchanged")

    def compare_with_dbt(self, environment: VirtualEnvironment, thread_count: int) -> None:
        """Time `dbt run`, and check that its rebuild leaves every table as it was."""
        workspace, expected = self._workspace, read_checksums(self._server, self._database)
        write_dbt_settings(workspace, self._server.port, self._database, thread_count)
        (models := workspace.directory / "models").mkdir()
        for name, query in warehouse.build_queries(format_ref).items():
            (models / f"{name}.sql").write_text("{{ config(materialized='table') }}\n" + query)
        dbt = environment.get_program_path("dbt")
        workspace.run([dbt, "parse"])
        self.seconds_by_case["dbt run"].append(workspace.run([dbt, "run"]))
        actual = read_checksums(self._server, self._database)
        if names := sorted({name for name, _ in expected.items() ^ actual.items()}):
            raise SystemExit(f"These tables differ from a full rebuild: {', '.join(names)}")

    def _change_sources(self, areas: Sequence[int], sources: Sequence[str]) -> None:
        for area in areas:
            for source in sources:
                self._run_sql(warehouse.build_change_sql(area, source))

    def _time_batch(self, case: str, *arguments: str) -> None:
        self._run_sql("CHECKPOINT")
        seconds = self._workspace.run([COMMAND, "submit-batch", *arguments])
        self.seconds_by_case[case].append(seconds)

    def _run_sql(self, sql: str) -> None:
        with self._server.connect(self._database) as connection:
            connection.execute(sql)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.skipping", description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="orders in a large area")
    parser.add_argument("--handlers", type=int, default=4)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--dbt", type=Path, help="a virtual environment for dbt, created if absent")
    options = parser.parse_args()
    if environment := options.dbt and VirtualEnvironment(options.dbt):
        environment.install_missing(DbtEngine.python, *DbtEngine.requirements)
    print(describe_machine())
    with PostgresqlTestServer() as server, open_temporary_workspace(_TIMEOUT_SECONDS) as workspace:
        benchmark = SkippingBenchmark(server, workspace)
        benchmark.create_project(options.rows, options.handlers)
        for _ in range(options.runs):
            benchmark.measure_full_batch()
        benchmark.measure_first_batch()
        for _ in range(options.runs):
            benchmark.measure_skipping()
        if environment:
            benchmark.compare_with_dbt(environment, options.handlers)
    for case, seconds in benchmark.seconds_by_case.items():
        print(f"{case}: {median(seconds):.1f} s ({', '.join(f'{s:.1f}' for s in seconds)})")


if __name__ == "__main__":
    main()
