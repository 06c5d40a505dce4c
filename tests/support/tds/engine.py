"""Rules that respond to the orchestrator's own statements as SQL Server would.

A test adds a rule for the user's SQL, whose steps define the server's response.
"""

from itertools import count

from tests.support.tds.tokens import encode_result

OUTCOME_COLUMNS = ["sprockit_return_code", "number", "message", "procedure", "line"]


class ScriptedEngine:
    """Tracks each session's transaction and lock, and has one procedure, dbo.load."""

    def __init__(self, server):
        self.server = server
        self.definition = "CREATE PROCEDURE dbo.load AS INSERT t VALUES (1)"
        #: Rows of sys.all_parameters, joined to their types.
        self.parameter_rows = []
        self.version = "2027-01-01T00:00:00"
        #: How the session converts '2000-01-02' to datetime.
        self.converted_date = "20000102"
        self.allows_kill = True
        #: As if a statement continued after its client had disconnected.
        self.retains_locks_after_disconnect = False
        self._transaction_ids = {}
        self._next_transaction_id = count(1000)
        self._lock_holders = []
        for pattern, step in {
            r"^SELECT 1$": encode_result([""], [1]),
            r"^SELECT @@VERSION$": encode_result([""], ["Microsoft SQL Server 2022"]),
            r"AS lock_result": self._grant_lock,
            r"^BEGIN TRANSACTION$": self.begin_transaction,
            r"^COMMIT TRANSACTION$": self.end_transaction,
            r"^SELECT @@TRANCOUNT$": self._encode_transaction_count,
            r"^SELECT @@TRANCOUNT, ": self._encode_final_state,
            r"^SELECT @@TRANCOUNT AS": self.encode_transaction_state,
            r"CAST\('2000-01-02' AS": lambda _: encode_result([""], [self.converted_date]),
            r"FROM sys.procedures o": self._encode_procedure,
            r"FROM sys.all_parameters p": self._encode_signature,
            r"EXEC @sprockit_code": encode_procedure_outcome(0),
            r"^SELECT session_id FROM sys.dm_exec_sessions": self._encode_lock_holders,
            r"^KILL \d+$": self._kill_session,
        }.items():
            server.add_rule(pattern, step)

    def begin_transaction(self, session):
        self._transaction_ids[session] = next(self._next_transaction_id)

    def end_transaction(self, session):
        self._transaction_ids.pop(session, None)

    def encode_transaction_state(self, session):
        """Return an encoded result set with the @@TRANCOUNT and transaction id of `session`."""
        transaction_id = self._transaction_ids.get(session) or next(self._next_transaction_id)
        row = [self._get_transaction_count(session), transaction_id]
        return encode_result(["sprockit_transaction_count", ""], row)

    def _get_transaction_count(self, session):
        return int(session in self._transaction_ids)

    def _encode_transaction_count(self, session):
        return encode_result([""], [self._get_transaction_count(session)])

    def _encode_final_state(self, session):
        return encode_result(["", ""], [self._get_transaction_count(session), None])

    def _grant_lock(self, session):
        if self.retains_locks_after_disconnect and self._lock_holders:
            return encode_result(["lock_result"], [-1])
        self._lock_holders.append(session)
        return encode_result(["lock_result"], [0])

    def _encode_lock_holders(self, _):
        holders = self._lock_holders if self.allows_kill else []
        return encode_result(["session_id"], *([s.session_id] for s in holders if not s.is_closed))

    def _kill_session(self, session):
        session_id = int(session.current_request.sql.split()[1])
        next(other for other in self.server.sessions if other.session_id == session_id).kill()

    def _encode_procedure(self, _):
        return encode_result([""] * 6, [7, "P", "dbo", "load", self.version, "db"])

    def _encode_signature(self, _):
        definition = encode_result([""], [self.definition])
        return definition + encode_result([""] * 9, *self.parameter_rows)


def encode_procedure_outcome(return_code):
    """Return the result set that reports a completed procedure's `return_code`."""
    return encode_result(OUTCOME_COLUMNS, [return_code, None, None, None, None])


def encode_caught_error(text, number):
    """Return the result set in which a procedure call's CATCH block reports an error.

    `text` is the error message, and `number` is the error number.
    """
    return encode_result(OUTCOME_COLUMNS, [None, number, text, "dbo.load", 3])
