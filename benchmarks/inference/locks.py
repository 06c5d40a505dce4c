"""Runs a code base on PostgreSQL, and uses the locks that it acquires as the ground truth."""

from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import psycopg

from benchmarks.inference.corpus import read_texts
from benchmarks.inference.score import INDEX, READ, WRITE, InferenceCase, ObservedAccess
from orchestrator.databases import resolve_url
from orchestrator.inference import (
    Catalog,
    DefaultDatabase,
    FileCatalog,
    LiveCatalog,
    SummaryCache,
    TableAccess,
    analyze_object,
    analyze_script,
)
from tests.support.servers import PostgresqlTestServer

_ROLES_BY_LOCK_MODE = {
    "AccessShareLock": (READ,),
    "RowShareLock": (READ,),
    "RowExclusiveLock": (WRITE,),
    "ShareUpdateExclusiveLock": (INDEX, WRITE),
    "ShareLock": (INDEX,),
    # Also taken on the table that a new foreign key refers to.
    "ShareRowExclusiveLock": (READ, WRITE),
    "ExclusiveLock": (WRITE,),
    # Also taken to drop an index.
    "AccessExclusiveLock": (INDEX, WRITE),
}
_USER_SCHEMA_FILTER = "nspname !~ '^pg_' AND nspname <> 'information_schema'"
_RELATIONS = f"""
    SELECT c.oid, lower(nspname || '.' || relname), relkind::text
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE {_USER_SCHEMA_FILTER} AND relkind IN ('r', 'p', 'f', 'v', 'm', 'S')
"""
_ROUTINES = f"""
    SELECT lower(nspname || '.' || proname), format('%I.%I', nspname, proname), prokind = 'p',
        prokind IN ('f', 'p') AND prorettype <> 'trigger'::regtype
            AND p.oid NOT IN (SELECT objid FROM pg_depend WHERE deptype = 'e'),
        ARRAY(SELECT ARRAY[format_type(t.oid, NULL), typcategory::text]
            FROM unnest(CASE prokind WHEN 'p' THEN proallargtypes END) WITH ORDINALITY a (type, n)
            FULL JOIN unnest(proargtypes::oid[]) WITH ORDINALITY b (type, n) USING (n)
            JOIN pg_type t ON t.oid = coalesce(a.type, b.type) ORDER BY n)
    FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace
    WHERE {_USER_SCHEMA_FILTER} ORDER BY p.oid
"""
_LOCKS = "SELECT relation, mode FROM pg_locks WHERE pid = pg_backend_pid() AND relation > 0"
_KEYS = "SELECT conrelid, confrelid FROM pg_constraint WHERE contype = 'f'"
#: Arguments by type category. Each routine is called with the first of each, then the second.
_ARGUMENTS = {
    "N": ("1", "0"),
    "S": ("'1'", "''"),
    "B": ("true", "false"),
    "D": ("now()", "now()"),
    "T": ("'1 day'", "'0'"),
    "A": ("'{}'", "'{1}'"),
}


class LockObserver:
    def __init__(self, connection: psycopg.Connection) -> None:
        self._connection = connection
        #: Routines take no locks, and sequences are locked by defaults that no statement shows.
        self.unobserved: set[str] = set()

    def fetch_rows(self, sql: str) -> list[tuple]:
        return self._connection.execute(sql).fetchall()

    def observe_locks(self, statements: Sequence[str], label: str) -> list[ObservedAccess] | None:
        relations_before = self._list_relations()
        try:
            with self._connection.transaction():
                for statement in statements:
                    self._connection.execute(statement)
                locks, keys = self.fetch_rows(_LOCKS), self.fetch_rows(_KEYS)
                relations_after = self._list_relations()
        except psycopg.Error as error:
            print(f"did not run: {label}: {str(error).splitlines()[0]}")
            return None
        finally:
            self._connection.execute("RESET ALL; DISCARD TEMP")
        written_oids = {oid for oid, mode in locks if mode == "RowExclusiveLock"}
        key_checked_oids = {end for key in keys if not written_oids.isdisjoint(key) for end in key}
        return [
            ObservedAccess(
                name, _ROLES_BY_LOCK_MODE[mode], mode == "RowShareLock" and oid in key_checked_oids
            )
            for oid, mode in locks
            # A table that was renamed was used under both names.
            for name in {
                names[oid] for names in (relations_before, relations_after) if oid in names
            }
        ]

    def _list_relations(self) -> dict[int, str]:
        relations = self.fetch_rows(_RELATIONS)
        self.unobserved |= {name for _, name, kind in relations if kind == "S"}
        self.unobserved |= {name for name, *_ in self.fetch_rows(_ROUTINES)}
        self.unobserved -= {name for _, name, kind in relations if kind != "S"}
        return {oid: name for oid, name, kind in relations if kind != "S"}


