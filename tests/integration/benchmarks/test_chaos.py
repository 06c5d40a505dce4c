"""Short chaos runs, and a test that each of their invariant checks can fail."""

import subprocess
import sys
from contextlib import ExitStack, closing

import pytest

from benchmarks.chaos.checks import check_rows
from benchmarks.chaos.leaks import find_leaks
from benchmarks.chaos.workload import TargetDatabase
from benchmarks.graph import WorkloadGraph, WorkloadNode
from benchmarks.workspace import REPOSITORY_ROOT

GRAPH = WorkloadGraph([WorkloadNode("a"), WorkloadNode("b", needs=["a"])])


@pytest.mark.slow
@pytest.mark.timeout(420)
def test_short_runs_neither_lose_nor_repeat_work():
    # In 12 faults, seed 25 kills each kind of process, hangs connections and steps the clock.
    options = ["--seed 25 --faults 12", "--seed 7 --faults 5 --local"]
    with ExitStack() as cleanup:
        # Run concurrently, since each spends most of its time waiting.
        runs = []
        for arguments in options:
            command = [sys.executable, "-m", "benchmarks.chaos", *arguments.split()]
            run = subprocess.Popen(command, cwd=REPOSITORY_ROOT, stdout=subprocess.PIPE, text=True)
            runs.append(cleanup.enter_context(run))
            # After a test timeout, use SIGTERM: SIGKILL would leave the run's servers running.
            cleanup.callback(run.terminate)
        fleet_report, local_report = (run.communicate()[0] for run in runs)

    assert [run.returncode for run in runs] == [0, 0], fleet_report + local_report
    assert "Faults: 12" in fleet_report
    assert "Faults: 5" in local_report


@pytest.mark.parametrize(
    ("order", "violations"),
    [
        ("ab", []),
        ("aab", ["Batch 1: a has 2 rows, from [1, 2]."]),
        ("a", ["Batch 1: b has no row."]),
        ("ba", ["Batch 1: b began before a had committed."]),
    ],
)
def test_a_duplicate_missing_or_out_of_order_row_is_detected(postgresql, order, violations):
    target = TargetDatabase(postgresql)
    with postgresql.connect(target.database) as session:
        for execution, name in enumerate(order, 1):
            session.execute("CALL load(1, %s, %s, 0)", [name, execution])

    assert list(check_rows(GRAPH, [1], target.read_rows())) == violations


def test_an_overlap_is_detected_although_both_attempts_roll_back(postgresql):
    target = TargetDatabase(postgresql)
    with (
        closing(postgresql.connect(target.database)) as first,
        closing(postgresql.connect(target.database)) as second,
    ):
        first.execute("BEGIN; CALL load(1, 'a', 1, 0)")
        second.execute("BEGIN; CALL load(1, 'a', 2, 0)")

    assert (target.list_overlapping_attempts(), target.read_rows()) == (["execution 2 of a"], [])


@pytest.mark.installed
def test_a_leaked_process_or_session_is_detected(local, postgresql):
    coordinator = local.start("coordinator")
    with postgresql.connect() as session:
        leaks = "\n".join(find_leaks(local, [postgresql]))

        assert f"Process {coordinator.process.pid} " in leaks
        assert f"Session ({session.info.backend_pid}," in leaks
