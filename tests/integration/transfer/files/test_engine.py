"""The embedded DuckDB can be stopped, and downloads nothing."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from orchestrator.transfer.files.engine import Engine, EngineError
from tests.support.waiting import wait_until

ENDLESS_SQL = "SELECT range::VARCHAR FROM range(1000000000000000)"


@pytest.fixture
def engine():
    with closing(Engine()) as instance:
        yield instance


def test_an_interrupt_ends_a_query(engine):
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(engine.run_query, f"SELECT max(v) FROM ({ENDLESS_SQL}) t(v)")
        wait_until(lambda: engine.interrupt_query() or future.done(), "the query to end")
    assert isinstance(future.exception(), EngineError)


def test_closing_a_stream_ends_its_query(engine):
    with closing(engine.stream_lines(ENDLESS_SQL)) as chunks:
        assert next(chunks).startswith(b"0\n1\n")
    assert engine.run_query("SELECT 1") == [(1,)]


def test_a_stream_raises_the_error_of_its_query(engine):
    with pytest.raises(EngineError, match="expected failure"):
        list(engine.stream_lines("SELECT error('expected failure')::VARCHAR"))


def test_extensions_are_neither_installed_nor_loaded(engine):
    sql = "SELECT value FROM duckdb_settings() WHERE name LIKE 'auto%_known_extensions'"
    assert engine.run_query(sql) == [("false",), ("false",)]
