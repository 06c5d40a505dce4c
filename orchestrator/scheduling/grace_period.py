"""The grace period in which heartbeats do not expire. Times are monotonic seconds."""

#: Two or three heartbeats: enough to distinguish a live handler from a dead one after a takeover.
TAKEOVER_GRACE_SECONDS = 3


class GracePeriod:
    """The time during which a leader must not expire heartbeats. It never exceeds one lease."""

    def __init__(self, lease_seconds: float, now: float) -> None:
        self._lease_seconds = lease_seconds
        self._last_progress_at = now
        self._ends_at = 0.0

    def can_expire_heartbeats(self, now: float) -> bool:
        return now >= self._ends_at

    def record_takeover(self, now: float) -> None:
        """Extend the grace period after a takeover.

        The failure that ended the previous leader may also have delayed the handlers' heartbeats.
        """
        self._extend_period(TAKEOVER_GRACE_SECONDS, now)

    def record_clock_step(self, now: float) -> None:
        """Extend the grace period after a step of the store's clock.

        The computed age of a heartbeat is then wrong until the handler sends its next heartbeat.
        """
        self._extend_period(self._lease_seconds, now)

    def record_progress(self, now: float) -> None:
        """Record a successful store call at `now`, and extend the grace period if delayed.

        The period is extended if the time since the previous call is at least
        `TAKEOVER_GRACE_SECONDS` or half the lease. An outage or a lock that delayed the
        leader may also have blocked the handlers' store access.
        """
        pause_seconds, self._last_progress_at = now - self._last_progress_at, now
        if pause_seconds >= min(TAKEOVER_GRACE_SECONDS, self._lease_seconds / 2):
            self._extend_period(pause_seconds + TAKEOVER_GRACE_SECONDS, now)

    def _extend_period(self, seconds: float, now: float) -> None:
        self._ends_at = max(self._ends_at, now + min(seconds, self._lease_seconds))
