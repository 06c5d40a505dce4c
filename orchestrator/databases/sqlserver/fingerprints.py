"""Fingerprints SQL Server's tables by a cryptographic hash of each row, computed on the server."""

from collections.abc import Sequence

from orchestrator.databases import volatility
from orchestrator.databases.fingerprints import (
    DatabaseObject,
    Fingerprinter,
    ObjectReference,
    RowDigest,
    RowFilter,
)
from orchestrator.databases.sqlserver.syntax import quote_name

VOLATILITY_RULES = volatility.VolatilityRules(
    {
        volatility.CLOCK: r"(?:GET(?:UTC)?DATE|SYS(?:UTC)?DATETIME(?:OFFSET)?|NOW|CURDATE)\s*\(",
        volatility.RANDOM: r"""(?:RAND|NEWID|NEWSEQUENTIALID|CRYPT_GEN_RANDOM|ENCRYPTBY\w+)\s*\(
            | NEXT\s+VALUE\b""",
        # The usual guard of a DROP has the same effect whether or not the object exists.
        volatility.SERVER_STATE: r"""@@(?!(?:ROWCOUNT|ERROR|FETCH_STATUS|TRANCOUNT|PROCID)\b)\w+
            | sys\]?\s*\.(?!\s*\[?sp_executesql) | sys(?:objects|columns|indexes|processes)\b
            | OBJECT_ID\s*\((?![^()]*\)\s+IS\s+NOT\s+NULL\s+(?:BEGIN\s+)?DROP\b)
            | (?:SESSION_CONTEXT|CONTEXT_INFO|HOST_NAME|IDENT_CURRENT|COL_LENGTH|CHANGETABLE
            | CHANGE_TRACKING_\w+|MIN_ACTIVE_ROWVERSION
            | \w+PROPERTY(?:EX)?(?<!ExecutionProperty))\s*\(
            | SYSTEM_TIME\b""",
        # Inference accepts these system procedures. A call of any other is unresolved.
        volatility.OUTSIDE: r"""(?:OPENROWSET|OPENQUERY|OPENDATASOURCE|BULK|BACKUP|DBCC|RECEIVE)\b
            | xp_\w+ | sp_(?:send_dbmail|start_job|sequence_get_range|spaceused|help(?:text|index)?
            | who2?|configure|addmessage|updatestats|\w+rolemember|\w+extendedproperty)\b""",
        volatility.PARTIAL_TRUNCATE: r"WITH\s*\(\s*PARTITIONS\b",
        volatility.ISOLATION: r"(?:ISOLATION|NOLOCK|READUNCOMMITTED|READPAST)\b",
    },
    identity_keep_pattern=r"(?!)",
)

_OBJECT = """
    SELECT o.object_id, RTRIM(o.type), s.name, o.name, m.definition,
        HAS_PERMS_BY_NAME(?, 'OBJECT', 'SELECT'), t.is_memory_optimized
    FROM {0}sys.objects o JOIN {0}sys.schemas s ON s.schema_id = o.schema_id
    LEFT JOIN {0}sys.sql_modules m ON m.object_id = o.object_id
    LEFT JOIN {0}sys.tables t ON t.object_id = o.object_id
    WHERE o.object_id = OBJECT_ID(?)
"""
_COLUMNS = """
    SELECT c.name, TYPE_NAME(c.user_type_id), TYPE_NAME(c.system_type_id),
        c.max_length, c.precision, c.scale, c.collation_name, c.is_nullable, c.is_identity,
        c.generated_always_type
    FROM {0}sys.columns c WHERE c.object_id = ? ORDER BY c.column_id
"""
_DEFAULTS = """
    SELECT CONCAT(parent_column_id, ' ', definition) FROM {0}sys.default_constraints
    WHERE parent_object_id = ?
"""
_TRIGGERS = """
    SELECT m.definition FROM {0}sys.triggers t
    LEFT JOIN {0}sys.sql_modules m ON m.object_id = t.object_id
    WHERE t.parent_id = ? AND t.is_disabled = 0
"""
# Any other unique index makes an insert fail, and so cannot change the rows of a success.
_UNIQUE_INDEXES = """
    SELECT CONCAT(i.name, ' ', c.column_id) FROM {0}sys.indexes i
    JOIN {0}sys.index_columns c ON c.object_id = i.object_id AND c.index_id = i.index_id
    WHERE i.object_id = ? AND i.ignore_dup_key = 1 AND i.is_disabled = 0
"""
# Babelfish has neither of these views.
_SECURITY_POLICIES = """
    IF OBJECT_ID('sys.security_predicates') IS NOT NULL
        SELECT p.name FROM {0}sys.security_predicates s
        JOIN {0}sys.security_policies p ON p.object_id = s.object_id
        WHERE s.target_object_id = ? AND p.is_enabled = 1
"""
_DEPENDENTS = (
    "SELECT name FROM {0}sys.indexes WHERE object_id = ?",
    "SELECT name FROM {0}sys.objects WHERE parent_object_id = ?",
)
_SYNONYM = "SELECT base_object_name FROM {0}sys.synonyms WHERE object_id = ?"
_TEXT = "CAST({} AS NVARCHAR(MAX))"
_BINARY_DIGEST = "CAST(CAST(SUBSTRING(HASHBYTES('SHA2_256', {}), 1, 7) AS BIGINT) AS NVARCHAR(MAX))"
#: By type, an expression for text that differs for any two values. The default conversion
#: would round a float, a datetime or a money value.
_EXACT_TEXT = {
    **dict.fromkeys(("bit", "tinyint", "smallint", "int", "bigint", "decimal", "numeric"), _TEXT),
    **dict.fromkeys(("char", "varchar", "nchar", "nvarchar", "text", "ntext", "sysname"), _TEXT),
    **dict.fromkeys(("date", "time", "datetime2", "datetimeoffset"), _TEXT),
    **dict.fromkeys(("uniqueidentifier", "xml"), _TEXT),
    **dict.fromkeys(("datetime", "smalldatetime"), _TEXT.format("CAST({} AS DATETIME2)")),
    **dict.fromkeys(("money", "smallmoney"), _TEXT.format("CAST({} AS DECIMAL(19, 4))")),
    **dict.fromkeys(
        ("float", "real"), _BINARY_DIGEST.format("CAST(CAST({} AS FLOAT) AS VARBINARY(8))")
    ),
    **dict.fromkeys(
        (
            "binary",
            "varbinary",
            "image",
            "timestamp",
            "rowversion",
            "geography",
            "geometry",
            "hierarchyid",
        ),
        _BINARY_DIGEST.format("CAST({} AS VARBINARY(MAX))"),
    ),
}
#: The length separates the values, whatever characters they contain.
_VALUE = (
    "ISNULL(CAST(DATALENGTH({0}) AS NVARCHAR(MAX)) + N':' + {0} COLLATE DATABASE_DEFAULT, N'-')"
)
_CONTENTS = """
    SELECT COUNT_BIG(*),
        SUM(CAST(CAST(SUBSTRING(HASHBYTES('SHA2_256', {}), 1, 7) AS BIGINT) AS DECIMAL(38, 0)))
    FROM {}
"""


