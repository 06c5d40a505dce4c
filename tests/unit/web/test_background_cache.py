"""The cache of results that are computed in threads."""

from itertools import count
from threading import Event

import pytest

from orchestrator.web.background_cache import BackgroundCache

TIMEOUT_SECONDS = 60


def test_a_slow_result_is_pending_and_is_computed_once():
    cache, is_released = BackgroundCache(), Event()

    assert cache.get_result("key", is_released.wait, 0) is None
    is_released.set()
    assert cache.get_result("key", lambda: "second value", TIMEOUT_SECONDS).value is True


def test_an_expired_result_is_computed_again():
    cache, get_next_number = BackgroundCache(lifetime_seconds=0), count().__next__

    values = [cache.get_result("key", get_next_number, TIMEOUT_SECONDS).value for _ in range(2)]

    assert values == [0, 1]


def test_an_exception_is_raised_once():
    cache = BackgroundCache()

    with pytest.raises(ZeroDivisionError):
        cache.get_result("key", lambda: 1 / 0, TIMEOUT_SECONDS)
    assert cache.get_result("key", lambda: 1, TIMEOUT_SECONDS).value == 1
