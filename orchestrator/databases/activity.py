"""Samples of session activity: the wait of an execution's session, and its blocking chain."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from orchestrator.databases.literals import remove_literals
from orchestrator.databases.script import SqlTokenizer
from orchestrator.databases.session import Session
from orchestrator.model.samples import BlockingSession

#: The statement and lock timeout of a sampling query.
SAMPLE_TIMEOUT_SECONDS = 5


class SessionActivity(NamedTuple):
    """The state of one session when a sample was taken."""

    details: BlockingSession
    #: Whether the session belongs to the execution that is being sampled.
    is_sampled: bool = False
    blocked_by: Sequence[int] = ()
    wait_type: str | None = None
    wait_resource: str | None = None
    wait_seconds: float | None = None
    #: The server returned only the start of the statement.
    is_truncated: bool = False
    #: The permission to grant, if the login cannot see every field.
    hint: str | None = None

    def redact_other_session_literals(self, syntax: SqlTokenizer) -> SessionActivity:
        """Return a copy whose statement has no literals, or `self` if `is_sampled` is true.

        Another session's statement can contain data that the store's readers are not
        permitted to see.
        """
        if self.is_sampled or not self.details.statement:
            return self
        statement = remove_literals(self.details.statement, syntax)
        return self._replace(details=self.details._replace(statement=statement))


#: Takes a session, a lock id and an execution id. Returns the execution's session, and at least
#: every session that blocks it directly or indirectly.
ActivityReader = Callable[[Session, int, int], list[SessionActivity]]


def walk_blocking_chain(
    sessions: Sequence[SessionActivity],
) -> Iterator[tuple[int, SessionActivity, SessionActivity | None]]:
    """Yield (depth, waiter, blocker) breadth first, starting from the sampled session.

    If the sampled session is not blocked, it is yielded once, with a blocker of None.
    """
    sessions_by_id = {session.details.session: session for session in sessions}
    queue = deque((0, session) for session in sessions_by_id.values() if session.is_sampled)
    # A deadlock is a cycle, until the server resolves it.
    visited_ids = {session.details.session for _, session in queue}
    while queue:
        depth, waiter = queue.popleft()
        if not depth and not waiter.blocked_by:
            yield depth, waiter, None
        for blocker_id in dict.fromkeys(waiter.blocked_by):
            # A prepared or orphaned transaction has an id but no session.
            blocker = sessions_by_id.get(blocker_id) or SessionActivity(BlockingSession(blocker_id))
            yield depth, waiter, blocker
            if blocker_id not in visited_ids:
                visited_ids.add(blocker_id)
                queue.append((depth + 1, blocker))
