"""Computes medians and ratios, in the form that `--json` prints."""

from collections.abc import Mapping, Sequence
from statistics import geometric_mean, median
from typing import Any, NamedTuple

from benchmarks.engines.base import BenchmarkEngine
from benchmarks.engines.peers import PeerEngine
from benchmarks.graph import WorkloadGraph
from benchmarks.measurement import EngineResult, RunTiming

Json = dict[str, Any]

#: The JSON key, in a ratio, of each field of `RunTiming`.
MEASURES = ("span", "command")


class ReplayCase(NamedTuple):
    name: str
    #: Already scaled.
    graph: WorkloadGraph
    scale: float
    handler_count: int


def summarize_case(case: ReplayCase, results: Mapping[BenchmarkEngine, EngineResult]) -> Json:
    graph = case.graph
    bound = graph.compute_lower_bound_seconds(case.handler_count) if graph.has_durations else None
    medians = {
        engine: RunTiming(*map(median, zip(*result.timings, strict=True)))
        for engine, result in results.items()
        if result.timings
    }

    def build_entry(engine: BenchmarkEngine, result: EngineResult) -> Json:
        if result.error:
            return {"error": result.error}
        times_as_fast_as = {
            other.name: _compute_ratios(peer_median, medians[engine])
            for other, peer_median in medians.items()
            if _is_comparable_peer(other, engine)
        }
        return {
            **medians[engine]._asdict(),
            "runs": [timing._asdict() for timing in result.timings],
            "over_bound": _compute_ratios(medians[engine], RunTiming(bound, bound))
            if bound
            else None,
            "times_as_fast_as": times_as_fast_as,
            "fastest_peer": _find_fastest_peers(times_as_fast_as) if times_as_fast_as else None,
        }

    return {
        "name": case.name,
        "nodes": len(graph.nodes),
        "handlers": case.handler_count,
        "scale": case.scale,
        "lower_bound_seconds": bound,
        "engines": {engine.name: build_entry(engine, result) for engine, result in results.items()},
    }


def compute_means_by_handler_count(graphs: Sequence[Json]) -> list[Json]:
    """Return geometric means for each handler count, and overall if there are several counts."""
    bounded_graphs = [graph for graph in graphs if graph["lower_bound_seconds"]]
    counts = list(dict.fromkeys(graph["handlers"] for graph in bounded_graphs))
    groups = [[count] for count in counts] + ([counts] if len(counts) > 1 else [])
    return [
        {
            "handlers": group,
            "engines": _compute_means([g for g in bounded_graphs if g["handlers"] in group]),
        }
        for group in groups
    ]


def _compute_means(graphs: Sequence[Json]) -> Json:
    def compute_mean(engine: str) -> Json | None:
        entries = [graph["engines"][engine] for graph in graphs]
        # A mean over fewer graphs is not comparable with those of the other engines.
        if any("error" in entry for entry in entries):
            return None
        return {m: geometric_mean(entry["over_bound"][m] for entry in entries) for m in MEASURES}

    return {engine: compute_mean(engine) for engine in graphs[0]["engines"]}


def _is_comparable_peer(other: BenchmarkEngine, engine: BenchmarkEngine) -> bool:
    return (
        isinstance(other, PeerEngine)
        and not isinstance(engine, PeerEngine)
        and other.node_workload is engine.node_workload
    )


def _compute_ratios(dividend: RunTiming, divisor: RunTiming) -> Json:
    return {m: a / b for m, a, b in zip(MEASURES, dividend, divisor, strict=True)}


def _find_fastest_peers(times_as_fast_as: Json) -> Json:
    """Return the name of the fastest peer for each of `MEASURES`.

    The span and the command time may rank the peers differently.
    """

    def find_fastest_peer(measure: str) -> str:
        return min(times_as_fast_as, key=lambda peer: times_as_fast_as[peer][measure])

    return {measure: find_fastest_peer(measure) for measure in MEASURES}
