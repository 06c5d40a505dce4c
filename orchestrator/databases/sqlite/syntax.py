"""Tokenizes SQLite scripts, and splits them into statements."""

import sqlite3

from orchestrator.databases import script
from orchestrator.databases.script import Statement

SYNTAX = script.SqlTokenizer(
    script.STRING, script.DOUBLE_QUOTED, script.BRACKETED, script.BACKTICKED, nested_comments=False
)


def split_script(text: str) -> list[Statement]:
    return script.build_statements(
        text, script.split_at_semicolons(text, SYNTAX, _is_complete_statement)
    )


def _is_complete_statement(statement: str, _: object) -> bool:
    return sqlite3.complete_statement(statement + ";")
