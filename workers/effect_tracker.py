"""The state machine that tracks what an execution has changed.

The retry decision depends on the stored effect, so the stored effect must never understate the
actual changes. There are two cases:

- The execution ends, and its final update carries the effect of the current state.
- The handler is lost, and the store keeps the effect of the last heartbeat. So a runner calls
  `record_intent` before any irreversible operation, and that call returns only when the store holds
  Unknown. Executions of a kind that records no intent are reserved as Unknown.
"""

from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import NamedTuple

from orchestrator.model.execution import Effect
from orchestrator.model.recovery_token import RecoveryToken, UncollectedLogResult


class EffectState(Enum):
    NOT_STARTED = auto()
    #: The store holds Unknown, and the work may have started.
    INTENT_RECORDED = auto()
    #: The work is running in a transaction that a failure rolls back.
    IN_TRANSACTION = auto()
    #: The work is running, and a failure does not undo it.
    APPLYING = auto()
    #: The transaction that holds all of the work may have committed.
    COMMITTING = auto()
    #: A commit that follows irreversible work may have succeeded.
    COMMITTING_REMAINDER = auto()
    #: The outcome of an earlier attempt is being queried.
    RECOVERING = auto()
    ROLLED_BACK = auto()
    PARTIAL = auto()
    UNKNOWN = auto()
    COMPLETE = auto()
    #: Heartbeats report Complete, so the execution ends Done even if its handler is lost.
    PUBLISHED = auto()


class EffectEvent(Enum):
    RECORD_INTENT = auto()
    BEGIN_TRANSACTION = auto()
    BEGIN_IRREVERSIBLE_WORK = auto()
    FAIL_TO_START = auto()
    REJECT_COMMIT = auto()
    ROLL_BACK = auto()
    LEAVE_PARTIAL_EFFECT = auto()
    LOSE_OUTCOME = auto()
    COMPLETE = auto()
    PUBLISH = auto()


#: For each event, the state that follows each state in which the event is legal.
TRANSITIONS: Mapping[EffectEvent, Mapping[EffectState, EffectState]] = {
    EffectEvent.RECORD_INTENT: {
        EffectState.NOT_STARTED: EffectState.INTENT_RECORDED,
        EffectState.IN_TRANSACTION: EffectState.COMMITTING,
        EffectState.APPLYING: EffectState.COMMITTING_REMAINDER,
        EffectState.RECOVERING: EffectState.UNKNOWN,
        EffectState.UNKNOWN: EffectState.UNKNOWN,
    },
    EffectEvent.BEGIN_TRANSACTION: {
        EffectState.NOT_STARTED: EffectState.IN_TRANSACTION,
        EffectState.INTENT_RECORDED: EffectState.IN_TRANSACTION,
    },
    EffectEvent.BEGIN_IRREVERSIBLE_WORK: {EffectState.INTENT_RECORDED: EffectState.APPLYING},
    EffectEvent.FAIL_TO_START: {
        EffectState.NOT_STARTED: EffectState.NOT_STARTED,
        EffectState.INTENT_RECORDED: EffectState.NOT_STARTED,
        EffectState.APPLYING: EffectState.NOT_STARTED,
        EffectState.RECOVERING: EffectState.NOT_STARTED,
    },
    EffectEvent.REJECT_COMMIT: {
        EffectState.COMMITTING: EffectState.ROLLED_BACK,
        EffectState.COMMITTING_REMAINDER: EffectState.PARTIAL,
        EffectState.UNKNOWN: EffectState.UNKNOWN,
    },
    EffectEvent.ROLL_BACK: {
        EffectState.IN_TRANSACTION: EffectState.ROLLED_BACK,
        EffectState.RECOVERING: EffectState.ROLLED_BACK,
        EffectState.ROLLED_BACK: EffectState.ROLLED_BACK,
    },
    EffectEvent.LEAVE_PARTIAL_EFFECT: {
        EffectState.INTENT_RECORDED: EffectState.PARTIAL,
        EffectState.IN_TRANSACTION: EffectState.PARTIAL,
        EffectState.COMMITTING_REMAINDER: EffectState.PARTIAL,
        EffectState.RECOVERING: EffectState.PARTIAL,
        EffectState.ROLLED_BACK: EffectState.PARTIAL,
    },
    EffectEvent.LOSE_OUTCOME: {
        EffectState.IN_TRANSACTION: EffectState.UNKNOWN,
        EffectState.APPLYING: EffectState.UNKNOWN,
        EffectState.COMMITTING: EffectState.UNKNOWN,
        EffectState.COMMITTING_REMAINDER: EffectState.UNKNOWN,
        EffectState.RECOVERING: EffectState.UNKNOWN,
        EffectState.ROLLED_BACK: EffectState.UNKNOWN,
        EffectState.PARTIAL: EffectState.UNKNOWN,
        EffectState.UNKNOWN: EffectState.UNKNOWN,
    },
    EffectEvent.COMPLETE: {
        EffectState.NOT_STARTED: EffectState.COMPLETE,
        EffectState.INTENT_RECORDED: EffectState.COMPLETE,
        EffectState.APPLYING: EffectState.COMPLETE,
        EffectState.COMMITTING: EffectState.COMPLETE,
        EffectState.COMMITTING_REMAINDER: EffectState.COMPLETE,
        EffectState.RECOVERING: EffectState.COMPLETE,
        EffectState.PARTIAL: EffectState.COMPLETE,
        EffectState.UNKNOWN: EffectState.COMPLETE,
        EffectState.COMPLETE: EffectState.COMPLETE,
    },
    EffectEvent.PUBLISH: {
        EffectState.COMPLETE: EffectState.PUBLISHED,
        EffectState.PUBLISHED: EffectState.PUBLISHED,
    },
}

