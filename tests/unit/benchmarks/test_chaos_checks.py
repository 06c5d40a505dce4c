"""The checks of a chaos run that need no server."""

import pytest

from benchmarks.chaos.batch_driver import (
    RETRIES_EXHAUSTED_MESSAGE,
    UNKNOWN_OUTCOME_MESSAGE,
    ManualInterventionError,
    check_retries_exhausted,
)
from benchmarks.chaos.checks import check_executions
from benchmarks.chaos.report import ROLLBACK_MESSAGE_PREFIX
from benchmarks.chaos.transfers import check_transferred_rows
from benchmarks.chaos.workload import WRITER_PROPERTY, LoadedRow
from benchmarks.workspace import REPOSITORY_ROOT


def test_a_done_execution_without_its_writer_property_is_detected():
    def list_violations(properties):
        execution = {"process": "a", "status": "Done", "properties": properties}
        return list(check_executions({1: [execution]}, [LoadedRow(1, "a", 7, [])]))

    assert not list_violations({WRITER_PROPERTY: "7"})
    assert list_violations({})


@pytest.mark.parametrize(
    ("table_rows", "violations"),
    [
        ([(2,), (1,), (1,)], []),
        ([(1,), (2,)], ["t has 1 missing row(s), such as [(1,)]."]),
        ([(1,), (1,), (2,), (2,)], ["t has 1 surplus row(s), such as [(2,)]."]),
    ],
)
def test_a_missing_or_repeated_row_of_a_transfer_is_detected(table_rows, violations):
    assert list(check_transferred_rows("t", [(1,), (1,), (2,)], table_rows)) == violations


def test_only_exhausted_retries_allow_a_restart():
    def build_failed_report(error):
        process = {"name": "a", "status": "Errored", "error": error}
        return {"batch": {"id": 1, "status": "Errored"}, "processes": [process]}

    check_retries_exhausted(
        build_failed_report("Its handler was silent for 2 s.\nNo retry is left.")
    )
    with pytest.raises(ManualInterventionError):
        check_retries_exhausted(
            build_failed_report("The server cannot say whether execution 1 committed.")
        )


@pytest.mark.parametrize(
    "message", [RETRIES_EXHAUSTED_MESSAGE, UNKNOWN_OUTCOME_MESSAGE, ROLLBACK_MESSAGE_PREFIX]
)
def test_each_message_that_the_chaos_checks_match_exists_in_the_source(message):
    """Check that `message` occurs in the source, since only rare faults produce it."""
    paths = [
        *REPOSITORY_ROOT.glob("orchestrator/**/*.py"),
        *REPOSITORY_ROOT.glob("workers/**/*.py"),
    ]

    assert any(message in path.read_text() for path in paths)
