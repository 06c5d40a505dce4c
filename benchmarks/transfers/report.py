"""Formats the transfer report as text."""

from benchmarks.summary import Json
from benchmarks.table import align_rows, format_machine
from benchmarks.transfers.cases import CASES

LEGEND = """\
Median seconds of the whole command, and the peak resident memory of its process tree.
"vs" is how many times as fast as that peer."""


def format_result(result: Json) -> str:
    title = f"{CASES[result['case']].title}: {result['rows']:,} rows, {result['columns']} columns"
    rows = [{"engine": name, **_build_cells(entry)} for name, entry in result["engines"].items()]
    return "\n".join([title, *align_rows(rows)])


def format_environment(report: Json) -> str:
    versions = (f"{name} {version}" for name, version in report["versions"].items())
    return "\n".join([*versions, format_machine(report["machine"])])


def _build_cells(entry: Json) -> dict[str, str]:
    if "error" in entry:
        return {"seconds": "failed"}
    seconds = [run["seconds"] for run in entry["runs"]]
    ratios = entry.get("times_as_fast_as", {})
    return {
        "seconds": f"{entry['seconds']:.2f}",
        "range": f"{min(seconds):.2f}-{max(seconds):.2f}",
        "peak MB": f"{entry['peak_megabytes']:.0f}",
        **{f"vs {peer}": f"{ratio:.2f}x" for peer, ratio in ratios.items()},
    }
