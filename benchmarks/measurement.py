"""Measures engines on a graph."""

import logging
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from benchmarks.engines.base import BenchmarkEngine
from benchmarks.errors import EngineError
from benchmarks.graph import WorkloadGraph
from benchmarks.task import TRACE_FILE
from benchmarks.workspace import open_temporary_workspace

log = logging.getLogger(__name__)


class RunTiming(NamedTuple):
    #: From the first node's start to the last one's end.
    span_seconds: float
    command_seconds: float


@dataclass
class EngineResult:
    """An engine's timings, or its error, but never both."""

    timings: list[RunTiming] = field(default_factory=list)
    error: str | None = None


def measure_engines(
    graph: WorkloadGraph,
    repeats: Mapping[BenchmarkEngine, int],
    handler_count: int,
    timeout_seconds: float,
) -> dict[BenchmarkEngine, EngineResult]:
    """Time each engine on `graph`, and return the results by engine.

    `repeats` maps each engine to its run count. The engines run round-robin, so that any
    drift in machine speed affects all equally.
    """
    results = {engine: EngineResult() for engine in repeats}
    rotation = deque(repeats)
    for repeat in range(1, max(repeats.values()) + 1):
        for engine in rotation:
            if results[engine].error or repeat > repeats[engine]:
                continue
            try:
                timing = _run_engine_once(graph, engine, handler_count, timeout_seconds)
            except EngineError as error:
                log.error("  %s failed: %s", engine.name, error)
                results[engine] = EngineResult(error=str(error))
            else:
                progress = f"{repeat} of {repeats[engine]}"
                log.info("  %s, %s: %.3f s", engine.name, progress, timing.span_seconds)
                results[engine].timings.append(timing)
        rotation.rotate(-1)
    return results


def _run_engine_once(
    graph: WorkloadGraph, engine: BenchmarkEngine, handler_count: int, timeout_seconds: float
) -> RunTiming:
    # Each run has new servers, so that no engine's background activity slows the next.
    with open_temporary_workspace(timeout_seconds) as workspace:
        command = engine.prepare_run(workspace, graph, handler_count)
        # `prepare_run` may have run a batch.
        (workspace.directory / TRACE_FILE).unlink(missing_ok=True)
        command_seconds = workspace.run(command)
        trace = engine.read_trace(workspace)
    trace.validate(graph, handler_count)
    return RunTiming(trace.span_seconds, command_seconds)
