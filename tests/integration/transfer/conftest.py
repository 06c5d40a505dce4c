"""Fixtures with a source and a sink, for each route that rows can take."""

import pytest

from tests.support.transfers import TransferHarness

#: Each value names the source's dialect, and then the sink's if that is another database.
ROUTES = [
    "sqlite",
    "postgresql",
    "postgresql-postgresql",
    "postgresql-sqlite",
    "sqlite-postgresql",
    "sqlserver",
    "postgresql-sqlserver",
    "sqlserver-postgresql",
]


@pytest.fixture
def open_harness(tmp_path, create_database):
    def open_route(route):
        urls = [create_database(dialect) for dialect in route.split("-")]
        return TransferHarness(tmp_path, urls[0], urls[-1])

    return open_route


@pytest.fixture(params=ROUTES)
def harness(request, open_harness):
    return open_harness(request.param)


@pytest.fixture
def piped(open_harness):
    """A harness with two PostgreSQL databases."""
    return open_harness("postgresql-postgresql")
