"""Parses T-SQL DDL, TRUNCATE, bulk loads and DBCC."""

from contextlib import nullcontext

from orchestrator.databases.catalog import LinkKind, ObjectKind
from orchestrator.inference.parsing import table_expressions, tables
from orchestrator.inference.parsing.cursor import NodeCursor
from orchestrator.inference.parsing.nodes import (
    NodeKind,
    Nodes,
    UnsupportedSqlError,
    find_key,
    iterate_levels,
    split_nodes,
    split_words,
)
from orchestrator.inference.parsing.parser import UNKNOWN_STATEMENT, SqlParser
from orchestrator.inference.summary import NameParts, SqlAction, StepFlag

_KINDS = {
    "TABLE": ObjectKind.TABLE,
    "VIEW": ObjectKind.VIEW,
    "PROC": ObjectKind.PROCEDURE,
    "PROCEDURE": ObjectKind.PROCEDURE,
    "FUNCTION": ObjectKind.FUNCTION,
    "SYNONYM": ObjectKind.SYNONYM,
    "SEQUENCE": ObjectKind.SEQUENCE,
    "TRIGGER": ObjectKind.TRIGGER,
}
_INDEX_OPTIONS = (
    "UNIQUE",
    "CLUSTERED",
    "NONCLUSTERED",
    "COLUMNSTORE",
    "PRIMARY",
    "XML",
    "SPATIAL",
    "FULLTEXT",
)
#: Object types that contain no rows.
_IGNORED_OBJECT_TYPES = (
    "SCHEMA",
    "TYPE",
    "ROLE",
    "USER",
    "LOGIN",
    "AUTHORIZATION",
    "SERVER ROLE",
    "FULLTEXT CATALOG",
    "PARTITION",
    "APPLICATION ROLE",
    "SERVER AUDIT",
    "DATABASE AUDIT",
    "DATABASE SCOPED",
    "CREDENTIAL",
    "CERTIFICATE",
    "MASTER KEY",
    "SYMMETRIC KEY",
    "ASYMMETRIC KEY",
    "EXTERNAL FILE FORMAT",
)
#: The words of an ALTER DATABASE that renames the database, or denies other sessions its tables.
_DATABASE_ACCESS_WORDS = split_words(
    """NAME OFFLINE ONLINE EMERGENCY READ_ONLY READ_WRITE READONLY READWRITE SINGLE_USER
    RESTRICTED_USER MULTI_USER ROLLBACK FAILOVER FORCE_FAILOVER_ALLOW_DATA_LOSS PARTNER HADR"""
)
_DBCC_ON_TABLE = {
    "CHECKIDENT": SqlAction.ALTER,
    "DBREINDEX": SqlAction.INDEX,
    "CHECKTABLE": SqlAction.READ,
}
_DBCC_WITHOUT_TABLE = split_words(
    """DROPCLEANBUFFERS FREEPROCCACHE FREESESSIONCACHE FREESYSTEMCACHE OPENTRAN SHRINKDATABASE
    SHRINKFILE SQLPERF TRACEOFF TRACEON TRACESTATUS UPDATEUSAGE USEROPTIONS"""
)


def parse_definition(parser: SqlParser, cursor: NodeCursor) -> bool:
    """Parse the statement at `cursor` if it is DDL, TRUNCATE, a bulk load or DBCC.

    Return whether the statement was of one of those kinds.
    """
    if cursor.accept("TRUNCATE TABLE"):
        name = cursor.read_name()
        # WITH (PARTITIONS (...)) keeps the rows of the other partitions.
        with parser.enter_branch() if cursor.key == "WITH" else nullcontext():
            parser.add_step(SqlAction.TRUNCATE, name)
    elif cursor.accept("BULK INSERT", "COPY INTO"):
        parser.add_step(SqlAction.INSERT, cursor.read_name())
    elif cursor.accept("RENAME OBJECT ::", "RENAME OBJECT"):
        name, new_name = cursor.read_name(), cursor.skip_past("TO").read_name()
        parser.add_step(SqlAction.RENAME, name, target=("", new_name[-1]))
    elif cursor.accept("ENABLE TRIGGER", "DISABLE TRIGGER"):
        if cursor.skip_past("ON").key not in ("DATABASE", "ALL"):
            parser.add_step(SqlAction.ALTER, cursor.read_name())
    elif cursor.accept("DBCC"):
        if cursor.key in _DBCC_WITHOUT_TABLE:
            return True
        action, arguments = _DBCC_ON_TABLE.get(cursor.read_node().key), cursor.read_group()
        if not action or not arguments or arguments[0].key.startswith("@"):
            raise UnsupportedSqlError(UNKNOWN_STATEMENT)
        table_argument = arguments[0]
        parser.add_step(
            action,
            table_argument.parts
            if table_argument.kind is NodeKind.NAME
            else parser.parse_name(table_argument.value),
        )
    elif verb := cursor.accept("CREATE", "ALTER", "DROP"):
        if verb == "ALTER" and cursor.accept("SCHEMA"):
            schema = cursor.read_name()
            if cursor.skip_past("TRANSFER").accept("TYPE ::", "XML SCHEMA COLLECTION ::"):
                parser.add_step(SqlAction.UNTRACKED_DDL)
            else:
                cursor.accept("OBJECT ::")
                parser.add_step(SqlAction.RENAME, cursor.read_name(), target=(schema[0], ""))
        elif cursor.key == "SCHEMA" and cursor.seek("CREATE"):
            raise UnsupportedSqlError("creates a schema together with its tables or views")
        elif cursor.accept("SECURITY POLICY"):
            _parse_security_policy(parser, cursor)
        elif _is_administrative_ddl(verb, cursor):
            parser.add_step(SqlAction.UNTRACKED_DDL)
        else:
            cursor.accept_all(*_INDEX_OPTIONS, "EXTERNAL")
            {"CREATE": _parse_create, "ALTER": _parse_alter, "DROP": _parse_drop}[verb](
                parser, cursor
            )
    elif cursor.key in ("BACKUP", "RESTORE", "KILL", "READTEXT", "WRITETEXT", "UPDATETEXT"):
        raise UnsupportedSqlError(UNKNOWN_STATEMENT)
    else:
        return False
    return True


