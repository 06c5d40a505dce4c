"""Determines the outcome of a process's transaction, from the state that the server reports.

A called procedure or a trigger can end its caller's transaction. Every later statement then
autocommits, and the client may receive no error. After a batch that calls a procedure or catches
errors, the work is therefore known to be uncommitted only once the server reports that the same
transaction is still open.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from orchestrator.databases.odbc import OdbcSession, ResultSets
from orchestrator.databases.script import Statement
from orchestrator.databases.sqlserver.constants import BEGIN_SQL
from orchestrator.databases.sqlserver.engines import get_engine_expressions
from orchestrator.model.execution import Effect
from orchestrator.model.execution_errors import ProcessFailed

TRANSACTION_COUNT_MISMATCH = 266
#: Marks the result in which a CATCH block reports the state of the transaction.
STATE_COLUMN = "sprockit_transaction_count"

#: A procedure changed the transaction count, a trigger ended the transaction, or a COMMIT or
#: ROLLBACK found none. In each case, statements have run after its end.
_EARLY_END_ERRORS = {TRANSACTION_COUNT_MISMATCH, 3609, 3902, 3903}
_EARLY_END_MESSAGE = (
    "A procedure or a trigger committed or rolled back the process's transaction, so any later "
    'statements have committed separately. Change that code, or set transaction="false".'
)
_ISOLATION_SETTING = re.compile(r"SET TRANSACTION ISOLATION LEVEL (?:READ |REPEATABLE )?\w+")


class SqlServerTransaction:
    """An open transaction, and the effect that remains if it is rolled back."""

    def __init__(self, session: OdbcSession) -> None:
        self._session = session
        #: The effect of the work so far, if the session ends now.
        self.rollback_effect = Effect.ROLLED_BACK
        self._id: object = None
        session.run_query(BEGIN_SQL)

    def build_state_sql(self) -> str:
        transaction_id = get_engine_expressions(self._session).transaction_id
        return f"SELECT @@TRANCOUNT AS {STATE_COLUMN}, {transaction_id};"

    def apply_isolation_level(self, statement: Statement) -> None:
        """Run a leading SET TRANSACTION ISOLATION LEVEL of `statement` as a separate request.

        Babelfish rejects a change of isolation level after any query in the transaction.
        """
        if setting := _ISOLATION_SETTING.match(" ".join(statement.words[:6])):
            self._session.run_query(setting[0])

    @contextmanager
    def watch_batch(self) -> Iterator[ResultSets]:
        """Raise ProcessFailed if the batch that runs in the `with` block ends the transaction.

        Under XACT_ABORT, the server rolls the transaction back after an error. A CATCH block
        therefore selects the transaction state before the rollback, and the caller appends this
        result set to the yielded list.
        """
        if self._id is None and (initial_state := self._read_state()):
            # Not at BEGIN, since a script may first set the transaction's isolation level.
            _, self._id = initial_state
        caught_states: ResultSets = []
        self.rollback_effect = Effect.UNKNOWN
        try:
            yield caught_states
        except BaseException:
            with suppress(ProcessFailed):
                state = caught_states[-1][0] if caught_states else self._read_state()
                if state and self._is_original_transaction(state):
                    self.rollback_effect = Effect.ROLLED_BACK
            raise
        self._verify_state()

    def verify_state_before_commit(self, transaction_count: int) -> None:
        if not transaction_count:
            raise self._record_premature_transaction_end()
        if self.rollback_effect is Effect.UNKNOWN:
            self._verify_state()

    def add_ended_transaction_hint(self, error: ProcessFailed) -> ProcessFailed:
        """Return `error`, with a hint added if it reports that the transaction ended early.

        In that case, also set `rollback_effect` to PARTIAL.
        """
        if _EARLY_END_ERRORS.isdisjoint(failure.number for failure in error.failures):
            return error
        self.rollback_effect = Effect.PARTIAL
        cause, *later_failures = error.failures
        hint = 'The process runs in a transaction, unless it has transaction="false".'
        return ProcessFailed(cause._replace(message=f"{cause.message} {hint}"), *later_failures)

    def _verify_state(self) -> None:
        if state := self._read_state():
            if not self._is_original_transaction(state):
                raise self._record_premature_transaction_end()
            self.rollback_effect = Effect.ROLLED_BACK

    def _record_premature_transaction_end(self) -> ProcessFailed:
        self.rollback_effect = Effect.PARTIAL
        return ProcessFailed(_EARLY_END_MESSAGE)

    def _read_state(self) -> Sequence[Any] | None:
        """Return the transaction count and id, or None while the script has NOEXEC on."""
        return next(iter(self._session.run_query(self.build_state_sql())), None)

    def _is_original_transaction(self, state: Sequence[Any]) -> bool:
        transaction_count, transaction_id = state
        return bool(transaction_count) and self._id in (None, transaction_id)
