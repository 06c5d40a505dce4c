"""Reads and updates the lease row, which identifies the leader.

The row is also the store's write lock, which callers acquire through
`Store.write_transaction`.
"""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, select, update

from orchestrator.store import compiled_statements
from orchestrator.store.columns import Now
from orchestrator.store.tables import lease


class Lease(NamedTuple):
    """The lease row, with the store's time when it was read."""

    holder: str | None
    renewed_at: datetime
    seconds: float
    #: Incremented by each write transaction, which tells the leader to reload its batches.
    revision: int
    now: datetime

    @property
    def has_expired(self) -> bool:
        # A renewal that far in the future predates a backward step of the clock.
        return abs(self.now - self.renewed_at).total_seconds() >= self.seconds

    @property
    def leader(self) -> str | None:
        """The lease holder, or None if there is no holder or the lease has expired."""
        return None if self.has_expired else self.holder


_COLUMNS = (*lease.c["Holder", "RenewedDateTime", "LeaseSeconds", "Revision"], Now())
_READ = select(*_COLUMNS)
_LOCK = update(lease).values(Revision=lease.c.Revision + 1).returning(*_COLUMNS)
_RENEW = (
    update(lease)
    .where(lease.c.Holder == bindparam("holder"))
    .values(RenewedDateTime=Now())
    .returning(lease.c.RenewedDateTime, lease.c.Revision)
)


def get_installation_id(connection: Connection) -> str:
    return str(connection.scalar(select(lease.c.InstallationId)))


def read_lease(connection: Connection) -> Lease:
    return Lease(*connection.execute(_READ).one())


def lock_lease(connection: Connection) -> Lease:
    """Lock the lease row until the transaction ends, and increment its revision.

    This waits for the leader's current tick, and blocks its next one.
    """
    return Lease(*connection.execute(_LOCK).one())


def acquire_lease(connection: Connection, holder: str, seconds: float) -> bool:
    """Acquire the lease for `holder`, with a duration of `seconds`.

    Return True, or False if another holder's lease is valid.
    """
    if lock_lease(connection).leader not in (None, holder):
        return False
    _set_holder(connection, holder, seconds)
    return True


def renew_lease(connection: Connection, holder: str) -> tuple[datetime, int] | None:
    """Renew the lease of `holder`, and return (store time, lease revision).

    Return None if `holder` no longer holds the lease.
    """
    rows = compiled_statements.fetch_rows(connection, _RENEW, {"holder": holder})
    return next(((now, revision) for now, revision in rows), None)


def release_lease(connection: Connection, holder: str) -> None:
    """Release the lease, so that any coordinator can acquire it immediately.

    Running batches count as abandoned only when the lease would have expired.
    """
    connection.execute(update(lease).where(lease.c.Holder == holder).values(Holder=None))


def extend_vacant_lease(connection: Connection, locked_at: datetime, seconds: float) -> None:
    """Renew a lease that has no leader, so that a new batch does not count as abandoned.

    Expiry is evaluated at `locked_at`, since a leader cannot renew the lease during the lock.
    """
    if read_lease(connection)._replace(now=locked_at).leader is None:
        _set_holder(connection, None, seconds)


def _set_holder(connection: Connection, holder: str | None, seconds: float) -> None:
    connection.execute(
        update(lease).values(Holder=holder, RenewedDateTime=Now(), LeaseSeconds=seconds)
    )
