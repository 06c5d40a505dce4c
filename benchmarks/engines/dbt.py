"""The dbt engine, with a model for each view. It has no driver module, only SQL and settings."""

import json
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from benchmarks.engines.loopback import LOOPBACK
from benchmarks.engines.peers import PeerEngine
from benchmarks.engines.views import ViewEngine
from benchmarks.graph import WorkloadGraph
from benchmarks.trace import TraceEntry
from benchmarks.workspace import BenchmarkWorkspace, Command

_PROJECT = "replay"


class DbtEngine(ViewEngine, PeerEngine):
    """dbt as a benchmark engine. It runs on an empty database, so that no view is replaced."""

    name = "dbt"
    # From 1.12 it cannot be installed from a package index alone.
    requirements = ("dbt-core~=1.11.0", "dbt-postgres~=1.11.0")
    python = "python3.13"
    is_slow = True

    def prepare_run(
        self, workspace: BenchmarkWorkspace, graph: WorkloadGraph, handler_count: int
    ) -> Command:
        self._start_warehouse(workspace, graph)
        write_dbt_settings(workspace, self._warehouse.port, self._warehouse.database, handler_count)
        self._write_models(workspace.directory / "models", graph)
        dbt = self._environment.get_program_path("dbt")
        # The timed run then finds the project already parsed.
        workspace.run([dbt, "parse"])
        return [dbt, "run"]

    def _write_models(self, directory: Path, graph: WorkloadGraph) -> None:
        directory.mkdir()
        for name, view in self._warehouse.views.items():
            (directory / f"{view}.sql").write_text(
                self._warehouse.build_query(graph.nodes[name], format_ref)
            )

    def _read_recorded_entries(self, workspace: BenchmarkWorkspace) -> Iterator[TraceEntry]:
        names = {f"model.{_PROJECT}.{view}": name for name, view in self._warehouse.views.items()}
        run_results = json.loads((workspace.directory / "target/run_results.json").read_bytes())
        for result in run_results["results"]:
            # A model's phases are compilation and execution.
            timestamps = [
                datetime.fromisoformat(phase[boundary]).timestamp()
                for phase in result["timing"]
                for boundary in ("started_at", "completed_at")
            ]
            yield TraceEntry(names[result["unique_id"]], min(timestamps), max(timestamps))


def format_ref(view: str) -> str:
    return "{{ ref('" + view + "') }}"


def write_dbt_settings(
    workspace: BenchmarkWorkspace, port: int, database: str, thread_count: int
) -> None:
    """Make `workspace` a dbt project for `database`, on the local PostgreSQL server at `port`."""
    output = {
        "type": "postgres",
        "host": LOOPBACK,
        "port": port,
        "user": "postgres",
        "password": "",
        "dbname": database,
        "schema": "public",
        "threads": thread_count,
    }
    # JSON is also YAML.
    profiles = {_PROJECT: {"outputs": {"default": output}, "target": "default"}}
    (workspace.directory / "profiles.yml").write_text(json.dumps(profiles))
    (workspace.directory / "dbt_project.yml").write_text(
        json.dumps({"name": _PROJECT, "profile": _PROJECT})
    )
    workspace.environment.update(
        DBT_SEND_ANONYMOUS_USAGE_STATS="false", DBT_LOG_LEVEL_FILE="none", DBT_QUIET="true"
    )
