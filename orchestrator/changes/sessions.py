"""The sessions that take fingerprints outside a process's own transaction."""

from collections import defaultdict

from sqlalchemy import URL

from orchestrator.databases.base import Database
from orchestrator.databases.idle_connection import IdleConnectionCache
from orchestrator.databases.session import NullListener, Session, SessionListener

#: Logging in takes longer than finding that a small table is unchanged, so a session is kept for
#: the next job. These sessions run no user SQL, and so have no state to pass on.
_idle_sessions = defaultdict[URL, IdleConnectionCache[Session]](IdleConnectionCache)


def acquire_session(database: Database, url: URL, listener: SessionListener) -> Session:
    """Return an idle session for `url`, or a new one. Pass it to `release_session` or close it."""
    if session := _idle_sessions[url].take_connection():
        session.listener = listener
        return session
    return database.connect(url, listener)


def release_session(database: Database, url: URL, session: Session) -> None:
    # A connection to a file belongs to the thread that opened it.
    if not database.has_logins:
        session.close()
        return
    session.listener = NullListener()
    _idle_sessions[url].put_connection(session)
