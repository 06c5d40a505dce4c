"""Fingerprints PostgreSQL's tables by the transactions that wrote their rows."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from orchestrator.databases import volatility
from orchestrator.databases.fingerprints import (
    DatabaseObject,
    Fingerprinter,
    ObjectReference,
    RowDigest,
    RowFilter,
)
from orchestrator.databases.script import quote_identifier

VOLATILITY_RULES = volatility.VolatilityRules(
    {
        volatility.CLOCK: r"""(?:now|timeofday|(?:clock|statement|transaction)_timestamp)\s*\(
            | age\s*\((?![^(),]*,) | LOCALTIME(?:STAMP)?\b
            | '\s*(?:now|today|tomorrow|yesterday)\b""",
        volatility.RANDOM: r"""(?:random\w*|gen_random_\w+|gen_salt|uuid_generate_\w+|uuidv[47]
            | array_shuffle|array_sample|nextval|currval|lastval|setval)\s*\(""",
        volatility.SERVER_STATE: r"""pg_(?!(?:catalog|temp|sleep\w*|typeof)\b)\w+ | txid_\w+
            | (?:current_setting|current_query|version|to_reg\w+|has_\w+_privilege|\w+_description
            | enum_\w+|inet_(?:client|server)_\w+)\s*\( | (?:ctid|xmin|xmax|regclass)\b""",
        volatility.OUTSIDE: r"""NOTIFY\b | lo_?(?:import|export|get|put|open|read|write|unlink)\s*\(
            | connectby\s*\( | COPY\s[^;]*?\b(?:TO\s|FROM\s+(?!p?stdin\b))""",
        volatility.ISOLATION: r"ISOLATION\b | SKIP\s+LOCKED\b",
    },
    identity_keep_pattern=r"\bTRUNCATE\b(?![^;]*\bRESTART IDENTITY\b)",
)

#: The default of a serial column, which has a sequence of its own.
_SERIAL_DEFAULT_PATTERN = re.compile(r"""nextval\('[^']*_seq\d*"?'::regclass\)""")
# No row version changes when a label of an enum is renamed, or a column is dropped and added again.
_RELATIONS = """
    SELECT quote_ident(n.nspname) || '.' || quote_ident(c.relname), c.relkind::text,
        c.relrowsecurity, has_table_privilege(c.oid, 'SELECT'),
        c.relhassubclass
            AND EXISTS (SELECT FROM pg_inherits JOIN pg_foreign_table ON ftrelid = inhrelid),
        (SELECT json_agg(json_build_array(attname, concat_ws(' ', attnum, atttypid, atttypmod,
                attcollation, CASE WHEN atttypid >= 16384 THEN (
                    SELECT md5(string_agg(enumlabel, ',' ORDER BY enumtypid, enumsortorder))
                    FROM pg_enum) END)) ORDER BY attnum)::text
            FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
        (SELECT string_agg(pg_get_expr(adbin, adrelid), ', ' ORDER BY adnum)
            FROM pg_attrdef WHERE adrelid = c.oid),
        EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attidentity <> ''),
        (SELECT md5(string_agg(adnum || adbin::text, ',' ORDER BY adnum))
            FROM pg_attrdef WHERE adrelid = c.oid),
        (SELECT md5(string_agg(concat_ws(' ', tgname, tgfoid, tgtype, tgargs, tgqual),
                ',' ORDER BY tgname)) FROM pg_trigger
            WHERE tgrelid = c.oid AND tgenabled IN ('O', 'A') AND NOT tgisinternal),
        (SELECT md5(string_agg(description, ',' ORDER BY description))
            FROM pg_index i, concat_ws(' ', indkey, indclass, indcollation, indexprs, indpred,
                indisvalid, indimmediate, to_jsonb(i) -> 'indnullsnotdistinct') AS description
            WHERE indrelid = c.oid AND (indisunique OR indisexclusion)),
        concat_ws(' ', c.relacl, c.relpersistence, (
            SELECT string_agg(DISTINCT (pg_identify_object(classid, objid, 0)).identity, ',')
            FROM pg_depend
            WHERE refclassid = 'pg_class'::regclass AND refobjid = c.oid AND deptype <> 'i'
        ), (SELECT string_agg(attname, ',' ORDER BY attnum) FROM pg_attribute
            WHERE attrelid = c.oid AND attnum > 0 AND attnotnull)),
        ARRAY(SELECT p.oid::bigint FROM pg_proc p
            WHERE proname = r.name
                AND pronamespace = to_regnamespace(quote_ident(nullif(r.schema, '')))
            ORDER BY proargtypes::text),
        c.oid::bigint
    FROM unnest($1::name[], $2::name[]) WITH ORDINALITY r(schema, name, position)
    CROSS JOIN concat(quote_ident(nullif(r.schema, '')) || '.', quote_ident(r.name)) AS full_name
    LEFT JOIN pg_class c ON c.oid = coalesce(to_regclass(full_name), to_regclass(lower(full_name)))
    LEFT JOIN pg_namespace n ON n.oid = c.relnamespace
    ORDER BY r.position
"""
# With only pg_catalog on the path, the text does not depend on the session's own path.
_CODE = """
    SELECT id, coalesce(pg_get_viewdef(id::oid), (
        SELECT CASE prokind WHEN 'a' THEN p.oid::text ELSE pg_get_functiondef(p.oid) END
        FROM pg_proc p WHERE p.oid = id::oid), '')
    FROM (SELECT set_config('search_path', 'pg_catalog', true) OFFSET 0) AS settings,
        unnest($1::bigint[]) AS id
"""
# The rows that a committed transaction wrote can only become fewer. So if each transaction has
# as many rows as before, the rows are the same. A rewrite of the table changes its file node.
# The difference of two ages is the cheapest conversion of a transaction id to a number.
_ROW_VERSIONS = """
    SELECT count(*), concat_ws(' ', pg_relation_filenode($1::regclass), sum(hashint8extended(
        ((SELECT age('3'::xid)::bigint) - age(t.xmin)) & 4294967295, t.tableoid::bigint)))
    FROM {} t {}
"""
# The binary form is exact, and does not depend on settings such as DateStyle.
_CONTENTS = "SELECT count(*), sum(hash_array_extended(ARRAY[record_send(t.*)], 0)) FROM {} t {}"


