"""How an execution's purpose and its runner's result become an outcome."""

import pytest

from orchestrator.config.project import Project
from orchestrator.model.execution import Effect, PollState
from orchestrator.model.execution_errors import (
    Failure,
    ProcessFailed,
    SkipExecution,
    UnconfirmedStopError,
)
from orchestrator.model.process import Definition, WaitCondition
from orchestrator.model.recovery_token import RecoveryToken, UncollectedLogResult
from orchestrator.model.status import ExecutionStatus
from tests.support.execution_harness import PLUGIN_DEFINITION, START_TIME, ExecutionHarness
from workers import outcome
from workers.preconditions import MachineMismatchError
from workers.runners.base import Runner

WAITING_DEFINITION = Definition(
    "load", "Plugin", waits=(WaitCondition(file="orders.csv", every=30, timeout=100),)
)


class RecordingRunner(Runner):
    """A runner that appends (method name, stored effect) to `calls` on each call.

    `run` then raises `error`, unless `error` is None.
    """

    def __init__(self, harness, error=None):
        self.harness, self.error, self.calls = harness, error, []

    def run(self, context):
        self.calls.append(("run", self.harness.stored_effect))
        if self.error:
            raise self.error

    def recover_outcome(self, context, earlier_execution):
        self.calls.append(("recover_outcome", self.harness.stored_effect))


def run_execution(harness, error=None):
    """Run the execution of `harness` with a `RecordingRunner`. Return (outcome, calls).

    The runner's `run` method raises `error`, unless `error` is None.
    """
    runner = RecordingRunner(harness, error)
    return outcome.run_execution(harness.context, lambda _: runner), runner.calls


def build_waiting_harness(directory, seconds_waited, file_digests=None):
    state = PollState(START_TIME.timestamp() - seconds_waited, "a file", file_digests or {})
    return ExecutionHarness(WAITING_DEFINITION, project=Project(directory), poll_state=state)


@pytest.mark.parametrize(
    ("error", "expected_status", "expected_messages"),
    [
        (None, "Done", []),
        (SkipExecution("Skipped: a view."), "Skipped", []),
        (ProcessFailed("Bad row."), "Errored", ["Bad row."]),
        (KeyError("id"), "Errored", ["The runner failed: KeyError: 'id'"]),
    ],
)
def test_the_runners_result_sets_the_status(error, expected_status, expected_messages):
    result, _ = run_execution(ExecutionHarness(PLUGIN_DEFINITION), error)

    assert result.status == expected_status
    assert [failure.message for failure in result.failures] == expected_messages


@pytest.mark.parametrize(
    ("error", "expected_suffix"),
    [
        (ProcessFailed("Cancelled."), " s."),
        (UnconfirmedStopError("It may run."), " s. It may run."),
    ],
)
def test_a_timeout_replaces_any_error_but_an_unconfirmed_stop(error, expected_suffix):
    harness = ExecutionHarness(PLUGIN_DEFINITION)
    harness.expire_timeout()

    result, _ = run_execution(harness, error)

    (failure,) = result.failures
    assert result.status is ExecutionStatus.TIMED_OUT
    assert failure.message.startswith("Timed out") and failure.message.endswith(expected_suffix)


@pytest.mark.parametrize(
    ("token", "expected_effect"), [(None, Effect.NOTHING), (RecoveryToken("742"), Effect.UNKNOWN)]
)
def test_a_machine_mismatch_has_no_effect_but_stays_in_doubt(monkeypatch, token, expected_effect):
    def reject_machine(_):
        raise MachineMismatchError("The settings differ.")

    monkeypatch.setattr(outcome, "check_machine", reject_machine)
    harness = ExecutionHarness(PLUGIN_DEFINITION, token)

    _, calls = run_execution(harness)

    assert (calls, harness.effects.effect) == ([], expected_effect)
    assert harness.context.reports.has_transient_error


def test_a_recovery_attempt_does_not_run_the_work():
    _, calls = run_execution(ExecutionHarness(token=RecoveryToken("742")))

    assert calls == [("recover_outcome", Effect.UNKNOWN)]


def test_a_deferred_collection_restores_its_results_without_the_runner():
    errors = (Failure("Row 7 was rejected"),)
    token = RecoveryToken(deferred_collection=UncollectedLogResult(START_TIME, errors))
    harness = ExecutionHarness(token=token)

    result, calls = run_execution(harness)

    assert (result.status, tuple(result.failures), calls) == (ExecutionStatus.DONE, errors, [])
    assert harness.context.reports.watermark_time == START_TIME


@pytest.mark.parametrize(("seconds_waited", "expected_delay"), [(0, 30), (90, 10)])
def test_an_unmet_condition_returns_a_poll_result(tmp_path, seconds_waited, expected_delay):
    harness = build_waiting_harness(tmp_path, seconds_waited)

    result, calls = run_execution(harness)

    assert (calls, harness.effects.effect) == ([], Effect.NOTHING)
    assert result.result.poll_state.pending_conditions == "a file orders.csv"
    assert result.result.delay_seconds == expected_delay


def test_an_unmet_condition_times_out(tmp_path):
    result, _ = run_execution(build_waiting_harness(tmp_path, 100))

    assert result.status is ExecutionStatus.TIMED_OUT


def test_a_stable_file_starts_the_work_after_an_unknown_effect_is_stored(tmp_path):
    (tmp_path / "orders.csv").touch()
    first_result, _ = run_execution(build_waiting_harness(tmp_path, 0))
    harness = build_waiting_harness(tmp_path, 0, first_result.result.poll_state.file_digests)
    harness.seconds = 30

    result, calls = run_execution(harness)

    assert (result.status, calls) == (ExecutionStatus.DONE, [("run", Effect.UNKNOWN)])
