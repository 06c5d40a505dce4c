"""Replays graphs on this project and on its peers: `python -m benchmarks.replay`."""

import argparse
import json
import logging
import signal
import sys
from pathlib import Path

from benchmarks.engines.airflow import AirflowEngine
from benchmarks.engines.base import BenchmarkEngine
from benchmarks.engines.dagster import DagsterEngine
from benchmarks.engines.dbt import DbtEngine
from benchmarks.engines.orchestrator import FleetEngine, LocalEngine, LocalSqlEngine
from benchmarks.engines.peers import (
    DbosEngine,
    LuigiEngine,
    PeerEngine,
    PrefectEngine,
    TemporalEngine,
)
from benchmarks.errors import EngineError, InvalidGraphError
from benchmarks.graph_loader import load_graph
from benchmarks.machine import describe_machine
from benchmarks.measurement import measure_engines
from benchmarks.options import parse_options
from benchmarks.summary import Json, ReplayCase, compute_means_by_handler_count, summarize_case
from benchmarks.table import format_report

log = logging.getLogger(__name__)

_ENGINES = (
    LocalEngine,
    FleetEngine,
    LocalSqlEngine,
    LuigiEngine,
    PrefectEngine,
    DbosEngine,
    TemporalEngine,
    AirflowEngine,
    DagsterEngine,
    DbtEngine,
)


def main() -> int:
    options = parse_options(_ENGINES)
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    # Raise KeyboardInterrupt on these signals, so that cleanup stops every started process.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        report = _replay_graphs(options)
    except (InvalidGraphError, EngineError) as error:
        log.error("%s", error)
        return 2
    except KeyboardInterrupt:
        return 130
    print(json.dumps(report, indent=2) if options.json else format_report(report))
    entries = (entry for graph in report["graphs"] for entry in graph["engines"].values())
    return int(any("error" in entry for entry in entries))


def _replay_graphs(options: argparse.Namespace) -> Json:
    # Load every graph first, so that an invalid one is reported before any run.
    cases = [
        _load_case(argument, handler_count, options)
        for handler_count in options.handlers
        for argument in options.graphs
    ]
    engines = [_create_engine(name, options.peers) for name in options.engines]
    repeats = {e: options.slow_repeats if e.is_slow else options.repeats for e in engines}
    report = {
        "machine": describe_machine(),
        "versions": {engine.name: engine.get_version() for engine in engines},
    }
    graphs = []
    for case in cases:
        log.info("Replaying %s on %d handler(s).", case.name, case.handler_count)
        graphs.append(
            summarize_case(
                case, measure_engines(case.graph, repeats, case.handler_count, options.timeout)
            )
        )
    return {**report, "graphs": graphs, "mean_over_bound": compute_means_by_handler_count(graphs)}


def _load_case(argument: str, handler_count: int, options: argparse.Namespace) -> ReplayCase:
    try:
        scale = options.scale
        if options.seconds:
            scale = load_graph(argument, 1).compute_duration_scale_factor(
                options.seconds, handler_count
            )
        return ReplayCase(argument, load_graph(argument, scale), scale, handler_count)
    except InvalidGraphError as error:
        raise InvalidGraphError(f"{argument}: {error}") from None


def _create_engine(name: str, peers_directory: Path) -> BenchmarkEngine:
    engine_type = next(engine_type for engine_type in _ENGINES if engine_type.name == name)
    return engine_type(peers_directory) if issubclass(engine_type, PeerEngine) else engine_type()


if __name__ == "__main__":
    sys.exit(main())