class SqlServerFingerprinter(Fingerprinter):
    def inspect_objects(self, references: Sequence[ObjectReference]) -> list[DatabaseObject]:
        return list(map(self._inspect_object, references))

    def read_contents(self, relation: DatabaseObject, row_filter: RowFilter | None) -> RowDigest:
        values = (
            _EXACT_TEXT[column_type.split()[0]].format(quote_name(name))
            for name, column_type in relation.columns
        )
        row_sql = " + ".join(_VALUE.format(value) for value in values)
        sql = _CONTENTS.format(row_sql, relation.relation_sql)
        if row_filter:
            sql += f" WHERE {quote_name(row_filter[0])} = ?"
        ((row_count, digest),) = self.session.run_query(sql, *(row_filter or ())[1:])
        return RowDigest(int(row_count), str(digest))

    def begin_transaction(
        self, inputs: Sequence[DatabaseObject], outputs: Sequence[DatabaseObject]
    ) -> None:
        self.session.begin()
        for table in outputs:
            if table.is_lockable:
                self.session.run_query(
                    f"SELECT TOP 1 1 FROM {table.relation_sql} WITH (TABLOCKX, HOLDLOCK)"
                )

    def _inspect_object(self, reference: ObjectReference) -> DatabaseObject:
        run_query, database = self.session.run_query, reference.database
        prefix = f"{quote_name(database)}." if database else ""
        schema_sql = quote_name(reference.schema) if reference.schema else ""
        name_sql = f"{prefix}{schema_sql}.{quote_name(reference.name)}".removeprefix(".")
        if not (rows := run_query(_OBJECT.format(prefix), name_sql, name_sql)):
            return DatabaseObject()
        object_id, type_code, schema, name, definition, is_readable, is_in_memory = rows[0]
        if type_code == "SN":
            return DatabaseObject(code=tuple(run_query(_SYNONYM.format(prefix), object_id)[0]))
        if type_code not in ("U", "ET", "V"):
            unsupported_reason = (
                None if definition else "is not a table, and has no SQL that can be read"
            )
            return DatabaseObject(code=(definition or "",), unsupported_reason=unsupported_reason)

        def list_values(template: str) -> list[str]:
            return sorted(str(row[0]) for row in run_query(template.format(prefix), object_id))

        columns, generated_values, has_identity_column = [], [], False
        unsupported_reason = None if is_readable else "cannot be read by this login"
        if is_in_memory:
            # It accepts no lock hint, and a scan in a transaction needs another isolation level.
            unsupported_reason = "is memory-optimized"
        elif list_values(_SECURITY_POLICIES):
            # The predicate may show other rows to the work's session than to this one.
            unsupported_reason = "has row-level security"
        for (
            column_name,
            type_name,
            base_type_name,
            *details,
            is_identity,
            is_generated,
        ) in run_query(_COLUMNS.format(prefix), object_id):
            exact_type = type_name if type_name in _EXACT_TEXT else base_type_name
            if exact_type not in _EXACT_TEXT:
                unsupported_reason = f"has the column {column_name}, whose type cannot be compared"
            columns.append((column_name, f"{exact_type} {details}"))
            has_identity_column |= bool(is_identity)
            # The server fills a rowversion, period or ledger column as if it had a default.
            if exact_type in ("timestamp", "rowversion"):
                generated_values.append("@@DBTS")
            elif is_generated:
                generated_values.append("SYSUTCDATETIME()")
        defaults = ", ".join(list_values(_DEFAULTS))
        return DatabaseObject(
            prefix + quote_name(schema, name),
            is_table=type_code != "V",
            columns=tuple(columns),
            code=(definition,) if definition else (),
            generated_sql=", ".join((defaults, *generated_values)),
            has_identity_column=has_identity_column,
            defaults=defaults,
            triggers=tuple(list_values(_TRIGGERS)),
            unique_indexes=", ".join(list_values(_UNIQUE_INDEXES)),
            dependents=repr(list(map(list_values, _DEPENDENTS))),
            is_lockable=type_code == "U",
            unsupported_reason=unsupported_reason,
        )
