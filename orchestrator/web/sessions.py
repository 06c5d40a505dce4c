"""Stores browser sessions in this program's memory, so an ended session cannot be replayed."""

import hashlib
import secrets
import threading
import time

SESSION_SECONDS = 12 * 3600
_MAX_SESSION_COUNT = 10_000


class SessionStore:
    def __init__(self) -> None:
        #: By the digest of the session's id, oldest first.
        self._expiry_times: dict[bytes, float] = {}
        self._lock = threading.Lock()

    def create_session(self) -> str:
        """Return the id of a new session."""
        session_id = secrets.token_urlsafe()
        with self._lock:
            if len(self._expiry_times) >= _MAX_SESSION_COUNT:
                del self._expiry_times[next(iter(self._expiry_times))]
            self._expiry_times[_compute_digest(session_id)] = time.time() + SESSION_SECONDS
        return session_id

    def discard_session(self, session_id: str) -> None:
        with self._lock:
            self._expiry_times.pop(_compute_digest(session_id), None)

    def __contains__(self, session_id: str) -> bool:
        return self._expiry_times.get(_compute_digest(session_id), 0) > time.time()


def _compute_digest(session_id: str) -> bytes:
    """Return the lookup key of `session_id`. Hashing prevents timing attacks on valid ids."""
    return hashlib.sha256(session_id.encode()).digest()
