"""Finds the tables that SQL uses, and that neither the catalog nor any process provides."""

import re
from collections.abc import Iterator

from orchestrator.inference.access_collector import UnknownTable
from orchestrator.inference.names import NAMING_RULES
from orchestrator.operations.definitions.lint.findings import Finding, SqlUnit
from orchestrator.operations.definitions.lint.table_creators import TableCreators

_HINT = "Correct the name, or declare it in the <Outputs> of the process that creates it."


def check_tables(
    unit: SqlUnit, creators: TableCreators, *, follows_unknown_code: bool
) -> Iterator[Finding]:
    """Yield a finding for each unknown table of `unit`.

    If `follows_unknown_code`, the table may exist when `unit` runs, so the finding is no warning.
    """
    if not (unit.access and unit.dialect):
        return
    if any(s.words[:1] == ("ATTACH",) for s in unit.statements):
        return
    reported_names = set()
    for table in unit.access.unknown_tables:
        if table.candidates in reported_names or _is_guarded(unit, table):
            continue
        reported_names.add(table.candidates)
        if table.name.endswith(NAMING_RULES[unit.dialect].implicit_sequence_suffixes):
            continue
        if any(c.can_create for name in table.candidates for c in creators.list_creators(name)):
            continue
        position = (
            f"line {table.line} of {table.object_name}"
            if table.object_name
            else unit.format_line(table.line)
        )
        message = f"{unit.subject} uses {table.name} ({position}), which does not exist"
        if follows_unknown_code:
            message += " yet. Code that cannot be analyzed runs first, and may create it."
        else:
            message += f", and which no process creates. {_HINT}"
        yield Finding(unit.definition.name, message, is_warning=not follows_unknown_code)


def _is_guarded(unit: SqlUnit, table: UnknownTable) -> bool:
    """Return whether the SQL may test that `table` exists, as `IF OBJECT_ID('name')` does."""
    if not table.is_conditional:
        return False
    if table.object_name:
        # The text of a routine is not kept.
        return True
    quoted_name = rf"""['.\["]{re.escape(table.name.rpartition(".")[2])}[\]"]?'"""
    return bool(re.search(quoted_name, unit.definition.script, re.IGNORECASE))
