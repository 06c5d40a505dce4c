"""Retries a store operation while the store is unavailable."""

import math
import time
from collections.abc import Callable

from orchestrator.model.errors import PreconditionError, StoreUnavailableError


def retry_while_unavailable[T](
    call: Callable[[], T],
    *,
    rejection_timeout_seconds: float = math.inf,
    on_error: Callable[[PreconditionError], None] | None = None,
    interval_seconds: float = 0.5,
) -> T:
    """Return the result of `call`, retrying it while the store is unavailable.

    Retries are `interval_seconds` apart. Any PreconditionError other than
    StoreUnavailableError, such as a revoked grant, is re-raised once such errors have
    occurred consecutively for `rejection_timeout_seconds`. `on_error` is called with each
    retried error whose message differs from that of the previous error.
    """
    last_message, rejected_since = None, None
    while True:
        try:
            return call()
        except PreconditionError as error:
            if isinstance(error, StoreUnavailableError):
                rejected_since = None
            else:
                rejected_since = rejected_since or time.monotonic()
                if time.monotonic() - rejected_since >= rejection_timeout_seconds:
                    raise
            if on_error and str(error) != last_message:
                on_error(error)
            last_message = str(error)
        time.sleep(interval_seconds)
