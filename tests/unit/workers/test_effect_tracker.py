"""The transitions of EffectTracker, and what it reports after each."""

from operator import methodcaller

import pytest

from orchestrator.model.execution import Effect, UpdateResult
from orchestrator.model.recovery_token import RecoveryToken, UncollectedLogResult
from tests.support.execution_harness import PLUGIN_DEFINITION, ExecutionHarness
from workers.context import ExecutionInterruptedError
from workers.effect_tracker import (
    FINAL_EFFECTS,
    TRANSITIONS,
    EffectEvent,
    EffectState,
    EffectTransitionError,
)

TOKEN = RecoveryToken("742")
HARNESS_ARGUMENTS = {
    "sql": {},
    "plugin": {"definition": PLUGIN_DEFINITION},
    "recovery": {"token": TOKEN},
}
STEPS = {
    "intent": methodcaller("record_intent"),
    "transaction": methodcaller("begin_transaction"),
    "irreversible": methodcaller("begin_irreversible_work"),
    "start_failure": methodcaller("record_start_failure"),
    "rejection": methodcaller("record_commit_rejection"),
    "rollback": methodcaller("record_rollback", Effect.ROLLED_BACK),
    "partial_rollback": methodcaller("record_rollback", Effect.PARTIAL),
    "unknown_rollback": methodcaller("record_rollback", Effect.UNKNOWN),
    "partial": methodcaller("record_partial_effect"),
    "untagged": methodcaller("record_untagged_rows"),
    "disconnect": methodcaller("record_connection_loss"),
    "committed": methodcaller("resolve_in_doubt", True),
    "aborted": methodcaller("resolve_in_doubt", False),
    "unanswered": methodcaller("resolve_in_doubt", None),
    "complete": methodcaller("record_completion"),
    "defer": methodcaller("defer_collection", UncollectedLogResult()),
    "publish": methodcaller("publish_completion"),
}


def run_steps(scenario):
    """Run `scenario` on a new `ExecutionHarness`, and return the harness.

    `scenario` is a space-separated string: one key of HARNESS_ARGUMENTS, followed by
    keys of STEPS.
    """
    harness_name, *step_names = scenario.split()
    harness = ExecutionHarness(**HARNESS_ARGUMENTS[harness_name])
    for name in step_names:
        STEPS[name](harness.effects)
    return harness


@pytest.mark.parametrize(
    ("scenario", "final_effect", "effect_if_lost"),
    [
        ("sql", "Nothing", "Nothing"),
        ("sql start_failure", "Nothing", "Nothing"),
        ("sql transaction", "RolledBack", "Nothing"),
        ("sql transaction disconnect", "RolledBack", "Nothing"),
        ("sql transaction rollback", "RolledBack", "Nothing"),
        ("sql transaction intent", "Unknown", "Unknown"),
        ("sql transaction intent rejection", "RolledBack", "Unknown"),
        ("sql transaction intent rejection partial", "Partial", "Unknown"),
        ("sql transaction intent untagged rejection", "Unknown", "Unknown"),
        ("sql transaction intent complete", "Complete", "Unknown"),
        ("sql transaction intent complete defer", "Complete", "Unknown"),
        ("sql transaction intent complete publish", "Complete", "Complete"),
        ("sql intent transaction", "RolledBack", "Unknown"),
        ("sql intent transaction partial_rollback", "Partial", "Unknown"),
        ("sql intent transaction partial_rollback disconnect", "Unknown", "Unknown"),
        ("sql intent transaction unknown_rollback", "Unknown", "Unknown"),
        ("sql intent irreversible", "Partial", "Unknown"),
        ("sql intent irreversible disconnect", "Unknown", "Unknown"),
        ("sql intent irreversible intent rejection", "Partial", "Unknown"),
        ("sql intent start_failure", "Nothing", "Unknown"),
        ("sql intent partial", "Partial", "Unknown"),
        ("plugin", "Partial", "Unknown"),
        ("plugin start_failure", "Nothing", "Unknown"),
        ("plugin complete", "Complete", "Unknown"),
        ("plugin complete publish disconnect", "Complete", "Complete"),
        ("recovery", "Unknown", "Unknown"),
        ("recovery committed", "Complete", "Unknown"),
        ("recovery aborted", "RolledBack", "Unknown"),
        ("recovery unanswered", "Unknown", "Unknown"),
    ],
)
def test_a_scenario_reports_its_effects(scenario, final_effect, effect_if_lost):
    harness = run_steps(scenario)

    harness.context.send_heartbeat()

    assert harness.effects.get_final_snapshot().effect == final_effect
    assert harness.stored_effect == effect_if_lost