#: The effect of an execution that ends in each state.
FINAL_EFFECTS: Mapping[EffectState, Effect] = {
    EffectState.NOT_STARTED: Effect.NOTHING,
    EffectState.INTENT_RECORDED: Effect.UNKNOWN,
    EffectState.IN_TRANSACTION: Effect.ROLLED_BACK,
    EffectState.APPLYING: Effect.PARTIAL,
    EffectState.COMMITTING: Effect.UNKNOWN,
    EffectState.COMMITTING_REMAINDER: Effect.UNKNOWN,
    EffectState.RECOVERING: Effect.UNKNOWN,
    EffectState.ROLLED_BACK: Effect.ROLLED_BACK,
    EffectState.PARTIAL: Effect.PARTIAL,
    EffectState.UNKNOWN: Effect.UNKNOWN,
    EffectState.COMPLETE: Effect.COMPLETE,
    EffectState.PUBLISHED: Effect.COMPLETE,
}

_ROLLBACK_EVENTS = {
    Effect.ROLLED_BACK: EffectEvent.ROLL_BACK,
    Effect.PARTIAL: EffectEvent.LEAVE_PARTIAL_EFFECT,
    Effect.UNKNOWN: EffectEvent.LOSE_OUTCOME,
}
_RECOVERY_EVENTS = {
    True: EffectEvent.COMPLETE,
    False: EffectEvent.ROLL_BACK,
    None: EffectEvent.LOSE_OUTCOME,
}


class EffectTransitionError(RuntimeError):
    """A runner has reported an event that is illegal in the current state."""


class EffectSnapshot(NamedTuple):
    """The effect fields of one update. None leaves the stored value unchanged."""

    effect: Effect | None
    recovery_token: RecoveryToken | None
    #: A later attempt can terminate this one on the server, without help from this machine.
    is_fenced: bool


