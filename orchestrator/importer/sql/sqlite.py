"""Reads and writes the SQLite statements of a serial load."""

import re
from collections.abc import Sequence

from orchestrator.databases.sqlite.syntax import SYNTAX, split_script
from orchestrator.importer.loads import build_source_error
from orchestrator.importer.sql.dialect import (
    NEVER,
    ImportDialect,
    SessionPatterns,
    join_statements,
)
from orchestrator.importer.sql.plain_scripts import (
    REMOVAL,
    TEMPORARY_OBJECT_PATTERN,
    read_plain_statements,
)
from orchestrator.importer.sql.source_text import SourceText
from orchestrator.importer.sql.statements import SerialStatement
from orchestrator.inference.parsing.nodes import get_key, split_words

#: The pragmas that act once, or that change the database file instead of the session.
_ACTION_PRAGMAS = split_words(
    """USER_VERSION APPLICATION_ID WAL_CHECKPOINT INCREMENTAL_VACUUM JOURNAL_MODE SCHEMA_VERSION
    OPTIMIZE INTEGRITY_CHECK QUICK_CHECK FOREIGN_KEY_CHECK TABLE_INFO TABLE_XINFO INDEX_LIST"""
)


class SqliteDialect(ImportDialect):
    name, syntax, has_nontransactional_settings = "sqlite", SYNTAX, True
    patterns = SessionPatterns(
        creation=re.compile(rf"{TEMPORARY_OBJECT_PATTERN}|\btemp \. (\S+)"),
        routine_creation=NEVER,
        removal=REMOVAL,
        lasting_state=re.compile(r"^(attach|create temp(?:orary)? trigger)\b"),
        call=NEVER,
        dynamic_sql=NEVER,
        nontransactional_sql=re.compile(r"^(?:pragma|attach|detach|vacuum)\b"),
    )

    def parse_script(self, source: SourceText) -> list[SerialStatement]:
        statements = []
        for statement, nodes in read_plain_statements(source, split_script(source.text), SYNTAX):
            if statement.text[nodes[0].start] == ".":
                cause = "A dot command of the sqlite3 shell is not supported. Replace it with SQL."
                raise build_source_error(statement.location, cause)
            if nodes[0].key == "PRAGMA" and get_key(nodes, 2) in ("=", "(") and nodes[1].parts:
                name = nodes[1].parts[-1].upper()
                statement.setting_key = None if name in _ACTION_PRAGMAS else name
            statements.append(statement)
        return statements

    def format_statements(self, statements: Sequence[SerialStatement]) -> str:
        return join_statements(statements)

    def format_include(self, path: str) -> None:
        return None
