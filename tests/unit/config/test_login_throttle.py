"""The limit on invalid login attempts."""

import pytest

from orchestrator.config import access


@pytest.fixture
def throttle(monkeypatch):
    """A throttle at time 0, at which client "a" has sent ten invalid tokens."""
    monkeypatch.setattr(access.time, "monotonic", lambda: 0)
    throttle = access.LoginThrottle()
    for index in range(10):
        throttle.record_attempt("a", bytes([index]), is_valid=False)
    return throttle


def test_a_client_is_throttled_after_ten_invalid_tokens(throttle):
    assert throttle.record_attempt("a", b"short", is_valid=True) == 60


def test_other_clients_are_not_throttled(throttle):
    assert throttle.record_attempt("b", b"short", is_valid=True) == 0


def test_throttling_ends_after_a_minute(throttle, monkeypatch):
    monkeypatch.setattr(access.time, "monotonic", lambda: 60)

    assert throttle.record_attempt("a", b"short", is_valid=True) == 0
