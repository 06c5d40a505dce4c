"""The actual critical path of a batch, from its execution spans."""

from datetime import UTC, datetime, timedelta

from orchestrator.graph.dag import Graph
from orchestrator.model.names import DatabaseScopes
from orchestrator.model.process import Definition
from orchestrator.operations.reports.critical_path import compute_actual_critical_path
from orchestrator.store.queries.batches import ExecutionSpan

BATCH_START = datetime(2026, 1, 1, tzinfo=UTC)
PREDECESSORS = {"a": (), "b": (), "c": ("a", "b"), "d": ("c",)}


def convert_offset_to_time(seconds):
    return None if seconds is None else BATCH_START + timedelta(seconds=seconds)


def compute_path_from_executions(*executions, now=100, restarts=(), rewinds=()):
    """Return the critical path for `executions`, each of which is (process, start, end).

    The segments have their run numbers only if there are `restarts`.
    """
    definitions = [Definition(name, "Sql", after=after) for name, after in PREDECESSORS.items()]
    spans = [
        ExecutionSpan(
            name,
            None,
            "handler",
            "Done",
            convert_offset_to_time(start),
            convert_offset_to_time(end),
        )
        for name, start, end in executions
    ]
    path = compute_actual_critical_path(
        Graph(definitions, DatabaseScopes()),
        spans,
        list(map(convert_offset_to_time, (0, *restarts))),
        convert_offset_to_time(now),
        list(map(convert_offset_to_time, rewinds)),
    )
    return path if restarts else [segment[:3] for segment in path]


def test_path_follows_the_predecessor_that_ended_last():
    assert compute_path_from_executions(("a", 0, 5), ("b", 1, 8), ("c", 10, 13)) == [
        ("b", 1, 7),
        ("c", 2, 3),
    ]


def test_path_passes_through_a_process_without_an_execution():
    assert compute_path_from_executions(("a", 0, 5), ("d", 6, 7)) == [("a", 0, 5), ("d", 1, 1)]


def test_the_gap_between_retries_is_waiting_time():
    assert compute_path_from_executions(("a", 0, 2), ("a", 5, 6)) == [("a", 3, 3)]


def test_overlapping_executions_are_counted_once():
    assert compute_path_from_executions(("a", 0, 4), ("a", 1, 6)) == [("a", 0, 6)]


def test_a_running_execution_lasts_until_now():
    assert compute_path_from_executions(("a", 0, None), now=9) == [("a", 0, 9)]


def test_a_process_that_is_no_longer_in_the_graph_is_ignored():
    assert compute_path_from_executions(("a", 0, 1), ("dropped", 0, 50)) == [("a", 0, 1)]


def test_each_run_has_its_own_path_without_the_time_between_runs():
    first_run = ("a", 0, 1), ("b", 0, 50), ("c", 50, 51)
    second_run = ("a", 81, 82), ("c", 82, 83)

    assert compute_path_from_executions(*first_run, *second_run, rewinds=[70], restarts=[80]) == [
        ("b", 0, 50, 1),
        ("c", 0, 1, 1),
        ("a", 1, 1, 2),
        ("c", 0, 1, 2),
    ]


def test_an_execution_that_continues_through_a_restart_is_split_between_the_runs():
    assert compute_path_from_executions(("a", 0, 12), ("b", 0, 30), restarts=[10]) == [
        ("b", 0, 10, 1),
        ("b", 0, 20, 2),
    ]


def test_a_rewind_in_a_running_batch_keeps_the_earlier_path():
    executions = ("a", 0, 1), ("b", 0, 50), ("a", 51, 52), ("c", 52, 53)

    assert compute_path_from_executions(*executions, rewinds=[51]) == [
        ("b", 0, 50),
        ("a", 0, 1),
        ("c", 0, 1),
    ]


def test_a_rewind_off_the_critical_path_does_not_change_it():
    executions = ("a", 0, 1), ("b", 0, 50), ("a", 10, 11), ("c", 50, 51)

    assert compute_path_from_executions(*executions, rewinds=[10]) == [("b", 0, 50), ("c", 0, 1)]
