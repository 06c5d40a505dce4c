"""Fingerprints SQLite's tables by their contents, since its rows have no versions."""

import marshal
from collections.abc import Sequence
from hashlib import blake2b

from orchestrator.databases import volatility
from orchestrator.databases.fingerprints import (
    DatabaseObject,
    Fingerprinter,
    ObjectReference,
    RowDigest,
    RowFilter,
)
from orchestrator.databases.script import quote_identifier
from orchestrator.databases.sqlite.session import SqliteSession

VOLATILITY_RULES = volatility.VolatilityRules(
    {
        # A date function without a time value uses the current time.
        volatility.CLOCK: r"""['"]now['"] | strftime\s*\(\s*(?:'[^']*'|:\w+)\s*\)
            | (?:date|time|datetime|julianday|unixepoch)\s*\(\s*(?:\)|'subsec)""",
        volatility.RANDOM: r"random(?:blob)?\s*\(",
        volatility.SERVER_STATE: r"(?:sqlite_|pragma_)\w+ | _?rowid_?\b(?<!WITHOUT\sROWID)",
        volatility.OUTSIDE: r"ATTACH\b | VACUUM\b",
    },
    identity_keep_pattern=r"(?!)",
)

_OBJECTS = """
    SELECT type, name, sql FROM sqlite_master WHERE tbl_name = ? COLLATE NOCASE ORDER BY name
"""
_UNIQUE_INDEXES = """
    SELECT sql FROM pragma_index_list(?) i JOIN sqlite_master m ON m.name = i.name
    WHERE i."unique" AND m.type = 'index' ORDER BY sql
"""
#: Later versions of the format depend on which objects are shared in memory.
_MARSHAL_VERSION = 2


class SqliteFingerprinter(Fingerprinter):
    # A transaction holds the only write lock.
    has_snapshots = True

    def inspect_objects(self, references: Sequence[ObjectReference]) -> list[DatabaseObject]:
        return list(map(self._inspect_object, references))

    def read_contents(self, relation: DatabaseObject, row_filter: RowFilter | None) -> RowDigest:
        assert isinstance(self.session, SqliteSession)
        sql = f"SELECT * FROM {relation.relation_sql}"
        if row_filter:
            sql += f" WHERE {quote_identifier(row_filter[0])} = ?"
        row_count = total = 0
        for row in self.session.iterate_rows(sql, *(row_filter or ())[1:]):
            data = marshal.dumps(row, _MARSHAL_VERSION)
            total += int.from_bytes(blake2b(data, digest_size=12).digest())
            row_count += 1
        return RowDigest(row_count, str(total))

    def _inspect_object(self, reference: ObjectReference) -> DatabaseObject:
        if reference.database or reference.schema.lower() not in ("", "main"):
            return DatabaseObject(unsupported_reason="is in an attached database")
        rows = self.session.run_query(_OBJECTS, reference.name)
        for kind, name, sql in rows:
            if kind in ("table", "view"):
                return DatabaseObject(
                    quote_identifier("main", name),
                    is_table=kind == "table",
                    columns=tuple(
                        self.session.run_query("SELECT name, type FROM pragma_table_xinfo(?)", name)
                    ),
                    code=(sql,),
                    generated_sql=sql if kind == "table" else "",
                    has_identity_column="AUTOINCREMENT" in sql.upper(),
                    triggers=tuple(row[2] for row in rows if row[0] == "trigger"),
                    unique_indexes=repr(self.session.run_query(_UNIQUE_INDEXES, name)),
                    dependents=repr(rows),
                )
        return DatabaseObject()