class EffectTracker:
    """The effect of one execution. The runner's thread changes it, and any thread may read it."""

    def __init__(
        self,
        reserved_effect: Effect,
        inherited_token: RecoveryToken | None,
        confirm_ownership: Callable[[], None],
    ) -> None:
        """Initialize the state from `reserved_effect`, the effect stored at reservation.

        For a recovery attempt, `inherited_token` is the in-doubt execution's recovery token.
        `confirm_ownership` must return only after the store has accepted a new heartbeat.
        """
        if inherited_token is not None:
            self._state = EffectState.RECOVERING
        elif reserved_effect is Effect.UNKNOWN:
            self._state = EffectState.APPLYING
        else:
            self._state = EffectState.NOT_STARTED
        self._token = inherited_token
        self._is_fenced = inherited_token is not None
        self._has_intent = False
        self._confirm_ownership = confirm_ownership

    @property
    def state(self) -> EffectState:
        return self._state

    @property
    def effect(self) -> Effect:
        """The effect of the execution if it ended now."""
        return FINAL_EFFECTS[self._state]

    @property
    def is_in_doubt(self) -> bool:
        """Whether the outcome is unknown, and a recovery attempt can query it."""
        return self.effect is Effect.UNKNOWN and bool(self._token)

    def get_heartbeat_snapshot(self) -> EffectSnapshot:
        """Return the effect fields to store in case the handler is lost."""
        effect = Effect.UNKNOWN if self._has_intent else None
        if self._state is EffectState.PUBLISHED:
            effect = Effect.COMPLETE
        # Only the final update clears a token. If this attempt is lost, the next attempt queries
        # the outcome again.
        return EffectSnapshot(effect, self._token or None, self._is_fenced)

    def get_final_snapshot(self) -> EffectSnapshot:
        return EffectSnapshot(self.effect, self._token, self._is_fenced)

    def record_intent(self, token: RecoveryToken | None = None, *, is_fenced: bool = False) -> None:
        """Record durably that side effects may follow, with the recovery `token`, if any.

        Call this before any irreversible operation. `is_fenced` means that a later attempt
        can terminate this one on the server, from any machine. If the execution has been
        stopped, raise ExecutionInterruptedError and leave the state unchanged.
        """
        next_state = self._get_next_state(EffectEvent.RECORD_INTENT)
        self._token, self._is_fenced, self._has_intent = token or None, is_fenced, True
        self._confirm_ownership()
        self._state = next_state

    def begin_transaction(self) -> None:
        """Record the start of work that a failure rolls back. No change may precede this call."""
        self._apply_event(EffectEvent.BEGIN_TRANSACTION)

    def begin_irreversible_work(self) -> None:
        """Record the start of work that a failure does not undo. Call `record_intent` first."""
        self._apply_event(EffectEvent.BEGIN_IRREVERSIBLE_WORK)

    def record_start_failure(self) -> None:
        """Record that the work is known not to have started."""
        self._apply_event(EffectEvent.FAIL_TO_START)

    def record_commit_rejection(self) -> None:
        """Record that the server rejected the commit and rolled its transaction back."""
        self._apply_event(EffectEvent.REJECT_COMMIT)

    def record_rollback(self, remaining_effect: Effect) -> None:
        """Record `remaining_effect`, the effect that remains after a rollback.

        `remaining_effect` includes any commits that the work itself made.
        """
        self._apply_event(_ROLLBACK_EVENTS[remaining_effect])

    def record_partial_effect(self) -> None:
        """Record that the work is no longer running, and that some of its changes may remain."""
        self._apply_event(EffectEvent.LEAVE_PARTIAL_EFFECT)

    def record_untagged_rows(self) -> None:
        """Record the commit of rows that no later attempt can identify and replace.

        The effect becomes Unknown, and a later rejected commit does not change it.
        """
        self._apply_event(EffectEvent.LOSE_OUTCOME)

    def record_connection_loss(self) -> None:
        """Record that the connection was lost, so an irreversible statement may still complete.

        This applies only if the effect is Partial. Other states are unaffected, because the server
        rolls back the transaction of a lost connection.
        """
        if self.effect is Effect.PARTIAL:
            self._apply_event(EffectEvent.LOSE_OUTCOME)

    def record_stop_after_timeout(self) -> None:
        """Set `is_stopping_after_timeout` on the recovery token, if there is one.

        A recovery attempt then continues to stop the timed-out work.
        """
        if self._token:
            self._token = self._token._replace(is_stopping_after_timeout=True)

    def resolve_in_doubt(self, has_committed: bool | None) -> None:
        """Record whether the earlier attempt committed. `has_committed` is None if unknown."""
        self._require_state(EffectState.RECOVERING, "resolve_in_doubt")
        self._apply_event(_RECOVERY_EVENTS[has_committed])
        self._token = RecoveryToken()

    def record_completion(self) -> None:
        self._apply_event(EffectEvent.COMPLETE)

    def defer_collection(self, collection: UncollectedLogResult) -> None:
        """Store `collection` in the recovery token, for the next attempt to read.

        That attempt only collects the log entries of the completed work.
        """
        self._require_state(EffectState.COMPLETE, "defer_collection")
        self._token = RecoveryToken(deferred_collection=collection)

    def publish_completion(self) -> None:
        """Report the effect Complete in later heartbeats.

        Call this after the watermark has been collected.
        """
        self._apply_event(EffectEvent.PUBLISH)

    def _apply_event(self, event: EffectEvent) -> None:
        self._state = self._get_next_state(event)

    def _get_next_state(self, event: EffectEvent) -> EffectState:
        if (next_state := TRANSITIONS[event].get(self._state)) is None:
            raise EffectTransitionError(
                f"Event {event.name} is illegal in state {self._state.name}."
            )
        return next_state

    def _require_state(self, expected_state: EffectState, method_name: str) -> None:
        if self._state is not expected_state:
            raise EffectTransitionError(
                f"{method_name} requires state {expected_state.name}, not {self._state.name}."
            )
