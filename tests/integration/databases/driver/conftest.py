"""Fixtures for tests of Microsoft's ODBC driver against a scripted server, with no SQL Server."""

import pytest

from tests.support.tds.engine import ScriptedEngine


@pytest.fixture
def engine(tds_server):
    yield ScriptedEngine(tds_server)
    assert tds_server.find_description_requests() == []


@pytest.fixture
def project(local, engine):
    """A project with a SQLite store, whose only connection leads to the scripted server."""
    local.write_settings("[retry]\ninitial_interval = 0", db=engine.server.build_url())
    return local