def build_cases(
    directory: Path, setup: Sequence[str], scripts: Sequence[str], search_path: tuple[str, ...]
) -> dict[str, list[InferenceCase]]:
    setup_texts, script_texts = read_texts(directory, setup), read_texts(directory, scripts)
    with PostgresqlTestServer() as server:
        with server.connect() as connection:
            for schema in search_path:
                connection.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}")
            connection.execute(f"ALTER ROLE postgres SET search_path = {', '.join(search_path)}")
            # Otherwise, creating a routine locks the tables in its body.
            connection.execute("ALTER ROLE postgres SET check_function_bodies = off")
        database, url = resolve_url(server.build_url("postgres"), directory, "the benchmark")
        with server.connect() as connection, closing(database.connect(url, Mock())) as session:
            observer, summary_cache = LockObserver(connection), SummaryCache()
            texts = setup_texts | script_texts
            file_catalog = FileCatalog(
                texts, "postgres", summary_cache, DefaultDatabase("postgres", search_path)
            )
            cases: dict[str, list[InferenceCase]] = {"live catalog": [], "files only": []}

            def add_cases(
                label: str, infer: Callable[[Catalog], TableAccess], runs: list[list[str]]
            ) -> None:
                accesses = (
                    infer(LiveCatalog(session, "postgres", summary_cache)),
                    infer(file_catalog),
                )
                observations = [
                    run_accesses
                    for run in runs
                    if (run_accesses := observer.observe_locks(run, label)) is not None
                ]
                ground_truth = (
                    [observed for run_accesses in observations for observed in run_accesses]
                    if observations
                    else None
                )
                for catalog_cases, access in zip(cases.values(), accesses, strict=True):
                    is_dynamic = any(
                        "dynamic SQL" in unresolved.reason
                        for unresolved in access.unresolved_statements
                    )
                    catalog_cases.append(
                        InferenceCase(label, access, ground_truth, is_dynamic, observer.unobserved)
                    )

            for text in setup_texts.values():
                for statement in database.split_script(text):
                    with suppress(psycopg.Error):
                        connection.execute(statement.text)
                connection.execute("RESET ALL")
            for label, text in script_texts.items():
                statements = [
                    statement.text
                    for statement in database.split_script(text)
                    if not database.is_transaction_control(statement)
                ]
                add_cases(label, partial(analyze_script, text), [statements])
            for name, runs in _build_routine_calls(observer).items():
                add_cases(name, partial(analyze_object, name), runs)
            for _, name, kind in observer.fetch_rows(_RELATIONS):
                if kind in "vm":
                    sql = f"TABLE {name}" if kind == "v" else f"REFRESH MATERIALIZED VIEW {name}"
                    add_cases(sql, partial(analyze_script, sql), [[sql]])
    return cases


def _build_routine_calls(observer: LockObserver) -> dict[str, list[list[str]]]:
    calls: dict[str, list[list[str]]] = {}
    for name, quoted, is_procedure, can_be_called, parameters in observer.fetch_rows(_ROUTINES):
        for variant in range(2 if can_be_called else 0):
            arguments = ", ".join(
                f"(enum_range(NULL::{type_name}))[{variant + 1}]"
                if category == "E"
                else f"{_ARGUMENTS.get(category, ('NULL', 'NULL'))[variant]}::{type_name}"
                for type_name, category in parameters
            )
            verb = "CALL" if is_procedure else "SELECT"
            calls.setdefault(name, []).append([f"{verb} {quoted}({arguments})"])
    return calls