@pytest.mark.parametrize(
    ("scenario", "illegal_step"),
    [
        ("sql", "irreversible"),
        ("sql", "publish"),
        ("sql transaction", "irreversible"),
        ("sql transaction", "complete"),
        ("sql transaction", "aborted"),
        ("sql transaction intent", "start_failure"),
        ("sql transaction intent", "rollback"),
        ("sql transaction intent rejection", "complete"),
        ("sql intent irreversible", "transaction"),
        ("sql intent partial", "start_failure"),
        ("plugin", "rollback"),
        ("plugin", "defer"),
        ("plugin complete", "start_failure"),
        ("plugin complete publish", "defer"),
        ("recovery", "transaction"),
    ],
)
def test_an_illegal_step_raises_and_changes_nothing(scenario, illegal_step):
    effects = run_steps(scenario).effects
    expected = effects.state, effects.get_final_snapshot()

    with pytest.raises(EffectTransitionError, match=effects.state.name):
        STEPS[illegal_step](effects)

    assert (effects.state, effects.get_final_snapshot()) == expected


def test_the_tables_cover_every_event_and_state():
    assert (set(TRANSITIONS), set(FINAL_EFFECTS)) == (set(EffectEvent), set(EffectState))


def test_an_intent_stores_its_token_and_fence_before_it_returns():
    harness = run_steps("sql transaction")

    harness.effects.record_intent(TOKEN, is_fenced=True)

    (update,) = harness.updates
    assert (update.effect, update.recovery_token, update.is_fenced) == (Effect.UNKNOWN, TOKEN, True)


@pytest.mark.parametrize("reply", [UpdateResult.STOP_REQUESTED, UpdateResult.OWNERSHIP_LOST])
def test_an_intent_that_is_not_accepted_interrupts_the_work(reply):
    harness = run_steps("sql transaction")
    harness.reply = reply

    with pytest.raises(ExecutionInterruptedError):
        harness.effects.record_intent(TOKEN)

    assert harness.effects.effect is Effect.ROLLED_BACK


@pytest.mark.parametrize("has_committed", ["committed", "aborted", "unanswered"])
def test_only_the_final_update_clears_the_token_of_a_recovery_attempt(has_committed):
    harness = run_steps(f"recovery {has_committed}")

    harness.context.send_heartbeat()

    assert harness.stored_token == TOKEN
    assert harness.effects.get_final_snapshot().recovery_token == RecoveryToken()


def test_a_stop_after_a_timeout_sets_a_flag_in_the_existing_recovery_token():
    effects = run_steps("recovery").effects

    effects.record_stop_after_timeout()

    expected = RecoveryToken("742", is_stopping_after_timeout=True)
    assert effects.get_final_snapshot().recovery_token == expected


def test_a_deferred_collection_without_results_still_needs_recovery():
    assert run_steps("plugin complete defer").effects.get_final_snapshot().recovery_token


@pytest.mark.parametrize(
    ("scenario", "expected"),
    [("recovery", True), ("recovery unanswered", False), ("sql transaction intent", False)],
)
def test_an_outcome_is_in_doubt_only_with_a_token(scenario, expected):
    assert run_steps(scenario).effects.is_in_doubt is expected