class PostgresqlFingerprinter(Fingerprinter):
    has_snapshots = True
    has_atomic_calls = True

    def inspect_objects(self, references: Sequence[ObjectReference]) -> list[DatabaseObject]:
        _, schemas, names = map(list, zip(*references, strict=True))
        rows = self.session.run_query(_RELATIONS, schemas, names)
        code_ids = [
            [*routine_ids, *([relation_id] if kind in ("v", "m") else [])]
            for _, kind, *_, routine_ids, relation_id in rows
        ]
        all_ids = [code_id for ids in code_ids for code_id in ids]
        code = dict(self.session.run_query(_CODE, all_ids)) if all_ids else {}
        return [
            _build_object(row, tuple(map(code.__getitem__, ids)))
            for row, ids in zip(rows, code_ids, strict=True)
        ]

    def read_row_versions(self, table: DatabaseObject, row_filter: RowFilter | None) -> RowDigest:
        return self._read_digest(_ROW_VERSIONS, table, row_filter, table.relation_sql)

    def read_contents(self, relation: DatabaseObject, row_filter: RowFilter | None) -> RowDigest:
        return self._read_digest(_CONTENTS, relation, row_filter)

    def begin_transaction(
        self, inputs: Sequence[DatabaseObject], outputs: Sequence[DatabaseObject]
    ) -> None:
        self.session.run_query("BEGIN ISOLATION LEVEL REPEATABLE READ")
        # A table that is truncated and reloaded after the snapshot would appear empty.
        if names := [table.relation_sql for table in inputs if table.is_lockable]:
            self.session.run_query(f"LOCK TABLE {', '.join(names)} IN ACCESS SHARE MODE")

    @contextmanager
    def protect_transaction(self) -> Iterator[None]:
        self.session.run_query("SAVEPOINT sprockit_fingerprint")
        try:
            yield
        finally:
            self.session.run_query("ROLLBACK TO sprockit_fingerprint")

    def _read_digest(
        self, template: str, relation: DatabaseObject, row_filter: RowFilter | None, *values: str
    ) -> RowDigest:
        clause = ""
        if row_filter:
            values += (row_filter[1],)
            clause = f"WHERE {quote_identifier(row_filter[0])} = ${len(values)}"
        ((row_count, digest),) = self.session.run_query(
            template.format(relation.relation_sql, clause), *values
        )
        return RowDigest(int(row_count), str(digest))


def _build_object(row: Sequence[Any], code: tuple[str, ...]) -> DatabaseObject:
    name, kind, has_row_security, is_readable, has_foreign_partition, *details = row
    if kind is None:
        return DatabaseObject(code=code)
    columns, generated_sql, has_identity_column, defaults, triggers, *details = details
    unique_indexes, dependents, *_ = details
    unsupported_reason = None
    if kind not in "rpmfv":
        unsupported_reason = "is not a table or a view"
    elif not is_readable:
        unsupported_reason = "cannot be read by this login"
    elif has_row_security:
        unsupported_reason = "has row-level security"
    return DatabaseObject(
        name,
        is_table=kind != "v",
        columns=tuple(map(tuple, json.loads(columns or "[]"))),
        code=code,
        generated_sql=_SERIAL_DEFAULT_PATTERN.sub("", generated_sql or ""),
        has_identity_column=has_identity_column or "nextval(" in (generated_sql or ""),
        defaults=defaults or "",
        triggers=(triggers,) if triggers else (),
        unique_indexes=unique_indexes or "",
        dependents=dependents,
        has_row_versions=kind in "rpm" and not has_foreign_partition,
        is_lockable=kind in "rp",
        is_external=kind == "f" or has_foreign_partition,
        unsupported_reason=unsupported_reason,
    )
