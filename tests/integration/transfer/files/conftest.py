"""Fixtures for file loads. The tests of a module share one database of each dialect."""

from functools import cache

import pytest

from tests.support.file_loads import LoadHarness


@pytest.fixture(scope="module")
def get_database_url(create_module_database):
    return cache(create_module_database)


@pytest.fixture
def open_loader(tmp_path, get_database_url):
    def open_dialect(dialect):
        harness = LoadHarness(tmp_path / "project", get_database_url(dialect))
        harness.delete_table_and_files()
        return harness

    return open_dialect


@pytest.fixture(params=["sqlite", "postgresql", "sqlserver"])
def loader(request, open_loader):
    return open_loader(request.param)


@pytest.fixture
def sqlite_loader(open_loader):
    return open_loader("sqlite")


@pytest.fixture
def postgresql_loader(open_loader):
    return open_loader("postgresql")
