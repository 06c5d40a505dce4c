"""Makes a form's action idempotent, so that a double click or a resent form acts once."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

_MAX_ACTION_COUNT = 1000


@dataclass
class ActionOutcome:
    #: The batch on which the action has succeeded, or None if it has not run or has failed.
    batch_id: int | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


class CompletedActions:
    def __init__(self) -> None:
        #: Oldest first.
        self._outcomes: dict[str, ActionOutcome] = {}
        self._lock = threading.Lock()

    @contextmanager
    def lock_action(self, key: str | None) -> Iterator[ActionOutcome]:
        """Yield the outcome of the action `key`, once no other request is running that action.

        A `key` of None is for a request that runs no action.
        """
        with self._lock:
            outcome = self._outcomes.setdefault(key, ActionOutcome()) if key else ActionOutcome()
            if len(self._outcomes) > _MAX_ACTION_COUNT:
                del self._outcomes[next(iter(self._outcomes))]
        with outcome.lock:
            yield outcome
