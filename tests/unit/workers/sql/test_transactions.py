"""The effects that `run_and_commit` records, for a failure or a loss at each step."""

from contextlib import nullcontext, suppress
from itertools import product

import pytest

from orchestrator.model.execution import Effect, UpdateResult
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.recovery_token import RecoveryToken
from tests.support.execution_harness import ExecutionHarness
from workers.context import ExecutionInterruptedError
from workers.sql import transactions

TOKEN = RecoveryToken("742")
STEP_NAMES = ["begin", "work", "finish", "commit", "reply"]


class FaultySession:
    """A database session that calls `fail` at the step `faulty_step`."""

    has_lock = True

    def __init__(self, harness, faulty_step, fail, *, has_complete_rollback=True):
        self.harness, self.faulty_step, self.fail = harness, faulty_step, fail
        self.has_complete_rollback = has_complete_rollback
        self.has_changed_data = self.is_open = False

    def run_step(self, name):
        # The handler could be lost here, and the store would keep what it holds.
        assert not self.has_changed_data or self.harness.stored_effect is Effect.UNKNOWN
        if name == self.faulty_step:
            self.fail(self.harness)

    def begin(self):
        self.run_step("begin")
        self.is_open = True

    def run_work(self, *, ends_transaction=False):
        is_reversible = self.is_open and self.has_complete_rollback and not ends_transaction
        self.has_changed_data = not is_reversible
        self.run_step("work")

    def prepare_for_commit(self):
        self.run_step("finish")
        return self.is_open

    def commit(self):
        self.run_step("commit")
        self.has_changed_data, self.is_open = True, False
        self.run_step("reply")

    def is_commit_rejected(self):
        return self.is_open

    def is_in_transaction(self):
        return self.is_open

    def get_rollback_effect(self):
        return Effect.PARTIAL if self.has_changed_data else Effect.ROLLED_BACK

    def has_committed(self, _):
        return self.has_changed_data


def raise_error(_):
    raise ProcessFailed("The statement failed.")


def mark_lost(harness):
    harness.reply = UpdateResult.OWNERSHIP_LOST


@pytest.fixture(autouse=True)
def _use_fixed_token(monkeypatch):
    monkeypatch.setattr(transactions, "build_recovery_token", lambda *_: TOKEN)


def run_session(session, *, is_atomic=True, ends_transaction=False):
    with suppress(ProcessFailed, ExecutionInterruptedError):
        transactions.run_and_commit(
            session.harness.context,
            session,
            lambda: session.run_work(ends_transaction=ends_transaction),
            is_atomic=is_atomic,
            may_end_transaction=ends_transaction,
        )


@pytest.mark.parametrize("fail", [raise_error, mark_lost, ExecutionHarness.expire_timeout])
@pytest.mark.parametrize("faulty_step", STEP_NAMES)
def test_changed_data_is_never_reported_as_rolled_back(faulty_step, fail):
    for is_atomic, ends_transaction, has_complete_rollback in product([True, False], repeat=3):
        harness = ExecutionHarness()
        session = FaultySession(
            harness, faulty_step, fail, has_complete_rollback=has_complete_rollback
        )

        run_session(session, is_atomic=is_atomic, ends_transaction=ends_transaction)

        if session.has_changed_data:
            assert harness.effects.effect in (Effect.PARTIAL, Effect.UNKNOWN)


@pytest.mark.parametrize(
    ("faulty_step", "fail", "expected_effect", "expected_token"),
    [
        ("work", raise_error, Effect.ROLLED_BACK, None),
        ("work", mark_lost, Effect.ROLLED_BACK, None),
        ("work", ExecutionHarness.expire_timeout, Effect.ROLLED_BACK, None),
        ("commit", raise_error, Effect.ROLLED_BACK, TOKEN),
        ("reply", raise_error, Effect.UNKNOWN, TOKEN),
    ],
)
def test_a_transaction_is_in_doubt_only_if_its_commit_gets_no_response(
    faulty_step, fail, expected_effect, expected_token
):
    harness = ExecutionHarness()

    run_session(FaultySession(harness, faulty_step, fail))

    assert (harness.effects.effect, harness.stored_token) == (expected_effect, expected_token)


@pytest.mark.parametrize(
    ("has_untagged_rows", "has_committed", "expected_effect", "keeps_token"),
    [
        (False, True, Effect.COMPLETE, False),
        (False, False, Effect.ROLLED_BACK, False),
        (False, None, Effect.UNKNOWN, False),
        (True, True, Effect.COMPLETE, False),
        (True, False, Effect.UNKNOWN, True),
        (True, None, Effect.UNKNOWN, True),
    ],
)
def test_a_recovery_attempt_records_the_reported_commit_outcome(
    has_untagged_rows, has_committed, expected_effect, keeps_token
):
    harness = ExecutionHarness(token=RecoveryToken("742", has_untagged_rows))
    session = FaultySession(harness, None, None)
    session.has_changed_data = has_committed
    execution = harness.context.spec.in_doubt_execution

    with nullcontext() if has_committed else pytest.raises(ProcessFailed):
        transactions.resolve_in_doubt(harness.context, execution, lambda _: nullcontext(session))

    snapshot = harness.effects.get_final_snapshot()
    assert (snapshot.effect, bool(snapshot.recovery_token)) == (expected_effect, keeps_token)
