"""Formats the replay report as text."""

from collections.abc import Iterator

from benchmarks.summary import MEASURES, Json

_LEGEND = """\
Median seconds. Span is first start to last end. Each pair of ratios is span / whole command.
"vs" is how many times as fast as that peer."""

_MACHINE = (
    "{processor}, {cores} cores, {memory_gib} GiB, {file_system}; {system}; Python {python}; "
    "load at start {load_at_start}"
)


def format_report(report: Json) -> str:
    versions = [f"{engine} {version}" for engine, version in report["versions"].items()]
    sections = [
        _LEGEND,
        *map(_format_graph, report["graphs"]),
        _format_means(report["mean_over_bound"]),
        "\n".join([*versions, format_machine(report["machine"])]),
    ]
    return "\n\n".join(filter(None, sections))


def format_machine(machine: Json) -> str:
    return _MACHINE.format_map(machine)


def _format_graph(graph: Json) -> str:
    title = f"{graph['name']}: {graph['nodes']:,} nodes, {graph['handlers']} handler(s)"
    if bound := graph["lower_bound_seconds"]:
        title += f", scale {graph['scale']:g}, lower bound {bound:.3f} s"
    engines = graph["engines"].items()
    rows = [{"engine": name, **_build_cells(entry)} for name, entry in engines]
    fastest_peer_lines = [
        _format_fastest_peers(name, entry)
        for name, entry in engines
        if len(entry.get("times_as_fast_as", ())) > 1
    ]
    return "\n".join([title, *align_rows(rows), *fastest_peer_lines])


def _build_cells(entry: Json) -> dict[str, str]:
    if "error" in entry:
        return {"span": "failed"}
    spans = [run["span_seconds"] for run in entry["runs"]]
    cells = {
        "span": f"{entry['span_seconds']:.3f}",
        "runs": str(len(spans)),
        "span range": f"{min(spans):.3f}-{max(spans):.3f}",
        "command": f"{entry['command_seconds']:.3f}",
    }
    if entry["over_bound"]:
        cells["over bound"] = _format_ratios(entry["over_bound"], decimals=3)
    for peer, ratios in entry["times_as_fast_as"].items():
        cells[f"vs {peer}"] = _format_ratios(ratios, decimals=2)
    return cells


def _format_fastest_peers(engine: str, entry: Json) -> str:
    ratios = (
        f"{measure} {entry['times_as_fast_as'][peer][measure]:.2f}x ({peer})"
        for measure, peer in entry["fastest_peer"].items()
    )
    return f"  {engine} vs the fastest peer: {', '.join(ratios)}"


def _format_means(groups: list[Json]) -> str:
    if not groups:
        return ""
    rows = {engine: {"engine": engine} for engine in groups[0]["engines"]}
    for group in groups:
        heading = f"{','.join(map(str, group['handlers']))} handler(s)"
        for engine, means in group["engines"].items():
            rows[engine][heading] = _format_ratios(means, decimals=3) if means else "failed"
    return "\n".join(["Geometric mean over the lower bound", *align_rows(list(rows.values()))])


def _format_ratios(ratios: Json, decimals: int) -> str:
    return " / ".join(f"{ratios[measure]:.{decimals}f}x" for measure in MEASURES)


def align_rows(rows: list[dict[str, str]]) -> Iterator[str]:
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    lines = [headings, *([row.get(heading, "") for heading in headings] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for name, *figures in lines:
        cells = [name.ljust(widths[0]), *map(str.rjust, figures, widths[1:], strict=True)]
        yield f"  {'   '.join(cells)}".rstrip()
