"""Runs a store transaction again after the database has rolled it back to break a deadlock."""

from collections.abc import Callable
from functools import wraps

from orchestrator.databases.base import MAX_DEADLOCK_ATTEMPTS
from orchestrator.model.errors import StoreUnavailableError


class StoreDeadlockError(StoreUnavailableError):
    """The transaction was a deadlock victim, so none of it was committed."""


def retry_on_deadlock[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Decorate `function` so that it is retried after a StoreDeadlockError.

    `function` must be safe to call again after its transaction is rolled back. After
    `MAX_DEADLOCK_ATTEMPTS` attempts, the wrapper raises StoreUnavailableError.
    """

    @wraps(function)
    def call_with_retries(*args: P.args, **kwargs: P.kwargs) -> T:
        attempt_count = 0
        while True:
            attempt_count += 1
            try:
                return function(*args, **kwargs)
            except StoreDeadlockError as error:
                if attempt_count == MAX_DEADLOCK_ATTEMPTS:
                    # Raise a different exception type, so that a decorated caller does
                    # not retry as well.
                    message = f"{error} The transaction deadlocked {attempt_count} times."
                    raise StoreUnavailableError(message) from None

    return call_with_retries
