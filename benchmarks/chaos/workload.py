"""A graph of transactional inserts, each of which records how it ran."""

import random
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import psycopg

from benchmarks.graph import WorkloadGraph, WorkloadNode
from benchmarks.graph_loader import load_graph
from tests.support.process_xml import build_process, build_sql
from tests.support.servers import PostgresqlTestServer

CONNECTION = "target"
#: Each attempt logs its own execution id under this name.
WRITER_PROPERTY = "WrittenBy"

_SHAPE = "layered:5x10"
_WORK_SECONDS = (0.05, 0.3)
# The server detects a dead client within a second, so only the longest commit is rolled back.
_COMMIT_SECONDS = (0, 0, 0, 0.3, 0.3, 0.6, 1.3)

# There is no unique key, because it would reject the duplicates that the checks must detect.
_SCHEMA = """
CREATE TABLE loaded (
    batch int, process text, execution int, committed text[], commit_seconds float
);

CREATE PROCEDURE load(batch_id int, name text, execution_id int, commit_seconds float)
LANGUAGE plpgsql AS $$ BEGIN
    -- The server's log survives a rollback. The two-key form cannot collide with the runner's lock.
    IF NOT pg_try_advisory_xact_lock(0, hashtext(name)) THEN
        RAISE LOG 'overlap: execution % of %', execution_id, name;
    END IF;
    INSERT INTO loaded VALUES (
        batch_id, name, execution_id,
        ARRAY(SELECT process FROM loaded WHERE batch = batch_id), commit_seconds
    );
END $$;

CREATE FUNCTION delay_commit() RETURNS trigger
LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(NEW.commit_seconds); RETURN NULL; END $$;

CREATE CONSTRAINT TRIGGER slow_commit AFTER INSERT ON loaded
DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION delay_commit();

CREATE FUNCTION delay_commit_once() RETURNS trigger
LANGUAGE plpgsql AS $$ BEGIN
    IF current_setting('chaos.is_delayed', true) IS DISTINCT FROM 'on' THEN
        PERFORM set_config('chaos.is_delayed', 'on', true), pg_sleep(TG_ARGV[0]::float);
    END IF;
    RETURN NULL;
END $$;
"""
# pg_sleep waits for a wall-clock time, so a backward step lengthens it by the size of the step.
_END_STALLED_SLEEPS = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE wait_event = 'PgSleep' AND query_start > clock_timestamp() + interval '1 second'
"""
_STALL_CHECK_SECONDS = 2


class LoadedRow(NamedTuple):
    batch: int
    process: str
    execution: int
    #: The processes of its batch that had committed when it began.
    committed_processes: list[str]


class TargetDatabase:
    """The database that the processes write to."""

    def __init__(self, server: PostgresqlTestServer) -> None:
        self._server = server
        self._next_stall_check_at = 0.0
        self.database = server.create_database()
        self.url = server.build_url(self.database)
        with server.connect(self.database) as connection:
            connection.execute(_SCHEMA)

    def read_rows(self) -> list[LoadedRow]:
        with self._server.connect(self.database) as connection:
            cursor = connection.execute("SELECT batch, process, execution, committed FROM loaded")
            return list(map(LoadedRow._make, cursor))

    def create_slow_table(self, name: str, columns_sql: str, commit_seconds: float) -> None:
        """Create a table that delays the commit of each transaction that inserts into it."""
        with self._server.connect(self.database) as connection:
            connection.execute(f"""
                CREATE TABLE {name} ({columns_sql});
                CREATE CONSTRAINT TRIGGER slow_commit AFTER INSERT ON {name}
                DEFERRABLE INITIALLY DEFERRED
                FOR EACH ROW EXECUTE FUNCTION delay_commit_once({commit_seconds})""")

    def read_table(self, name: str, column_names: Sequence[str]) -> list[tuple[object, ...]]:
        with self._server.connect(self.database) as connection:
            return connection.execute(f"SELECT {', '.join(column_names)} FROM {name}").fetchall()

    def terminate_stalled_sessions(self) -> None:
        """End the sessions whose pg_sleep began before a backward step of the clock."""
        if time.monotonic() >= self._next_stall_check_at:
            self._next_stall_check_at = time.monotonic() + _STALL_CHECK_SECONDS
            with suppress(psycopg.OperationalError), self._server.connect() as connection:
                connection.execute(_END_STALLED_SLEEPS)

    def list_overlapping_attempts(self) -> list[str]:
        """Return the attempts that began while another attempt at the process was uncommitted."""
        server_log = (self._server.directory / "log").read_text(errors="replace")
        return re.findall(r"overlap: (execution \d+ of \w+)", server_log)


def build_graph() -> WorkloadGraph:
    return load_graph(_SHAPE, scale=1)


def build_process_xml(node: WorkloadNode, random_generator: random.Random) -> str:
    """Return the XML of the process for `node`.

    The process has no <Retry>, so it is retried only after a confirmed rollback.
    """
    commit_seconds = random_generator.choice(_COMMIT_SECONDS)
    script = f"""
        CALL load(:batch_id, '{node.name}', :sprockitExecutionId, {commit_seconds});
        CALL sprockit.usp__LogExecutionProperty(
            :sprockitExecutionId, '{WRITER_PROPERTY}', CAST(:sprockitExecutionId AS int));
        SELECT pg_sleep({random_generator.uniform(*_WORK_SECONDS):.2f})"""
    return build_process(
        node.name, build_sql(script), reads=node.inputs, writes=node.outputs, connection=CONNECTION
    )
