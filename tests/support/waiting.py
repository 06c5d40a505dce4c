"""The polling helper with which tests wait for a condition."""

import time

_MIN_INTERVAL_SECONDS = 0.001
_MAX_BACKOFF_SECONDS = 0.03
_MAX_INTERVAL_SECONDS = 0.25


def wait_until(condition, description="a condition", timeout=60):
    """Return the first true result of `condition`, or raise TimeoutError after `timeout` s."""
    deadline = time.monotonic() + timeout
    backoff_seconds = _MIN_INTERVAL_SECONDS
    while True:
        started_at = time.monotonic()
        if result := condition():
            return result
        finished_at = time.monotonic()
        if finished_at > deadline:
            raise TimeoutError(f"Timed out after {timeout:g} s waiting for {description}.")
        backoff_seconds = min(2 * backoff_seconds, _MAX_BACKOFF_SECONDS)
        # Poll an expensive condition, such as a command, less often, or it would occupy a core.
        time.sleep(min(backoff_seconds + 3 * (finished_at - started_at), _MAX_INTERVAL_SECONDS))
