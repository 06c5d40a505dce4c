"""An execution's connection to PostgreSQL."""

import time
from collections.abc import Container, Mapping, Sequence

from psycopg.errors import Diagnostic

from orchestrator.databases.catalog import CatalogListing
from orchestrator.databases.postgresql import catalog, procedures
from orchestrator.databases.postgresql.client_copy_session import ClientCopySession
from orchestrator.databases.postgresql.syntax import SYNTAX
from orchestrator.databases.script import Statement
from orchestrator.databases.session import (
    LockedTable,
    Procedure,
)
from orchestrator.model.execution_errors import ProcessFailed
lazy from orchestrator.databases import compile_errors

_ID_NOT_YET_USED = "22023"
APPLICATION_NAME_PREFIX = "orchestrator execution "
# The second lock identifies the execution, since a script may change the application name.
_TRY_LOCK = f"""
    SELECT CASE WHEN pg_try_advisory_lock($1::bigint) THEN pg_try_advisory_lock($2::bigint) END,
        set_config('sprockit.execution', $3, false),
        set_config('application_name', '{APPLICATION_NAME_PREFIX}' || $3, false)
"""
# Without this, the statement of a killed worker continues and commits. Some servers reject it.
_WATCH_CLIENT = "set_config('client_connection_check_interval', '1000', false)"
# A pooler, whose clients have synthetic PIDs, can leave a lock on a session that others now use.
_TERMINATE_LOCK_HOLDER = f"""
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND objsubid = 1 AND datname = current_database()
        AND (classid::bigint << 32) + objid::bigint = $1
        AND (pg_backend_pid() = $2 OR starts_with(application_name, '{APPLICATION_NAME_PREFIX}'))
"""
# A value that changes at each server crash, because a crash resets the statistics.
_EPOCH = "extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time())::text"
_RECOVERY_TOKEN = (
    f"SELECT CASE WHEN NOT pg_is_in_recovery() THEN pg_current_xact_id()::text END, {_EPOCH}"
)
_STATUS = f"SELECT pg_xact_status($1::xid8), {_EPOCH}"
# A foreign-key check takes a RowShareLock, which implies no dependency outside a sequence.
# Dropping a foreign key takes an AccessExclusiveLock on the referenced table, but changes neither
# its pg_class row nor its columns. The age of a row that this transaction wrote is at most 0.
_LOCKED_TABLES = """
    SELECT format('%I.%I', nspname, relname),
        bool_or(mode IN ('RowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock')),
        bool_or(mode = 'AccessExclusiveLock')
    FROM pg_locks JOIN pg_class c ON c.oid = relation JOIN pg_namespace n ON n.oid = relnamespace
    WHERE pid = pg_backend_pid() AND mode <> 'RowShareLock' AND relkind IN ('r', 'p', 'm', 'f')
        AND nspname !~ '^pg_' AND nspname <> 'information_schema'
        AND (mode <> 'AccessExclusiveLock' OR age(c.xmin) <= 0
            OR EXISTS (SELECT FROM pg_attribute a WHERE attrelid = c.oid AND age(a.xmin) <= 0))
    GROUP BY 1 ORDER BY 1
"""


class PostgresqlSession(ClientCopySession):
    """Adds the lock of an execution, the recovery of its commit, and procedure calls."""

    def try_acquire_lock(self, lock_id: int, execution_id: int) -> bool:
        values = lock_id, lock_id ^ execution_id, str(execution_id)
        try:
            rows = self.run_query(f"{_TRY_LOCK}, {_WATCH_CLIENT}", *values)
        except ProcessFailed:
            rows = self.run_query(_TRY_LOCK, *values)
        self.has_lock = bool(rows[0][0])
        return self.has_lock

    def terminate_lock_holder(self, lock_id: int, execution_id: int | None = None) -> None:
        self.run_query(
            _TERMINATE_LOCK_HOLDER,
            lock_id ^ (execution_id or 0),
            self._connection.pgconn.backend_pid,
        )

    def get_recovery_token(self, *, shares_log_with_store: bool) -> str | None:
        """Return the transaction id and the server's crash epoch, or None on a standby.

        After a crash, a server reuses the transaction ids that were never written to its
        write-ahead log. The epoch changes at a crash, and so reveals possible reuse. If
        `shares_log_with_store` is true, the epoch is omitted, since recording the token in the
        store flushes the same log.
        """
        transaction_id, epoch = self.run_query(_RECOVERY_TOKEN)[0]
        return transaction_id and f"{transaction_id} {'' if shares_log_with_store else epoch}"

    def has_committed(self, recovery_token: str) -> bool | None:
        transaction_id, _, epoch = recovery_token.partition(" ")
        while True:
            try:
                status, current_epoch = self.run_query(_STATUS, transaction_id)[0]
            except ProcessFailed as error:
                if error.failures[0].sql_state != _ID_NOT_YET_USED:
                    raise
                return False
            if status != "in progress":
                break
            self.listener.raise_if_stopped()
            time.sleep(0.1)
        if status == "committed":
            return True if epoch in ("", current_epoch) else None
        return False if status == "aborted" else None

    def read_catalog(self, database: str | None) -> CatalogListing:
        return super().read_catalog(database) if database else catalog.read_listing(self.run_query)

    def list_locked_tables(self) -> list[LockedTable]:
        return [LockedTable(*row) for row in self.run_query(_LOCKED_TABLES)]

    def find_compile_error(self, statement: Statement) -> compile_errors.CompileError | None:
        return compile_errors.find_compile_error(statement, SYNTAX, self._compile_sql)

    def _compile_sql(self, sql: str) -> compile_errors.CompileError | None:
        if not isinstance(result := self._describe_statement(sql, ()), Diagnostic):
            return None
        return compile_errors.POSTGRESQL_PATTERNS.parse_failure(self._build_failure(result, 0, sql))

    def find_procedure(self, parts: Sequence[str], parameter_names: Container[str]) -> Procedure:
        return procedures.find_procedure(self, self._connection.info.dbname, parts, parameter_names)

    def call_procedure(
        self, procedure: Procedure, parameters: Mapping[str, str], try_catch: bool
    ) -> None:
        sql, values = procedures.build_call_sql(procedure, parameters)
        outputs: list[str | None] = []
        if failure := self._run_statement(sql, values, 0, outputs):
            raise ProcessFailed(procedure.add_failure_location(failure))
        names = (parameter.name for parameter in procedure.parameters if parameter.is_output)
        self.log_outputs(zip(names, outputs, strict=True))
