"""The recorded effect never understates the actual one, for any actions or point of loss."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.model.errors import StoreUnavailableError
from orchestrator.model.execution import Effect, UpdateResult
from orchestrator.model.recovery_token import RecoveryToken
from tests.support.execution_harness import PLUGIN_DEFINITION, ExecutionHarness
from workers.context import ExecutionInterruptedError
from workers.effect_tracker import EffectState, EffectTransitionError

TOKEN = RecoveryToken("742")
HARMLESS_EFFECTS = (Effect.NOTHING, Effect.ROLLED_BACK)
ORIGINS = ["sql", "plugin", "recovery of a commit", "recovery of a rollback"]


class RunnerSimulation:
    """A simulated runner and its database, which holds the actual effect.

    Each action notifies the tracker first, and proceeds only if the tracker allows it. An action's
    preconditions exclude only impossible steps, so the tracker must prevent the unsafe ones.
    """

    def __init__(self, origin):
        self.is_recovery = origin.startswith("recovery")
        self.harness = (
            ExecutionHarness(PLUGIN_DEFINITION)
            if origin == "plugin"
            else ExecutionHarness(token=TOKEN if self.is_recovery else None)
        )
        self.context, self.effects = self.harness.context, self.harness.effects
        self.has_changed_data = origin == "recovery of a commit"
        self.has_finished = self.is_transaction_open = False

    def run_action(self, action):
        with suppress(EffectTransitionError, ExecutionInterruptedError):
            action(self)
        self.check_effect(self.harness.stored_effect)
        self.check_effect(self.effects.get_final_snapshot().effect)

    def check_effect(self, effect):
        assert not (effect in HARMLESS_EFFECTS and self.has_changed_data)
        assert effect is not Effect.COMPLETE or self.has_finished

    def get_state(self):
        harness, context, effects = self.harness, self.context, self.effects
        return (
            (effects.state, effects.get_heartbeat_snapshot(), effects.get_final_snapshot()),
            (harness.stored_effect, harness.stored_token, harness.reply, context.stop_status),
            (self.has_changed_data, self.has_finished, self.is_transaction_open),
        )

    # The runner

    def record_intent(self):
        self.effects.record_intent()

    def begin_transaction(self):
        self.effects.begin_transaction()
        self.is_transaction_open = True

    def begin_irreversible_work(self):
        self.effects.begin_irreversible_work()

    def change_data(self):
        if self.effects.state is EffectState.APPLYING:
            self.has_changed_data = True

    def run_package(self):
        self.effects.record_intent(TOKEN)
        self.has_changed_data = True
        self.check_effect(self.harness.stored_effect)
        self.effects.record_partial_effect()

    def fail_to_start(self):
        if not self.has_changed_data:
            self.effects.record_start_failure()

    def commit_transaction(self):
        if self.is_transaction_open or self.has_changed_data:
            self.effects.record_intent(TOKEN)
            self.has_changed_data, self.is_transaction_open = True, False

    def fail_to_commit(self):
        self.effects.record_intent(TOKEN)
        self.is_transaction_open = False
        self.effects.record_commit_rejection()

    def commit_only_untagged_rows(self):
        if self.is_transaction_open:
            self.commit_transaction()
            self.effects.record_untagged_rows()
            self.effects.record_commit_rejection()

    def roll_back(self):
        if self.is_transaction_open:
            self.effects.record_rollback(Effect.ROLLED_BACK)
            self.is_transaction_open = False

    def lose_connection(self):
        self.effects.record_connection_loss()

    def resolve_in_doubt(self):
        if self.is_recovery:
            self.effects.resolve_in_doubt(self.has_changed_data)
            self.has_finished = self.has_changed_data

    def finish_work(self):
        self.effects.record_completion()
        self.has_finished = True

    def publish_completion(self):
        self.effects.publish_completion()

    # The handler's threads, the clock and the coordinator

    def send_heartbeat(self):
        self.context.send_heartbeat()

    def drop_heartbeat(self):
        reply, self.harness.reply = self.harness.reply, StoreUnavailableError("No route.")
        with suppress(StoreUnavailableError):
            self.context.send_heartbeat()
        self.harness.reply = reply

    def expire_timeout(self):
        self.harness.expire_timeout()

    def request_stop(self):
        if self.harness.reply is UpdateResult.ACCEPTED:
            self.harness.reply = UpdateResult.STOP_REQUESTED

    def mark_lost(self):
        """Make the stored effect final, although the handler is still running."""
        self.harness.reply = UpdateResult.OWNERSHIP_LOST


ACTIONS = [
    method
    for name, method in vars(RunnerSimulation).items()
    if callable(method) and name not in ("__init__", "run_action", "check_effect", "get_state")
]


def run_actions(origin, actions):
    simulation = RunnerSimulation(origin)
    for action in actions:
        simulation.run_action(action)
    return simulation


def test_every_reachable_state_is_safe():
    """Check the safety of every reachable state, by breadth-first search.

    The search extends one action sequence for each distinct state.
    """
    sequences, visited_states = [(origin, []) for origin in ORIGINS], set()
    for origin, actions in sequences:
        for action in ACTIONS:
            state = run_actions(origin, [*actions, action]).get_state()
            if (origin, state) not in visited_states:
                visited_states.add((origin, state))
                sequences.append((origin, [*actions, action]))

    assert {state[0][0] for _, state in visited_states} == set(EffectState)


@pytest.mark.parametrize("origin", ORIGINS)
@given(st.lists(st.tuples(st.sampled_from(ACTIONS), st.floats(0, 2000)), max_size=30))
def test_any_timed_sequence_is_safe(origin, timed_actions):
    simulation = RunnerSimulation(origin)
    for action, seconds in timed_actions:
        simulation.harness.seconds += seconds
        simulation.context.enforce_stop()
        simulation.run_action(action)
