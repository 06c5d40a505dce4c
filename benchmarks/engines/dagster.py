"""Dagster, with a forked process for each node and its default instance on SQLite."""

import json

from benchmarks.engines.peers import PeerEngine
from benchmarks.graph import WorkloadGraph
from benchmarks.workspace import BenchmarkWorkspace, Command

_INSTANCE_SETTINGS = {
    "telemetry": {"enabled": False},
    # Capturing a step's output would start further processes for it.
    "compute_logs": {
        "module": "dagster._core.storage.noop_compute_log_manager",
        "class": "NoOpComputeLogManager",
    },
}


class DagsterEngine(PeerEngine):
    name = "dagster"
    requirements = ("dagster~=1.13.0",)
    python = "python3.14"
    is_slow = True

    def prepare_run(
        self, workspace: BenchmarkWorkspace, graph: WorkloadGraph, handler_count: int
    ) -> Command:
        workspace.environment.update(
            DAGSTER_HOME=str(workspace.directory), DAGSTER_DISABLE_TELEMETRY="1"
        )
        # JSON is also YAML.
        (workspace.directory / "dagster.yaml").write_text(json.dumps(_INSTANCE_SETTINGS))
        # This creates the instance's tables, which the timed run then finds.
        workspace.run([self._environment.get_program_path("dagster"), "instance", "info"])
        return super().prepare_run(workspace, graph, handler_count)
