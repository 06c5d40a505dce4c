"""Formats the result of a chaos run as text."""

from collections import Counter
from collections.abc import Iterator, Mapping

from benchmarks.chaos.run import ChaosResult

ROLLBACK_MESSAGE_PREFIX = "The server reports that"
_SUCCESS_MESSAGE = (
    "Every row is there exactly once, every dependency held, no attempts overlapped, "
    "and no process or session leaked."
)


def format_report(result: ChaosResult) -> str:
    statuses = Counter(execution["status"] for execution in result.executions)
    return "\n".join(
        [
            f"{result.batch_count} batches wrote {len(result.rows)} rows "
            f"in {result.seconds:.0f} s.",
            f"Restarts after a retry budget ran out or a batch timed out: {result.restart_count}",
            f"Batch timeouts: {result.batch_timeout_count}",
            *_format_section("Faults", result.fault_counts),
            *_format_section("Rows copied or loaded", result.transferred_row_counts),
            *_format_section("Executions", dict(statuses.most_common())),
            *_format_section(
                "In-doubt commits resolved by the server", _count_resolved_commits(result)
            ),
            "",
            *([f"VIOLATION: {violation}" for violation in result.violations] or [_SUCCESS_MESSAGE]),
        ]
    )


def _format_section(title: str, counts: Mapping[str, int]) -> Iterator[str]:
    yield f"\n{title}: {sum(counts.values())}"
    yield from (f"{count:7}  {name}" for name, count in counts.items())


def _count_resolved_commits(result: ChaosResult) -> dict[str, int]:
    """Count the in-doubt commits by outcome.

    A Done execution that inserted no row counts as confirming an earlier execution's commit.
    The transfers are not counted, because their rows do not all name an execution.
    """
    writers = {row.execution for row in result.rows}
    processes = {row.process for row in result.rows}
    executions = [execution for execution in result.executions if execution["process"] in processes]
    errors = [execution["error"] or "" for execution in executions]
    return {
        "committed": sum(
            execution["status"] == "Done" and execution["id"] not in writers
            for execution in executions
        ),
        "rolled back": sum(error.startswith(ROLLBACK_MESSAGE_PREFIX) for error in errors),
    }
