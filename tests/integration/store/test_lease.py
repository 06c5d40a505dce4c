"""The lease and the write lock, on every database."""

import pytest
from sqlalchemy import select, update

from orchestrator.store import (
    lease,
    tables,
)
from orchestrator.store.clock import get_store_time


def test_another_holder_acquires_a_lease_only_after_it_expires(store):
    with store.transaction() as connection:
        assert lease.acquire_lease(connection, "first", 1000)
        assert not lease.acquire_lease(connection, "second", 1000)
        connection.execute(update(tables.lease).values(LeaseSeconds=0))
        assert lease.acquire_lease(connection, "second", 1000)
        assert lease.renew_lease(connection, "first") is None
        lease.release_lease(connection, "first")
        assert connection.scalar(select(tables.lease.c.Holder)) == "second"


@pytest.mark.parametrize(("dry_run", "expected"), [(False, 1), (True, 0)])
def test_a_write_transaction_increments_the_revision_unless_it_is_a_dry_run(
    store, dry_run, expected
):
    with store.write_transaction(dry_run=dry_run) as (connection, _):
        assert lease.read_lease(connection).revision == expected


def test_a_write_transaction_yields_the_stores_time(store):
    with store.connect() as connection:
        start = get_store_time(connection)

    with store.write_transaction() as (connection, now):
        assert start <= now <= get_store_time(connection)
