"""Compares the duration that `plan` forecasts after one batch with that of the next batch."""

import argparse
import json
import subprocess
import sys
from datetime import datetime
from pathlib import Path

from benchmarks.engines.orchestrator import FleetEngine, LocalEngine
from benchmarks.errors import EngineError, InvalidGraphError
from benchmarks.graph import WorkloadGraph
from benchmarks.graph_loader import load_graph
from benchmarks.workspace import open_temporary_workspace
from tests.support.project import COMMAND


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.forecast", description=__doc__)
    parser.add_argument("graphs", nargs="+", type=Path)
    parser.add_argument("--seconds", type=float, default=20, help="scale each to this lower bound")
    parser.add_argument("--handlers", type=int, default=8)
    parser.add_argument("--fleet", action="store_true")
    options = parser.parse_args()
    print("graph planned actual error over_plan_without_overhead")
    for path in options.graphs:
        try:
            scale = load_graph(str(path), 1).compute_duration_scale_factor(
                options.seconds, options.handlers
            )
            scaled_graph = load_graph(str(path), scale)
            plan, actual = _measure_forecast(scaled_graph, options.handlers, options.fleet)
        except (InvalidGraphError, EngineError) as error:
            sys.exit(f"{path}: {error}")
        planned, planned_without_overhead = (
            plan["seconds"],
            plan["seconds"] - plan["overhead_seconds"],
        )
        errors = f"{planned / actual - 1:+.1%} {actual / planned_without_overhead - 1:+.1%}"
        print(f"{path.stem} {planned:.2f} {actual:.2f} {errors}", flush=True)


def _measure_forecast(
    graph: WorkloadGraph, handler_count: int, is_fleet: bool
) -> tuple[dict, float]:
    with open_temporary_workspace(3600) as workspace:

        def read_report(command: str) -> dict:
            options = {"cwd": workspace.directory, "env": workspace.environment}
            return json.loads(subprocess.check_output([COMMAND, command, "--json"], **options))

        # `prepare_run` runs the first batch.
        submit_command = (FleetEngine() if is_fleet else LocalEngine()).prepare_run(
            workspace, graph, handler_count
        )
        plan = read_report("plan")
        workspace.run(submit_command)
        start, end = (
            datetime.fromisoformat(read_report("status")["batch"][k]) for k in ("start", "end")
        )
    return plan, (end - start).total_seconds()


if __name__ == "__main__":
    main()