def _is_administrative_ddl(verb: str, cursor: NodeCursor) -> bool:
    """Return whether the object type at `cursor` shows that `verb` accesses no table."""
    if verb != "ALTER":
        # Altering a data source changes the rows of its external tables.
        return bool(cursor.accept(*_IGNORED_OBJECT_TYPES, "EXTERNAL DATA SOURCE"))
    return bool(cursor.accept(*_IGNORED_OBJECT_TYPES)) or (
        cursor.key == "DATABASE"
        and _DATABASE_ACCESS_WORDS.isdisjoint(node.key for node in cursor.remaining[2:])
    )


def _parse_create(parser: SqlParser, cursor: NodeCursor) -> None:
    if cursor.accept("TABLE"):
        _record_history_table(parser, tables.parse_create_table(parser, cursor), cursor.nodes)
    elif cursor.accept("INDEX", "STATISTICS"):
        parser.add_step(SqlAction.INDEX, cursor.skip_past("ON").read_name())
    elif cursor.accept("SYNONYM"):
        name, target = cursor.read_name(), cursor.skip_past("FOR").read_name()
        parser.add_step(SqlAction.DEFINE, name, kind=ObjectKind.SYNONYM, target=target)
    elif cursor.accept("SEQUENCE"):
        parser.add_step(SqlAction.DEFINE, cursor.read_name(), kind=ObjectKind.SEQUENCE)
    else:
        raise UnsupportedSqlError(UNKNOWN_STATEMENT)


def _parse_alter(parser: SqlParser, cursor: NodeCursor) -> None:
    if cursor.accept("INDEX"):
        parser.add_step(SqlAction.INDEX, cursor.skip_past("ON").read_name())
    elif cursor.accept("SEQUENCE"):
        parser.add_step(SqlAction.ALTER, cursor.read_name())
    elif cursor.accept("TABLE"):
        name = cursor.read_name()
        if cursor.accept("SWITCH"):
            parser.add_step(SqlAction.ALTER, name, flag=StepFlag.MOVES_ROWS)
            parser.add_step(SqlAction.ALTER, cursor.skip_past("TO").read_name())
        elif NodeCursor(cursor.remaining).seek("COLUMN"):
            # Only ALTER COLUMN and DROP COLUMN have this keyword.
            parser.add_step(SqlAction.ALTER, name, flag=StepFlag.DISCARDS_VALUES)
        else:
            parser.add_step(SqlAction.INDEX if cursor.accept("REBUILD") else SqlAction.ALTER, name)
        tables.record_foreign_keys(parser, name, cursor.remaining)
        table_expressions.record_column_expressions(parser, name, cursor.remaining)
        _record_history_table(parser, name, cursor.remaining)
    else:
        raise UnsupportedSqlError(UNKNOWN_STATEMENT)


def _parse_drop(parser: SqlParser, cursor: NodeCursor) -> None:
    if type_keyword := cursor.accept(*_KINDS):
        tables.parse_drop(parser, cursor, _KINDS[type_keyword])
    elif cursor.accept("INDEX", "STATISTICS"):
        cursor.accept("IF EXISTS")
        for item in map(NodeCursor, split_nodes(cursor.remaining, ",")):
            # Without ON, the table is the first part of the index's name.
            table = item.read_name() if item.seek("ON") else item.read_name()[:-1]
            if not table:
                raise UnsupportedSqlError("cannot be parsed: the table is missing")
            parser.add_step(SqlAction.INDEX, table)
    else:
        raise UnsupportedSqlError(UNKNOWN_STATEMENT)


def _parse_security_policy(parser: SqlParser, cursor: NodeCursor) -> None:
    """Record a write of each table of the policy at `cursor`, and the calls of its predicates."""
    cursor.accept("IF EXISTS")
    name = cursor.read_name()
    if not cursor.seek("PREDICATE"):
        # The live catalog lists no policies, so IF EXISTS does not excuse an unknown one.
        parser.add_step(SqlAction.INDEX_BY_NAME, name, kind=ObjectKind.TRIGGER)
        return
    for clause in split_nodes(cursor.remaining, "PREDICATE"):
        table = NodeCursor(clause).skip_past("ON").read_name()
        parser.add_step(SqlAction.ALTER, table)
        parser.add_step(
            SqlAction.DEFINE, name, kind=ObjectKind.TRIGGER, flag=StepFlag.OWN_SCHEMA, target=table
        )
        predicate = clause[: find_key(clause, ("ON",))]
        table_expressions.record_table_expression(parser, table, predicate, tables.ROW_EVENTS)


def _record_history_table(parser: SqlParser, table: NameParts, definition: Nodes) -> None:
    for cursor in map(NodeCursor, iterate_levels(definition)):
        if cursor.seek("HISTORY_TABLE ="):
            history_table = cursor.read_name()
            parser.add_step(SqlAction.ALTER, history_table)
            parser.add_step(SqlAction.LINK, table, kind=LinkKind.HISTORY, target=history_table)
